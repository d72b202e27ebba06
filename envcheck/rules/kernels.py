"""Is there code for each visible GPU: in the build, in its cuDNN and in its extensions?

A build holds machine code (SASS) for some GPUs, and may hold PTX, which the driver compiles for later ones.
"""

import re

from msgspec import Struct

from envcheck.catalog import cudnn
from envcheck.catalog.loaded_libraries import find_loaded_cudnn
from envcheck.catalog.matrices import Matrices
from envcheck.catalog.matrices.rows import Architecture, CudnnRange
from envcheck.catalog.wording import describe_build, describe_gpus, format_list
from envcheck.model.codes import Code
from envcheck.model.facts import Fact
from envcheck.model.findings import Finding
from envcheck.model.packages import Build, Kernels
from envcheck.model.versions import is_older, parse_version, truncate_version
from envcheck.rules.context import RuleContext, group_by_capability
from envcheck.rules.extensions import is_already_broken
from envcheck.rules.results import (
    ALL_GPUS,
    DRIVER,
    Passed,
    Results,
    finding_for,
    skip_for,
    skip_unknown,
    soften_if_unconfirmed,
)
from envcheck.rules.wording import describe_source

_CODE: Code = "gpu-arch-unsupported"


class _GpuGroup(Struct, frozen=True):
    """The visible GPUs that have one capability."""

    name: str  # "GPUs 0 and 1 (A100)"
    capability: str
    architecture: Architecture | None

    @property
    def full_name(self) -> str:
        return f"{self.name}, capability {self.capability}"


def can_run_on(target: str, capability: str, cuda: str | None, matrices: Matrices, *, ptx: bool) -> bool:
    """Tell whether code for an nvcc target, such as "86", "90a" or "120f", runs on a GPU of this capability."""
    parsed = re.fullmatch(r"([0-9]{1,3})([0-9])([af]?)", target)
    if not parsed:
        return False
    compiled_for = (int(parsed[1]), int(parsed[2]))
    suffix = parsed[3]
    gpu = parse_version(capability)[:2]
    row = matrices.find_architecture(capability)
    other_number = parse_version(row.same_as) if row and row.same_as else None
    if compiled_for in (gpu, other_number):
        return True
    if suffix:  # "a" is for that one capability, and "f" for its family
        return suffix == "f" and capability in matrices.kernel_families.get(target, ())
    if ptx:
        return compiled_for <= gpu
    if row and _needs_exact_machine_code(row, cuda):
        return False
    return compiled_for[:1] == gpu[:1] and compiled_for <= gpu


def _needs_exact_machine_code(row: Architecture, cuda: str | None) -> bool:
    """Tell whether a GPU refuses machine code for an earlier minor. A Tegra does, before its `tegra_until_cuda`."""
    if not row.tegra:
        return False
    return not cuda or not row.tegra_until_cuda or is_older(cuda, row.tegra_until_cuda)


def is_newer_generation(context: RuleContext, capability: str, cuda: str) -> bool:
    """Tell whether every GPU with this capability's major came after that CUDA release."""
    major = parse_version(capability)[:1]
    generation = [row for row in context.matrices.architectures if parse_version(row.capability)[:1] == major]
    return bool(generation) and all(is_older(cuda, row.first_cuda) for row in generation)


def check_kernels(context: RuleContext) -> Results:
    """Check every build that is, or may be, for CUDA against each kind of visible GPU."""
    builds = [build for build in context.builds if build.accelerator.value in ("cuda", None)]
    if not context.gpu_rules_apply or not builds:
        return
    if not context.visible_gpus:
        yield skip_for(ALL_GPUS, _CODE, context.no_gpus_reason)
    for capability, gpus in group_by_capability(context.visible_gpus).items():
        name = describe_gpus(gpus, context.machine.is_target)
        if capability:
            yield from _check_group(
                context, builds, _GpuGroup(name, capability, context.matrices.find_architecture(capability))
            )
        else:
            yield skip_unknown(gpus[0], _CODE, f"the capability of {name}", gpus[0].capability)


def _check_group(context: RuleContext, builds: list[Build], group: _GpuGroup) -> Results:
    """Check the driver, each build and each extension against GPUs of one capability.

    A build's cuDNN is not checked if the build has a finding for lack of kernels.
    """
    yield from _check_driver_branch(context, group)
    for build in builds:
        results = list(_check_build(context, build, group))
        yield from results
        lacks_kernels = Passed(_CODE) not in results and any(isinstance(result, Finding) for result in results)
        if not lacks_kernels:
            yield from _check_cudnn(context, build, group)
    for extension in context.extensions:
        if extension.accelerator.value == "cuda" and not is_already_broken(context, extension):
            yield from _check_extension(context, extension, group)


def _check_driver_branch(context: RuleContext, group: _GpuGroup) -> Results:
    """Report a target whose driver has dropped its GPU. On a real machine such a GPU is not listed at all."""
    row = group.architecture
    version = context.driver.version.value
    if context.machine.is_target and version and row and row.last_driver and is_older(row.last_driver, version):
        message = f"driver {version} does not support {group.name}; branch {row.last_driver} is the last for {row.name}"
        severity = soften_if_unconfirmed(context.severity_if_gpu_unusable, confirmed=row.confirmed)
        yield finding_for(DRIVER, _CODE, severity, message)


def _check_build(context: RuleContext, build: Build, group: _GpuGroup) -> Results:
    """Check that a build has machine code for these GPUs, or else PTX that the driver can compile."""
    kernels = build.kernels.value
    cuda = build.cuda.value
    if kernels is None:
        yield from _check_by_cuda_release(context, build, group)
    elif any(can_run_on(target, group.capability, cuda, context.matrices, ptx=False) for target in kernels.sass):
        yield Passed(_CODE)
        yield Passed("ptx-too-new")
    elif any(can_run_on(target, group.capability, cuda, context.matrices, ptx=True) for target in kernels.ptx):
        yield Passed(_CODE)
        yield from _check_ptx(context, build, group)
    else:
        yield _report_no_kernels(context, build, kernels, group)


def _check_by_cuda_release(context: RuleContext, build: Build, group: _GpuGroup) -> Results:
    """Judge a build that has no list of kernels by the GPUs that its CUDA can compile for."""
    name = describe_build(build)
    cuda = build.cuda.value or ""
    row = group.architecture
    if cuda and row and row.last_cuda and is_older(row.last_cuda, cuda):
        message = f"{name} uses CUDA {truncate_version(cuda)}, which has dropped {group.full_name}"
        severity = soften_if_unconfirmed(context.severity_if_gpu_unusable, build.cuda, confirmed=row.confirmed)
        yield finding_for(build, _CODE, severity, message, [f"CUDA {row.last_cuda} is the last for {row.name}"])
        return
    if build.kernels.absent:  # they are compiled at run time
        yield Passed(_CODE)
        return
    yield skip_unknown(build, _CODE, f"the list of kernels of {name}", build.kernels)
    if cuda and row and is_newer_generation(context, group.capability, cuda):
        message = f"{name} uses CUDA {truncate_version(cuda)}, which is older than {group.full_name}"
        evidence = [f"{row.name} came with CUDA {row.first_cuda}, so this runs only if the build has PTX"]
        severity = soften_if_unconfirmed(context.severity_if_gpu_unusable, confirmed=False)
        yield finding_for(build, _CODE, severity, message, evidence)


def _report_no_kernels(context: RuleContext, build: Build, kernels: Kernels, group: _GpuGroup) -> Finding:
    targets = [*(f"sm_{target}" for target in kernels.sass), *(f"compute_{target}" for target in kernels.ptx)]
    evidence = [f"it has code for {format_list(targets, 20) or 'no GPU'}", describe_source("that list", build.kernels)]
    cuda = build.cuda.value
    row = group.architecture
    if row and cuda:
        if is_older(cuda, row.first_cuda):
            evidence.append(f"{row.name} needs a build for CUDA {row.first_cuda} or newer")
        elif row.last_cuda and is_older(row.last_cuda, cuda):
            evidence.append(f"CUDA {row.last_cuda} is the last for {row.name}")
    message = f"{describe_build(build)} has no kernels for {group.full_name}"
    severity = soften_if_unconfirmed(context.severity_if_gpu_unusable, build.kernels)
    return finding_for(build, _CODE, severity, message, evidence)


def _check_ptx(context: RuleContext, build: Build, group: _GpuGroup) -> Results:
    """Check that the driver can compile the PTX of a build that has no machine code for these GPUs."""
    level = context.driver.cuda_level.value
    cuda = truncate_version(build.cuda.value or "")
    state = f"{describe_build(build)} serves {group.full_name}, only through PTX"
    if not level or not cuda:
        unknown_part = DRIVER if cuda else build
        yield skip_for(unknown_part, "ptx-too-new", f"{state}, and its CUDA or the driver's is not known")
    elif not is_older(level, cuda):
        yield Passed("ptx-too-new")
        yield finding_for(build, _CODE, "info", f"{state}, so its first run compiles for a long time")
    elif parse_version(level)[:1] == parse_version(cuda)[:1]:  # across majors the driver is too old altogether
        message = f"{state} from CUDA {cuda}, which a driver for CUDA {level} cannot compile"
        severity = soften_if_unconfirmed(context.severity_if_gpu_unusable, build.kernels, build.cuda)
        yield finding_for(build, "ptx-too-new", severity, message, ["minor-version compatibility does not cover PTX"])


def _check_cudnn(context: RuleContext, build: Build, group: _GpuGroup) -> Results:
    """Report a cuDNN that has dropped these GPUs, or is not promised to work on GPUs so new."""
    version = find_loaded_cudnn(build)
    if not version.value:
        version = build.pinned_cudnn
    if not version.value and context.packages.is_from_project:
        yield from _check_any_suiting_cudnn(context, build, group)
    row = cudnn.find_range(version.value, context.matrices) if version.value else None
    if row is None or context.has_finding("cudnn-version-mismatch", subject=build.distribution):
        return
    cuda = build.cuda.value
    architecture = group.architecture
    if is_older(group.capability, row.min_capability):
        yield _report_gpu_dropped_by_cudnn(context, build, version, row, group)
    elif not row.runs_on_newer_gpus and architecture and cuda and is_newer_generation(context, group.capability, cuda):
        message = (
            f"{describe_build(build)} will load cuDNN {version.value}, which is not promised to work on {group.name}"
        )
        yield _report_older_than_gpu(context, build, architecture, message)


def _check_any_suiting_cudnn(context: RuleContext, build: Build, group: _GpuGroup) -> Results:
    """Warn of a build that brings no cuDNN, if none that it could load is promised to work on GPUs so new."""
    cuda = build.cuda.value
    if not cuda or not group.architecture or not is_newer_generation(context, group.capability, cuda):
        return
    ranges = cudnn.list_suiting_ranges(build, context.matrices)
    if ranges and not any(row.runs_on_newer_gpus for row in ranges):
        newest = max((row.last for row in ranges), key=parse_version)
        message = f"{describe_build(build)} needs a cuDNN up to {newest}, which is not promised to work on {group.name}"
        yield _report_older_than_gpu(context, build, group.architecture, message)


def _report_older_than_gpu(context: RuleContext, build: Build, architecture: Architecture, message: str) -> Finding:
    cuda = truncate_version(build.cuda.value or "")
    reason = f"the build is for CUDA {cuda}; {architecture.name} came with {architecture.first_cuda}"
    severity = soften_if_unconfirmed(context.severity_if_gpu_unusable, confirmed=False)
    return finding_for(build, _CODE, severity, message, [reason])


def _report_gpu_dropped_by_cudnn(
    context: RuleContext, build: Build, version: Fact[str], row: CudnnRange, group: _GpuGroup
) -> Finding:
    evidence = [f"this cuDNN needs capability {row.min_capability} or newer"]
    ranges = context.matrices.cudnn_ranges
    supporting = [other.last for other in ranges if not is_older(group.capability, other.min_capability)]
    if supporting:
        evidence.append(f"cuDNN {max(supporting, key=parse_version)} is the last to support this GPU")
    if version.origin == "matrices":
        evidence.append(describe_source("the version", version))
    message = f"{describe_build(build)} will load cuDNN {version.value}, which does not support {group.full_name}"
    severity = soften_if_unconfirmed(context.severity_if_gpu_unusable, version, confirmed=row.confirmed)
    return finding_for(build, _CODE, severity, message, evidence)


def _check_extension(context: RuleContext, extension: Build, group: _GpuGroup) -> Results:
    """Report an extension that cannot run on these GPUs, unless its framework cannot either."""
    framework = context.packages.find_build(extension.framework)
    if framework and context.has_fault(_CODE, subject=framework.distribution):
        return
    row = context.matrices.find_companion(extension.distribution, extension.version)
    if row and row.min_capability and is_older(group.capability, row.min_capability):
        message = (
            f"{describe_build(extension)} needs capability {row.min_capability} or newer, "
            f"but {group.name} has {group.capability}"
        )
        severity = soften_if_unconfirmed(context.severity_if_gpu_unusable, confirmed=row.confirmed)
        yield finding_for(extension, _CODE, severity, message)
    elif extension.kernels.value:
        for result in _check_build(context, extension, group):
            if isinstance(result, Finding) and result.severity != "info":
                yield result
