"""Does the driver work? However many of its calls fail, there is one diagnosis."""

from collections.abc import Mapping
from typing import NamedTuple

from envcheck.catalog.codes import find_codes
from envcheck.catalog.wording import describe_accelerator, describe_build, describe_other_hardware, format_list
from envcheck.model.codes import Code
from envcheck.model.driver_errors import CUDA_MEANINGS, NVML_MEANINGS, CudaError, NvmlError
from envcheck.model.findings import Finding, Severity
from envcheck.model.machine import Answer
from envcheck.model.versions import is_prefix_equal
from envcheck.rules.context import RuleContext, is_in_stub_folder, is_stub
from envcheck.rules.results import DRIVER, Passed, Results, finding_for, skip_for, soften_if_unconfirmed


class _Diagnosis(NamedTuple):
    code: Code
    message: str


def check_driver_health(context: RuleContext) -> Results:
    """Report that there is no driver, or the one cause for which it does not work."""
    if context.nvidia_absent:
        yield from _report_no_nvidia(context)
    elif context.machine.is_target:
        return
    elif context.driver.cuda.outcome == "unasked" and not _has_version_mismatch(context):
        yield skip_for(DRIVER, "driver-missing", context.driver.version.reason or "the driver was not asked")
    elif unreached := _report_folder_off_path(context):
        yield unreached
    elif diagnosis := _diagnose(context):
        severity = _choose_severity(context, diagnosis.code)
        yield finding_for(DRIVER, diagnosis.code, severity, diagnosis.message, _collect_evidence(context))
    else:
        yield from (Passed(code) for code in find_codes("driver-fault"))
        if context.system.container.value:
            yield Passed("gpu-not-exposed")


def _report_no_nvidia(context: RuleContext) -> Results:
    """Report a machine with no NVIDIA GPU: an error if a GPU is required, and otherwise a note.

    There is no result if the project wants no GPU. The check is skipped if the builds are for another maker's.
    """
    if context.needs.gpu == "none":
        return
    if accelerators := _list_other_accelerators(context):
        hardware = " or ".join(describe_other_hardware(accelerator) for accelerator in accelerators)
        reason = (
            f"the builds are for {format_list(map(describe_accelerator, accelerators))}; "
            f"envcheck checks NVIDIA GPUs only, so {hardware} was not checked"
        )
        yield skip_for(DRIVER, "driver-missing", reason)
        return
    state = "no NVIDIA GPU or driver was found"
    if context.system.os.value == "macos":
        state = "macOS has no NVIDIA GPU"
    elif context.driver.nvml.error or context.driver.cuda.error == CudaError.NO_DEVICE:
        state = "this machine has libraries of NVIDIA's driver and no NVIDIA GPU"
    if context.needs.gpu == "required":
        yield finding_for(
            DRIVER, "driver-missing", "error", f"a GPU is required, but {state}", _collect_evidence(context)
        )
    else:
        yield finding_for(DRIVER, "driver-missing", "info", f"{state}, so nothing will run on CUDA here")


def _report_folder_off_path(context: RuleContext) -> Finding | None:
    """Report a driver whose libraries lie where a framework in use will not find them."""
    folder = context.driver.off_path_folder
    used = [build for build in context.cuda_builds if context.is_used_by_job(build.name)]
    without_driver = [build for build in used if build.distribution not in context.driver.reached_by]
    if not folder or not (without_driver or (context.needs.gpu == "required" and not used)):
        return None
    who = format_list(describe_build(build) for build in without_driver) or "a program"
    message = f"the NVIDIA driver's libraries are in {folder}, where {who} will not find them"
    severity = soften_if_unconfirmed(context.severity_if_gpu_unusable, confirmed=bool(without_driver))
    evidence = ["that folder is not on LD_LIBRARY_PATH, nor in the loader's cache"]
    return finding_for(DRIVER, "driver-missing", severity, message, evidence)


def _list_other_accelerators(context: RuleContext) -> list[str]:
    """Return the accelerators, such as rocm, that the builds are for. Empty if any build may need NVIDIA's driver."""
    accelerators = {build.accelerator.value for build in context.builds}
    if "cuda" in accelerators or None in accelerators:
        return []
    return sorted(accelerator for accelerator in accelerators if accelerator and accelerator != "cpu")


def _choose_severity(context: RuleContext, code: Code) -> Severity:
    """Return how bad a diagnosis is. It is a warning where the job can still do what it is set up for."""
    if context.needs.gpu == "none" or _list_other_accelerators(context):
        return "info"
    only_nvml_fails = context.driver.cuda.outcome == "ok" and context.driver.nvml.outcome != "hang"
    has_no_cuda_build = bool(context.builds) and not context.cuda_builds
    is_cpu_container = code == "gpu-not-exposed" and has_no_cuda_build and context.needs.gpu == "auto"
    return "warning" if only_nvml_fails or is_cpu_container else "error"


def _diagnose(context: RuleContext) -> _Diagnosis | None:
    """Return the first cause that fits; None if the driver works, or if a rule for devices will name the cause."""
    diagnosis = _diagnose_broken_library(context) or _diagnose_mismatch(context)
    if diagnosis or context.driver.cuda.outcome == "ok" or _works_but_shows_no_gpu(context):
        return diagnosis
    if context.driver.cuda.error == CudaError.SYSTEM_NOT_READY:
        message = "CUDA waits for a service that is not running, most likely Fabric Manager"
        return _Diagnosis("fabric-manager-down", message)
    return _diagnose_denied_access(context) or _diagnose_missing_part(context) or _diagnose_cuda_error(context)


def _diagnose_broken_library(context: RuleContext) -> _Diagnosis | None:
    """Find a library of the driver that is damaged, hangs, crashes or is only a stub."""
    nvml = context.driver.nvml
    cuda = context.driver.cuda
    # An image that was saved from a GPU container keeps empty files where the host's libraries were mounted.
    has_placeholders = context.system.container.value and nvml.outcome == "not-found" and _has_gpu_on_host(context)
    if cuda.outcome == "damaged" and not has_placeholders:
        return _Diagnosis("driver-missing", f"the driver's CUDA library is damaged: {cuda.detail}")
    if "hang" in (nvml.outcome, cuda.outcome):
        return _Diagnosis("driver-unresponsive", "the NVIDIA driver did not answer in time, so a job may hang too")
    if nvml.outcome == "crash" and cuda.outcome == "ok":
        message = "CUDA works, but NVML crashes, and with it nvidia-smi and any library that asks NVML, such as NCCL"
        return _Diagnosis("driver-unresponsive", message)
    if "crash" in (nvml.outcome, cuda.outcome):
        return _Diagnosis("driver-unresponsive", "the NVIDIA driver crashed the process that called it")
    if cuda.outcome == "error" and is_stub(cuda):
        return _Diagnosis("driver-stub-loaded", "a toolkit's stub of libcuda loads in place of the driver")
    if nvml.outcome == "error" and is_in_stub_folder(nvml.path):
        return _Diagnosis("driver-stub-loaded", "a toolkit's stub of libnvidia-ml loads in place of the driver's")
    return None


def _diagnose_mismatch(context: RuleContext) -> _Diagnosis | None:
    """Find libraries that are of another release than the kernel module."""
    driver = context.driver
    if (
        driver.nvml.error == NvmlError.LIB_RM_VERSION_MISMATCH
        or driver.cuda.error == CudaError.SYSTEM_DRIVER_MISMATCH
        or _has_version_mismatch(context)
    ):
        message = "the driver's libraries do not match the loaded kernel module"
        if driver.kernel_module.value:
            message += f" ({driver.kernel_module.value})"
        return _Diagnosis("driver-library-mismatch", message)
    if driver.cuda.error == CudaError.COMPAT_NOT_SUPPORTED_ON_DEVICE:
        message = "a libcuda newer than the kernel module loads, and this GPU does not allow it"
        return _Diagnosis("driver-library-mismatch", message)
    return None


def _works_but_shows_no_gpu(context: RuleContext) -> bool:
    """Tell whether CUDA fails only for want of a device. The rules for devices then say why it has none."""
    cuda_error = context.driver.cuda.error
    if context.driver.nvml.outcome == "ok":
        return cuda_error in (CudaError.NO_DEVICE, CudaError.INVALID_DEVICE)
    if context.driver.nvml.outcome == "not-found":
        return cuda_error == CudaError.NO_DEVICE and context.visibility.hides_all
    return False


def _diagnose_denied_access(context: RuleContext) -> _Diagnosis | None:
    """Find a container or a process that is kept from a GPU which the host has."""
    nvml = context.driver.nvml
    is_refused = nvml.error in (NvmlError.DRIVER_NOT_LOADED, NvmlError.UNKNOWN)
    lacks_library = "not-found" in (nvml.outcome, context.driver.cuda.outcome)
    if context.system.container.value and _has_gpu_on_host(context) and (is_refused or lacks_library):
        state = "was given NVML but not CUDA" if nvml.outcome == "ok" else "has no access to it"
        return _Diagnosis("gpu-not-exposed", f"the host has an NVIDIA GPU, but this container {state}")
    if nvml.error in (NvmlError.NO_PERMISSION, NvmlError.OPERATING_SYSTEM):
        return _Diagnosis("gpu-not-exposed", "this process is not allowed to open the GPU")
    return None


def _diagnose_missing_part(context: RuleContext) -> _Diagnosis | None:
    """Find a driver that lacks its CUDA library or its kernel module, or is not installed at all."""
    nvml = context.driver.nvml
    cuda = context.driver.cuda
    if cuda.outcome == "not-found":
        if nvml.outcome == "ok" or context.driver.kernel_module.value:
            return _Diagnosis("driver-missing", "the NVIDIA driver is installed without its CUDA library")
        return _Diagnosis("driver-missing", "there is an NVIDIA GPU, but no driver for it")
    cuda_alone_sees_nothing = nvml.outcome == "not-found" and cuda.error == CudaError.NO_DEVICE
    if nvml.error == NvmlError.DRIVER_NOT_LOADED or cuda_alone_sees_nothing:
        return _Diagnosis("driver-missing", "the NVIDIA driver is installed, but is not running")
    return None


def _diagnose_cuda_error(context: RuleContext) -> _Diagnosis | None:
    """Report CUDA's own error, unless one GPU is at fault: the rule for faults names that GPU."""
    if any(gpu.nvml_error not in (None, NvmlError.NO_PERMISSION) for gpu in context.gpus):
        return None
    error = context.driver.cuda.code
    meaning = CUDA_MEANINGS.get(error or 0, f"error {error}")
    code: Code = "gpu-busy" if error == CudaError.DEVICE_UNAVAILABLE else "gpu-fault"
    return _Diagnosis(code, f"CUDA cannot start: {meaning}")


def _has_version_mismatch(context: RuleContext) -> bool:
    """Tell whether the libraries and the kernel module differ in version. Once CUDA has started, it does not matter."""
    library = context.driver.version.value
    module = context.driver.kernel_module.value
    if not library or not module or context.driver.cuda.outcome == "ok":
        return False
    return not is_prefix_equal(library, module)


def _has_gpu_on_host(context: RuleContext) -> bool:
    """Tell whether, as seen from a container, the host has a GPU and may have a driver for it."""
    if context.driver.kernel_module.value or context.gpus:
        return True
    return bool(context.system.nvidia_hardware.value) and not context.driver.kernel_module.absent


def _collect_evidence(context: RuleContext) -> list[str]:
    """Return the lines that show why the driver does not work. A library that did not fail gives an empty one."""
    system = context.system
    driver = context.driver
    lines = [_describe_answer("NVML", driver.nvml, NVML_MEANINGS), _describe_answer("CUDA", driver.cuda, CUDA_MEANINGS)]
    if _has_version_mismatch(context):
        lines.append(f"the libraries are {driver.version.value}, the kernel module is {driver.kernel_module.value}")
    if system.nvidia_hardware.value and not context.gpus:
        lines.append(f"on the PCI bus: {format_list(system.nvidia_hardware.value)}")
    if context.has_device_files and driver.cuda.file_missing:
        lines.append("the GPU's device files are here")
    if system.container.value and not context.gpus:
        lines.append(f"this is a container ({system.container.value}); the driver belongs to its host")
    if system.wsl.value == 1:
        lines.append("WSL 1 cannot reach a GPU; WSL 2 can")
    return lines


def _describe_answer(library: str, answer: Answer, meanings: Mapping[int, str]) -> str:
    """Say how a library failed. Empty if it answered well, or was not asked."""
    meaning = f" ({meanings[answer.code]})" if answer.code and answer.code in meanings else ""
    detail = f" ({answer.detail})" if answer.detail else ""
    failures = {
        "not-found": "was not found" if answer.file_missing else f"could not be loaded{detail}",
        "damaged": "could not be loaded",
        "error": f"answered error {answer.code}{meaning}",
        "hang": f"did not answer{detail}",
        "crash": f"crashed{detail}",
    }
    if answer.outcome not in failures:
        return ""
    origin = f", from {answer.path}" if answer.path else ""
    return f"{library} {failures[answer.outcome]}{origin}"
