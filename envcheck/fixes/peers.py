"""The other machines that must run the same packages, so that a fix for one does not break another."""

from collections.abc import Callable, Mapping
from functools import cached_property

from msgspec.structs import replace

from envcheck import rules
from envcheck.catalog.codes import has_trait
from envcheck.catalog.completion import complete_snapshot
from envcheck.model.facts import UNKNOWN
from envcheck.model.packages import Build, Packages
from envcheck.model.snapshot import Snapshot
from envcheck.rules.context import RuleContext
from envcheck.targets.apply import is_other_platform

# Gives machines by name. It is called only when a fix changes a build, since it may have to probe one.
PeerSource = Callable[[], Mapping[str, Snapshot]]


class Peers:
    def __init__(self, source: PeerSource, context: RuleContext) -> None:
        self._source = source
        self._context = context

    @cached_property
    def _machines(self) -> dict[str, Snapshot]:
        """Those that can run the same wheels. For another OS or architecture, a project names other builds."""
        own = self._context.snapshot
        completed = {name: complete_snapshot(peer, self._context.matrices) for name, peer in self._source().items()}
        return {
            name: peer
            for name, peer in completed.items()
            if peer.machine != own.machine and not is_other_platform(own, peer)
        }

    def find_rejecting(self, builds: tuple[Build, ...]) -> str:
        """Name a machine on which one of the builds, which is not there yet, would fail. Empty if there is none."""
        present = {(build.distribution, build.version, build.cuda.value) for build in self._context.packages.builds}
        new = [build for build in builds if (build.distribution, build.version, build.cuda.value) not in present]
        if not new:
            return ""
        return next((name for name, peer in self._machines.items() if self._is_rejected(new, peer)), "")

    def _is_rejected(self, builds: list[Build], peer: Snapshot) -> bool:
        """Tell whether the builds, alone on the peer, get an error or a warning that another build could avoid."""
        stated = peer.packages.interpreter
        interpreter = stated if stated.origin == "target" else UNKNOWN
        packages = Packages("pins", interpreter=interpreter, builds=tuple(builds))
        needs = replace(self._context.needs, frameworks=())
        verdict = rules.evaluate_rules(Snapshot(peer.machine, packages=packages), needs, self._context.matrices)
        return any(
            finding.severity != "info"
            and finding.subject_kind == "package"
            and finding.code not in needs.ignore
            and not has_trait(finding.code, "independent-of-build")
            for finding in verdict.findings
        )
