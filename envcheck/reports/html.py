"""Format the report for a notebook. Colours come from the page where they can, so that dark themes work."""

from html import escape

from envcheck.model.findings import Finding, Fix
from envcheck.model.report import Report
from envcheck.reports import details, inventory, terminal, wording
from envcheck.reports.layout import Block, TableRow, join_blocks
from envcheck.reports.style import Style, escape_line

_COLORS = {
    "error": "#d1242f",
    "fail": "#d1242f",
    "warning": "#bf8700",
    "inconclusive": "#bf8700",
    "info": "#218bff",
    "pass": "#2da44e",
}
_CELL_STYLE = "text-align:left;padding:1px 12px 1px 0"
_TEXT_STYLE = Style()


def render(report: Report) -> str:
    """Return the report as one <div> element, with the libraries, variables and checks collapsed."""
    verdict = _escape_text(wording.join_present(report.headline, wording.format_totals(report), by="; "))
    parts = [f'<p><b style="color:{_COLORS[report.status]}">envcheck: {report.status}</b> {verdict}</p>']
    if report.drift is None:
        parts += [_format_table(title, rows) for title, rows in inventory.list_tables(report) if rows]
    parts += [_format_finding(finding, fixes, report) for finding, fixes in wording.pair_findings_with_fixes(report)]
    parts.append(_format_verbatim(terminal.format_drift_or_memory(report, _TEXT_STYLE)))
    parts += [f"<p>Waived: {_escape_text(wording.describe_waiver(waived))}</p>" for waived in report.waived]
    parts += [f"<p>Note: {_escape_text(note)}</p>" for note in report.notes]
    if verbose_text := _format_verbatim(details.format_details(report, _TEXT_STYLE)):
        parts.append(f"<details><summary>Libraries, variables and checks</summary>{verbose_text}</details>")
    body = wording.join_present(*parts, by="\n")
    # The classes keep MathJax away from the dollar signs in commands.
    return f'<div class="envcheck tex2jax_ignore mathjax_ignore">\n{body}\n</div>\n'


def _escape_text(text: str) -> str:
    return escape(escape_line(text))


def _format_table(title: str, rows: list[TableRow]) -> str:
    parts = [f'<caption style="{_CELL_STYLE}">{_escape_text(title)}</caption>'] if title else []
    for row in rows:
        label = _escape_text(row.label)
        text = _escape_text(row.text)
        if row.used is not None:
            text += f" <code>{_TEXT_STYLE.draw_bar(row.used)}</code> {_escape_text(row.memory)}"
        parts.append(f'<tr><th style="{_CELL_STYLE}">{label}</th><td style="{_CELL_STYLE}">{text}</td></tr>')
    return f"<table>{''.join(parts)}</table>"


def _format_finding(finding: Finding, fixes: list[Fix], report: Report) -> str:
    color = _COLORS[finding.severity]
    heading = _escape_text(wording.format_heading(finding))
    parts = [f'<b style="color:{color}">{heading}</b> <b>{_escape_text(finding.message)}</b>']
    parts += [f"<div>{label}: {_escape_text(text)}</div>" for label, text in wording.list_remarks(finding, report)]
    for label, fix in wording.label_fixes(fixes):
        parts.append(f"<div><b>{label}:</b> {_escape_text(wording.describe_fix(fix))}</div>")
        commands = [escape_line(line) for line in (*wording.format_edits(fix), *fix.commands)]
        parts.append(_format_verbatim([commands]))
    return f'<div style="border-left:3px solid {color};margin:10px 0;padding-left:10px">{"".join(parts)}</div>'


def _format_verbatim(blocks: list[Block]) -> str:
    """Return the lines in a <pre> element, or "" if there are none."""
    text = join_blocks(blocks)
    if not text:
        return ""
    return f'<pre style="margin:4px 0;white-space:pre;overflow-x:auto">{escape(text)}</pre>'
