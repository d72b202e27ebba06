"""Is each framework's build made for NVIDIA GPUs at all?"""

from msgspec.structs import replace

from envcheck.catalog.frameworks import find_framework
from envcheck.catalog.nvidia import CONDA_RUNTIMES, is_toolkit_wheel
from envcheck.catalog.stack import is_cpu_only_by_name, load_training_packages
from envcheck.catalog.wording import OS_NAMES, describe_accelerator, describe_build, describe_gpus
from envcheck.model.findings import Finding, Severity
from envcheck.model.packages import Build
from envcheck.model.versions import is_older
from envcheck.rules.context import RuleContext, describe_shadowing
from envcheck.rules.results import Passed, Results, finding_for, skip_for, skip_unknown, soften_if_unconfirmed
from envcheck.rules.wording import describe_source

_NO_GPU_RELEASE = "0"  # as a framework's `last_gpu_release` for an OS on which it never had one


def check_gpu_support(context: RuleContext) -> Results:
    """Report builds that will not use an NVIDIA GPU which is there or is required."""
    severity = context.severity_if_maybe_intended
    if severity is None or context.system.os.value == "macos":
        return
    if context.needs.gpu == "required" or context.gpu_rules_apply:
        for build in context.builds:
            yield from _check_accelerator(context, build, severity)


def _check_accelerator(context: RuleContext, build: Build, severity: Severity) -> Results:
    """Report a build for the CPU or for another maker's GPU. A CPU build that is there on purpose is only a note."""
    accelerator = build.accelerator.value
    name = describe_build(build)
    if accelerator is None:
        yield skip_unknown(build, "cpu-only-build", f"the kind of GPU that {name} is built for", build.accelerator)
    elif accelerator == "cuda":
        yield Passed("cpu-only-build")
        yield Passed("os-unsupported")
    elif accelerator != "cpu":
        if context.gpus:
            # A real machine may have another maker's GPU too; a target has only those that it states.
            severity = severity if context.machine.is_target else "info"
            yield finding_for(
                build,
                "cpu-only-build",
                severity,
                f"{name} is built for {describe_accelerator(accelerator)}, not for NVIDIA GPUs",
            )
    elif context.needs.gpu != "required" and not context.nvidia_present and not _is_gpu_wanted(context):
        yield skip_for(build, "cpu-only-build", f"{name} is a CPU build, and whether there is a GPU is not known")
    elif _is_cpu_build_on_purpose(context, build):
        yield _report_cpu_build(context, build, "info")
    elif not context.is_folder_shared(build):  # if it is, the rule for overlaps names the cause
        yield _report_cpu_build(context, build, soften_if_unconfirmed(severity, build.accelerator))


def _is_gpu_wanted(context: RuleContext) -> bool:
    """Tell whether a log shows CUDA's packages or nvcc, and no build that has a use for them."""
    if not context.packages.is_from_log or context.cuda_builds:
        return False
    has_cuda_package = any(map(_is_cuda_runtime, context.distributions))
    return has_cuda_package or context.environment.toolkit.value is not None


def _is_cuda_runtime(name: str) -> bool:
    """Tell whether a package brings CUDA's libraries, or asks conda for them as pytorch-cuda does."""
    return name in CONDA_RUNTIMES or is_toolkit_wheel(name) or name.endswith("-cuda")


def _is_cpu_build_on_purpose(context: RuleContext, build: Build) -> bool:
    """Tell whether a distribution that is CPU-only by its name stands beside a build that will use the GPU.

    Someone asked for that name, often for a helper such as a data loader or a voice detector. That does not hold for a
    framework that the project names as its own, nor for one whose GPU build is installed too.
    """
    if build.name in context.needs.frameworks or context.is_folder_shared(build):
        return False
    rows = load_training_packages(context.matrices)
    uses_cuda_itself = any(rows[name].opens for name in context.stack if name in rows)
    is_beside_gpu_build = context.cuda_builds or (uses_cuda_itself and context.list_users_of(build.distribution))
    is_meant = is_cpu_only_by_name(build.distribution, context.matrices) or _is_only_brought_along(context, build)
    return bool(is_beside_gpu_build) and is_meant


def _is_only_brought_along(context: RuleContext, build: Build) -> bool:
    """Tell whether a lock file has a default build that its manifest never asks for, as TensorFlow 2.12 brings JAX."""
    manifest = context.packages.manifest
    if manifest is None or not manifest.lock or "+" in build.version:
        return False
    named = {find_framework(declaration.name) for declaration in manifest.declarations}
    return build.name not in named and any(other.name in named for other in context.cuda_builds)


def _report_cpu_build(context: RuleContext, build: Build, severity: Severity) -> Finding:
    """Say why a build runs on the CPU: a setting, an OS for which there is no GPU build, or the choice of wheel."""
    name = describe_build(build)
    source = describe_source("this", build.accelerator)
    effect = "cannot use a GPU"
    if context.gpus:
        effect = f"will not use {describe_gpus(context.gpus, context.machine.is_target)}"

    if build.gpu_variables:
        message = f"{name} is set to run on the CPU, so it {effect}"
        return finding_for(build, "cpu-only-build", severity, message, [source])

    os = context.system.os.value or ""
    last = context.matrices.load_framework_facts(build.name).last_gpu_release.get(os)
    if last and (last == _NO_GPU_RELEASE or is_older(last, build.version)):
        history = "no release has one" if last == _NO_GPU_RELEASE else f"{last} was the last release with one"
        message = f"{name} has no GPU build for {OS_NAMES.get(os, os)}, so it {effect}"
        return finding_for(build, "os-unsupported", severity, message, [history])

    shadowing = describe_shadowing(context, build.distribution)
    message = f"{name} is a CPU-only build, so it {effect}"
    finding = finding_for(build, "cpu-only-build", severity, message, [source, *shadowing])
    return replace(finding, shadowed_package=build.distribution) if shadowing else finding
