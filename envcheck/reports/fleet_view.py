"""Show compared machines: which ones reported, and how they differ. It fits a screen however many they are."""

import os
from itertools import groupby

from envcheck.catalog.hostlist import describe_machines, fold_and_clip_names, fold_names
from envcheck.catalog.wording import format_count
from envcheck.model.drift import Drift
from envcheck.model.report import Report
from envcheck.reports.comparison import is_unreachable
from envcheck.reports.layout import COLUMN_GAP, Block, TableRow
from envcheck.reports.observed import describe_all_reduce
from envcheck.reports.style import Style, clip_text, escape_line, measure_width, pad_text
from envcheck.reports.wording import NO_LIMIT, join_present

_MOST_LINES = 16
_MOST_FACTS_OF_A_PAIR = 40
_MOST_VARIANTS = 4
_WIDEST_LABEL = 30
_ROOM_FOR_MACHINES = 30
_NARROWEST_COLUMN = 20
_LONG_VALUE = 40
_LONGEST_EXCLUDE_OPTION = 1000
_REPORT_EXTENSIONS = (".json", ".md", ".markdown", ".txt")


def list_summary_rows(report: Report) -> list[TableRow]:
    """Return how many machines reported, and which of those have errors and which have none."""
    reported = _list_reported(report)
    missing = report.snapshots.keys() - reported
    counts = f"{len(report.snapshots):,} expected, {len(reported):,} reported, {len(missing):,} missing"
    rows = [TableRow("Machines", join_present(counts, fold_and_clip_names(missing, 50), by=": "))]
    failing = set(_list_failing(report))
    if with_errors := [name for name in reported if name in failing]:
        rows.append(TableRow("Errors", describe_machines(with_errors, 70)))
    if without_errors := [name for name in reported if name not in failing]:
        rows.append(TableRow("No errors", describe_machines(without_errors, 70)))
    results = (snapshot.observations.all_reduce for snapshot in report.snapshots.values())
    if success := next((result for result in results if result and result.outcome == "ok"), None):
        rows.append(TableRow("Live", describe_all_reduce(success)))
    return rows


def format_drift(report: Report, style: Style) -> Block:
    """Return the table of facts that differ, under a title for each set of findings that they bear on."""
    drifts = [drift for drift in report.drift or () if drift.variants]
    reported = _list_reported(report)
    if not drifts:
        return [style.paint("The machines that reported do not differ", "good")] if len(reported) > 1 else []
    pair = reported if len(reported) == 2 else []
    shown = drifts if style.verbose else _keep_what_fits(drifts, is_pair=bool(pair))
    table = _DriftTable(shown, pair, style)

    lines: Block = []
    for codes, group in groupby(shown, key=lambda drift: drift.bears_on):
        is_first = not lines
        lines += _format_title(codes, is_first, style)
        if pair and is_first:
            lines.append(table.format_header())
        for drift in group:
            lines += table.format_fact(drift)
    if left_out := drifts[len(shown) :]:
        start = f"and {format_count(len(left_out), 'more fact')} (-v shows them): "
        facts = ", ".join(drift.fact for drift in left_out)
        facts = clip_text(facts, max(style.width - len(start), _NARROWEST_COLUMN))
        lines.append(style.paint(escape_line(start + facts), "dim"))
    return lines


def format_exclude_option(report: Report, style: Style) -> Block:
    """Return Slurm's option that keeps a job away from the machines with errors, if some have errors and some not."""
    failing = _list_failing(report)
    if not 0 < len(failing) < len(report.snapshots):
        return []
    nodes = [_parse_node_name(name) for name in failing]
    if len(report.snapshots) == 2 and nodes != failing:
        return []  # two files are two moments of one machine as often as they are two nodes
    option = f"--exclude={fold_names(nodes)}"
    count = "bad node" if len(failing) == 1 else f"{len(failing)} bad nodes"
    if len(option) > _LONGEST_EXCLUDE_OPTION and not style.verbose:
        return [style.paint(f"-v gives the {count} in the form that --exclude takes", "dim")]
    return [f"To leave out the {count}: {style.paint(escape_line(option), 'command')}"]


class _DriftTable:
    """Lays out facts in aligned columns. Two machines get a column each; more get a line for each value.

    `pair` holds the names of the two machines, and is empty if there are more.
    """

    def __init__(self, drifts: list[Drift], pair: list[str], style: Style) -> None:
        self._pair = pair
        self._style = style
        self._values = {drift: _format_values(drift, style) for drift in drifts}
        widest_label = max(measure_width(escape_line(drift.fact)) for drift in drifts)
        self._label_width = min(widest_label, _WIDEST_LABEL) + COLUMN_GAP
        self._value_width = self._measure_value_column()

    def format_header(self) -> str:
        """Return the names of the two machines, above their columns."""
        left, right = self._pair
        names = pad_text(left + " ", self._value_width) + right
        return " " * self._label_width + self._style.paint(escape_line(names), "dim")

    def format_fact(self, drift: Drift) -> Block:
        first, *rest = self._format_side_by_side(drift) if self._pair else self._format_line_per_value(drift)
        label = pad_text(escape_line(drift.fact) + " ", self._label_width)
        return [self._style.paint(label, "bold") + first, *(" " * self._label_width + line for line in rest)]

    def _measure_value_column(self) -> int:
        """Return the width of the widest value that leaves room for what follows. Wider ones stick out."""
        room = self._style.width - self._label_width
        limit = max(room // 2 if self._pair else room - _ROOM_FOR_MACHINES, _NARROWEST_COLUMN)
        texts = self._pair + [value for values in self._values.values() for value in values]
        fitting = [width for width in map(measure_width, texts) if width <= limit]
        return max(fitting, default=limit) + COLUMN_GAP

    def _format_side_by_side(self, drift: Drift) -> Block:
        value_by_machine: dict[str, str] = {}
        for variant, value in zip(drift.variants, self._values[drift], strict=False):
            value_by_machine |= dict.fromkeys(variant.machines, value)
        left, right = (value_by_machine.get(name, "unknown") for name in self._pair)
        if measure_width(left) + COLUMN_GAP <= self._value_width:
            return [pad_text(left, self._value_width) + right]
        return [left, " " * self._value_width + right]

    def _format_line_per_value(self, drift: Drift) -> Block:
        """Return a line for each shown value of a fact, with its machines, and one that counts any others."""
        style = self._style
        values = self._values[drift]
        marks_outliers = drift.matters and bool(drift.outliers)
        room = style.width - self._label_width - self._value_width - len(",...] (10,000)")
        limit = NO_LIMIT if style.verbose else max(room, 24)
        lines = []
        for position, (variant, value) in enumerate(zip(drift.variants, values, strict=False)):
            role = ""
            if variant.value is None:
                role = "dim"
            elif marks_outliers and position > 0:
                role = "yellow"
            machines = escape_line(describe_machines(variant.machines, limit))
            lines.append(style.paint(pad_text(value + "  ", self._value_width), role) + machines)
        if left_out := drift.variants[len(values) :]:
            machines = format_count(sum(len(variant.machines) for variant in left_out), "machine")
            lines.append(style.paint(f"and {format_count(len(left_out), 'more value')} on {machines}", "dim"))
        return lines


def _list_reported(report: Report) -> list[str]:
    return [name for name, snapshot in report.snapshots.items() if not is_unreachable(snapshot)]


def _list_failing(report: Report) -> list[str]:
    """List the machines that have an error, in the order of the report."""
    failing = {name for finding in report.findings if finding.severity == "error" for name in finding.machines}
    return [name for name in report.snapshots if name in failing]


def _keep_what_fits(drifts: list[Drift], is_pair: bool) -> list[Drift]:
    """Return the first facts, as many as fit a screen."""
    if is_pair:
        return drifts[:_MOST_FACTS_OF_A_PAIR]
    lines = 0
    for position, drift in enumerate(drifts):
        lines += min(len(drift.variants), _MOST_VARIANTS + 1)  # one more says what is left out
        if lines > _MOST_LINES:
            return drifts[:position]
    return drifts


def _format_title(codes: tuple[str, ...], is_first: bool, style: Style) -> Block:
    if codes:
        return style.wrap_labelled("", f"Differences that may explain {', '.join(codes)}", role="warning")
    return style.wrap_labelled("", "Differences" if is_first else "Other differences", role="info")


def _parse_node_name(name: str) -> str:
    """Return "gpu07" for the report "gpu07.json". Any other name stays as it is."""
    stem, extension = os.path.splitext(name)
    return stem if extension.lower() in _REPORT_EXTENSIONS else name


def _format_values(drift: Drift, style: Style) -> list[str]:
    """Return the text of each value that is shown."""
    variants = drift.variants if style.verbose else drift.variants[:_MOST_VARIANTS]
    values = ["unknown" if variant.value is None else variant.value for variant in variants]
    if not style.verbose:
        values = _shorten_values(values, max(style.width - 50, _LONG_VALUE))
    return [escape_line(value) for value in values]


def _shorten_values(values: list[str], limit: int) -> list[str]:
    """Cut long values down to the stretch where they begin to differ. Search paths are long, and mostly alike."""
    start = _find_start_of_difference([value for value in values if len(value) > limit], limit)
    shortened = []
    for value in values:
        if len(value) > limit and start > len("..."):
            value = "..." + value[start:]
        shortened.append(clip_text(value, limit))
    return shortened


def _find_start_of_difference(values: list[str], limit: int) -> int:
    """Return from where to show `limit` characters of each value, so that their first difference can be seen."""
    common = os.path.commonprefix(values) if len(values) > 1 else ""  # noqa: RUF071 (letter by letter is meant)
    if len(common) <= limit // 2:
        return 0
    last_separator = max(common.rfind(":"), common.rfind(";"))
    return last_separator if last_separator > len("...") else len(common) - limit // 2
