"""Judge many machines and compare them.

The rules, and the trial of every fix, run on each machine. The slow steps are done once for machines that are alike:
completing the packages from the matrices, and proposing changes.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from envcheck import rules
from envcheck.catalog.completion import complete_snapshot
from envcheck.catalog.matrices import Matrices
from envcheck.check.pipeline import build_report, needs_fixes
from envcheck.check.sharing import Pool
from envcheck.check.status import Assessment
from envcheck.model.facts import UNKNOWN
from envcheck.model.findings import Verdict
from envcheck.model.needs import Needs
from envcheck.model.packages import Packages
from envcheck.model.report import Report
from envcheck.model.snapshot import Snapshot
from envcheck.reports import comparison
from envcheck.rules.drift import check_drift

if TYPE_CHECKING:
    from envcheck.fixes import ProposalCache


def judge_fleet(snapshots: Iterable[tuple[str, Snapshot]], needs: Needs, matrices: Matrices) -> Report:
    """Return one report for the named machines, with what differs between them."""
    assessor = _FleetAssessor(needs, matrices)
    assessed = {name: assessor.assess(snapshot) for name, snapshot in snapshots}
    reported = {}
    findings = {}
    for name, (snapshot, verdict) in assessed.items():
        if not comparison.is_unreachable(snapshot):
            reported[name] = snapshot
            findings[name] = verdict.findings
    drift = comparison.find_drift(reported, findings)
    drift_verdict = check_drift(drift, list(reported))
    report = build_report(assessed, needs, matrices, drift_verdict.findings)
    return replace(report, drift=drift, passed=report.passed + drift_verdict.passed)


class _AlikeMachines:
    """What is kept for machines that differ only in what `_drop_individual_facts` drops."""

    def __init__(self) -> None:
        self.proposals: ProposalCache | None = None  # made when the first of them needs a fix
        self.verdicts: dict[Verdict, Verdict] = {}  # one copy of each


class _FleetAssessor:
    """Does what `pipeline.assess_snapshot` does, and reuses the slow work for machines that are alike.

    Equal parts from the pool are one object that the pool keeps alive, so their `id` serves as a key.
    """

    def __init__(self, needs: Needs, matrices: Matrices) -> None:
        self._needs = needs
        self._matrices = matrices
        self._pool = Pool()
        self._completed_packages: dict[tuple[int, int], Packages] = {}
        self._groups: dict[int, _AlikeMachines] = {}

    def assess(self, snapshot: Snapshot) -> Assessment:
        """Return one machine's completed snapshot and its verdict, with fixes. Equal verdicts become one object."""
        machine = complete_snapshot(Snapshot(snapshot.machine), self._matrices).machine
        snapshot = self._pool.share(replace(snapshot, machine=machine))
        common = self._pool.share(_drop_individual_facts(snapshot), "common")
        snapshot = replace(snapshot, packages=self._complete_packages(common))
        if id(common) not in self._groups:
            self._groups[id(common)] = _AlikeMachines()
        group = self._groups[id(common)]

        verdict = rules.evaluate_rules(snapshot, self._needs, self._matrices)
        if needs_fixes(snapshot, verdict):
            from envcheck import fixes  # slow to import, and a healthy fleet needs none

            group.proposals = group.proposals or fixes.ProposalCache()
            findings = fixes.attach_fixes(verdict.findings, snapshot, self._needs, self._matrices, group.proposals)
            verdict = replace(verdict, findings=findings)
        return snapshot, group.verdicts.setdefault(verdict, verdict)

    def _complete_packages(self, snapshot: Snapshot) -> Packages:
        """Return the packages of a pooled snapshot, completed from the matrices for its system."""
        key = (id(snapshot.packages), id(snapshot.machine.system))
        if key not in self._completed_packages:
            self._completed_packages[key] = complete_snapshot(snapshot, self._matrices).packages
        return self._completed_packages[key]


def _drop_individual_facts(snapshot: Snapshot) -> Snapshot:
    """Drop what differs between equal machines: their names and ids, and the use of their memory.

    A field that is missing here only makes the comparison slower, since fewer machines then count as alike.
    """
    machine = snapshot.machine
    system = replace(machine.system, hostname=UNKNOWN, ram=UNKNOWN, ram_available=UNKNOWN, shm=UNKNOWN)
    gpus = machine.gpus
    if gpus.value:
        idle = tuple(replace(gpu, uuid=UNKNOWN, memory_free=UNKNOWN, processes=()) for gpu in gpus.value)
        gpus = replace(gpus, value=idle)
    variables = snapshot.environment.variables
    if variables.value and variables.value.get("SLURM_JOB_ID"):
        variables = replace(variables, value=variables.value | {"SLURM_JOB_ID": "any"})
    return replace(
        snapshot,
        machine=replace(machine, system=system, gpus=gpus),
        resources=None,
        environment=replace(snapshot.environment, variables=variables),
    )
