"""Choose the sources of a check: which packages (installed, pinned or saved) on which machines (this one, or targets).

Each source is imported where it is chosen, so a run loads only the ones that it uses.
"""

import os
import sys
from collections.abc import Callable, Mapping
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from envcheck.catalog.variables import NETWORK_VARIABLES, NODE_COUNT_VARIABLES, PROCESS_COUNT_VARIABLES
from envcheck.check import config
from envcheck.check.settings import Settings, choose_for_target
from envcheck.host.paths import find_working_folder
from envcheck.model.distributed import JobLayout
from envcheck.model.errors import InputError
from envcheck.model.report import LOCAL, Report
from envcheck.model.snapshot import Snapshot
from envcheck.model.stack import JobCode

DEFAULT_TIMEOUT = 20


class Request(Struct, frozen=True):
    """What a command or a call of the API asks to have checked."""

    settings: Settings
    replay: Report | None = None
    targets: tuple[str, ...] = ()
    driver: str | None = None
    gpu_models: tuple[str, ...] = ()
    lock: str | None = None
    live_check: Callable[[Snapshot], Snapshot] | None = None  # adds what it sees to this machine's snapshot
    timeout: float | None = None
    python: str | None = None
    python_reason: str = ""  # for the report: why this interpreter
    environ: Mapping[str, str] | None = None  # in place of this process's variables
    with_packages: bool = True
    may_run_programs: bool = True  # False: installed packages too are known from their files alone
    own_process: bool = False  # the interpreter to check is the one that is running
    command: tuple[str, ...] = ()  # the words of the job that is about to start, launchers included
    job_code: JobCode | None = None  # what a command shows of the job

    @property
    def python_from_flag(self) -> bool:
        return self.settings.python_from_flag

    @property
    def reads_project(self) -> bool:
        """Whether the packages are those that a project's file or an image states, and not installed ones."""
        return bool(self.lock or self.settings.choice.image)

    def take_snapshots(self) -> dict[str, Snapshot]:
        """Return a snapshot of each machine to judge, by its name."""
        targets = self._resolve_targets()
        if self.live_check and (targets or self.reads_project or self.replay):
            raise InputError("--live runs what is installed on this machine; drop --lock, --replay and the targets")
        saved = self.replay.snapshots if self.replay else {}
        if self.reads_project:
            return self._read_project(self.lock or "", targets or saved)
        if targets:
            return self._move_packages_to(targets)
        if self.replay:
            return saved
        here = self._add_job_resources(self._probe_machine(with_packages=self.with_packages))
        return {LOCAL: self.live_check(here) if self.live_check else here}

    def find_other_machines(self) -> dict[str, Snapshot]:
        """Return the project's machines that this request leaves out: each hook's fixes must suit the other hook.

        They are the other configured targets and, for the project's file on such a target, this machine.
        """
        if self.replay or self.driver or self.gpu_models or not self.settings.targets:
            return {}
        from envcheck.check.targets import resolve_other_targets

        machines = resolve_other_targets(self.settings, self.targets)
        if self.targets and self.reads_project:
            machines["this machine"] = self._probe_machine(with_packages=False)
        return machines

    def _resolve_targets(self) -> dict[str, Snapshot]:
        if not (self.targets or self.driver or self.gpu_models):
            return {}
        from envcheck.check.targets import resolve_targets

        return resolve_targets(self.settings, self.targets, self.driver, self.gpu_models)

    def _probe_machine(self, *, with_packages: bool = True, with_driver: bool = True) -> Snapshot:
        """Take a snapshot of this machine with the request's interpreter, variables and time limit."""
        from envcheck.probes import take_snapshot

        return take_snapshot(
            self._choose_python(),
            self.settings.matrices,
            timeout=self.timeout or DEFAULT_TIMEOUT,
            environ=self.environ,
            python_reason=self.python_reason,
            with_packages=with_packages,
            with_driver=with_driver,
            own_process=self.own_process,
            may_run_programs=self.may_run_programs and not self.reads_project,  # it may be a stranger's pull request
            job=self._describe_job(),
        )

    def _add_job_resources(self, here: Snapshot) -> Snapshot:
        """Add the network, the limits and the space, if the job may have several processes or sets up a network."""
        environ = os.environ if self.environ is None else self.environ
        needs_several_gpus = (self.settings.needs.min_gpus or 1) > 1
        signs = (*NETWORK_VARIABLES, *PROCESS_COUNT_VARIABLES, *NODE_COUNT_VARIABLES)
        if not (self.command or needs_several_gpus or any(name in environ for name in signs)):
            return here
        from envcheck.probes.job_resources import add_job_resources

        expected = JobLayout(nodes=1) if needs_several_gpus else None
        return add_job_resources(here, environ, self.settings.matrices, self.command, expected)

    def _describe_job(self) -> JobCode:
        """Return what is known of the job's code. With no command, its script is taken to be in the working folder."""
        folder = sys.path[0] if self.own_process and sys.path else ""
        job = self.job_code or JobCode(folder=folder or find_working_folder())
        return replace(job, stated=self.settings.needs.imports)

    def _choose_python(self) -> str | None:
        """Return the interpreter that was named, or None to have the probes find one.

        Pins are checked before anything is installed, so for them a configured environment need not exist yet.
        """
        if not self.python or self.python_from_flag or (self.may_run_programs and not self.reads_project):
            return self.python
        import shutil  # which imports every compression library

        exists = os.path.exists(self.python) or shutil.which(self.python)
        return self.python if exists else None

    def _move_packages_to(self, targets: dict[str, Snapshot]) -> dict[str, Snapshot]:
        """Return each target with the packages of this machine, or those of the replayed report."""
        from envcheck.check.saved_reports import get_only_snapshot
        from envcheck.projects.installed import move_to_target

        here = get_only_snapshot(self.replay, "--replay") if self.replay else self._probe_machine(with_driver=False)
        return {name: move_to_target(here, target, self.settings.matrices) for name, target in targets.items()}

    def _read_project(self, lock: str, machines: dict[str, Snapshot]) -> dict[str, Snapshot]:
        """Return each machine, or this one if none is given, with what the lock file would install there."""
        from envcheck.check.offers import choose_offer
        from envcheck.projects.python_version import with_project_python
        from envcheck.projects.resolve import read_project

        if self._choose_python() is None:
            machines = {name: with_project_python(machine, lock) for name, machine in machines.items()}
        assumed_python = None
        if not machines:
            machines = {LOCAL: self._probe_machine(with_packages=False)}
        elif any(machine.packages.interpreter.value is None for machine in machines.values()):
            local = self._probe_machine(with_packages=False, with_driver=False).packages.interpreter.value
            assumed_python = local.version if local else None
        path = lock and config.shorten_path(lock)
        matrices = self.settings.matrices
        choose = partial(choose_offer, needs=self.settings.needs, matrices=matrices)
        snapshots = {}
        for name, machine in machines.items():
            choice = choose_for_target(self.settings, name)
            for part, snapshot in read_project(path, machine, assumed_python, matrices, choice, choose).items():
                if self._choose_python():
                    snapshot = _mark_python_as_stated(snapshot, assumed_python)
                snapshots[f"{part} on {name}" if part else name] = snapshot
        return snapshots


def _mark_python_as_stated(snapshot: Snapshot, version: str | None) -> Snapshot:
    """Return the snapshot with its Python no longer assumed, if it has the version of the one that the user named."""
    fact = snapshot.packages.interpreter
    if not fact.value or fact.value.version != version:
        return snapshot
    stated = replace(fact, value=replace(fact.value, is_assumed=False))
    return replace(snapshot, packages=replace(snapshot.packages, interpreter=stated))


def find_project_lock(settings: Settings) -> str:
    """Return the lock file that the configuration names, or else the one beside the configuration."""
    from envcheck.projects.formats import find_lock

    folder = os.path.dirname(os.path.abspath(settings.config_file)) if settings.config_file else os.curdir
    found = settings.lock or find_lock(folder)
    if found is None:
        raise InputError(f"found no lock or requirements file in {folder}; name one with --lock or the `lock` setting")
    return found
