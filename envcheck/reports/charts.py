"""Draw a watched job's memory over time."""

from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from envcheck.model.observations import Job, MemorySeries
from envcheck.model.sizes import format_size
from envcheck.reports.layout import Block, TableRow, format_table
from envcheck.reports.style import Style, clamp_share, escape_line
from envcheck.reports.wording import format_duration, join_present

_TREND_WORDS = {
    "flat": "level",
    "growth": "grew steadily",
    "spike": "a sudden spike",
    "other-process": "another process arrived",
}
_MOST_CHARTS = 3
_MOST_SUMMARY_ROWS = 4
_NEARLY_FULL = 0.8
_HEIGHT = 4
_MOST_COLUMNS = 60
_FEWEST_COLUMNS = 20
_AXIS_WIDTH = 12


class _Symbols(Struct, frozen=True):
    axis: str
    corner: str
    baseline: str
    others: str  # memory that other processes use
    fills: str  # a cell from empty to full


_UNICODE_SYMBOLS = _Symbols("│", "└", "─", "░", " ▁▂▃▄▅▆▇█")
_ASCII_SYMBOLS = _Symbols("|", "+", "-", ":", " ___====#")


def format_memory(job: Job, style: Style) -> list[Block]:
    """Draw the series that changed, or else the fullest one. The others get a line each."""
    all_series = [series for series in job.memory if series.used]
    all_series.sort(key=lambda series: (not has_changed(series), -_compute_fullness(series)))
    chart_count = len(all_series)
    if not style.verbose:
        changed_count = sum(map(has_changed, all_series))
        chart_count = min(changed_count or 1, _MOST_CHARTS)

    blocks = []
    for series in all_series[:chart_count]:
        lines = format_table([_make_summary_row(series)], style)
        if len(series.used) > 1:
            lines += _draw_chart(_fit_to_job(series), job.seconds, style)
        blocks.append(lines)
    rows = [_make_summary_row(series) for series in all_series[chart_count:]]
    if len(rows) > _MOST_SUMMARY_ROWS:
        shown = _MOST_SUMMARY_ROWS - 1
        rows = [*rows[:shown], TableRow("", f"and {len(rows) - shown} more (-v draws them)")]
    return [*blocks, format_table(rows, style)]


def has_changed(series: MemorySeries) -> bool:
    return series.trend not in ("", "flat")


def _compute_fullness(series: MemorySeries) -> float:
    return max(series.used) / max(series.capacity or 0, *series.used, 1)


def _fit_to_job(series: MemorySeries) -> MemorySeries:
    """Return the series to draw: all use against the capacity if that was nearly reached, or else the job's own.

    Against the capacity, a job that takes a small part of it would be a flat line whatever it did.
    """
    if _compute_fullness(series) >= _NEARLY_FULL or series.trend == "other-process":
        return series
    own = series.used_by_job if any(series.used_by_job) else series.used
    return replace(series, capacity=None, used=own, used_by_job=())


def _compute_scale(series: MemorySeries) -> int:
    """Return the bytes that the top of the chart stands for."""
    return max(series.capacity or 0, *series.used, 1)


def _make_summary_row(series: MemorySeries) -> TableRow:
    peak = f"peak {format_size(max(series.used))}"
    if series.capacity:
        peak += f" of {format_size(series.capacity)}"
    trend = _TREND_WORDS.get(series.trend, series.trend)
    return TableRow(f"{series.label} memory", series.summary or join_present(trend, peak))


def _draw_chart(series: MemorySeries, seconds: float, style: Style) -> Block:
    """Return the lines of an area chart with its axes, and with a legend if it shows other processes."""
    symbols = _UNICODE_SYMBOLS if style.unicode else _ASCII_SYMBOLS
    columns = min(_MOST_COLUMNS, max(style.width - _AXIS_WIDTH - 2, _FEWEST_COLUMNS))
    rows = _draw_area(series, columns, symbols)
    lines = []
    for position, row in enumerate(rows):
        mark = "" if position else format_size(_compute_scale(series))
        axis = f"{mark.rjust(_AXIS_WIDTH - 1)} {symbols.axis}"
        lines.append(style.paint(axis, "dim") + style.paint(row.rstrip(), "command"))
    lines.append(style.paint(f"{'0'.rjust(_AXIS_WIDTH - 1)} {symbols.corner}{symbols.baseline * columns}", "dim"))

    legend = ""
    if any(symbols.others in row for row in rows):
        legend = f"{symbols.fills[-1]} this job  {symbols.others} others"
    end = escape_line(format_duration(seconds))
    legend_width = max(columns - len("start") - len(end), 0)
    lines.append(style.paint(f"{' ' * _AXIS_WIDTH} start{legend:^{legend_width}}{end}", "dim"))
    return lines


def _draw_area(series: MemorySeries, columns: int, symbols: _Symbols) -> list[str]:
    """Return the rows of the filled area, the top one first."""
    scale = _compute_scale(series)
    total_heights = [size / scale * _HEIGHT for size in _resample_peaks(series.used, columns)]
    job_heights = [size / scale * _HEIGHT for size in _resample_peaks(series.used_by_job or series.used, columns)]
    rows = []
    for level in reversed(range(_HEIGHT)):
        heights = zip(total_heights, job_heights, strict=True)
        rows.append("".join(_draw_cell(total - level, job - level, symbols) for total, job in heights))
    return rows


def _draw_cell(total: float, job: float, symbols: _Symbols) -> str:
    """Choose a cell's symbol. `total` and `job` are how far all use and the job's use reach above its floor."""
    share_of_others = min(total, 1) - max(job, 0)
    if share_of_others >= 0.5:
        return symbols.others
    return symbols.fills[round(clamp_share(total) * (len(symbols.fills) - 1))]


def _resample_peaks(values: Sequence[int], columns: int) -> list[int]:
    """Return one value for each column: the peak of its stretch, so that a short spike is never averaged away."""
    starts = [column * len(values) // columns for column in range(columns + 1)]
    return [max(values[start : max(end, start + 1)]) for start, end in pairwise(starts)]
