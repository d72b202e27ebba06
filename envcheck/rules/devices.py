"""Which GPUs can a job have, and are they as many and as capable as the project needs?"""

from envcheck.catalog.codes import find_codes
from envcheck.catalog.wording import describe_gpus, format_count, format_list
from envcheck.model.codes import Code
from envcheck.model.driver_errors import NvmlError
from envcheck.model.findings import Finding, Severity, Skipped
from envcheck.model.machine import Gpu
from envcheck.model.versions import is_older
from envcheck.rules.context import RuleContext, group_by_capability
from envcheck.rules.results import (
    ALL_GPUS,
    DRIVER,
    VISIBLE_DEVICES,
    Passed,
    Results,
    Subject,
    finding_for,
    skip_for,
    skip_unknown,
    soften_if_unconfirmed,
)
from envcheck.rules.visibility import CUDA_VISIBLE_DEVICES

_MPS_PIPE_DIRECTORY = "CUDA_MPS_PIPE_DIRECTORY"

# Answers that say nothing of the GPU's health. A cgroup that blocks a GPU gives the last two.
_HARMLESS_ANSWERS = (None, NvmlError.NOT_SUPPORTED, NvmlError.NO_PERMISSION, NvmlError.OPERATING_SYSTEM)
_FAULTS: dict[int, str] = {
    NvmlError.INSUFFICIENT_POWER: "has too little power",
    NvmlError.GPU_IS_LOST: "has fallen off the bus",
    NvmlError.RESET_REQUIRED: "needs a reset",
}


def check_gpu_faults(context: RuleContext) -> Results:
    """Report each GPU that NVML cannot reach, or that has had memory errors."""
    if context.machine.is_target or context.driver.nvml.outcome != "ok" or not context.gpus:
        return
    yield Passed("gpu-fault")
    for gpu in context.gpus:
        yield from _check_gpu_health(context, gpu)


def fails_only_in_nvml(gpu: Gpu) -> bool:
    """Tell whether NVML gives an error that names no fault for a GPU which CUDA lists. Most jobs need only CUDA."""
    return gpu.nvml_error not in (*_HARMLESS_ANSWERS, *_FAULTS) and gpu.ordinal.value is not None


def _check_gpu_health(context: RuleContext, gpu: Gpu) -> Results:
    """Report a GPU's NVML error, or else its uncorrected memory errors. If jobs avoid that GPU, it is only a note."""
    # Leaving a broken GPU out helps only if CUDA still starts, or if the job uses no GPU at all.
    can_be_avoided = context.driver.cuda.outcome == "ok" or context.visibility.hides_all
    is_avoided = can_be_avoided and gpu not in context.visibility.gpus
    severity = "info" if is_avoided else context.severity_if_gpu_unusable
    notes = [f"{CUDA_VISIBLE_DEVICES} keeps jobs off it"] if is_avoided else []
    name = describe_gpus([gpu])
    if fails_only_in_nvml(gpu):
        message = f"NVML answered error {gpu.nvml_error} for {name}, though CUDA can use it"
        yield finding_for(gpu, "gpu-fault", soften_if_unconfirmed(severity, confirmed=False), message)
    elif gpu.nvml_error not in _HARMLESS_ANSWERS:
        fault = _FAULTS.get(gpu.nvml_error or 0, "does not answer")
        evidence = [f"NVML answered error {gpu.nvml_error} for it", *notes]
        yield finding_for(gpu, "gpu-fault", severity, f"{name} {fault}", evidence)
    elif gpu.uncorrected_errors.value:
        message = f"{name} has had {format_count(gpu.uncorrected_errors.value, 'uncorrected memory error')}"
        # Recent GPUs contain such an error and go on, so it is no proof that the next job fails.
        yield finding_for(gpu, "gpu-fault", soften_if_unconfirmed(severity, confirmed=False), message, notes)


def check_gpus_visible(context: RuleContext) -> Results:
    """Where the driver works, check that CUDA_VISIBLE_DEVICES is valid and that a job sees some GPU."""
    if context.machine.is_target or context.nvidia_absent:
        return
    if context.driver.cuda.outcome != "ok" and context.has_finding(*find_codes("driver-fault"), "gpu-not-exposed"):
        return
    visibility = context.visibility
    cuda_sees_more = len(context.visible_gpus) > len(visibility.gpus)  # then our reading of the value is wrong
    if visibility.hides_all and context.nvidia_present:
        yield from _report_all_hidden(context)
    elif context.machine.gpus.unknown:
        yield skip_for(ALL_GPUS, "no-visible-gpu", context.no_gpus_reason)
    elif visibility.problem and context.gpus and not cuda_sees_more:
        yield _report_invalid_value(context)
    elif context.visible_gpus:
        yield Passed("no-visible-gpu")
        yield Passed("device-index-invalid")
    elif not context.has_finding("gpu-fault"):
        yield from _report_none_visible(context)


def _report_all_hidden(context: RuleContext) -> Results:
    severity = context.severity_if_maybe_intended
    if severity:
        value = context.environment.variable(CUDA_VISIBLE_DEVICES)
        message = f"{CUDA_VISIBLE_DEVICES}={value!r} hides every GPU"
        evidence = [f"hidden: {describe_gpus(context.gpus)}"] if context.gpus else []
        yield finding_for(VISIBLE_DEVICES, "no-visible-gpu", severity, message, evidence)


def _report_invalid_value(context: RuleContext) -> Finding:
    severity = context.severity_if_gpu_unusable
    effect = "leaves no GPU"
    if context.visible_gpus:
        severity = "warning" if severity == "error" else severity
        effect = f"leaves only {format_count(len(context.visible_gpus), 'GPU')}"
    value = context.environment.variable(CUDA_VISIBLE_DEVICES)
    message = f"{CUDA_VISIBLE_DEVICES}={value!r} {effect}: {context.visibility.problem}"
    evidence = [f"this machine has {describe_gpus(context.gpus)}"]
    return finding_for(VISIBLE_DEVICES, "device-index-invalid", severity, message, evidence)


def _report_none_visible(context: RuleContext) -> Results:
    """Say why a job sees no GPU, though the driver works and CUDA_VISIBLE_DEVICES is not the cause."""
    severity: Severity | None = context.severity_if_gpu_unusable
    without_instances = [gpu for gpu in context.gpus if gpu.mig_slices.value == 0]
    if without_instances:
        message = f"MIG is on for {describe_gpus(without_instances)}, but no instance has been created"
    elif context.in_slurm and all(gpu.nvml_error is not None for gpu in context.gpus):
        severity = context.severity_if_maybe_intended
        message = "this Slurm job was given no GPU"
    elif context.gpus:
        message = f"CUDA sees no GPU, though the driver lists {describe_gpus(context.gpus)}"
    else:
        message = "the NVIDIA driver runs, but lists no GPU"
    if severity:
        value = context.environment.variable(CUDA_VISIBLE_DEVICES)
        state = "not set" if value is None else repr(value)
        yield finding_for(DRIVER, "no-visible-gpu", severity, message, [f"{CUDA_VISIBLE_DEVICES} is {state}"])


def check_gpus_busy(context: RuleContext) -> Results:
    """Report each GPU whose compute mode refuses a new process. Only the one that the job starts on surely stops it."""
    if context.machine.is_target or not any(gpu.compute_mode.value for gpu in context.job_gpus):
        return
    yield Passed("gpu-busy")
    for gpu in context.job_gpus:
        if reason := describe_why_busy(gpu, context):
            is_certain = gpu is context.job_gpus[0] and not is_held_by_mps(gpu)
            severity = soften_if_unconfirmed(context.severity_if_gpu_unusable, confirmed=is_certain)
            yield finding_for(gpu, "gpu-busy", severity, f"{describe_gpus([gpu])} {reason}")


def describe_why_busy(gpu: Gpu, context: RuleContext) -> str:
    """Say why a GPU refuses a new process, in words that follow its name. Empty if it does not."""
    if gpu.compute_mode.value == "prohibited":
        return "is in prohibited compute mode"
    holders = [process.pid for process in gpu.processes if not process.own and not process.graphics]
    if gpu.compute_mode.value != "exclusive" or not holders or _is_shared_through_mps(gpu, context):
        return ""
    if any(process.own for process in gpu.processes):
        return ""  # the job has it already
    if is_held_by_mps(gpu):
        return "is in exclusive mode for an MPS server, which a job here does not reach"
    return f"is in exclusive mode, and process {format_list(holders)} has it"


def is_held_by_mps(gpu: Gpu) -> bool:
    return any(process.is_mps_server or process.mps_client for process in gpu.processes)


def _is_shared_through_mps(gpu: Gpu, context: RuleContext) -> bool:
    """Tell whether a job would be a client of MPS, whose server takes an exclusive GPU in order to share it.

    An older driver does not say. In a pod the server has no name either, and only the variable shows it.
    """
    if gpu.uses_mps.value is not None:
        return gpu.uses_mps.value
    return is_held_by_mps(gpu) or bool(context.environment.variable(_MPS_PIPE_DIRECTORY))


def check_gpu_count(context: RuleContext) -> Results:
    """Check the need `min-gpus`."""
    wanted = context.needs.min_gpus
    if not wanted:
        return
    stated = context.machine.gpu_count.value
    found = len(context.visible_gpus) if stated is None else stated
    if stated is None and _lists_only_kinds_of_gpu(context):
        if len(context.gpus) >= wanted:
            yield Passed("too-few-gpus")
        else:
            yield skip_for(ALL_GPUS, "too-few-gpus", "the target states no gpu-count")
    elif stated is None and not context.visible_gpus:
        yield report_need_without_gpus(context, "too-few-gpus", format_count(wanted, "GPU"))
    elif found < wanted:
        hidden = len(context.gpus) - len(context.visibility.gpus)
        evidence = [f"{CUDA_VISIBLE_DEVICES} hides {format_count(hidden, 'GPU')}"] if hidden else []
        message = f"the project needs {format_count(wanted, 'GPU')}, but a job would see {found}"
        yield finding_for(ALL_GPUS, "too-few-gpus", "error", message, evidence)
    else:
        yield Passed("too-few-gpus")


def _lists_only_kinds_of_gpu(context: RuleContext) -> bool:
    """Tell whether the machine is a described target. One that is taken from a report lists real devices."""
    return context.machine.is_target and not any(gpu.uuid.value for gpu in context.gpus)


def check_dtypes(context: RuleContext) -> Results:
    """Check the need `dtypes` on every kind of visible GPU."""
    dtypes = context.needs.dtypes
    if dtypes and not context.visible_gpus:
        yield report_need_without_gpus(context, "dtype-unsupported", f"a GPU for {format_list(dtypes)}")
    for dtype in dtypes:
        for gpus in group_by_capability(context.visible_gpus).values():
            yield _check_dtype(context, dtype, gpus)


def _check_dtype(context: RuleContext, dtype: str, gpus: list[Gpu]) -> Finding | Passed | Skipped:
    """Check one type on GPUs that have the same capability."""
    row = context.matrices.find_dtype(dtype)
    capability = gpus[0].capability
    name = describe_gpus(gpus, context.machine.is_target)
    if row is None:
        return skip_for(Subject(dtype), "dtype-unsupported", f"the matrices lack {dtype}")
    if not capability.value:
        return skip_unknown(gpus[0], "dtype-unsupported", f"the capability of {name}", capability)
    if not is_older(capability.value, row.min_capability):
        return Passed("dtype-unsupported")
    message = f"{dtype} needs capability {row.min_capability} or newer, but {name} has {capability.value}"
    severity = soften_if_unconfirmed("error", capability, confirmed=row.confirmed)
    return finding_for(gpus[0], "dtype-unsupported", severity, message)


def report_need_without_gpus(context: RuleContext, code: Code, need: str) -> Finding | Skipped:
    """Report a stated need where a job sees no GPU: as an error, unless another one says so or the GPUs are unknown."""
    is_explained = context.has_error(*find_codes("leaves-no-gpu"), *find_codes("gpu-need"))
    may_have_gpus = context.machine.gpus.unknown and not context.nvidia_absent
    if is_explained or may_have_gpus:
        reason = "a job would see no GPU" if context.nvidia_absent else context.no_gpus_reason
        return skip_for(ALL_GPUS, code, reason)
    return finding_for(ALL_GPUS, code, "error", f"the project needs {need}, but a job would see no NVIDIA GPU")
