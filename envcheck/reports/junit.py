"""Format the report as JUnit XML for GitLab and Jenkins: a test case for each check, which fails if the gate does."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal
from xml.etree import ElementTree

from msgspec import Struct

from envcheck.model.findings import Finding
from envcheck.model.report import Report
from envcheck.reports import terminal, wording
from envcheck.reports.style import escape_line

_FAILING_SEVERITIES = {"error": ("error",), "warning": ("error", "warning"), "never": ()}  # by `fail-on`


class _TestCase(Struct, frozen=True):
    name: str
    outcome: Literal["failure", "skipped", "system-out", ""] = ""  # the element inside it; a plain pass has none
    message: str = ""
    details: Sequence[str] = ()


def render(report: Report) -> str:
    """Return one test suite in ASCII, with the text report as its output. Repeated names of cases get a number."""
    cases = list(_list_cases(report))
    outcomes = Counter(case.outcome for case in cases)
    attributes = {
        "name": "envcheck",
        "tests": str(len(cases)),
        "failures": str(outcomes["failure"]),
        "errors": "0",
        "skipped": str(outcomes["skipped"]),
    }
    root = ElementTree.Element("testsuites", attributes)
    suite = ElementTree.SubElement(root, "testsuite", attributes)
    uses: Counter[str] = Counter()
    for case in cases:
        name = escape_line(case.name)
        uses[name] += 1
        if uses[name] > 1:  # GitLab keeps only one case of a name
            name = f"{name} #{uses[name]}"
        suite.append(_make_case_element(name, case))
    ElementTree.SubElement(suite, "system-out").text = terminal.render_for_ci_log(report)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "us-ascii").decode()}\n'


def _make_case_element(name: str, case: _TestCase) -> ElementTree.Element:
    element = ElementTree.Element("testcase", classname="envcheck", name=name)
    if case.outcome:
        result = ElementTree.SubElement(element, case.outcome)
        result.text = "\n".join(map(escape_line, [case.message, *case.details]))
        if case.outcome != "system-out":
            result.set("message", escape_line(case.message))
    return element


def _list_cases(report: Report) -> Iterator[_TestCase]:
    """Yield a case for each finding, waiver, skipped check and passed check, and if needed one for the verdict."""
    failing = _FAILING_SEVERITIES[report.needs.fail_on]
    for finding in wording.sort_findings(report):
        yield _TestCase(
            _name_case(finding, report),
            "failure" if finding.severity in failing else "system-out",
            f"{finding.severity}: {finding.message}",
            wording.list_detail_lines(finding, report),
        )
    for waived in report.waived:
        yield _TestCase(_name_case(waived, report), "skipped", f"waived: {wording.describe_waiver(waived)}")
    for skipped in report.skipped:
        yield _TestCase(skipped.code, "skipped", skipped.reason)
    for code in report.passed:
        yield _TestCase(code)

    # A run can fail, or check nothing, without a finding. And Jenkins takes a file without cases for an error.
    verdict = wording.join_present(report.status, report.headline, by=": ")
    if report.exit_status and not any(finding.severity in failing for finding in report.findings):
        yield _TestCase("verdict", "failure", verdict, report.notes)
    elif report.status == "inconclusive":
        yield _TestCase("verdict", "skipped", verdict, report.notes)
    elif not report.findings and not report.passed:
        yield _TestCase("verdict")


def _name_case(finding: Finding, report: Report) -> str:
    """Return "driver-too-old [torch] on gpu07"."""
    subject = wording.format_if_present("[{}]", finding.subject)
    machines = wording.format_if_present("on {}", wording.describe_affected_machines(finding, report, 60))
    return wording.join_present(finding.code, subject, machines, by=" ")
