"""List what was seen to happen, as labelled rows: logs, live checks and a watched job."""

from collections.abc import Iterator

from envcheck.catalog.frameworks import get_title
from envcheck.catalog.wording import format_count, format_list
from envcheck.model.distributed import AllReduce
from envcheck.model.observations import Job, LiveResult, Observations
from envcheck.reports.layout import TableRow
from envcheck.reports.wording import format_duration, format_if_present

_OUTCOMES = {"ok": "works", "wrong-result": "gave a wrong result", "crash": "crashed", "hang": "did not finish"}
_IMPORT_OUTCOMES = {
    "ok": "imported",
    "failed": "failed to import",
    "crash": "crashed while importing",
    "hang": "did not finish importing",
    "not-run": "not imported, for lack of time",
}
_MOST_DEVICES_NAMED = 8


def list_observation_rows(observations: Observations) -> Iterator[TableRow]:
    """Yield the rows for logs, live checks and the job. A log's error is left out if a symptom quotes it."""
    quoted_by_findings = {quote.text for symptom in observations.symptoms for quote in symptom.quotes}
    for log in observations.logs:
        yield TableRow("Log", log.name)
        for note in log.notes:
            yield TableRow("", note)
        if log.first_error and log.first_error.text not in quoted_by_findings:
            line = format_if_present(" (line {})", log.first_error.line)
            yield TableRow("", f"first error of the chain{line}: {log.first_error.text}")
        if log.last_error and log.last_error not in quoted_by_findings:
            line = format_if_present(" (line {})", log.last_error_line)
            yield TableRow("", f"last error{line}: {log.last_error}")
    for result in observations.live:
        yield TableRow("Live", _describe_live_result(result))
        for text in (result.detail, *result.mispredicted):
            if text:
                yield TableRow("", text)
    yield from _list_import_rows(observations)
    if observations.all_reduce:
        yield TableRow("Live", describe_all_reduce(observations.all_reduce))
    yield from _list_job_rows(observations)


def _list_job_rows(observations: Observations) -> Iterator[TableRow]:
    if observations.fit:
        from envcheck.reports.fit import list_measurement_rows

        yield from list_measurement_rows(observations.fit)
    if observations.job:
        yield TableRow("Job", _describe_job(observations.job))


def _list_import_rows(observations: Observations) -> Iterator[TableRow]:
    for outcome, words in _IMPORT_OUTCOMES.items():
        if modules := [each.module for each in observations.imports if each.outcome == outcome]:
            yield TableRow("Live", f"{words}: {format_list(modules)}")


def _describe_live_result(result: LiveResult) -> str:
    text = f"{get_title(result.framework)} {_OUTCOMES.get(result.outcome, result.outcome)}"
    devices = ", ".join(result.devices)
    if len(result.devices) > _MOST_DEVICES_NAMED:
        devices = format_count(len(result.devices), "device")
    if devices:
        text += f" on {devices}" if result.outcome == "ok" else f", but works on {devices}"
    if result.confirmed:
        noun = "library" if len(result.confirmed) == 1 else "libraries"
        text += f"; {len(result.confirmed)} {noun} loaded as predicted"
    return text


def describe_all_reduce(result: AllReduce) -> str:
    """Say in one line what a real all-reduce showed."""
    if result.outcome == "not-run":
        return f"no all-reduce was run: {result.detail}"
    if result.outcome == "failed":
        return f"an all-reduce through {result.backend} failed"
    members = []
    if result.backend == "nccl":
        members.append(format_count(result.processes, "GPU"))
    if result.nodes > 1 or not members:
        members.append(format_count(result.nodes, "node"))
    return f"an all-reduce through {result.backend} gave the right sum across {' on '.join(members)}"


def _describe_job(job: Job) -> str:
    ending = job.ending or f"exited with status {job.exit_status}"
    return f"{job.program} {ending} after {format_duration(job.seconds)}"
