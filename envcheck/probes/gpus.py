"""Make one list of GPUs from two: NVML lists all that there are, and libcuda those that a program would see."""

from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from envcheck.model.driver_errors import CudaError, NvmlError
from envcheck.model.facts import UNKNOWN, Fact, absent, known, unknown
from envcheck.model.machine import Gpu, GpuProcess, MigSlice, System
from envcheck.probes.driver_reply import DeviceReply, LibraryReply

_COMPUTE_MODES = {0: "default", 1: "exclusive", 2: "prohibited", 3: "exclusive"}  # the same numbers in both libraries
_UNSUPPORTED_ERRORS = (NvmlError.NOT_SUPPORTED, NvmlError.FUNCTION_NOT_FOUND)
_SERIOUS_ERRORS = (NvmlError.GPU_IS_LOST, NvmlError.RESET_REQUIRED)
_MIN_RAM_SHARE = 0.9  # of a GPU's unified memory, for the system's RAM to count as the same memory


def list_gpus(
    nvml: LibraryReply, cuda: LibraryReply, system: System, own_pids: Collection[int]
) -> Fact[tuple[Gpu, ...]]:
    """List the GPUs in NVML's order, followed by any that only libcuda lists."""
    if "count" not in nvml.values and not cuda.devices:
        if nvml.answer.outcome == cuda.answer.outcome == "not-found":
            return absent("neither NVML nor libcuda loads")
        return unknown(f"{nvml.unknown_reason}, and {cuda.unknown_reason}")

    # Where NVML hung on one GPU, the later ones are there all the same.
    silent_count = (nvml.get_number("count") or 0) - len(nvml.devices)
    nvml_devices = nvml.devices + [DeviceReply() for _ in range(silent_count)]
    ordinals, unmatched_ordinals = _match_devices(nvml_devices, cuda.devices)
    for ordinal in unmatched_ordinals:
        ordinals[len(nvml_devices)] = [ordinal]
        nvml_devices.append(DeviceReply())

    gpus = []
    for index, nvml_device in enumerate(nvml_devices):
        cuda_devices = {ordinal: cuda.devices[ordinal] for ordinal in ordinals.get(index, ())}
        ordinal_fact = known(min(cuda_devices), "libcuda") if cuda_devices else _make_missing_ordinal(cuda)
        replies = _GpuReplies(nvml_device, cuda_devices, nvml.unknown_reason)
        gpus.append(replies.make_gpu(index, ordinal_fact, system, own_pids))
    return known(tuple(gpus), "NVML" if "count" in nvml.values else "libcuda")


def mark_unnamed_process_as_own(gpus: tuple[Gpu, ...], own_maps: str) -> tuple[Gpu, ...]:
    """Mark the only process on a visible GPU as ours, if it has no name and this process uses CUDA.

    In a container NVML gives the host's process ids, so ours cannot be recognised by its id.
    `own_maps` is the text of /proc/self/maps.
    """
    uses_cuda = "/dev/nvidia-uvm" in own_maps
    is_recognised = any(process.own for gpu in gpus for process in gpu.processes)
    if not uses_cuda or is_recognised:
        return gpus
    marked = []
    for gpu in gpus:
        if len(gpu.processes) == 1 and not gpu.processes[0].name and not gpu.ordinal.absent:
            gpu = replace(gpu, processes=(replace(gpu.processes[0], own=True),))
        marked.append(gpu)
    return tuple(marked)


def _make_missing_ordinal(cuda: LibraryReply) -> Fact[int]:
    """Make the ordinal of a GPU that libcuda did not list: absent if its list is complete, and otherwise unknown."""
    if cuda.lists_all_devices or cuda.answer.error == CudaError.NO_DEVICE:
        return absent("libcuda")
    return unknown(cuda.unknown_reason)


def _match_devices(
    nvml_devices: list[DeviceReply], cuda_devices: list[DeviceReply]
) -> tuple[dict[int, list[int]], list[int]]:
    """Return CUDA's ordinals for each index of NVML that has any, and the ordinals that belong to no index.

    A GPU has several ordinals if CUDA sees several of its MIG slices.
    """
    indexes = _index_by_identifier(nvml_devices)
    ordinals: dict[int, list[int]] = {}
    unmatched = []
    for ordinal, device in enumerate(cuda_devices):
        matches = [indexes[identifier] for identifier in _list_identifiers(device) if identifier in indexes]
        if matches:
            ordinals.setdefault(matches[0], []).append(ordinal)
        else:
            unmatched.append(ordinal)

    # An unmatched device can only be among the GPUs that could not be compared. A lost one is the least likely.
    def rank_unlikeliness(index: int) -> tuple[bool, bool]:
        return bool(_list_identifiers(nvml_devices[index])), "handle" in nvml_devices[index].errors

    free_indexes = sorted((index for index in range(len(nvml_devices)) if index not in ordinals), key=rank_unlikeliness)
    for index, ordinal in zip(free_indexes, unmatched, strict=False):
        ordinals[index] = [ordinal]
    return ordinals, unmatched[len(free_indexes) :]


def _index_by_identifier(nvml_devices: list[DeviceReply]) -> dict[str, int]:
    """Map each identifier of a GPU, or of one of its MIG slices, to the GPU's index."""
    indexes = {}
    for index, gpu in enumerate(nvml_devices):
        for device in (gpu, *gpu.slices):
            indexes.update(dict.fromkeys(_list_identifiers(device), index))
    return indexes


def _list_identifiers(device: DeviceReply) -> list[str]:
    """List the UUID and the PCI address of a device, as far as they are known, spelt alike for both libraries."""
    identifiers = []
    if uuid := _get_uuid_digits(device):
        identifiers.append(uuid)
    if "bus" in device.values:
        identifiers.append(":".join(device.values.get(key, "0") for key in ("domain", "bus", "slot")))
    return identifiers


def _get_uuid_digits(device: DeviceReply, key: str = "uuid") -> str:
    return device.values.get(key, "").removeprefix("GPU-").removeprefix("MIG-").replace("-", "").lower()


def _make_uuid_from_digits(kind: str, digits: str) -> Fact[str]:
    if not digits:
        return UNKNOWN
    return known(f"{kind}-{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}", "libcuda")


class _GpuReplies:
    """What the two libraries said about one GPU. NVML's word comes first; either reply may be empty."""

    def __init__(self, nvml: DeviceReply, cuda_by_ordinal: dict[int, DeviceReply], nvml_unknown_reason: str) -> None:
        self._nvml = nvml
        self._cuda_by_ordinal = cuda_by_ordinal
        self._cuda = next(iter(cuda_by_ordinal.values()), DeviceReply())
        self._nvml_unknown_reason = nvml_unknown_reason

    def make_gpu(self, index: int, ordinal: Fact[int], system: System, own_pids: Collection[int]) -> Gpu:
        """Merge both replies into one GPU. Under MIG, its memory is that of the first slice that a job would get.

        For a GPU with unified memory, the free memory comes from the system's RAM.
        """
        usable = self._find_usable_device(self._cuda)
        all_usable = [self._find_usable_device(device) for device in self._cuda_by_ordinal.values()] or [usable]
        memory = self._make_total_memory(usable, self._cuda)
        memory_free = self._make_free_memory(usable)
        is_unified = self._has_unified_memory()
        if is_unified:
            memory = memory if memory.value else system.ram
            memory_free = _make_free_unified_memory(memory.value, system)
        return Gpu(
            index=index,
            name=self._make_text("name"),
            uuid=self._make_uuid(),
            capability=self._make_capability(),
            memory=memory,
            memory_free=memory_free,
            unified_memory=is_unified,
            mig_slices=self._make_slice_count(),
            compute_mode=self._make_compute_mode(),
            uncorrected_errors=self._make_ecc_count(),
            nvml_error=self._find_nvml_error(),
            ordinal=ordinal,
            processes=_list_processes(all_usable, own_pids),
            visible_slices=self._list_visible_slices(),
            uses_mps=self._make_mps_state(),
            is_numa_node=bool(self._cuda.get_number("numa")),
        )

    def _list_visible_slices(self) -> tuple[MigSlice, ...]:
        if not self._nvml.get_number("mig") and len(self._cuda_by_ordinal) < 2:
            return ()
        slices = []
        for ordinal, cuda in self._cuda_by_ordinal.items():
            nvml = self._find_usable_device(cuda)
            uuid = _make_uuid_from_digits("MIG", cuda.values.get("slice_uuid", ""))
            memory = self._make_total_memory(nvml, cuda)
            slices.append(MigSlice(ordinal, uuid, memory, self._make_free_memory(nvml), tuple(nvml.processes)))
        return tuple(slices)

    def _make_mps_state(self) -> Fact[bool]:
        state = self._cuda.get_number("mps")
        return UNKNOWN if state is None else known(bool(state), "libcuda")

    def _make_unknown(self, key: str) -> Fact[Any]:
        """Make the fact for a value that NVML did not give, with the error that it gave instead."""
        error = self._nvml.errors.get("handle") or self._nvml.errors.get(key)
        return unknown(f"NVML answered error {error}" if error else self._nvml_unknown_reason)

    def _make_absent_or_unknown(self, key: str) -> Fact[Any]:
        """Make the fact for a feature about which NVML gave no value: absent if the GPU or the driver lacks it."""
        if self._nvml.errors.get(key) in _UNSUPPORTED_ERRORS:
            return absent("NVML")
        return self._make_unknown(key)

    def _make_text(self, key: str) -> Fact[str]:
        """Make a fact of a value that either library may give."""
        if text := self._nvml.values.get(key):
            return known(text, "NVML")
        if text := self._cuda.values.get(key):
            return known(text, "libcuda")
        return self._make_unknown(key)

    def _make_uuid(self) -> Fact[str]:
        """Make the UUID as nvidia-smi writes it. libcuda gives only its digits."""
        if uuid := self._nvml.values.get("uuid"):
            return known(uuid, "NVML")
        if digits := self._cuda.values.get("uuid"):
            return _make_uuid_from_digits("GPU", digits)
        return self._make_unknown("uuid")

    def _make_capability(self) -> Fact[str]:
        for device, source in ((self._nvml, "NVML"), (self._cuda, "libcuda")):
            if "major" in device.values and "minor" in device.values:
                return known(f"{device.values['major']}.{device.values['minor']}", source)
        return self._make_unknown("capability")

    def _make_compute_mode(self) -> Fact[str]:
        number = self._make_text("mode")
        if not number.value:
            return number
        return replace(number, value=_COMPUTE_MODES.get(int(number.value)))

    def _make_ecc_count(self) -> Fact[int]:
        count = self._nvml.get_number("ecc")
        return self._make_absent_or_unknown("ecc") if count is None else known(count, "NVML")

    def _make_slice_count(self) -> Fact[int]:
        """Count the MIG slices; the count is absent when MIG is off."""
        mig_mode = self._nvml.get_number("mig")
        if mig_mode is None:
            return self._make_absent_or_unknown("mig")
        if not mig_mode:
            return absent("NVML")
        if "slice" in self._nvml.errors and not self._nvml.slices:
            return self._make_unknown("slice")
        return known(len(self._nvml.slices), "NVML")

    def _find_usable_device(self, cuda: DeviceReply) -> DeviceReply:
        """Return NVML's reply about what a job would get as this CUDA device: the whole GPU, or a MIG slice.

        Where CUDA sees no slice, it is the one that CUDA would take.
        """
        slices = self._nvml.slices
        if not slices:
            return self._nvml
        visible_uuid = _get_uuid_digits(cuda, "slice_uuid")
        for mig_slice in slices:
            if visible_uuid and _get_uuid_digits(mig_slice) == visible_uuid:
                return mig_slice
        if len(slices) == 1 or not cuda.values:
            return slices[0]
        return DeviceReply()  # an old driver does not say which

    def _make_total_memory(self, usable: DeviceReply, cuda: DeviceReply) -> Fact[int]:
        if total := usable.get_number("total"):
            return known(total, "NVML")
        if total := cuda.get_number("total"):
            return known(total, "libcuda")
        return self._make_unknown("total")

    def _make_free_memory(self, usable: DeviceReply) -> Fact[int]:
        free = usable.get_number("free")
        if free is not None and usable.get_number("total"):
            return known(free, "NVML")
        return self._make_unknown("total")  # one call gives both sizes

    def _has_unified_memory(self) -> bool:
        return bool(self._cuda.get_number("integrated")) or self._nvml.errors.get("total") == NvmlError.NOT_SUPPORTED

    def _find_nvml_error(self) -> int | None:
        """Return the error that says that something is wrong with this GPU, if NVML gave one.

        Healthy GPUs refuse optional queries with all sorts of errors, so those count only if the error is serious.
        """
        errors = self._nvml.errors
        if "handle" in errors:
            return errors["handle"]
        for error in errors.values():
            if error in _SERIOUS_ERRORS:
                return error
        memory_error = errors.get("total")
        if memory_error in (*_UNSUPPORTED_ERRORS, NvmlError.NO_PERMISSION) or self._nvml.get_number("mig"):
            return None
        return memory_error


def _make_free_unified_memory(total: int | None, system: System) -> Fact[int]:
    """Take the free memory of a GPU that shares the system's RAM from what is available of that.

    In a sandbox the RAM that is shown may be only a part of what the GPU can use, and then it tells nothing.
    """
    ram = system.ram.value
    available = system.ram_available.value
    if total and ram and available is not None and ram >= _MIN_RAM_SHARE * total:
        return replace(system.ram_available, value=min(available, total))
    return unknown("it shares the system's memory")


def _list_processes(devices: list[DeviceReply], own_pids: Collection[int]) -> tuple[GpuProcess, ...]:
    """List the processes on some devices, the one with the most memory first."""
    by_pid = {pid: process for device in devices for pid, process in device.processes.items()}
    processes = [replace(process, own=pid in own_pids) for pid, process in by_pid.items()]
    return tuple(sorted(processes, key=lambda process: process.memory or 0, reverse=True))
