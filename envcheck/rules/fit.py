"""What follows from the measurement of `envcheck fit`. No other rule runs with it, as it asks only about memory."""

from msgspec.structs import asdict, replace

from envcheck.catalog import fit as fitting
from envcheck.catalog.matrices import Matrices
from envcheck.catalog.wording import describe_gpus
from envcheck.model.codes import Code
from envcheck.model.findings import Finding, Skipped, Unchecked, Verdict
from envcheck.model.fit import Categories, Fit, Measurement
from envcheck.model.machine import Gpu, Machine
from envcheck.model.needs import Needs
from envcheck.model.sizes import KIB, format_size
from envcheck.rules.results import ALL_GPUS, finding_for

_SMALLEST_LEAK = 4 * KIB  # less is a few numbers for each step, which would take millions of steps to matter
_CATEGORY_NAMES = {"optimizer": "the optimizer"}


def evaluate_fit(measurement: Measurement, machine: Machine, needs: Needs, matrices: Matrices) -> Verdict:
    """Judge whether the measured job fits on the GPU, and whether its memory grows with every step."""
    fit = fitting.judge_fit(measurement, machine, matrices)
    gpu = fitting.choose_gpu(machine, measurement.ranks)
    findings = [*_check_size(fit, gpu, machine), *_check_growth(fit, measurement)]
    faults = {finding.code for finding in findings if finding.severity != "info"}
    passed: list[Code] = []
    if fit.verdict == "fits":
        passed += ["gpu-out-of-memory", "gpu-memory-tight"]
    if fit.growth_per_step is not None and "gpu-memory-leak" not in faults:
        passed.append("gpu-memory-leak")
    verdict = Verdict(tuple(findings), tuple(passed))
    if fit.verdict != "unknown":
        return verdict
    reason = _describe_unknown(fit, measurement, gpu, matrices)
    unchecked = () if "gpu-out-of-memory" in needs.ignore else (Unchecked("gpu-out-of-memory", reason),)
    return replace(verdict, skipped=(Skipped("gpu-out-of-memory", reason),), unchecked=unchecked)


def find_largest_category(categories: Categories) -> str:
    sizes = asdict(categories)
    return max(sizes, key=sizes.__getitem__)


def _check_size(fit: Fit, gpu: Gpu | None, machine: Machine) -> list[Finding]:
    """Return an error if the job is too large for the GPU, or a warning if it leaves too little margin."""
    if gpu is None or fit.capacity is None or fit.verdict in ("fits", "unknown"):
        return []
    room = f"{describe_gpus([gpu], machine.is_target)} has {format_size(fit.capacity)}"
    if gpu.memory_free.value is not None:
        room += " free"
    needed = f"the job needs about {format_size(fitting.compute_total(fit))}, and {room}"
    evidence = [_describe_largest_category(fit)]
    if fit.verdict == "too-large":
        return [finding_for(ALL_GPUS, "gpu-out-of-memory", "error", needed, evidence)]
    safe_total = format_size(fitting.compute_safe_total(fit))
    evidence.append(
        f"its tensors fit, but with the allocator's overhead and a {fitting.MARGIN:.0%} margin it takes {safe_total}"
    )
    return [finding_for(ALL_GPUS, "gpu-memory-tight", "warning", f"{needed}, which leaves too little margin", evidence)]


def _describe_largest_category(fit: Fit) -> str:
    if fit.categories is None:
        return ""
    category = find_largest_category(fit.categories)
    size = format_size(getattr(fit.categories, category))
    return f"the largest part, {size}, is for {_CATEGORY_NAMES.get(category, category)}"


def _check_growth(fit: Fit, measurement: Measurement) -> list[Finding]:
    """Return a warning if GPU memory grows with every step, or a note if it grows too little to matter."""
    growth = fit.growth_per_step
    if not growth or growth < 0:
        return []
    message = f"GPU memory grows by {format_size(growth)} with every step"
    room = (fit.capacity or 0) - fitting.compute_total(fit)
    if growth < _SMALLEST_LEAK:
        finding = finding_for(ALL_GPUS, "gpu-memory-leak", "info", f"{message}, which is too little to matter")
    else:
        if room > 0:
            message += f", so the job would run out near step {measurement.steps + room // growth:,}"
        evidence = ["that is harmless if the tensors are let go in time, as at the end of a short epoch"]
        finding = finding_for(ALL_GPUS, "gpu-memory-leak", "warning", message, evidence)
    return [replace(finding, location=measurement.keeper)]


def _describe_unknown(fit: Fit, measurement: Measurement, gpu: Gpu | None, matrices: Matrices) -> str:
    """Say why there is no verdict, and how to get one."""
    if measurement.obstacle:
        return fitting.describe_obstacle(measurement)
    problem = "there is no GPU here to compare with; name one with --gpu-model or --target"
    if gpu:
        problem = 'the memory of this GPU is not known; give its size, as in --gpu-model "A100 80GB"'
    smallest = fitting.find_smallest_gpu(fit, matrices)
    return f"{problem}. The smallest known GPU that would do is the {smallest}" if smallest else problem
