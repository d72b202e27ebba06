"""Which changes are worth a trial for each code."""

from envcheck.fixes.change import Proposer
from envcheck.fixes.proposals import builds, devices, machine, packages, paths, variables, wheels

_LIBRARY_CODES = ("cudnn-version-mismatch", "cuda-library-conflict", "cuda-library-missing", "library-damaged")
_EXTENSION_CODES = ("package-version-mismatch", "package-cuda-mismatch", "extension-abi-mismatch")

# Each of these that has a change which passes gives a fix.
PROPOSERS: dict[str, tuple[Proposer, ...]] = {
    "driver-too-old": (builds.another, machine.newer_driver),
    "ptx-too-new": (builds.another, machine.newer_driver),
    "gpu-arch-unsupported": (devices.other_gpus, builds.another),
    "cpu-only-build": (variables.use_the_gpu,),
    "no-visible-gpu": (devices.every_gpu,),
    "device-index-invalid": (devices.every_gpu,),
    "too-few-gpus": (devices.every_gpu,),
    **dict.fromkeys(
        ("gpu-fault", "gpu-busy", "gpu-memory-held", "vram-too-small", "dtype-unsupported"), (devices.other_gpus,)
    ),
    "gpu-memory-preallocation": (variables.take_less_memory, devices.other_gpus),
    **dict.fromkeys(_LIBRARY_CODES, (paths.reorder, wheels.mend, wheels.repin_cudnn)),
    "package-conflict": (packages.keep_one,),
    "package-missing": (packages.meet_requirement, wheels.mend),
    "numpy-abi-mismatch": (packages.numpy_1, builds.another),
    **dict.fromkeys(_EXTENSION_CODES, (packages.matching_companion, packages.meet_requirement)),
    "known-bad-version": (packages.avoid_known_bad,),
    "toolkit-missing": (variables.other_toolkit,),
    "toolkit-version-mismatch": (variables.other_toolkit,),
    "host-compiler-unsupported": (variables.other_toolkit,),
}

# Tried in turn, and only until the finding has a fix.
LAST_RESORTS: dict[str, tuple[Proposer, ...]] = {
    **dict.fromkeys(
        (
            *_EXTENSION_CODES,
            "cpu-only-build",
            "os-unsupported",
            "python-unsupported",
            "glibc-too-old",
            "cpu-instructions-missing",
            "package-missing",
            "known-bad-version",
            "toolkit-version-mismatch",
        ),
        (builds.another,),
    ),
    "cuda-library-missing": (wheels.supply, builds.another),
    "cudnn-version-mismatch": (wheels.supply, builds.another),
    "cuda-library-conflict": (wheels.supply,),
    "library-damaged": (wheels.supply,),
}
