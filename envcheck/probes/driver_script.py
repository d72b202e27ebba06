# mypy: ignore-errors
"""Ask one of the driver's libraries, in a process that may hang or crash. Arguments: `nvml PYNVML_FILE`, or `cuda`.

It runs on envcheck's own interpreter, cannot import envcheck, and creates no CUDA context. It writes the lines that
`script_output` parses and `driver_reply` sorts:

    step TEXT           what it is about to do, so that a hang or a crash can be placed
    device N, slice N   the following lines are about this GPU, or this MIG slice of it
    KEY VALUE           a value; or `refused KEY ERROR` in its place
    done                the end; or `fault` for a crash that Windows reports, or `broke` for a bug in this script
"""

import ctypes
import gc
import os
import sys
from ctypes import byref, c_int, c_uint, c_ulonglong
from importlib.machinery import SourceFileLoader
from types import ModuleType, SimpleNamespace

IS_WINDOWS = sys.platform == "win32"
WSL_LIBRARIES = "/usr/lib/wsl/lib"
SUCCESS = 0  # in both libraries

# From nvml.h
NVML_NOT_FOUND = 6
NVML_INSUFFICIENT_SIZE = 7
NVML_FUNCTION_NOT_FOUND = 13
NVML_VALUE_NOT_AVAILABLE = 2**64 - 1
NVML_UNCORRECTED_ERRORS = 1
NVML_SINCE_DRIVER_LOADED = 0

# CUdevice_attribute, from cuda.h
CUDA_ATTRIBUTES = {
    "integrated": 18,
    "mode": 20,
    "bus": 33,
    "slot": 34,
    "domain": 50,
    "major": 75,
    "minor": 76,
    "numa": 130,
    "mps": 133,
}

RTLD_DI_LINKMAP = 2
PR_SET_PDEATHSIG = 1
SIGKILL = 9
NO_ERROR_DIALOGS = 0x8003  # for SetErrorMode


def report(key, *values):
    """Write one line at once, without a buffer that a crash would lose."""
    texts = [value if isinstance(value, (bytes, str)) else str(value) for value in values]
    words = ["@envcheck", key, *(os.fsencode(text).hex() for text in texts)]
    os.write(1, (" ".join(words) + "\n").encode())


def load_library(candidates):
    """Load the first candidate that loads and report its path; or report the first one's error, and return None."""
    report("step", "loading")
    errors = []
    for candidate in candidates:
        try:
            library = ctypes.CDLL(candidate)
        except (OSError, UnicodeError) as error:
            errors.append(str(error))
        else:
            report("path", find_library_path(library))
            return library
    report("not_found", errors[0])
    return None


def find_library_path(library):
    """Ask the loader from which file it took a library."""
    handle = ctypes.c_void_p(library._handle)
    if IS_WINDOWS:
        name = ctypes.create_unicode_buffer(32768)
        ctypes.WinDLL("kernel32").GetModuleFileNameW(handle, name, len(name))
        return name.value
    link_map = ctypes.POINTER(ctypes.c_char_p)()  # its second word is the file name
    for provider in (None, "libdl.so.2"):
        dlinfo = getattr(ctypes.CDLL(provider), "dlinfo", None)
        if dlinfo and dlinfo(handle, RTLD_DI_LINKMAP, byref(link_map)) == 0:
            return os.path.realpath(link_map[1])
    return ""


def call_cuda(cuda, function, result, *arguments):
    """Call a function of libcuda that fills in `result`. Tell whether the function exists and succeeded."""
    return hasattr(cuda, function) and getattr(cuda, function)(byref(result), *arguments) == SUCCESS


def query_cuda():
    """Report libcuda's version, whether it starts, and each device that it sees."""
    cuda = load_library(["nvcuda.dll" if IS_WINDOWS else "libcuda.so.1"])
    if cuda is None:
        return
    if not hasattr(cuda, "cuInit"):
        report("not_found", "the library has no cuInit")
        return
    level = c_int()
    if call_cuda(cuda, "cuDriverGetVersion", level):
        report("level", level.value)
    report("step", "cuInit")
    status = cuda.cuInit(0)
    report("init", status)
    count = c_int()
    if status != SUCCESS or not call_cuda(cuda, "cuDeviceGetCount", count):
        return
    report("count", count.value)
    for ordinal in range(count.value):
        report("step", f"the queries about device {ordinal}")
        report("device", ordinal)
        device = c_int()
        if call_cuda(cuda, "cuDeviceGet", device, ordinal):
            report_cuda_device(cuda, device)


def report_cuda_device(cuda, device):
    """Report a device's name, memory, UUIDs and attributes. A value that libcuda does not give is left out."""
    text = ctypes.create_string_buffer(256)
    if call_cuda(cuda, "cuDeviceGetName", text, len(text) - 1, device):
        report("name", text.value)
    size = ctypes.c_size_t()
    if call_cuda(cuda, "cuDeviceTotalMem_v2", size, device):
        report("total", size.value)
    # Under MIG the first names the whole GPU and the second the slice. A driver before CUDA 9.2 has neither.
    for key, function in (("uuid", "cuDeviceGetUuid"), ("slice_uuid", "cuDeviceGetUuid_v2")):
        if call_cuda(cuda, function, text, device):
            report(key, text.raw[:16].hex())
    number = c_int()
    for key, attribute in CUDA_ATTRIBUTES.items():
        if call_cuda(cuda, "cuDeviceGetAttribute", number, attribute, device):
            report(key, number.value)


class ProcessInfoV1(ctypes.Structure):
    _fields_ = [("pid", c_uint), ("memory", c_ulonglong)]


class ProcessInfoV2(ProcessInfoV1):
    _fields_ = [("gpu_instance", c_uint), ("compute_instance", c_uint)]


class Nvml:
    """NVML through pynvml, which calls only the newest form of each function; `library` reaches the older forms."""

    def __init__(self, pynvml, library):
        self.pynvml = pynvml
        self.library = library

    def query(self, key, function, *arguments):
        """Return what a function of pynvml returns; or report its error under `key`, and return None."""
        try:
            return getattr(self.pynvml, function)(*arguments)
        except self.pynvml.NVMLError as error:
            is_unused_slice = key == "slice" and error.value == NVML_NOT_FOUND
            if not is_unused_slice:
                report("refused", key, error.value)
        except UnicodeError:
            pass
        return None

    def report_value(self, key, function, *arguments):
        """Report under `key` what a function of pynvml returns, or its error."""
        value = self.query(key, function, *arguments)
        if value is not None:
            report(key, value)

    def start(self):
        """Initialise NVML, and return the status."""
        try:
            self.pynvml.nvmlInit()
        except self.pynvml.NVMLError as error:
            if error.value == NVML_FUNCTION_NOT_FOUND and hasattr(self.library, "nvmlInit_v2"):
                return self.library.nvmlInit_v2()
            return error.value
        return SUCCESS

    def report_gpus(self):
        count = self.query("count", "nvmlDeviceGetCount")
        if count is None:
            return
        report("count", count)
        for index in range(count):
            report("step", f"the queries about GPU {index}")
            report("device", index)
            gpu = self.query("handle", "nvmlDeviceGetHandleByIndex", index)
            if gpu is not None:
                self.report_gpu(gpu)

    def report_gpu(self, gpu):
        self.report_value("name", "nvmlDeviceGetName", gpu)
        self.report_value("uuid", "nvmlDeviceGetUUID", gpu)
        self.report_value("mode", "nvmlDeviceGetComputeMode", gpu)
        self.report_value("ecc", "nvmlDeviceGetTotalEccErrors", gpu, NVML_UNCORRECTED_ERRORS, NVML_SINCE_DRIVER_LOADED)
        capability = self.query("capability", "nvmlDeviceGetCudaComputeCapability", gpu)
        if capability:
            report("major", capability[0])
            report("minor", capability[1])
        self.report_pci_address(gpu)
        mig_modes = self.query("mig", "nvmlDeviceGetMigMode", gpu)  # the current one, and the one after a reset
        if mig_modes:
            report("mig", mig_modes[0])
        self.report_memory(gpu)
        if mig_modes and mig_modes[0]:
            self.report_slices(gpu)

    def report_slices(self, gpu):
        for index in range(self.query("slice", "nvmlDeviceGetMaxMigDeviceCount", gpu) or 0):
            mig_slice = self.query("slice", "nvmlDeviceGetMigDeviceHandleByIndex", gpu, index)
            if mig_slice is not None:
                report("slice", index)
                self.report_value("uuid", "nvmlDeviceGetUUID", mig_slice)
                self.report_memory(mig_slice)

    def report_pci_address(self, gpu):
        info = (c_uint * 64)()  # every form starts with 16 bytes of text, the domain, the bus and the slot
        for function in ("nvmlDeviceGetPciInfo_v3", "nvmlDeviceGetPciInfo_v2"):
            if hasattr(self.library, function) and getattr(self.library, function)(gpu, info) == SUCCESS:
                for key, value in zip(("domain", "bus", "slot"), info[4:7], strict=True):
                    report(key, value)
                return

    def report_memory(self, device):
        """Report the memory of a GPU or a slice, and the processes that hold it."""
        memory = self.query("total", "nvmlDeviceGetMemoryInfo", device)
        if memory:
            report("total", memory.total)
            report("free", memory.free)
        for kind in ("Compute", "MPSCompute", "Graphics"):
            for process in self.query_processes(device, f"nvmlDeviceGet{kind}RunningProcesses"):
                size = "" if process.memory == NVML_VALUE_NOT_AVAILABLE else process.memory
                report("process", process.pid, size, self.find_program_name(process.pid), kind)

    def query_processes(self, device, base_name):
        """List a device's processes with whichever form of the function this driver has."""
        # The newest form is not the first choice: early R535 drivers changed the size of its entries.
        for suffix, entry_type in (("_v2", ProcessInfoV2), ("_v3", ProcessInfoV2), ("", ProcessInfoV1)):
            function = getattr(self.library, base_name + suffix, None)
            if function is None:
                continue
            for capacity in (256, 65536):
                count = c_uint(capacity)
                entries = (entry_type * capacity)()
                status = function(device, byref(count), entries)
                if status != NVML_INSUFFICIENT_SIZE:
                    return entries[: count.value] if status == SUCCESS else []
        return []

    def find_program_name(self, pid):
        """Return the name of a process's program, without folder or arguments; empty if it is not known.

        On Linux NVML is not asked: it gives the title that a process set for itself, which may hold arguments.
        """
        if IS_WINDOWS:
            name = ctypes.create_string_buffer(1024)
            function = getattr(self.library, "nvmlSystemGetProcessName", None)
            if function is None or function(pid, name, len(name) - 1) != SUCCESS:
                return ""
            return os.path.basename(name.value.decode("mbcs", "replace"))
        try:
            with open(f"/proc/{pid}/comm", "rb") as file:
                return file.read().strip()
        except OSError:
            return ""


def list_nvml_candidates():
    if not IS_WINDOWS:
        return ["libnvidia-ml.so.1", WSL_LIBRARIES + "/libnvidia-ml.so.1"]
    windows = os.getenv("WINDIR", "C:\\Windows")
    programs = os.getenv("PROGRAMFILES", "C:\\Program Files")
    return [windows + "\\System32\\nvml.dll", programs + "\\NVIDIA Corporation\\NVSMI\\nvml.dll"]


def import_pynvml(path, library):
    """Import pynvml from one file, and make it use the library that is loaded already."""
    # pynvml imports `find_library`, which has nothing left to find, and whose module would double this process's time.
    sys.modules["ctypes.util"] = SimpleNamespace(find_library=lambda name: None)
    pynvml = ModuleType("pynvml")
    sys.modules["pynvml"] = pynvml
    SourceFileLoader("pynvml", path).exec_module(pynvml)
    pynvml.nvmlLib = library
    return pynvml


def query_nvml(pynvml_path):
    """Report whether NVML starts, the driver's versions, and each GPU."""
    library = load_library(list_nvml_candidates())
    if library is None:
        return
    nvml = Nvml(import_pynvml(pynvml_path, library), library)
    report("step", "nvmlInit")
    status = nvml.start()
    report("init", status)
    if status != SUCCESS:
        return
    report("step", "the list of GPUs")
    nvml.report_value("version", "nvmlSystemGetDriverVersion")
    nvml.report_value("level", "nvmlSystemGetCudaDriverVersion")
    nvml.report_gpus()


def prepare_for_crash():
    """Turn off error dialogs and core files, since a crash is an answer here. On Linux, also die with the parent."""
    if IS_WINDOWS:
        ctypes.WinDLL("kernel32").SetErrorMode(NO_ERROR_DIALOGS)
    else:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":  # do not outlive an envcheck that is killed outright
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(SIGKILL))


def main(library, *arguments):
    """Query one library, "nvml" or "cuda", report how that ended, and exit without clean-up."""
    gc.disable()  # pynvml defines hundreds of classes
    prepare_for_crash()
    query = {"nvml": query_nvml, "cuda": query_cuda}[library]
    try:
        query(*arguments)
    except OSError as error:
        if not (IS_WINDOWS and str(error).startswith("exception:")):  # how ctypes reports a fault there
            raise
        report("fault", error)
    else:
        report("done")
    os._exit(0)  # the libraries' own clean-up is slow, and the kernel does it anyway


def run(arguments):
    """Query a library, and report a bug in this script as one."""
    try:
        main(*arguments)
    except Exception as error:
        report("broke", f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    run(sys.argv[1:])
