"""Weigh the findings on a release that was chosen from a range.

Where only the newest releases fail, environments that exist may well work, so the error becomes a warning.
"""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from envcheck import rules
from envcheck.catalog.choices import describe_choice
from envcheck.catalog.stack import NUMPY
from envcheck.fixes.change import Fault, identify_fault
from envcheck.model.findings import WORST_FIRST, Finding
from envcheck.model.packages import Build, Distribution, parse_requirement_name
from envcheck.model.snapshot import Snapshot
from envcheck.projects.enforced import is_only_enforced
from envcheck.projects.rechoose import Rechooser
from envcheck.rules.context import RuleContext


def weigh_range_findings(findings: Sequence[Finding], context: RuleContext) -> tuple[Finding, ...]:
    """Return the findings with the ranges behind them named, and softened where an earlier release would do."""
    errors = _collect_errors(findings)
    weighed = [_weigh(finding, errors, context) for finding in findings]
    return tuple(sorted(weighed, key=lambda finding: WORST_FIRST.index(finding.severity)))


def list_involved(finding: Finding, context: RuleContext) -> list[Distribution]:
    """Return the packages whose release may decide a finding, in the order in which to try another.

    Those that hold the subject to one release come first, then what the finding names, and then the framework.
    """
    subject = context.distributions.get(finding.subject)
    if subject is None:
        return []
    holders = [other.name for other in context.distributions.values() if is_holder(other, subject.name)]
    names = [*holders, *finding.related, subject.name, *map(parse_requirement_name, subject.requires)]
    involved = (context.distributions.get(name) for name in dict.fromkeys(names))
    return [found for found in involved if found and found.request and not found.is_from_conda]


def iter_earlier_choices(chosen: Distribution, rechooser: Rechooser) -> Iterator[tuple[str, Snapshot]]:
    """Yield each earlier release in a package's range, newest first, with what the project would then install."""
    specifier = chosen.request.specifier if chosen.request else ""
    for version in rechooser.list_releases(chosen.name, f"{specifier},<{chosen.version}".lstrip(",")):
        after = rechooser.change_pins([rechooser.make_range(chosen.name, f"=={version}")])
        if not any(_hides_faults(old, after.packages.find_build(old.name)) for old in rechooser.builds):
            yield version, after


def _hides_faults(old: Build, new: Build | None) -> bool:
    """Tell whether another build would pass only because it is for the CPU, or because less is known of it."""
    if new is None or (old.accelerator.value == "cuda" and new.accelerator.value != "cuda"):
        return True
    facts = ((old.kernels, new.kernels), (old.libraries, new.libraries))
    return any(after.unknown and not before.unknown for before, after in facts)


def is_holder(distribution: Distribution, name: str) -> bool:
    """Tell whether a package requires exactly one release of another."""
    return any(requirement.startswith(f"{name}==") for requirement in distribution.requires)


def is_chosen(distribution: Distribution) -> bool:
    return distribution.request is not None and distribution.request.is_chosen


def _weigh(finding: Finding, errors: set[Fault], context: RuleContext) -> Finding:
    """Add to the evidence which releases were chosen from a range, and soften an error that an earlier one avoids.

    An error stays if the project installs afresh, unless a package that the matrices lack may hold the release back.
    """
    ranges = [found for found in list_involved(finding, context) if is_chosen(found)]
    if not ranges or finding.severity == "info":
        return finding
    named = [found for found in ranges if found.name in (finding.subject, *finding.related)]
    evidence = [f"{describe_choice(found)} today" for found in named]
    severity = finding.severity
    is_likely_only = any(_may_be_held_back(found, context) for found in named)
    if severity == "error" and (is_likely_only or not context.packages.installs_afresh):
        if working := _find_working_release(finding, ranges, errors, context):
            severity = "warning"
            evidence.append(f"{working} is allowed too, and does not have this fault")
        elif named:
            evidence.append("no other release that the project allows would work")
    return replace(finding, severity=severity, evidence=(*evidence, *finding.evidence))


def _may_be_held_back(chosen: Distribution, context: RuleContext) -> bool:
    """Tell whether a package that the matrices lack may well limit this one, as for a NumPy that only others bring."""
    is_brought = chosen.request is not None and bool(chosen.request.required_by)
    return (chosen.name == NUMPY and is_brought) or is_only_enforced(chosen.name, context.matrices)


def _find_working_release(
    finding: Finding, ranges: list[Distribution], errors: set[Fault], context: RuleContext
) -> str:
    """Name an allowed release that has neither the finding's error nor a new one. Empty if there is none."""
    interpreter = context.packages.interpreter.value
    rechooser = Rechooser(context.snapshot, context.matrices, any_python=not interpreter or interpreter.is_assumed)
    tolerated = errors - {identify_fault(finding)}
    # A companion that is a range too can step back with the framework, so its mismatch with that is no obstacle.
    followers = {
        found.name
        for found in context.distributions.values()
        if is_chosen(found) and context.matrices.is_released_with_framework(found.name) and found not in ranges
    }
    for chosen in ranges:
        for version, snapshot in iter_earlier_choices(chosen, rechooser):
            verdict = rules.evaluate_rules(snapshot, context.needs, context.matrices)
            faults = {identify_fault(other) for other in verdict.findings if other.severity != "info"}
            errors_left = {fault for fault in _collect_errors(verdict.findings) if fault.owner not in followers}
            if identify_fault(finding) not in faults and errors_left <= tolerated:
                return f"{chosen.name} {version}"
    return ""


def _collect_errors(findings: Sequence[Finding]) -> set[Fault]:
    return {identify_fault(finding) for finding in findings if finding.severity == "error"}
