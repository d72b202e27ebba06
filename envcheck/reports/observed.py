"""What was seen to happen: logs, live checks and a watched job."""

from collections.abc import Iterator

from envcheck.model.findings import Location
from envcheck.model.observations import Job, LiveResult, Observations
from envcheck.reports.layout import Row
from envcheck.reports.wording import count, duration, framework_title, joined

_OUTCOMES = {"ok": "works", "wrong-result": "gave a wrong result", "crash": "crashed", "hang": "did not finish"}


def rows(observations: Observations) -> Iterator[Row]:
    quoted = {symptom.location for symptom in observations.symptoms}
    for log in observations.logs:
        yield Row("Log", log.name)
        yield from (Row("", note) for note in log.notes)
        if log.last_error and Location(log.name, log.last_error_line) not in quoted:
            line = f" (line {log.last_error_line})" if log.last_error_line else ""
            yield Row("", f"last error{line}: {log.last_error}")
    for result in observations.live:
        yield from _live_rows(result)
    if observations.job:
        yield Row("Job", _fate(observations.job))


def _live_rows(result: LiveResult) -> Iterator[Row]:
    outcome = f"{framework_title(result.framework)} {_OUTCOMES.get(result.outcome, result.outcome)}"
    devices = ", ".join(result.devices) if len(result.devices) <= 8 else count(len(result.devices), "device")
    if devices:
        outcome += f" on {devices}" if result.outcome == "ok" else f", but works on {devices}"
    confirmed = len(result.confirmed)
    predicted = confirmed and f"{confirmed} {'library' if confirmed == 1 else 'libraries'} loaded as predicted"
    yield Row("Live", joined(outcome, predicted, by="; "))
    yield from (Row("", text) for text in (result.detail, *result.mispredicted) if text)


def _fate(job: Job) -> str:
    return f"{job.program} {job.ending or f'exited with status {job.exit_status}'} after {duration(job.seconds)}"
