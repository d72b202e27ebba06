"""Work out which library files a framework will load, their versions, and why each won, without loading them.

`Loader.load` takes a framework's `LoadPlan`. A `LibrarySearch` (linux.py, windows.py) lists the candidates for each
name in the system's order, the `Linker` follows the plan and picks the winners, and the `Inventory` turns them into
the snapshot's records.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from envcheck.model.libraries import Library, UnmetVersion
from envcheck.model.machine import System
from envcheck.model.packages import Distribution, Interpreter
from envcheck.model.stack import MissingLibrary
from envcheck.probes.file_cache import FileCache
from envcheck.probes.frameworks.plan import LoadPlan
from envcheck.probes.libraries.components import parse_component
from envcheck.probes.libraries.inventory import Inventory
from envcheck.probes.libraries.known_folders import find_known_folders
from envcheck.probes.libraries.linking import Linker
from envcheck.probes.libraries.linux import LinuxSearch
from envcheck.probes.libraries.owners import OwnerIndex
from envcheck.probes.libraries.runtime_versions import find_unmet_versions
from envcheck.probes.libraries.search import LibrarySearch
from envcheck.probes.libraries.symbols import MAX_EXAMPLES, find_unresolved_symbols
from envcheck.probes.libraries.versions import VersionFinder

__all__ = ["MAX_EXAMPLES", "SEARCH_SOURCE", "Loader", "Process", "find_system_library"]

SEARCH_SOURCE = "the library search"  # of the facts that come from here


class Process:
    """The interpreter as it would be after the steps of a load plan."""

    def __init__(self, linker: Linker, libraries: tuple[Library, ...]) -> None:
        self.linker = linker
        self.libraries = libraries
        self.unmet_versions: tuple[UnmetVersion, ...] = find_unmet_versions(linker)

    def has_loaded(self, name: str) -> bool:
        """Tell whether a library of this name is in the process already."""
        return name in self.linker.by_name or self.linker.search.is_built_in(name)

    def find_unresolved_symbols(self, path: str, is_wanted: Callable[[str], bool]) -> tuple[str, ...]:
        """Return the wanted imports of a file that nothing in the process provides."""
        return find_unresolved_symbols(self.linker, path, is_wanted)


class Loader:
    """A model of the system's loader. One serves a whole snapshot."""

    def __init__(
        self,
        files: FileCache,
        interpreter: Interpreter,
        system: System,
        environ: Mapping[str, str],
        distributions: Sequence[Distribution],
        deadline: float | None,  # for asking a library its version in a child process; None: none is loaded
    ) -> None:
        self._search = _make_search(files, interpreter, system, environ)
        self._is_modelled = system.os.value != "macos"
        self._owners = OwnerIndex(files, interpreter, distributions)
        self._versions = VersionFinder(files, self._owners, environ, deadline)
        self._known_folders = find_known_folders(files, interpreter, environ, windows=system.os.value == "windows")

    def load(self, plan: LoadPlan, after: Process | None = None) -> Process:
        """Follow a plan in a new interpreter, or go on from `after`, which stays as it is."""
        earlier = after.linker if after else self._new_interpreter
        linker = Linker(self._search, self._find_version, earlier)
        if self._is_modelled:
            linker.follow_plan(plan)
        inventory = Inventory(linker, self._owners, self._versions, self._known_folders)
        return Process(linker, inventory.list_libraries())

    def find_missing_libraries(self, plan: LoadPlan, after: Process | None) -> list[MissingLibrary]:
        """Follow a plan, and return only the libraries that it needs and will not find. This is faster than `load`."""
        linker = Linker(self._search, self._find_version, after.linker if after else self._new_interpreter)
        linker.trusts_system = True
        linker.follow_plan(plan)
        missing = []
        for lookup in linker.lookups.values():
            if lookup.winner is None and lookup.asker and lookup.need != "optional":
                copies = (self._search.files.find_entry(folder, lookup.name) for folder in self._known_folders)
                unreached = next(filter(None, copies), "")
                component = parse_component(lookup.name)
                missing.append(MissingLibrary(lookup.name, lookup.asker.path, component, lookup.need, unreached))
        return missing

    @cached_property
    def _new_interpreter(self) -> Linker:
        linker = Linker(self._search, self._find_version)
        linker.load_interpreter()
        return linker

    def _find_version(self, path: str) -> str:
        return self._versions.find_version(path).value or ""


def find_system_library(name: str, environ: Mapping[str, str], system: System) -> str | None:
    """Return the file that a program with no search path of its own gets for that name."""
    with FileCache(ignore_case=system.os.value == "windows") as files:
        search = _make_search(files, None, system, environ)
        winner = next(search.find_candidates(name, None, LoadPlan(), at_run_time=True), None)
        return winner.path if winner else None


def _make_search(
    files: FileCache, interpreter: Interpreter | None, system: System, environ: Mapping[str, str]
) -> LibrarySearch:
    if system.os.value == "windows":
        from envcheck.probes.libraries.windows import WindowsSearch

        return WindowsSearch(files, interpreter, system, environ)
    return LinuxSearch(files, interpreter, system, environ)
