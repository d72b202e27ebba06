"""Is there enough memory, on the GPUs and on the host?"""

from envcheck.catalog.frameworks import FRAMEWORKS
from envcheck.catalog.gpu_memory import list_memory_sizes
from envcheck.catalog.preallocation import Preallocation, predict_preallocation
from envcheck.catalog.wording import describe_build, describe_gpus
from envcheck.model.codes import Code
from envcheck.model.findings import Finding, Severity, Skipped
from envcheck.model.machine import Gpu, GpuProcess
from envcheck.model.packages import Build
from envcheck.model.sizes import MIB, format_size, parse_size
from envcheck.rules.context import RuleContext
from envcheck.rules.devices import report_need_without_gpus
from envcheck.rules.results import Passed, Results, Subject, finding_for, skip_for, skip_unknown, soften_if_unconfirmed

_PREALLOCATION: Code = "gpu-memory-preallocation"
_DOCKER_DEFAULT_SHM = 64 * MIB

# The next two are chosen by judgement. They have no source, and have not been measured on a real GPU.
_NEARLY_FULL_FREE_SHARE = 0.1  # a GPU with less than this share of its memory free gets a warning
_MUCH_MORE_FREE_FACTOR = 2  # another GPU is mentioned if it has more than this many times as much free

# The share by which a card may fall short of `min-vram`, because the driver and ECC keep part of it. These are fitted
# to two cards and not measured on others: a T4 sold as 16 GB reports as little as 15.84e9 bytes, yet the 11.81e9 of
# an 11 GB card must not pass for 12GB. Binary units have no slack of their own, so they get more.
_SHORTFALL_IN_DECIMAL_UNITS = 0.012
_SHORTFALL_IN_BINARY_UNITS = 0.03


def is_large_enough(total: int, wanted: str) -> bool:
    """Tell whether a GPU that reports `total` bytes counts as having a size such as "16GB" or "80GiB"."""
    shortfall = _SHORTFALL_IN_BINARY_UNITS if "i" in wanted.lower() else _SHORTFALL_IN_DECIMAL_UNITS
    return total >= parse_size(wanted) * (1 - shortfall)


def compute_free_memory(gpu: Gpu) -> int | None:
    """Return the bytes that the job can have: those that are free, and those that it holds already.

    On a GPU that is a NUMA node, the OS keeps pages that it would give up, so only what processes hold counts as used.
    """
    free = _compute_reported_free_memory(gpu)
    held = [process.memory for process in gpu.processes if not process.own]
    if free is None or not gpu.is_numa_node or None in held:
        return free
    return max(free, (gpu.memory.value or 0) - sum(size or 0 for size in held))


def _compute_reported_free_memory(gpu: Gpu) -> int | None:
    if gpu.memory_free.value is None:
        return None
    return gpu.memory_free.value + sum(process.memory or 0 for process in gpu.processes if process.own)


def is_nearly_full(gpu: Gpu) -> bool:
    """Tell whether other processes leave the job only a small share of a GPU's memory."""
    free = compute_free_memory(gpu)
    return free is not None and free < (gpu.memory.value or 0) * _NEARLY_FULL_FREE_SHARE


def check_gpu_memory_size(context: RuleContext) -> Results:
    """Check that each visible GPU is large enough for `min-vram` and `min-free-vram`. Equal GPUs share a finding."""
    stated = context.needs.min_vram or context.needs.min_free_vram
    if not stated:
        return
    if not context.visible_gpus:
        yield report_need_without_gpus(context, "vram-too-small", f"{stated} of GPU memory")
    too_small: dict[int, list[Gpu]] = {}
    for gpu in context.visible_gpus:
        if gpu.memory.value is None:
            yield _check_sold_sizes(context, gpu)
        elif _describe_unmet_size(context, gpu.memory.value):
            too_small.setdefault(gpu.memory.value, []).append(gpu)
        else:
            yield Passed("vram-too-small")
    for size, gpus in too_small.items():
        wanted = _describe_unmet_size(context, size)
        name = describe_gpus(gpus, context.machine.is_target)
        message = f"the project needs {wanted} of GPU memory, but there is {format_size(size)} on {name}"
        evidence = ["MIG is on, so this is the size of one slice of the card"] if gpus[0].mig_slices.value else []
        yield finding_for(gpus[0], "vram-too-small", "error", message, evidence)


def _check_sold_sizes(context: RuleContext, gpu: Gpu) -> Finding | Passed | Skipped:
    """Judge a target's GPU that is known only by name. There is an answer if all of its sizes give the same one."""
    name = describe_gpus([gpu], context.machine.is_target)
    sizes = list_memory_sizes(gpu.name.value or "", context.matrices) if context.machine.is_target else ()
    if sizes and not _describe_unmet_size(context, sizes[0]):
        return Passed("vram-too-small")
    if sizes and (wanted := _describe_unmet_size(context, sizes[-1])):
        message = f"the project needs {wanted} of GPU memory, but there is at most {format_size(sizes[-1])} on {name}"
        return finding_for(gpu, "vram-too-small", "error", message)
    return skip_unknown(gpu, "vram-too-small", f"the memory of {name}", gpu.memory)


def _describe_unmet_size(context: RuleContext, size: int) -> str:
    """Return the need that a GPU of this size cannot meet, such as "16GB" or "8GB free". Empty if there is none."""
    needs = context.needs
    if needs.min_vram and not is_large_enough(size, needs.min_vram):
        return needs.min_vram
    if needs.min_free_vram and size < parse_size(needs.min_free_vram):
        return f"{needs.min_free_vram} free"
    return ""


def check_free_gpu_memory(context: RuleContext) -> Results:
    """Report each GPU that other processes have nearly filled, or left with less than `min-free-vram`."""
    if context.machine.is_target:
        return
    for gpu in context.job_gpus:
        total = gpu.memory.value
        free = compute_free_memory(gpu)
        is_own_share_known = all(process.memory is not None for process in gpu.processes if process.own)
        if total is not None and free is not None and is_own_share_known:
            yield Passed("gpu-memory-held")
            yield from _check_free_amount(context, gpu, free, total)
        elif context.needs.min_free_vram or context.needs.gpu != "none":
            yield skip_unknown(gpu, "gpu-memory-held", f"the free memory of {describe_gpus([gpu])}", gpu.memory_free)


def _check_free_amount(context: RuleContext, gpu: Gpu, free: int, total: int) -> Results:
    """Report a GPU that has less free than `min-free-vram`, or else one that is nearly full."""
    wanted = context.needs.min_free_vram
    state = f"only {format_size(free)} of {format_size(total)} is free on {describe_gpus([gpu])}"
    if wanted and free < parse_size(wanted) <= total:  # a need above the total is reported as vram-too-small
        yield _report_held(context, gpu, "error", f"the project needs {wanted} free, but {state}")
    elif wanted and (_compute_reported_free_memory(gpu) or 0) < parse_size(wanted) <= total:
        yield _report_held_by_system(gpu, wanted)
    elif not is_nearly_full(gpu):
        return
    elif context.needs.gpu != "none":
        yield _report_held(context, gpu, "warning", state)
    elif context.cuda_builds and gpu is context.job_gpus[0]:
        # Pinning host memory opens a context on the first GPU, even in a run that never computes there.
        yield _report_held(context, gpu, "warning", f"{state}; even a CPU run needs room there to pin memory")


def _report_held_by_system(gpu: Gpu, wanted: str) -> Finding:
    """Warn of a need that is unmet only by the OS's account of a NUMA node."""
    reported = format_size(gpu.memory_free.value or 0)
    message = f"the project needs {wanted} free, and the driver shows only {reported} on {describe_gpus([gpu])}"
    reason = "the OS accounts for this GPU's memory, and no listed process holds the rest, so it may be only a cache"
    return finding_for(gpu, "gpu-memory-held", "warning", message, [reason])


def _report_held(context: RuleContext, gpu: Gpu, severity: Severity, message: str) -> Finding:
    """Make the finding, with the processes that hold the most and with a GPU that has much more room."""
    others = [process for process in gpu.processes if not process.own]
    others.sort(key=lambda process: process.memory or 0, reverse=True)
    evidence = [_describe_holder(process) for process in others[:5]]
    if gpu.unified_memory:
        evidence.append("this GPU shares the system's memory")
    elif not others:
        evidence.append("the driver names no process: the holder may be in another container, or a display")
    evidence.append(_describe_emptier_gpu(context, gpu))
    return finding_for(gpu, "gpu-memory-held", severity, message, evidence)


def _describe_holder(process: GpuProcess) -> str:
    name = f" ({process.name})" if process.name else ""
    amount = "an amount that the driver does not tell" if process.memory is None else format_size(process.memory)
    return f"process {process.pid}{name} holds {amount}"


def _describe_emptier_gpu(context: RuleContext, gpu: Gpu) -> str:
    """Name a visible GPU that has much more memory free than this one. Empty if there is none."""
    emptiest = max(context.visible_gpus, key=lambda other: compute_free_memory(other) or 0)
    free_there = compute_free_memory(emptiest) or 0
    free_here = compute_free_memory(gpu) or 0
    if free_there <= _MUCH_MORE_FREE_FACTOR * free_here:
        return ""
    line = f"GPU {emptiest.index} has {format_size(free_there)} free"
    if gpu is context.visible_gpus[0]:
        line += "; jobs start on the first GPU that CUDA_VISIBLE_DEVICES names"
    return line


def check_preallocation(context: RuleContext) -> Results:
    """Report each framework that takes more GPU memory at its start than is free."""
    if context.machine.is_target:
        return
    for build in context.cuda_builds:
        yield from _check_build_preallocation(context, build)


def _check_build_preallocation(context: RuleContext, build: Build) -> Results:
    """Check the GPUs on which a build takes memory at its start, up to the first that does not pass."""
    name = describe_build(build)
    for gpu in context.job_gpus:
        plan = predict_preallocation(build, gpu, context.environment, context.system, context.matrices)
        free = compute_free_memory(gpu)
        if plan and plan.invalid:
            message = f"{name} will refuse to start: {plan.invalid}"
            yield finding_for(build, _PREALLOCATION, context.severity_if_gpu_unusable, message)
            return
        if plan is None or (plan.size and free is None):
            yield skip_for(
                build, _PREALLOCATION, f"what {name} takes of GPU {gpu.index}, or what is free, is not known"
            )
            return
        if free is not None and plan.size > free:
            yield _report_preallocation(context, build, gpu, plan, free)
            return
        yield Passed(_PREALLOCATION)
        if not plan.every_gpu:
            return


def _report_preallocation(context: RuleContext, build: Build, gpu: Gpu, plan: Preallocation, free: int) -> Finding:
    effect = "and abort" if plan.aborts else "and then make do with less"
    message = (
        f"{describe_build(build)} will try to take {format_size(plan.size)} of {describe_gpus([gpu])} at the start, "
        f"where {format_size(free)} is free, {effect}"
    )
    severity = soften_if_unconfirmed(context.severity_if_gpu_unusable, confirmed=plan.aborts and plan.confirmed)
    return finding_for(build, _PREALLOCATION, severity, message, [plan.explanation])


def check_host_memory(context: RuleContext) -> Results:
    """For frameworks that load data in worker processes, check /dev/shm in a container and the page file on Windows."""
    builds = [
        build for build in context.packages.builds if build.name in FRAMEWORKS and FRAMEWORKS[build.name].uses_shm
    ]
    if not builds or context.machine.is_target:
        return
    system = context.system
    if system.container.value and system.shm.value is not None:
        yield Passed("shm-too-small")
        if system.shm.value <= _DOCKER_DEFAULT_SHM:
            message = f"/dev/shm has {format_size(system.shm.value)}, too little for DataLoader workers or NCCL"
            evidence = ["worker processes hand their batches over in shared memory, and die with a bus error"]
            yield finding_for(Subject("/dev/shm"), "shm-too-small", "warning", message, evidence)
    workers_load_cuda = any(build in context.cuda_builds for build in builds)
    if system.os.value == "windows" and workers_load_cuda and not system.page_file.unknown:
        yield Passed("host-out-of-memory")
        if system.page_file.absent:
            message = "Windows has no page file, and every DataLoader worker reserves gigabytes for CUDA's libraries"
            evidence = ["this ends in WinError 1455"]
            yield finding_for(Subject("page file"), "host-out-of-memory", "warning", message, evidence)
