# mypy: ignore-errors
"""Ask one of the driver's libraries, in a process that may hang or crash: `nvml PYNVML_FILE` or `cuda`.

It runs on envcheck's own interpreter, writes what `answers` reads, and creates no CUDA context.
"""

import ctypes
import gc
import os
import sys
from ctypes import byref, c_int, c_uint, c_ulonglong

WINDOWS = sys.platform == "win32"
WSL_LIBRARIES = "/usr/lib/wsl/lib"
NOT_FOUND, INSUFFICIENT_SIZE, FUNCTION_NOT_FOUND = 6, 7, 13
NO_SIZE = 2**64 - 1
ATTRIBUTES = {"integrated": 18, "mode": 20, "bus": 33, "slot": 34, "domain": 50, "major": 75, "minor": 76}


def say(key, *values):
    words = [os.fsencode(value if isinstance(value, (bytes, str)) else str(value)).hex() for value in values]
    os.write(1, (" ".join(["@envcheck", key, *words]) + "\n").encode())


def load(candidates):
    say("step", "loading")
    errors = []
    for candidate in candidates:
        try:
            library = ctypes.CDLL(candidate)
        except (OSError, UnicodeError) as error:
            errors.append(str(error))
        else:
            say("path", location(library))
            return library
    say("not_found", errors[0])
    return None


def location(library):
    if WINDOWS:
        name = ctypes.create_unicode_buffer(32768)
        ctypes.WinDLL("kernel32").GetModuleFileNameW(ctypes.c_void_p(library._handle), name, len(name))
        return name.value
    link_map = ctypes.POINTER(ctypes.c_char_p)()  # its second word is the file name
    for owner in (None, "libdl.so.2"):
        dlinfo = getattr(ctypes.CDLL(owner), "dlinfo", None)
        if dlinfo and dlinfo(ctypes.c_void_p(library._handle), 2, byref(link_map)) == 0:
            return os.path.realpath(link_map[1])
    return ""


def ask_cuda():
    cuda = load(["nvcuda.dll" if WINDOWS else "libcuda.so.1"])
    if cuda is None:
        return
    if not hasattr(cuda, "cuInit"):
        say("not_found", "the library has no cuInit")
        return

    def call(name, out, *arguments):
        return hasattr(cuda, name) and getattr(cuda, name)(byref(out), *arguments) == 0

    number = c_int()
    if call("cuDriverGetVersion", number):
        say("level", number.value)
    say("step", "cuInit")
    status = cuda.cuInit(0)
    say("init", status)
    if status or not call("cuDeviceGetCount", number):
        return
    say("count", number.value)
    for ordinal in range(number.value):
        say("step", f"the queries about device {ordinal}")
        say("device", ordinal)
        device, size, text = c_int(), ctypes.c_size_t(), ctypes.create_string_buffer(256)
        if not call("cuDeviceGet", device, ordinal):
            continue
        if call("cuDeviceGetName", text, len(text) - 1, device):
            say("name", text.value)
        if call("cuDeviceTotalMem_v2", size, device):
            say("total", size.value)
        # Under MIG the first names the whole GPU and the second the slice. A driver before CUDA 9.2 has neither.
        for key, name in (("uuid", "cuDeviceGetUuid"), ("slice_uuid", "cuDeviceGetUuid_v2")):
            if call(name, text, device):
                say(key, text.raw[:16].hex())
        for key, attribute in ATTRIBUTES.items():
            if call("cuDeviceGetAttribute", number, attribute, device):
                say(key, number.value)


class Process(ctypes.Structure):
    _fields_ = [("pid", c_uint), ("memory", c_ulonglong)]


class MigProcess(Process):
    _fields_ = [("gpu_instance", c_uint), ("compute_instance", c_uint)]


class Nvml:
    """pynvml calls only the newest form of each function, so the older ones are reached through `library`."""

    def __init__(self, pynvml, library):
        self.pynvml, self.library = pynvml, library

    def ask(self, key, name, *arguments):
        """The answer, or None with the refusal reported."""
        try:
            return getattr(self.pynvml, name)(*arguments)
        except self.pynvml.NVMLError as error:
            if error.value != NOT_FOUND or key != "slice":
                say("refused", key, error.value)
        except UnicodeError:
            pass
        return None

    def tell(self, key, name, *arguments):
        value = self.ask(key, name, *arguments)
        if value is not None:
            say(key, value)

    def start(self):
        try:
            self.pynvml.nvmlInit()
        except self.pynvml.NVMLError as error:
            if error.value != FUNCTION_NOT_FOUND or not hasattr(self.library, "nvmlInit_v2"):
                return error.value
            return self.library.nvmlInit_v2()
        return 0

    def describe(self, gpu):
        self.tell("name", "nvmlDeviceGetName", gpu)
        self.tell("uuid", "nvmlDeviceGetUUID", gpu)
        self.tell("mode", "nvmlDeviceGetComputeMode", gpu)
        self.tell("ecc", "nvmlDeviceGetTotalEccErrors", gpu, 1, 0)  # uncorrected, since the driver loaded
        capability = self.ask("capability", "nvmlDeviceGetCudaComputeCapability", gpu)
        if capability:
            say("major", capability[0])
            say("minor", capability[1])
        self.address(gpu)
        mig = self.ask("mig", "nvmlDeviceGetMigMode", gpu)
        if mig:
            say("mig", mig[0])
        self.memory(gpu)
        if mig and mig[0]:
            self.slices(gpu)

    def slices(self, gpu):
        for index in range(self.ask("slice", "nvmlDeviceGetMaxMigDeviceCount", gpu) or 0):
            part = self.ask("slice", "nvmlDeviceGetMigDeviceHandleByIndex", gpu, index)
            if part is not None:
                say("slice", index)
                self.tell("uuid", "nvmlDeviceGetUUID", part)
                self.memory(part)

    def address(self, gpu):
        info = (c_uint * 64)()  # every form starts with 16 bytes of text, the domain, the bus and the slot
        for name in ("nvmlDeviceGetPciInfo_v3", "nvmlDeviceGetPciInfo_v2"):
            if hasattr(self.library, name) and getattr(self.library, name)(gpu, info) == 0:
                for key, value in zip(("domain", "bus", "slot"), info[4:7], strict=True):
                    say(key, value)
                return

    def memory(self, gpu):
        memory = self.ask("total", "nvmlDeviceGetMemoryInfo", gpu)
        if memory:
            say("total", memory.total)
            say("free", memory.free)
        for kind in ("Compute", "MPSCompute", "Graphics"):
            for process in self.processes(gpu, f"nvmlDeviceGet{kind}RunningProcesses"):
                size = "" if process.memory == NO_SIZE else process.memory
                say("process", process.pid, size, self.program(process.pid), kind)

    def processes(self, gpu, stem):
        # The newest form is not the first choice: early R535 drivers changed the size of its entries.
        for name, entry in ((stem + "_v2", MigProcess), (stem + "_v3", MigProcess), (stem, Process)):
            if hasattr(self.library, name):
                for room in (256, 65536):
                    count, found = c_uint(room), (entry * room)()
                    status = getattr(self.library, name)(gpu, byref(count), found)
                    if status != INSUFFICIENT_SIZE:
                        return [] if status else found[: count.value]
        return []

    def program(self, pid):
        """Its name alone. On Linux NVML gives the title that a process set for itself, which may hold arguments."""
        if WINDOWS:
            name, lookup = ctypes.create_string_buffer(1024), getattr(self.library, "nvmlSystemGetProcessName", None)
            return (
                os.path.basename(name.value.decode("mbcs", "replace")) if lookup and not lookup(pid, name, 1023) else ""
            )
        try:
            with open(f"/proc/{pid}/comm", "rb") as file:
                return file.read().strip()
        except OSError:
            return ""


def ask_nvml(bindings):
    if WINDOWS:
        system, programs = os.getenv("WINDIR", "C:\\Windows"), os.getenv("PROGRAMFILES", "C:\\Program Files")
        library = load([system + "\\System32\\nvml.dll", programs + "\\NVIDIA Corporation\\NVSMI\\nvml.dll"])
    else:
        library = load(["libnvidia-ml.so.1", WSL_LIBRARIES + "/libnvidia-ml.so.1"])
    if library is None:
        return
    from importlib.machinery import SourceFileLoader

    pynvml = sys.modules["pynvml"] = type(sys)("pynvml")
    SourceFileLoader("pynvml", bindings).exec_module(pynvml)
    pynvml.nvmlLib = library
    nvml = Nvml(pynvml, library)
    say("step", "nvmlInit")
    status = nvml.start()
    say("init", status)
    if status:
        return
    say("step", "the list of GPUs")
    nvml.tell("version", "nvmlSystemGetDriverVersion")
    nvml.tell("level", "nvmlSystemGetCudaDriverVersion")
    count = nvml.ask("count", "nvmlDeviceGetCount")
    if count is not None:
        say("count", count)
    for index in range(count or 0):
        say("step", f"the queries about GPU {index}")
        say("device", index)
        gpu = nvml.ask("handle", "nvmlDeviceGetHandleByIndex", index)
        if gpu is not None:
            nvml.describe(gpu)


def main(library, *arguments):
    gc.disable()  # pynvml defines hundreds of classes
    # A crash is an answer here: no dialog, no core file in the user's folder.
    if WINDOWS:
        ctypes.WinDLL("kernel32").SetErrorMode(0x8003)
    else:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":  # PR_SET_PDEATHSIG: do not outlive an envcheck that is killed outright
        ctypes.CDLL(None).prctl(1, ctypes.c_ulong(9))
    try:
        {"nvml": ask_nvml, "cuda": ask_cuda}[library](*arguments)
    except OSError as error:
        if not (WINDOWS and str(error).startswith("exception:")):  # how ctypes reports a fault there
            raise
        say("fault", error)
    else:
        say("done")
    os._exit(0)  # the libraries' own clean-up is slow, and the kernel does it anyway


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception as error:
        say("broke", f"{type(error).__name__}: {error}")
