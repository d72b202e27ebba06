"""Probe the frameworks that an interpreter would import: what they were built for, and what they will load."""

import os
import time
from collections.abc import Mapping

from msgspec.structs import replace

from envcheck.catalog.completion import complete_snapshot
from envcheck.catalog.frameworks import FRAMEWORKS, find_installed_framework
from envcheck.catalog.matrices import Matrices
from envcheck.host.limits import is_own_limit
from envcheck.model.facts import UNKNOWN, Fact, known, unknown
from envcheck.model.libraries import Library
from envcheck.model.machine import Machine, System
from envcheck.model.packages import Build, Distribution, Overlap, Packages
from envcheck.model.snapshot import Snapshot
from envcheck.model.stack import JobCode, Stack
from envcheck.probes import overlaps, records
from envcheck.probes.extensions import ExtensionProbe
from envcheck.probes.file_cache import FileCache
from envcheck.probes.frameworks import load_reader
from envcheck.probes.frameworks.installed import InstalledPackage, Site
from envcheck.probes.frameworks.plan import Load, LoadPlan
from envcheck.probes.libraries import SEARCH_SOURCE, Loader, Process
from envcheck.probes.stack.contents import list_contents
from envcheck.probes.stack.survey import StackSurvey

_SOURCE_FOLDERS = ("", "src", "python")  # where a project keeps its package


def inspect_builds(
    packages: Packages,
    system: System,
    environ: Mapping[str, str],
    matrices: Matrices,
    deadline: float,
    job: JobCode | None = None,
    may_load_libraries: bool = True,
) -> Packages:
    """Add the frameworks, the stack around them and the overlapping distributions to what is known of the packages."""
    interpreter = packages.interpreter.value
    if interpreter is None:
        return packages
    distributions = packages.distributions.value or ()
    packages = replace(packages, overlaps=_find_overlaps(distributions, matrices))
    with FileCache(ignore_case=system.os.value == "windows") as files:
        site = Site(interpreter, distributions, system.os.value or "", environ, matrices, files)
        loader = None
        if site.os in ("linux", "windows"):
            load_deadline = deadline if may_load_libraries else None
            loader = Loader(files, interpreter, system, environ, distributions, load_deadline)
        return _BuildProbe(site, packages, system, loader, deadline).inspect_all(job or JobCode())


class _BuildProbe:
    """Reads each package on its own, so that a failure costs only that package's facts."""

    def __init__(self, site: Site, packages: Packages, system: System, loader: Loader | None, deadline: float) -> None:
        self._site = site
        self._installed = list_contents(site)
        self._packages = packages
        self._system = system
        self._loader = loader
        self._deadline = deadline
        self._processes: dict[str, Process] = {}  # by framework: an interpreter that has imported it

    def inspect_all(self, job: JobCode) -> Packages:
        """Probe the frameworks, and then the packages around them, which are checked against them."""
        frameworks = {}
        for name, distributions in _group_by_framework(self._site.distributions).items():
            if build := self._inspect_framework(name, distributions):
                frameworks[name] = build
        probe = ExtensionProbe(self._site, self._installed, frameworks, self._processes, self._loader)
        extensions = [self._inspect_extension(probe, distribution) for distribution in probe.find_candidates()]
        return replace(
            self._packages,
            builds=tuple(frameworks.values()),
            extensions=tuple(filter(None, extensions)),
            stack=self._inspect_stack(frameworks, probe.linked_frameworks, job),
        )

    def _inspect_stack(self, frameworks: dict[str, Build], linked: dict[str, str], job: JobCode) -> Fact[Stack]:
        try:
            self._check_deadline()
            survey = StackSurvey(
                self._site, self._installed, self._system.arch.value, job, frameworks, self._processes, self._loader
            )
            return known(survey.read_stack(linked, self._deadline), "metadata, RECORD files and binaries")
        except Exception as error:
            return unknown(_describe_failure(error))

    def _inspect_framework(self, name: str, distributions: list[Distribution]) -> Build | None:
        """Return the build that an import finds, a damaged one if it is only listed, or None if it is not installed."""
        framework = FRAMEWORKS[name]
        found = self._site.find_package(framework.package) or _find_editable_folder(distributions, framework.package)
        if not found or not any(self._site.find_in_folder(found, mark) for mark in framework.marks):
            return _make_unimportable_build(name, distributions, found)
        owner = _choose_owner(found, distributions, self._packages.overlaps.value or ())
        return self._read_framework(InstalledPackage(self._site, name, found, owner))

    def _read_framework(self, package: InstalledPackage) -> Build:
        """Read a framework's files and find its libraries. After a failure, what was read until then is kept."""
        build = _make_bare_build(package.name, package.distribution, package.folder)
        try:
            self._check_deadline()
            build = load_reader(package.name).read_build(package)
            return build if build.damage else self._add_libraries(build, package)
        except Exception as error:
            failure = unknown(_describe_failure(error))
            accelerator = failure if build.accelerator is UNKNOWN else build.accelerator
            return replace(build, libraries=failure, accelerator=accelerator)

    def _add_libraries(self, build: Build, package: InstalledPackage) -> Build:
        """Follow a framework's load plan, and add the libraries and the unmet versions that it leads to."""
        if self._loader is None:
            return replace(build, libraries=known((), "no NVIDIA libraries exist for this system"))
        self._check_deadline()
        plan = load_reader(build.name).make_load_plan(package, self._complete_from_matrices(build))
        process = self._loader.load(plan)
        self._processes[build.name] = process
        libraries = _name_owners_of_lost_files(process.libraries, plan)
        if _has_broken_own_binary(build, libraries):
            libraries = tuple(map(_make_optional_if_missing_later, libraries))
        return replace(
            build,
            libraries=known(libraries, SEARCH_SOURCE),
            unmet_versions=known(process.unmet_versions, SEARCH_SOURCE),
        )

    def _complete_from_matrices(self, build: Build) -> Build:
        """Fill in a CUDA or cuDNN that the files do not state, since the names of some libraries follow from them."""
        if build.accelerator.value != "cuda" or not (build.cuda.unknown or build.cudnn.unknown):
            return build
        snapshot = Snapshot(machine=Machine(system=self._system), packages=replace(self._packages, builds=(build,)))
        return complete_snapshot(snapshot, self._site.matrices).packages.builds[0]

    def _inspect_extension(self, probe: ExtensionProbe, distribution: Distribution) -> Build | None:
        """Probe one candidate. If that fails, return a build that holds the reason.

        A package outside the GPU stack is left out instead, unless a limit of this process caused the failure.
        """
        try:
            self._check_deadline()
            return probe.inspect_distribution(distribution)
        except Exception as error:
            if not self._site.matrices.is_in_stack(distribution.name) and not is_own_limit(error):
                return None  # it was only to be looked into, and most likely is built on no framework
            build = _make_bare_build(distribution.name, distribution)
            return replace(build, libraries=unknown(_describe_failure(error)))

    def _check_deadline(self) -> None:
        if time.monotonic() > self._deadline:
            raise TimeoutError


def _find_overlaps(distributions: tuple[Distribution, ...], matrices: Matrices) -> Fact[tuple[Overlap, ...]]:
    try:
        return known(overlaps.find_overlaps(distributions, matrices), "RECORD files")
    except Exception as error:
        return unknown(_describe_failure(error))


def _describe_failure(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "the time ran out"
    return f"reading a file failed ({type(error).__name__}: {error})"


def _group_by_framework(distributions: tuple[Distribution, ...]) -> dict[str, list[Distribution]]:
    """Return, for every framework, the distributions on sys.path that install its package."""
    groups: dict[str, list[Distribution]] = {name: [] for name in FRAMEWORKS}
    for distribution in distributions:
        framework = find_installed_framework(distribution.name)
        if framework and not records.is_conda_record(distribution):
            groups[framework].append(distribution)
    return groups


def _find_editable_folder(distributions: list[Distribution], package: str) -> str | None:
    """Return a package's folder in an editable install. Each build back end has its own hook, but all name the root."""
    for distribution in distributions:
        if not distribution.editable:
            continue
        for source_folder in _SOURCE_FOLDERS:
            folder = os.path.join(distribution.editable, source_folder, package)
            if os.path.isfile(os.path.join(folder, "__init__.py")):
                return os.path.normpath(folder)
    return None


def _choose_owner(folder: str, claimants: list[Distribution], clashes: tuple[Overlap, ...]) -> Distribution | None:
    """Of the distributions that claim a package, return the one whose files are in this folder."""
    possible = [each for each in claimants if each.folder == os.path.dirname(folder)]
    if not possible:
        possible = [each for each in claimants if each.editable and folder.startswith(each.editable + os.sep)]
    on_disk = {clash.on_disk for clash in clashes}
    for distribution in possible:
        if overlaps.format_pin(distribution) in on_disk:
            return distribution
    return possible[0] if possible else None


def _make_bare_build(name: str, distribution: Distribution | None, folder: str = "") -> Build:
    """Return a build with only what its metadata says."""
    if distribution is None:
        return Build(name, name, version="", folder=folder)
    return Build(name, distribution.name, distribution.version, folder=folder)


def _make_unimportable_build(name: str, distributions: list[Distribution], found: str | None) -> Build | None:
    """Return a damaged build for a framework that is listed, where an import finds nothing or something else."""
    package = FRAMEWORKS[name].package
    listed = next((each for each in distributions if records.lists_package(each, package)), None)
    if listed is None:
        return None
    folder = os.path.join(listed.folder, package)
    if found and found != folder:
        damage = f"is hidden by {found}, which comes first on sys.path"
        return replace(_make_bare_build(name, listed, found), damage=damage, damage_kind="hidden")
    damage = records.describe_missing_package(folder)
    return replace(_make_bare_build(name, listed, folder), damage=damage, damage_kind="incomplete")


def _name_owners_of_lost_files(libraries: tuple[Library, ...], plan: LoadPlan) -> tuple[Library, ...]:
    """Give each library that the plan knows to be lost the distribution that lists it."""
    lost_from = {os.path.basename(step.path): step.lost_from for step in plan.steps if isinstance(step, Load)}
    return tuple(replace(each, distribution=lost_from.get(each.name) or each.distribution) for each in libraries)


def _has_broken_own_binary(build: Build, libraries: tuple[Library, ...]) -> bool:
    """Tell whether a binary of the framework itself, which its import needs, is damaged or lost."""
    for library in libraries:
        if library.need != "import" or library.component:
            continue
        if library.winner and library.winner.damage:
            return True
        if library.winner is None and library.distribution == build.distribution:
            return True
    return False


def _make_optional_if_missing_later(library: Library) -> Library:
    """Make a library optional if it is opened after the import and was not found.

    Where to look for it is written in the framework's own binaries, so without them a miss is only a guess.
    """
    if library.winner or library.need == "import":
        return library
    return replace(library, need="optional")
