"""Which GPUs a value of CUDA_VISIBLE_DEVICES selects.

NVIDIA documents only that the first invalid entry ends the list. The rest follows PyTorch's imitation of the driver
(`_parse_visible_devices` in torch/cuda/__init__.py). Where CUDA itself answered, its answer is used instead.
"""

import re
from collections.abc import Sequence

from msgspec import Struct

from envcheck.model.machine import Gpu

VARIABLE = "CUDA_VISIBLE_DEVICES"
_SLURM_GAVE_NONE = "NoDevFiles"


class Selection(Struct, frozen=True):
    gpus: tuple[Gpu, ...]
    hides_all: bool = False  # in one of the ways that people do so on purpose
    problem: str = ""  # why the list ends early


def select(value: str | None, gpus: Sequence[Gpu]) -> Selection:
    if value is None:
        return Selection(tuple(gpus))
    entries = [entry.strip() for entry in value.split(",")]
    if not value.strip() or entries[0] in ("-1", _SLURM_GAVE_NONE):
        return Selection((), hides_all=True)
    if entries[0].startswith("MIG-"):  # a slice's UUID does not say which GPU it is on
        sliced = tuple(gpu for gpu in gpus if not gpu.mig_slices.absent)
        return Selection(sliced, problem="" if sliced else f"{entries[0]!r} names a MIG instance, but MIG is off")
    find = _by_uuid if entries[0].startswith("GPU-") else _by_index
    chosen: dict[int, Gpu] = {}
    for position, entry in enumerate(entries):
        if chosen and (entry == "-1" or not any(entries[position:])):
            break
        gpu = find(entry, gpus)
        if isinstance(gpu, str):
            return Selection(tuple(chosen.values()), problem=gpu)
        if gpu.index in chosen:
            return Selection((), problem=f"GPU {gpu.index} is named twice")
        chosen[gpu.index] = gpu
    return Selection(tuple(chosen.values()))


def _by_index(entry: str, gpus: Sequence[Gpu]) -> Gpu | str:
    digits = re.match(r"\+?[0-9]{1,9}", entry)
    if not digits:
        return f"{entry!r} is not a GPU's number"
    index = int(digits[0])
    # Counted by position: under a cgroup, CUDA numbers only the GPUs that the process may open.
    allowed = [gpu for gpu in gpus if gpu.nvml_error != 4]  # NVML_ERROR_NO_PERMISSION
    return allowed[index] if index < len(allowed) else f"there is no GPU {index}"


def _by_uuid(entry: str, gpus: Sequence[Gpu]) -> Gpu | str:
    matches = [gpu for gpu in gpus if entry.startswith("GPU-") and (gpu.uuid.value or "").startswith(entry)]
    exact = [gpu for gpu in matches if gpu.uuid.value == entry]  # stand-ins: GPU-1 is a prefix of GPU-10
    if len(exact or matches) == 1:
        return (exact or matches)[0]
    return f"{entry!r} is the start of several GPUs' UUIDs" if matches else f"no GPU has the UUID {entry!r}"
