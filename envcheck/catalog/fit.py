"""Does a measured job fit? The one verdict that the rules, the report and the search for a batch size share."""

from collections.abc import Iterator

from envcheck.catalog.fit_rows import find_context_size
from envcheck.catalog.gpu_memory import list_memory_sizes
from envcheck.catalog.matrices import Matrices
from envcheck.catalog.wording import format_count, format_list
from envcheck.model.findings import Location
from envcheck.model.fit import Fit, FitVerdict, Measurement
from envcheck.model.machine import Gpu, Machine
from envcheck.model.sizes import GIB
from envcheck.model.versions import parse_version

MARGIN = 0.1  # of the reserved memory, for the simulation's error and for cuDNN's workspaces

_OLDEST_SUGGESTED_CAPABILITY = (8, 0)  # older GPUs lack the kernels with which the job may have been measured
_MOST_LINES_NAMED = 4


def choose_gpu(machine: Machine, ranks: int = 1) -> Gpu | None:
    """Return the GPU that decides: CUDA's first for one process here, and otherwise the one with the least room."""
    gpus = [gpu for gpu in machine.gpus.value or () if not gpu.ordinal.absent and gpu.nvml_error is None]
    if not machine.is_target:
        gpus = sorted(gpus, key=lambda gpu: gpu.ordinal.value or 0)[: max(ranks, 1)]
    return min(gpus, key=lambda gpu: get_capacity(gpu) or 0, default=None)


def get_capacity(gpu: Gpu | None) -> int | None:
    """Return the memory that is free on a GPU, or all of it where that is not known, as for a target."""
    if gpu is None:
        return None
    return gpu.memory.value if gpu.memory_free.value is None else gpu.memory_free.value


def judge_fit(measurement: Measurement, machine: Machine, matrices: Matrices) -> Fit:
    """Compare a measured job with the GPU that `choose_gpu` picks. Return the verdict, its sizes and its caveats."""
    context = find_context_size(measurement.ranks, matrices)
    capacity = get_capacity(choose_gpu(machine, measurement.ranks))
    return Fit(
        verdict=_decide_verdict(measurement, context, capacity),
        tensors=measurement.tensors,
        allocated=measurement.allocated,
        reserved=measurement.reserved,
        context=context,
        capacity=capacity,
        categories=measurement.categories,
        growth_per_step=measurement.growth_per_step,
        largest_batch=measurement.batch_search.largest if measurement.batch_search else None,
        caveats=tuple(_list_caveats(measurement)),
    )


def compute_total(fit: Fit) -> int:
    """Return what the job is expected to take of the GPU."""
    return (fit.reserved or 0) + (fit.context or 0)


def compute_safe_total(fit: Fit) -> int:
    """Return the memory with which the verdict is "fits"."""
    return _add_margin(fit.reserved or 0) + (fit.context or 0)


def find_smallest_gpu(fit: Fit, matrices: Matrices) -> str | None:
    """Name the known GPU with the least memory in which the job fits. Of equals, the first in the matrices."""
    candidates = []
    for model in matrices.gpu_models:
        if model.arch or parse_version(model.capability) < _OLDEST_SUGGESTED_CAPABILITY:
            continue  # one that comes with its own CPU is no card that could be put in
        for name in [f"{model.name} {size}GB" for size in model.sizes] or [model.name]:
            candidates += [(size, name) for size in list_memory_sizes(name, matrices)]
    enough = [(size, name) for size, name in candidates if size >= compute_safe_total(fit)]
    return min(enough, key=lambda candidate: round(candidate[0] / GIB))[1] if enough else None


def format_location(location: Location) -> str:
    return f"{location.file}:{location.line}" if location.line else location.file


def describe_obstacle(measurement: Measurement) -> str:
    """Return the line and the reason for which a job's memory is not known; "" if it is known."""
    obstacle = measurement.obstacle
    if obstacle is None:
        return ""
    return f"at {format_location(obstacle.location)}, {obstacle.reason}" if obstacle.location else obstacle.reason


def _decide_verdict(measurement: Measurement, context: int, capacity: int | None) -> FitVerdict:
    if measurement.obstacle or capacity is None or measurement.tensors is None or measurement.reserved is None:
        return "unknown"
    if measurement.tensors + context > capacity:
        return "too-large"
    return "fits" if _add_margin(measurement.reserved) + context <= capacity else "tight"


def _add_margin(reserved: int) -> int:
    return round(reserved * (1 + MARGIN))


def _list_caveats(measurement: Measurement) -> Iterator[str]:
    """Yield a sentence for each limit of the measurement, and then the measurement's own remarks."""
    if measurement.obstacle:
        yield f"the sizes are the peak so far, and so a lower bound: {describe_obstacle(measurement)}"
    if measurement.tensors:
        seen = f"only {format_count(measurement.steps, 'step')} ran" if measurement.steps else "no training step ran"
        yield f"{seen}: what comes later is not seen, such as validation, longer batches or layers that are unfrozen"
    if measurement.guesses:
        lines = format_list(map(format_location, measurement.guesses), _MOST_LINES_NAMED)
        yield f"values read from the GPU were made up at {lines}; the real job may take other branches"
    if measurement.ranks > 1:
        yield f"this is rank 0 of {measurement.ranks}; other ranks may hold more"
    if measurement.confinement == "none":
        yield "the script ran without confinement, and may have changed files"
    yield from measurement.remarks
