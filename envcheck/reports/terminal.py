"""Format the report for a terminal: what is there, what is wrong, and the totals.

The parts that a plain check lacks, such as charts, are imported where they are drawn.
"""

from envcheck.catalog.hostlist import describe_machines
from envcheck.catalog.wording import format_count, format_list
from envcheck.model.findings import Finding, Fix
from envcheck.model.observations import Observations
from envcheck.model.report import LOCAL, Report
from envcheck.model.snapshot import Snapshot
from envcheck.reports import inventory, wording
from envcheck.reports.layout import Block, format_table, join_blocks
from envcheck.reports.observed import list_observation_rows
from envcheck.reports.style import Style, escape_line

_LABEL_WIDTH = 6  # of the lines below a finding's message
_MOST_FLEET_FINDINGS = 4  # for compared machines, the rest take a line for each code
_MOST_LINES_OF_A_LIST = 10


def render(report: Report, style: Style, *, with_machine: bool = True) -> str:
    """Return the whole report as text. Without `with_machine`, one machine's table shows only what was observed."""
    findings = _format_findings(report, style)
    drift_or_memory = format_drift_or_memory(report, style)
    if report.drift is None:
        tables = _format_inventory(report, style) if with_machine else _format_observations(report, style)
        blocks = [*tables, *drift_or_memory, *findings]
    else:
        from envcheck.reports import fleet_view

        blocks = [format_table(fleet_view.list_summary_rows(report), style), *findings, *drift_or_memory]
    if style.verbose:
        from envcheck.reports import details

        blocks += details.format_details(report, style)
    blocks += [_format_waivers_and_notes(report, style), _format_verdict(report, style)]
    return join_blocks(blocks) + "\n"


def render_after_job(report: Report, style: Style) -> str:
    """Return the report that follows a job's output, without the machine. If the job failed by itself, the headline.

    The check was shown before the job, and the program's own traceback is what the user needs on the screen.
    """
    snapshots = report.snapshots.values()
    if style.verbose or not any(snapshot.observations.job for snapshot in snapshots):
        return render(report, style)
    if report.status == "inconclusive" and any(map(_has_failed_by_itself, snapshots)):
        return "\n".join(style.wrap_labelled("envcheck: ", report.headline, "dim")) + "\n"
    return render(report, style, with_machine=False)


def _has_failed_by_itself(snapshot: Snapshot) -> bool:
    """Tell whether a job exited with an error, and neither its output nor its memory shows a cause."""
    from envcheck.reports import charts

    job = snapshot.observations.job
    if job is None or job.exit_status <= 0 or snapshot.observations.symptoms:
        return False
    is_own_error = any(log.is_own_error for log in snapshot.observations.logs)
    return is_own_error or not any(map(charts.has_changed, job.memory))


def render_for_ci_log(report: Report) -> str:
    """Return the text for a CI job's log, which may not show Unicode."""
    return render(report, Style(unicode=False, width=120))


def format_drift_or_memory(report: Report, style: Style) -> list[Block]:
    """Return how compared machines differ, or a picture of a job's memory. Other formats show these as they are."""
    if report.drift is not None:
        from envcheck.reports import fleet_view

        return [fleet_view.format_drift(report, style), fleet_view.format_exclude_option(report, style)]
    blocks = []
    for snapshot in report.snapshots.values():
        if report.fit and snapshot.observations.fit:
            from envcheck.reports.fit import format_fit

            blocks += format_fit(report.fit, snapshot.observations.fit, style)
        if snapshot.observations.job:
            from envcheck.reports import charts

            blocks += charts.format_memory(snapshot.observations.job, style)
    return blocks


def _format_inventory(report: Report, style: Style) -> list[Block]:
    blocks = []
    for title, rows in inventory.list_tables(report, style.verbose):
        lines = format_table(rows, style)
        if title and rows:
            lines.insert(0, style.paint(escape_line(title), "info"))
        blocks.append(lines)
    return blocks


def _format_observations(report: Report, style: Style) -> list[Block]:
    return [format_table(list(list_observation_rows(each.observations)), style) for each in report.snapshots.values()]


def _format_findings(report: Report, style: Style) -> list[Block]:
    pairs = wording.pair_findings_with_fixes(report)
    shown = len(pairs) if report.drift is None or style.verbose else _MOST_FLEET_FINDINGS
    blocks = [_format_finding(finding, fixes, report, style) for finding, fixes in pairs[:shown]]
    if left_out := [finding for finding, _ in pairs[shown:]]:
        blocks.append(_summarise_findings(left_out, style))
    return blocks


def _format_finding(finding: Finding, fixes: list[Fix], report: Report, style: Style) -> Block:
    heading = f"{escape_line(wording.format_heading(finding, style.verbose))}: "
    lines = style.wrap_labelled(heading, finding.message, finding.severity, "bold", indent=_LABEL_WIDTH + 2)
    limit = wording.NO_LIMIT if style.verbose else max(style.width - 20, 40)
    is_shown_in_table = finding.code == "node-drift" and report.drift is not None
    for label, text in wording.list_remarks(finding, report, limit):
        if not (label == "note" and is_shown_in_table):
            lines += style.wrap_labelled(f"{label:>{_LABEL_WIDTH}}: ", text, "dim")
    for label, fix in wording.label_fixes(fixes):
        lines += style.wrap_labelled(f"{label:>{_LABEL_WIDTH}}: ", wording.describe_fix(fix), "good")
        # Edits and commands have a line of their own and are never wrapped, so that they can be pasted.
        pasted = (*wording.format_edits(fix), *fix.commands)
        lines += [" " * (_LABEL_WIDTH + 4) + style.paint(escape_line(line), "command") for line in pasted]
    return lines


def _summarise_findings(findings: list[Finding], style: Style) -> Block:
    """Return one line for each code and severity, with the machines that have it."""
    machines: dict[tuple[str, str], set[str]] = {}
    for finding in findings:
        machines.setdefault((finding.severity, finding.code), set()).update(finding.machines)
    lines = [style.paint(f"and {format_count(len(findings), 'more finding')} (-v shows them)", "dim")]
    for (severity, code), names in list(machines.items())[:_MOST_LINES_OF_A_LIST]:
        label = f"{severity}[{escape_line(code)}] "
        lines += style.wrap_labelled(label, f"on {describe_machines(list(names), 50)}", severity)
    return lines


def _format_waivers_and_notes(report: Report, style: Style) -> Block:
    waivers = [wording.describe_waiver(waived) for waived in report.waived]
    shown_above = {evidence for finding in report.findings for evidence in finding.evidence}
    notes = [note for note in report.notes if note not in report.headline and note not in shown_above]
    return _format_list("waived", waivers, style) + _format_list("note", notes, style)


def _format_list(label: str, texts: list[str], style: Style) -> Block:
    shown = texts if style.verbose else texts[:_MOST_LINES_OF_A_LIST]
    lines = []
    for text in shown:
        lines += style.wrap_labelled(f"{label}: ", text, "dim")
    if len(texts) > len(shown):
        lines.append(style.paint(f"{label}: {len(texts) - len(shown):,} more (-v lists them)", "dim"))
    return lines


def _format_verdict(report: Report, style: Style) -> Block:
    """Return the last lines: the headline, if there is one, and the totals."""
    totals = wording.format_totals(report)
    hint = ""
    if (report.passed or report.skipped) and not style.verbose:
        hint = style.paint(" (-v lists them)", "dim")
    if live_hint := _describe_what_live_adds(report, style.width - len(totals) - len(" (-v lists them)")):
        hint += style.paint(escape_line(live_hint), "dim")
    if report.status == "inconclusive":
        lines = style.wrap_labelled("inconclusive: ", report.headline or "nothing could be checked", "warning", "bold")
        if report.findings or report.passed or report.skipped or report.waived:
            lines.append(totals + hint)
        return lines
    role = _choose_verdict_role(report)
    lines = style.wrap_labelled(f"{report.status}: ", report.headline, role, "bold") if report.headline else []
    return [*lines, style.paint(totals, role) + hint]


def _describe_what_live_adds(report: Report, room: int) -> str:
    """Say what a check of the installed files leaves open, in the longest wording that fits the line."""
    snapshot = report.snapshots.get(LOCAL)
    if snapshot is None or len(report.snapshots) > 1 or snapshot.machine.is_target or report.status == "fail":
        return ""
    stack = snapshot.packages.stack.value
    if stack is None or not stack.packages or snapshot.observations != Observations():
        return ""
    names = [package.name for package in stack.packages if package.main and package.framework]
    wordings = ["; only --live shows that the imports and the kernels work", "; only --live tests imports"]
    if names:
        wordings.insert(0, f"; only --live shows that {format_list(names, 3)} can be imported")
    return next((text for text in wordings if len(text) <= room), wordings[-1])


def _choose_verdict_role(report: Report) -> str:
    severities = {finding.severity for finding in report.findings}
    if report.status == "fail" or "error" in severities:
        return "error"
    return "warning" if "warning" in severities else "good"
