"""Tell apart the ways in which memory runs out. Pure."""

from itertools import pairwise
from statistics import median

from envcheck.model.observations import MemorySeries
from envcheck.model.sizes import MIB, format_size
from envcheck.reports.wording import duration
from envcheck.watch.sampling import HOST, Usage

_FEWEST_POINTS = 4
_SUDDEN = 3  # points


def describe(usage: Usage, interval: float) -> MemorySeries:
    trend, summary = _trend(usage, interval)
    return MemorySeries(usage.label, usage.capacity, usage.used, usage.job, trend, summary)


def _trend(usage: Usage, interval: float) -> tuple[str, str]:
    if len(usage.used) < _FEWEST_POINTS:
        return "", ""
    own = usage.job or usage.used
    # Worth a mention: a twentieth of what there is or, where there is plenty, a quarter of what is used.
    notable = max(64 * MIB, min(usage.capacity // 20, max(own) // 4))
    start, end = _working_span(own, notable)
    points = own[start:end]
    whose = "the job's share" if usage.job else "use"
    if arrival := _arrival(usage, end, points, interval):
        return "other-process", arrival
    if len(points) < _FEWEST_POINTS:  # it ended while it was still taking what it needs
        if max(own) - own[0] >= max(notable, usage.capacity // 10):
            return "spike", f"{whose} jumped from {format_size(own[0])} to {format_size(max(own))} at the end"
        return "", ""
    # Growth may set in late, as it does with batches that are sorted by length.
    for stretch in (points, *(points[-len(points) // part :] for part in (2, 4) if len(points) >= 12 * part)):
        if _grows(stretch, notable):
            return "growth", f"{whose} grew steadily {_rise(stretch, interval)}"
    if (at := _spike(points, notable)) is not None:
        before, when = format_size(median(points[:at])), duration((start + at) * interval)
        return "spike", f"{whose} jumped from {before} to {format_size(points[at])} after {when}"
    if max(points) - median(points) < notable:
        return "flat", f"{whose} was steady at about {format_size(median(points))}"
    return "flat", f"{whose} was about {format_size(median(points))}, with peaks of {format_size(max(points))}"


def _working_span(points: tuple[int, ...], notable: int) -> tuple[int, int]:
    """Leave out the time before the job took anything, and the moment in which it let go."""
    start = next((at for at, value in enumerate(points) if value - points[0] >= notable), 0)
    if points[0] >= max(points) / 4:  # it was at work within the first interval
        start = 0
    end = len(points)
    while (
        end > max(start + 1, len(points) - _SUDDEN) and points[end - 1] < max(points[end - 2], *points[-4:]) - notable
    ):
        end -= 1
    return start, end


def _arrival(usage: Usage, end: int, own: tuple[int, ...], interval: float) -> str:
    """Others took more, towards the end, than the job itself added."""
    others = usage.others[:end]
    if not others or (usage.label == HOST and max(usage.used) < usage.capacity * 0.8):  # a host is always shared
        return ""
    level, last = min(others), max(others[-_SUDDEN:])
    taken = last - level
    if taken < usage.capacity // 10 or taken < (max(own) - median(own)) / 2:
        return ""
    at = max(at for at, value in enumerate(others) if value < level + taken / 2) + 1
    who = f"another process, {usage.newcomer}," if usage.newcomer else "other processes"
    return f"{who} took {format_size(taken)} after {duration(min(at, len(others) - 1) * interval)}"


def _grows(points: tuple[int, ...], notable: int) -> bool:
    """Each part of the run is above the one before, and not just by one step. The first is warm-up."""
    count = min(6, len(points))
    parts = [points[len(points) * part // count : len(points) * (part + 1) // count] for part in range(count)]
    levels = [median(part) for part in parts[1:]]
    rise = levels[-1] - levels[0]
    steps = [after - before for before, after in pairwise(levels)]
    sudden = max(after - before for before, after in pairwise(points[len(parts[0]) :]))
    rising = sum(step > rise / 20 for step in steps)
    return (
        rise >= notable
        and rising >= max(2, len(steps) - 1)
        and min(steps) > -rise / 10
        and sudden < (max(points) - levels[0]) * 0.6
    )


def _spike(points: tuple[int, ...], notable: int) -> int | None:
    """The place of a peak that came at once, stands above all that went before, and did not become the new level."""
    top = max(points)
    at = next(at for at, value in enumerate(points) if value > top - notable / 2)
    earlier = points[: max(1, at - _SUDDEN + 1)]
    lasted = sum(value > top - notable for value in points[at:])
    return at if at > 1 and top - max(earlier) >= notable and lasted <= max(2 * _SUDDEN, at // 2) else None


def _rise(points: tuple[int, ...], interval: float) -> str:
    first, top = len(points) // 8, points.index(max(points))
    rate = _rate((points[top] - points[first]) / (max(1, top - first) * interval))
    return f"from {format_size(points[first])} to {format_size(points[top])}, by {rate}"


def _rate(per_second: float) -> str:
    for unit, length in (("second", 1), ("minute", 60)):
        if per_second * length >= 100 * MIB:
            return f"{format_size(per_second * length)} a {unit}"
    return f"{format_size(per_second * 3600)} an hour"
