"""The view of compared machines: who reported, and how they differ. It fits a screen however many they are."""

import os

from envcheck.model.drift import Drift
from envcheck.model.report import Report
from envcheck.reports import comparison, hostlist
from envcheck.reports.inventory import Row
from envcheck.reports.style import Style, cells, clip, pad, plain
from envcheck.reports.terminal import Block
from envcheck.reports.wording import count, joined, machines

_LINES = 16
_LINES_OF_A_PAIR = 40
_VARIANTS = 4
_LONGEST_EXCLUSION = 1000
_SAVED = (".json", ".md", ".markdown", ".txt")


def rows(report: Report) -> list[Row]:
    missing = [name for name, snapshot in report.snapshots.items() if comparison.unreachable(snapshot)]
    total = len(report.snapshots)
    counts = f"{total:,} expected, {total - len(missing):,} reported, {len(missing):,} missing"
    bad = set(comparison.failing(report)).difference(missing)
    good = sorted(set(report.snapshots).difference(missing, bad))
    found = [Row("Machines", joined(counts, hostlist.brief(missing, 50), by=": "))]
    return found + [
        Row(label, machines(names, 70)) for label, names in (("Errors", list(bad)), ("No errors", good)) if names
    ]


def drift(report: Report, style: Style) -> Block:
    drifts = [each for each in report.drift or () if each.variants]
    reported = sum(not comparison.unreachable(snapshot) for snapshot in report.snapshots.values())
    if not drifts:
        return [style.paint("The machines that reported do not differ", "good")] if reported > 1 else []
    room = _LINES_OF_A_PAIR if reported == 2 else _LINES
    shown = []
    for each in drifts:
        room -= min(len(each.variants), _VARIANTS + 1)
        if room < 0 and not style.verbose:
            break
        shown.append(each)
    margin = min(max(cells(plain(each.fact)) for each in shown), 30) + 2
    values = [_values(each, style) for each in shown]
    column = min(max(cells(value) for group in values for value in group), max(style.width - margin - 30, 20)) + 2
    lines = [style.paint("What differs", "info")]
    for each, group in zip(shown, values, strict=True):
        lines += _variants(each, group, margin, column, style)
    if rest := drifts[len(shown) :]:
        names = clip(", ".join(each.fact for each in rest), max(style.width - 40, 20))
        lines.append(style.paint(plain(f"and {count(len(rest), 'more fact')} (-v shows them): {names}"), "dim"))
    return lines


def exclusion(report: Report, style: Style) -> Block:
    bad = comparison.failing(report)
    nodes = [_node(name) for name in bad]
    if not 0 < len(bad) < len(report.snapshots) or (len(report.snapshots) == 2 and nodes != bad):
        return []  # two files are two moments as often as two nodes
    option = f"--exclude={hostlist.fold(nodes)}"
    if len(option) > _LONGEST_EXCLUSION and not style.verbose:
        return [style.paint(f"-v gives the {count(len(bad), 'bad node')} in the form that --exclude takes", "dim")]
    return [f"To leave out the {count(len(bad), 'bad node')}: {style.paint(plain(option), 'command')}"]


def _node(name: str) -> str:
    stem, extension = os.path.splitext(name)
    return stem if extension.lower() in _SAVED else name


def _values(drift: Drift, style: Style) -> list[str]:
    variants = drift.variants if style.verbose else drift.variants[:_VARIANTS]
    values = ["unknown" if variant.value is None else variant.value for variant in variants]
    if not style.verbose and max(map(len, values)) > 40:
        values = _where_they_differ(values, max(style.width - 50, 40))
    return [plain(value) for value in values]


def _where_they_differ(values: list[str], limit: int) -> list[str]:
    """Search paths are long, and mostly alike."""
    long = [value for value in values if len(value) > limit]
    common = os.path.commonprefix(long) if len(long) > 1 else ""  # noqa: RUF071 (letter by letter is meant)
    start = max(common.rfind(":"), common.rfind(";")) if len(common) > limit // 2 else 0
    start = start if start > 3 else max(len(common) - limit // 2, 0)
    return [clip("..." + value[start:] if start > 3 and value in long else value, limit) for value in values]


def _variants(drift: Drift, values: list[str], margin: int, column: int, style: Style) -> Block:
    odd = bool(drift.matters and comparison.outliers(drift))
    limit = 10**9 if style.verbose else max(style.width - margin - column - 10, 24)
    lines = []
    for position, (variant, value) in enumerate(zip(drift.variants, values, strict=False)):
        label = pad("" if position else plain(drift.fact) + " ", margin)
        role = "dim" if variant.value is None else "yellow" if odd and position else ""
        names = plain(machines(variant.machines, limit))
        lines.append(style.paint(label, "bold") + style.paint(pad(value + "  ", column), role) + names)
    if rest := drift.variants[len(values) :]:
        others = count(sum(len(variant.machines) for variant in rest), "machine")
        lines.append(" " * margin + style.paint(f"and {count(len(rest), 'more value')} on {others}", "dim"))
    if drift.bears_on:
        lines.append(" " * margin + style.paint(plain(f"^ bears on {', '.join(drift.bears_on)}"), "warning"))
    return lines
