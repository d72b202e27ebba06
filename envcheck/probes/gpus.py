"""One list of GPUs from two: NVML lists all that there are, and libcuda those that a program would see."""

from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from envcheck.model.facts import Fact, absent, known, unknown
from envcheck.model.machine import Gpu, System
from envcheck.probes.transcript import Device, Transcript

_NOT_SUPPORTED, _NO_PERMISSION, _FUNCTION_NOT_FOUND, _GPU_IS_LOST, _RESET_REQUIRED = 3, 4, 13, 15, 16
_NO_DEVICE = 100
_MODES = {0: "default", 1: "exclusive", 2: "prohibited", 3: "exclusive"}  # the same numbers in both libraries


def list_gpus(nvml: Transcript, cuda: Transcript, system: System, own_pids: Collection[int]) -> Fact[tuple[Gpu, ...]]:
    sees_none = cuda.answer.outcome == "error" and cuda.answer.code == _NO_DEVICE
    if "count" not in nvml.facts and not cuda.devices:
        if nvml.answer.outcome == cuda.answer.outcome == "not-found":
            return absent("neither NVML nor libcuda loads")
        return unknown(f"{nvml.excuse}, and {cuda.excuse}")

    # Where NVML hung on one GPU, the later ones are there all the same.
    listed = nvml.devices + [Device() for _ in range((nvml.number("count") or 0) - len(nvml.devices))]
    ordinals, strangers = _match(listed, cuda.devices)
    listed += [Device() for _ in strangers]
    ordinals |= {len(listed) - len(strangers) + place: ordinal for place, ordinal in enumerate(strangers)}
    unseen = absent("libcuda") if cuda.complete or sees_none else unknown(cuda.excuse)
    gpus = []
    for index, device in enumerate(listed):
        ordinal = ordinals.get(index)
        gpu = _describe(index, device, Device() if ordinal is None else cuda.devices[ordinal], system, nvml.excuse)
        holders = tuple(replace(holder, own=holder.pid in own_pids) for holder in gpu.processes)
        gpus.append(replace(gpu, ordinal=unseen if ordinal is None else known(ordinal, "libcuda"), processes=holders))
    return known(tuple(gpus), "NVML" if "count" in nvml.facts else "libcuda")


def _match(listed: list[Device], seen: list[Device]) -> tuple[dict[int, int], list[int]]:
    """CUDA's ordinal for each index of NVML, and the ordinals that are none of them."""
    owners: dict[object, int] = {}
    for index, device in enumerate(listed):
        owners |= {key: index for key in _keys(device) + [_uuid(part) for part in device.slices] if key}
    ordinals: dict[int, int] = {}
    left = []
    for ordinal, device in enumerate(seen):
        owner = next((owners[key] for key in _keys(device) if key in owners), None)
        if owner is None:
            left.append(ordinal)
        else:
            ordinals.setdefault(owner, ordinal)
    # What is left over can only be among the GPUs that could not be compared. A lost one is the least likely.
    free = [index for index in range(len(listed)) if index not in ordinals]
    free.sort(key=lambda index: (any(_keys(listed[index])), "handle" in listed[index].refused))
    ordinals |= dict(zip(free, left, strict=False))
    return ordinals, left[len(free) :]


def _keys(device: Device) -> list[object]:
    address = "bus" in device.facts and tuple(device.number(key) or 0 for key in ("domain", "bus", "slot"))
    return [_uuid(device), address]


def _uuid(device: Device, key: str = "uuid") -> str:
    return device.facts.get(key, "").removeprefix("GPU-").removeprefix("MIG-").replace("-", "").lower()


def _describe(index: int, nvml: Device, cuda: Device, system: System, excuse: str) -> Gpu:
    def missing(key: str) -> Fact[Any]:
        code = nvml.refused.get("handle") or nvml.refused.get(key)
        return unknown(f"NVML answered error {code}" if code else excuse)

    def either(key: str, *others: str) -> Fact[str]:
        for device, source in ((nvml, "NVML"), (cuda, "libcuda")):
            if all(device.facts.get(part) for part in (key, *others)):
                return known(".".join(device.facts[part] for part in (key, *others)), source)
        return missing("capability" if others else key)

    uuid, mode, ecc = either("uuid"), either("mode"), nvml.number("ecc")
    if uuid.source == "libcuda":
        digits = cuda.facts["uuid"]
        uuid = known("-".join(["GPU", digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]]), "libcuda")
    unified = bool(cuda.number("integrated")) or nvml.refused.get("total") == _NOT_SUPPORTED
    usable = _usable_part(nvml, cuda)
    total, free = usable.number("total"), usable.number("free")
    memory = known(total, "NVML") if total else missing("total")
    memory_free = known(free, "NVML") if total and free is not None else missing("total")
    if not total and cuda.number("total"):
        memory = known(int(cuda.facts["total"]), "libcuda")
    if unified:
        memory, memory_free = _shared_memory(memory, system)
    return Gpu(
        index=index,
        name=either("name"),
        uuid=uuid,
        capability=either("major", "minor"),
        memory=memory,
        memory_free=memory_free,
        unified_memory=unified,
        mig_slices=_slices(nvml) or missing("slice" if nvml.number("mig") else "mig"),
        compute_mode=replace(mode, value=_MODES.get(int(mode.value))) if mode.value else mode,
        uncorrected_errors=known(ecc, "NVML") if ecc is not None else _unsupported(nvml, "ecc") or missing("ecc"),
        nvml_error=_error(nvml),
        processes=tuple(sorted(usable.processes.values(), key=lambda holder: -(holder.memory or 0))),
    )


def _usable_part(nvml: Device, cuda: Device) -> Device:
    """Under MIG, the slice that CUDA sees; where it sees none, the one that it would take."""
    if not nvml.slices:
        return nvml
    named = [part for part in nvml.slices if _uuid(part) and _uuid(part) == _uuid(cuda, "slice_uuid")]
    if named or len(nvml.slices) == 1 or not cuda.facts:
        return (named or nvml.slices)[0]
    return Device()  # an old driver does not say which


def _shared_memory(memory: Fact[int], system: System) -> tuple[Fact[int], Fact[int]]:
    memory = memory if memory.value else system.ram
    ram, available = system.ram.value, system.ram_available.value
    # In a sandbox the RAM that is shown may be only a share of what the GPU draws on.
    if memory.value and ram and available is not None and ram >= 0.9 * memory.value:
        return memory, replace(system.ram_available, value=min(available, memory.value))
    return memory, unknown("it shares the system's memory")


def _unsupported(nvml: Device, key: str) -> Fact[Any] | None:
    return absent("NVML") if nvml.refused.get(key) in (_NOT_SUPPORTED, _FUNCTION_NOT_FOUND) else None


def _slices(nvml: Device) -> Fact[int] | None:
    if nvml.number("mig"):
        return known(len(nvml.slices), "NVML") if nvml.slices or "slice" not in nvml.refused else None
    return absent("NVML") if "mig" in nvml.facts else _unsupported(nvml, "mig")


def _error(nvml: Device) -> int | None:
    """Healthy GPUs refuse optional queries with all sorts of codes, so those count only if the code is grave."""
    grave = (code for code in nvml.refused.values() if code in (_GPU_IS_LOST, _RESET_REQUIRED))
    memory = nvml.refused.get("total")
    harmless = memory in (_NOT_SUPPORTED, _NO_PERMISSION, _FUNCTION_NOT_FOUND) or nvml.number("mig")
    return nvml.refused.get("handle") or next(grave, None) or (None if harmless else memory)
