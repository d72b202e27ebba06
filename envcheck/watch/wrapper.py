"""`envcheck run -- COMMAND`: check, run, explain. Unless it is strict, only a finding keeps the job from starting."""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from envcheck.check.pipeline import judge
from envcheck.check.request import Request
from envcheck.model.errors import InputError
from envcheck.model.observations import Job, Log, Symptom
from envcheck.model.report import LOCAL, Report
from envcheck.model.snapshot import Snapshot
from envcheck.reports.style import plain
from envcheck.watch import diagnosis, job, preflight
from envcheck.watch.command import resolve

Emit = Callable[[Report], int]

_LINE = re.compile(r"^line [0-9]+: ")


def run_job(
    command: Sequence[str], request: Request, emit: Emit, save: Callable[[Report, str], object], has_output_files: bool
) -> int:
    """The status to exit with. If a signal killed the job, it is raised on this process instead."""
    job.locate(command)
    strict = request.settings.needs.strict
    snapshots: dict[str, Snapshot] = {}
    here = True
    try:
        launch = resolve(command)
        here = not launch.elsewhere
        snapshots = preflight.snapshots(command, launch, request, _say)
        if refusal := _gate(snapshots, request, emit):
            _say(f"{_title(command)} was not started; {_way_past(strict)}")
            return refusal
    except Exception as error:
        if strict or isinstance(error, InputError):
            raise
        _say(f"warning: the check itself failed ({_describe(error)}); starting the job unchecked")
    outcome = job.run(command, sample_memory=here)
    try:
        if outcome.status or has_output_files:
            if not here or request.replay:
                snapshots = {name: snapshot for name, snapshot in snapshots.items() if name != LOCAL}
            report = _conclude(_title(command), outcome, snapshots, request)
            _deliver(report, outcome, emit, save, has_output_files)
    except (Exception, KeyboardInterrupt) as error:  # from here on the exit status is the job's, whatever happens
        _say(f"warning: could not report on the job ({_describe(error)})")
    return job.end_like(outcome.status)


def _gate(snapshots: dict[str, Snapshot], request: Request, emit: Emit) -> int:
    """0 to go ahead."""
    needs = request.settings.needs
    if not snapshots:
        return int(needs.strict and needs.fail_on != "never")
    report = judge(snapshots, needs, request.settings.matrices)
    try:
        emit(report)
    except Exception as error:
        if needs.strict:
            raise
        _say(f"warning: could not write the report ({_describe(error)})")
    failures = [failure for snapshot in snapshots.values() for failure in snapshot.failed_probes]
    if report.exit_status or not failures:
        return report.exit_status
    _say(f"warning: the check is incomplete ({failures[0]}){'' if needs.strict else '; starting the job anyway'}")
    return 2 if needs.strict else 0


def _way_past(strict: bool) -> str:
    if strict:
        return "--strict starts a job only after a whole check has passed"
    return "to start it regardless, add --ignore CODE or --fail-on never"


def _conclude(program: str, outcome: job.Outcome, snapshots: dict[str, Snapshot], request: Request) -> Report:
    snapshot = snapshots.get(LOCAL, Snapshot())
    record = diagnosis.job_record(program, outcome, snapshot.machine)
    symptoms, logs = _causes(record, outcome, snapshots.get(LOCAL), request) if outcome.status else ((), ())
    seen = snapshot.observations
    seen = replace(seen, symptoms=(*seen.symptoms, *symptoms), logs=(*seen.logs, *logs), job=record)
    settings = request.settings
    return judge(snapshots | {LOCAL: replace(snapshot, observations=seen)}, settings.needs, settings.matrices)


def _causes(
    record: Job, outcome: job.Outcome, known: Snapshot | None, request: Request
) -> tuple[tuple[Symptom, ...], tuple[Log, ...]]:
    from envcheck import logs

    said, log = logs.symptoms(outcome.tail, f"the output of {record.program}", request.settings.matrices, known)
    # Lines counted from where the tail happens to begin would point nowhere.
    said = tuple(
        replace(symptom, location=None, evidence=tuple(_LINE.sub("it printed: ", line) for line in symptom.evidence))
        for symptom in said
    )
    return diagnosis.symptoms(said, record, outcome), (replace(log, last_error_line=None),)


def _deliver(
    report: Report, outcome: job.Outcome, emit: Emit, save: Callable[[Report, str], object], has_output_files: bool
) -> None:
    if outcome.stopped and not (has_output_files or report.snapshots[LOCAL].observations.symptoms):
        return
    _write("\n")  # the job may have ended in the middle of a line
    try:
        emit(report)
    except (OSError, InputError) as error:  # a file of our own then matters all the more
        _say(f"warning: could not write the report ({_describe(error)})")
        has_output_files = False
    if not has_output_files:
        import tempfile

        descriptor, path = tempfile.mkstemp(prefix="envcheck-", suffix=".md")
        os.close(descriptor)
        save(report, path)
        _say(f"a report to attach to an issue is in {path}")


def _title(command: Sequence[str]) -> str:
    """The script, or else the program. Other arguments stay out of reports, since they may be secrets."""
    scripts = (
        word for word in command if word.endswith((".py", ".sh")) and not word.startswith("-") and "=" not in word
    )
    return os.path.basename(next((word for word in scripts if os.path.isfile(word)), command[0]))


def _describe(error: BaseException) -> str:
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}".rstrip(": ")


def _say(text: str) -> None:
    _write(f"envcheck: {plain(text)}\n")


def _write(text: str) -> None:
    if sys.stderr:
        with contextlib.suppress(OSError, ValueError):
            print(text, end="", file=sys.stderr, flush=True)
