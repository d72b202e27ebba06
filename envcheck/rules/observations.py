"""What was seen to happen, joined with what the other rules predict."""

from msgspec.structs import replace

from envcheck.catalog.wording import format_list
from envcheck.model.findings import WORST_FIRST, Finding
from envcheck.model.observations import Symptom
from envcheck.model.stack import STACK_IMPORT
from envcheck.rules.context import RuleContext
from envcheck.rules.results import Passed, Results, Subject, parse_subject, skip_for


def check_live_results(context: RuleContext) -> Results:
    """Pass if every live check did. One that fails arrives as a symptom, under its cause's code if that is known."""
    results = context.snapshot.observations.live
    imports = context.snapshot.observations.imports
    if not_run := [each.module for each in imports if each.outcome == "not-run"]:
        reason = f"the time ran out before {format_list(not_run, 4)} could be imported; give a longer --timeout"
        yield skip_for(Subject("imports"), "live-check-failed", reason)
    outcomes = {result.outcome for result in results} | {each.outcome for each in imports}
    if outcomes == {"ok"}:
        yield Passed("live-check-failed")


def merge_symptoms(context: RuleContext) -> list[Finding]:
    """Return the symptoms as findings, then the rules' findings. A cause that was predicted and seen appears once."""
    predicted = list(context.findings)
    seen = []
    for symptom in context.snapshot.observations.symptoms:
        finding = _convert_symptom(context, symptom)
        if prediction := _find_prediction(symptom, predicted):
            predicted.remove(prediction)
            finding = _merge_with_prediction(finding, prediction, has_files=context.packages.has_files)
        seen.append(finding)
    return [*seen, *predicted]


def _convert_symptom(context: RuleContext, symptom: Symptom) -> Finding:
    """Return a symptom as a finding, with the kind of its subject worked out."""
    subject = parse_subject(symptom.subject, context.matrices)
    if symptom.subject in context.stack:
        subject = Subject(symptom.subject, "package")
    return Finding(
        symptom.code,
        symptom.severity,
        symptom.subject,
        symptom.message,
        symptom.evidence,
        location=symptom.location,
        fixes=symptom.fixes,
        subject_kind=subject.kind,
        gpu_index=subject.gpu_index,
    )


def _find_prediction(symptom: Symptom, predicted: list[Finding]) -> Finding | None:
    """Return the finding with the symptom's code and subject, or else the first with its code."""
    same_code = [finding for finding in predicted if finding.code == symptom.code]
    same_subject = [finding for finding in same_code if finding.subject == symptom.subject]
    if STACK_IMPORT in symptom.tags:  # its subject is known for certain, so a finding on another is another fault
        return next(iter(same_subject), None)
    return next(iter(same_subject or same_code), None)


def _merge_with_prediction(seen: Finding, prediction: Finding, has_files: bool) -> Finding:
    """Make one finding of the two. The prediction leads if it is from installed files, which tell more than a log."""
    if prediction.severity == "info":  # a prediction that all is well gives way to what happened
        return seen
    severity = min(seen.severity, prediction.severity, key=WORST_FIRST.index)
    if has_files:
        evidence = dict.fromkeys((*seen.evidence, *prediction.evidence))
        return replace(prediction, severity=severity, evidence=tuple(evidence), fixes=seen.fixes)
    predicted_message = () if prediction.message == seen.message else (prediction.message,)
    evidence = dict.fromkeys((*seen.evidence, *predicted_message, *prediction.evidence))
    return replace(
        prediction,
        severity=severity,
        message=seen.message,
        evidence=tuple(evidence),
        location=seen.location,
        fixes=seen.fixes,
    )
