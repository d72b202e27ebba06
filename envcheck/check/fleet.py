"""Judge many machines and compare them. They are mostly alike, so what they share is kept, and worked out, once."""

from collections.abc import Iterable

from msgspec.structs import replace

from envcheck import rules
from envcheck.check.pipeline import Assessment, assess, conclude
from envcheck.check.sharing import Pool
from envcheck.frameworks import releases
from envcheck.model.findings import Verdict
from envcheck.model.matrices import Matrices
from envcheck.model.needs import Needs
from envcheck.model.report import Report
from envcheck.model.snapshot import Snapshot
from envcheck.reports import comparison


def judge_fleet(snapshots: Iterable[tuple[str, Snapshot]], needs: Needs, matrices: Matrices) -> Report:
    pool = Pool()
    verdicts: dict[object, Verdict] = {}
    assessed: dict[str, Assessment] = {}
    for name, snapshot in snapshots:
        snapshot = pool.share(releases.complete(snapshot, matrices))
        # The rules are quick, and read what differs on every machine, such as free memory. Finding fixes is not.
        case = (rules.evaluate(snapshot, needs, matrices), _what_fixes_depend_on(snapshot))
        if case not in verdicts:
            verdicts[case] = assess(snapshot, needs, matrices)[1]
        assessed[name] = snapshot, verdicts[case]

    reported = {name: snapshot for name, (snapshot, _) in assessed.items() if not comparison.unreachable(snapshot)}
    drift = comparison.find_drift(reported, {name: assessed[name][1].findings for name in reported})
    finding = comparison.drift_finding(drift)
    report = conclude(assessed, needs, matrices, [finding] if finding else [])
    agreed = (comparison.DRIFT,) if len(reported) > 1 and not finding else ()
    return replace(report, drift=drift, passed=report.passed + agreed)


def _what_fixes_depend_on(snapshot: Snapshot) -> object:
    """Shared parts are equal when they are the same object."""
    machine, system = snapshot.machine, snapshot.machine.system
    shared = (snapshot.packages, snapshot.environment, snapshot.observations, machine.driver)
    platform = (system.os, system.name, system.arch, system.glibc, system.cpu_flags, system.container, system.wsl)
    gpus = tuple((gpu.name, gpu.capability, gpu.memory, gpu.ordinal) for gpu in machine.gpus.value or ())
    return tuple(map(id, shared)), platform, gpus, snapshot.failed_probes
