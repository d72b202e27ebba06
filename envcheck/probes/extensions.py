"""Probe the compiled packages that are built on a framework.

A package with a row in the matrices, built in or a site's, is read by that row. Any other is recognised by what its
binaries link to. Each is then loaded, in the model of the loader, after its framework.
"""

import os
import re
from collections.abc import Iterator

from msgspec.structs import replace

from envcheck.catalog.frameworks import FRAMEWORKS
from envcheck.catalog.matrices.registry_rows import Extension
from envcheck.host import peek
from envcheck.model.facts import known
from envcheck.model.libraries import Library
from envcheck.model.packages import Build, Distribution
from envcheck.probes import records
from envcheck.probes.frameworks import companions, library_per_cuda
from envcheck.probes.frameworks.companions import BuildAndPlan
from envcheck.probes.frameworks.installed import InstalledPackage, Site
from envcheck.probes.frameworks.plan import Load
from envcheck.probes.libraries import MAX_EXAMPLES, SEARCH_SOURCE, Loader, Process
from envcheck.probes.stack import main_binaries
from envcheck.probes.stack.contents import Contents

_LINKABLE = [framework for framework in FRAMEWORKS.values() if framework.links]
FRAMEWORK_LIBRARY = "(lib)?({})".format("|".join(framework.own_libraries for framework in _LINKABLE))
_BUNDLED_FRAMEWORK = r"(^|/)lib({})\b".format("|".join(framework.links[0] for framework in _LINKABLE))


class ExtensionProbe:
    """Probes extensions against the installed frameworks, and the processes in which those have been loaded."""

    def __init__(
        self,
        site: Site,
        installed: dict[str, Contents],
        frameworks: dict[str, Build],
        processes: dict[str, Process],
        loader: Loader | None,
    ) -> None:
        self._site = site
        self._installed = installed
        self._frameworks = frameworks
        self._processes = processes
        self._loader = loader
        self._matrices = site.matrices
        self.linked_frameworks: dict[str, str] = {}  # of each package without a row that was found to link to one

    def find_candidates(self) -> Iterator[Distribution]:
        """Yield the distributions that are extensions by their names, and the compiled ones that may be."""
        has_linkable_framework = any(FRAMEWORKS[name].links for name in self._frameworks)
        for name, contents in self._installed.items():
            is_known_by_name = name in self._matrices.extensions or self._matrices.find_library_package(name)
            may_be_unlisted = has_linkable_framework and not self._matrices.is_in_stack(name)
            if is_known_by_name or (may_be_unlisted and contents.is_compiled):
                yield contents.distribution

    def inspect_distribution(self, distribution: Distribution) -> Build | None:
        """Return the build of a candidate, or None if it turns out to be no extension."""
        if row := self._matrices.extensions.get(distribution.name):
            return self._inspect_listed(distribution, row)
        if library_row := self._matrices.find_library_package(distribution.name):
            package = self._find_package(distribution, library_row.package)
            if package is None:
                return None
            return self._load(companions.read_library_package(package, library_row), distribution)
        return self._inspect_unlisted(distribution)

    def _inspect_listed(self, distribution: Distribution, row: Extension) -> Build | None:
        """Read and load a package as its row describes it."""
        package = self._find_package(distribution, row.package)
        if package is None:
            return _make_removed_build(distribution, row)
        framework = self._frameworks.get(row.framework)
        if row.library_per_cuda:
            cuda = framework.cuda.value if framework else None
            found = library_per_cuda.read_package(package, row.framework, cuda, row.library_per_cuda)
        else:
            found = companions.read_listed(package, row, framework)
        return self._load(found, distribution)

    def _find_package(self, distribution: Distribution, name: str) -> InstalledPackage | None:
        """Return what an import finds. The distribution's metadata counts only if it belongs to that copy."""
        folder = self._site.find_package(name)
        if folder is None:
            return None
        is_its_own = os.path.dirname(folder) == distribution.folder or bool(distribution.editable)
        return InstalledPackage(self._site, distribution.name, folder, distribution if is_its_own else None)

    def _inspect_unlisted(self, distribution: Distribution) -> Build | None:
        """Return the facts of its first binary that counts and will not load, or else those of its largest.

        Of alternatives, one that applies must load. Beside a larger binary that works, a smaller one counts only if
        the package's code always imports it.
        """
        largest = None
        for framework, paths in _find_linked_binaries(self._site, self._installed[distribution.name]):
            self.linked_frameworks.setdefault(distribution.name, framework)
            if largest and not main_binaries.is_imported_nearby(distribution.folder, paths[0]):
                continue
            alternatives = self._load_alternatives(distribution, framework, paths)
            working = next(filter(_will_load, alternatives), None)
            if alternatives and working is None:
                return largest if main_binaries.catches_load_failure(distribution.folder, paths[0]) else alternatives[0]
            largest = largest or working
        return largest

    def _load_alternatives(self, distribution: Distribution, framework: str, paths: list[str]) -> list[Build]:
        """Load each of the binaries that applies to the installed framework, if that is installed."""
        if framework not in self._frameworks:
            return []
        folder = os.path.join(distribution.folder, paths[0].split("/")[0])
        package = InstalledPackage(self._site, distribution.name, folder, distribution)
        builds = []
        for path in main_binaries.select_applicable(paths, self._frameworks[framework], self._site.interpreter.version):
            binary = os.path.normpath(os.path.join(distribution.folder, path))
            builds.append(self._load(companions.read_unlisted(package, binary, framework), distribution))
            if _will_load(builds[-1]):
                break
        return builds

    def _load(self, found: BuildAndPlan, distribution: Distribution) -> Build:
        """Add to a build the libraries that it loads after its framework, and the symbols that it misses there."""
        build = found.build
        if self._loader is None or not found.plan.steps:
            return build
        before = self._processes.get(build.framework)
        if build.framework and (before is None or not _will_import(self._frameworks[build.framework])):
            return build  # there is no working framework to check it against
        process = self._loader.load(found.plan, before)
        libraries = self._list_added_libraries(build, process, before)
        missing = [library.name for library in libraries if _is_missing_at_import(library)]
        carried = _find_carried_libraries(distribution, missing)
        libraries = [library for library in libraries if library.name not in carried]
        earlier_unmet = before.unmet_versions if before else ()
        unmet = tuple(version for version in process.unmet_versions if version not in earlier_unmet)
        build = replace(
            build, libraries=known(tuple(libraries), SEARCH_SOURCE), unmet_versions=known(unmet, SEARCH_SOURCE)
        )
        if before is None or missing:
            return build
        binary = next(step.path for step in found.plan.steps if isinstance(step, Load))
        prefixes = FRAMEWORKS[build.framework].symbols
        symbols = process.find_unresolved_symbols(binary, lambda symbol: symbol.startswith(prefixes))
        return replace(build, unresolved_symbols=known(symbols[:MAX_EXAMPLES], binary))

    def _list_added_libraries(self, build: Build, process: Process, before: Process | None) -> list[Library]:
        """Return the libraries that the framework had not loaded already, each with how much it is really needed."""
        loaded = {library.name for library in before.libraries if library.winner} if before else set()
        has_row = build.name in self._matrices.extensions
        return [_weaken_need(library, has_row) for library in process.libraries if library.name not in loaded]


def _make_removed_build(distribution: Distribution, row: Extension) -> Build | None:
    """Return a damaged build for a listed package whose files are gone.

    Those that are built on no framework are left out: images are slimmed by deleting Triton, and PyTorch allows it.
    """
    if not row.framework or not records.lists_package(distribution, row.package):
        return None
    folder = os.path.join(distribution.folder, row.package)
    return Build(
        name=distribution.name,
        distribution=distribution.name,
        version=distribution.version,
        folder=folder,
        damage=records.describe_missing_package(folder),
        damage_kind="incomplete",
        framework=row.framework,
    )


def _find_linked_binaries(site: Site, contents: Contents) -> Iterator[tuple[str, list[str]]]:
    """Yield the framework and the alternative paths of each of its largest binaries that links to a framework."""
    if any(re.search(_BUNDLED_FRAMEWORK, path) for path in contents.binaries):
        return  # it brings its own copy of the framework
    for paths in contents.binary_groups:
        linked_names = site.files.read_linked_names(os.path.join(contents.folder, paths[0]))
        if framework := companions.find_linked_framework(linked_names):
            yield framework, paths


def _find_carried_libraries(distribution: Distribution, names: list[str]) -> set[str]:
    """Return those of the libraries that are among its own files. It loads them first by path, as torchtext does."""
    if not names:
        return set()
    carried = set()
    for path in records.read_files(distribution, tuple(names)):
        name = path.rpartition("/")[2]
        if name in names and peek.read_size(os.path.join(distribution.folder, path)):
            carried.add(name)
    return carried


def _weaken_need(library: Library, has_row: bool) -> Library:
    """Lower a library's need where the import may well succeed without it.

    Most packages put off loading a binary that needs the driver. One without a row may load its libraries in ways of
    its own, so only the framework's and the CUDA runtime are held to be needed.
    """
    if library.component == "driver":
        return replace(library, need="gpu")
    if has_row or library.component == "cudart" or re.match(FRAMEWORK_LIBRARY, library.name):
        return library
    return replace(library, need="optional")


def _is_missing_at_import(library: Library) -> bool:
    return library.need == "import" and library.winner is None


def _will_load(extension: Build) -> bool:
    """Tell whether an extension finds the libraries and the framework's symbols that its import needs."""
    libraries = extension.libraries.value or ()
    return not any(map(_is_missing_at_import, libraries)) and not extension.unresolved_symbols.value


def _will_import(framework: Build) -> bool:
    """Tell whether every library that a framework's import needs is found and undamaged."""
    winners = [library.winner for library in framework.libraries.value or () if library.need == "import"]
    return all(winner and not winner.damage for winner in winners)
