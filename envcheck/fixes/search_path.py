"""What a change of LD_LIBRARY_PATH, LD_PRELOAD or PATH does to a snapshot, which keeps every copy in search order."""

import ntpath
import re
from collections.abc import Callable, Collection, Sequence

from msgspec.structs import replace

from envcheck.model.libraries import Copy, Library, Route
from envcheck.model.packages import Build
from envcheck.model.snapshot import Snapshot

# The routes that the loader tries only after the variable.
_LATER = {
    "LD_LIBRARY_PATH": ("LD_LIBRARY_PATH", "RUNPATH", "cache", "default", "fallback", "unreached"),
    "PATH": ("PATH", "fallback", "unreached"),
}


def variable_of(snapshot: Snapshot) -> Route:
    return "PATH" if snapshot.machine.system.os.value == "windows" else "LD_LIBRARY_PATH"


def entries(snapshot: Snapshot, variable: str) -> list[str]:
    value = snapshot.environment.variable(variable)
    return re.split(_separators(snapshot, variable), value) if value else []


def folder_of(path: str) -> str:
    return ntpath.dirname(path)  # takes either separator


def with_variables(snapshot: Snapshot, values: dict[str, str]) -> Snapshot:
    """An empty value unsets."""
    before = snapshot.environment.variables
    after = {name: value for name, value in ((before.value or {}) | values).items() if value or name not in values}
    return replace(snapshot, environment=replace(snapshot.environment, variables=replace(before, value=after)))


def with_libraries(snapshot: Snapshot, change: Callable[[Library], Library]) -> Snapshot:
    def changed(build: Build) -> Build:
        if build.libraries.value is None:
            return build
        after = [change(library) for library in build.libraries.value]
        found = {library.name for library in after if library.winner}
        return replace(build, libraries=replace(build.libraries, value=tuple(_finding(found, one) for one in after)))

    packages = snapshot.packages
    builds, extensions = tuple(map(changed, packages.builds)), tuple(map(changed, packages.extensions))
    return replace(snapshot, packages=replace(packages, builds=builds, extensions=extensions))


def dropped(snapshot: Snapshot, variable: str, gone: Collection[str]) -> Snapshot:
    """Without these entries: folders of a search path, or files of LD_PRELOAD."""

    def without(library: Library) -> Library:
        kept = (copy for copy in library.copies if copy.route != variable or entry_of(copy, snapshot) not in gone)
        return replace(library, copies=tuple(kept))

    left = [entry for entry in entries(snapshot, variable) if entry not in gone]
    return with_libraries(_with_entries(snapshot, variable, left), without)


def prepended(snapshot: Snapshot, folders: Sequence[str]) -> Snapshot:
    variable = variable_of(snapshot)

    def reordered(library: Library) -> Library:
        if library.ignores_path:
            return library
        later = [copy for copy in library.copies if copy.route in _LATER[variable]]
        moved = [copy for folder in folders for copy in later if folder_of(copy.path) == folder]
        earlier = [copy for copy in library.copies if copy not in later]
        offered = [replace(copy, route=variable, folder=folder_of(copy.path)) for copy in moved]
        return replace(library, copies=(*earlier, *offered, *(copy for copy in later if copy not in moved)))

    return with_libraries(_with_entries(snapshot, variable, [*folders, *entries(snapshot, variable)]), reordered)


def entry_of(copy: Copy, snapshot: Snapshot) -> str:
    """The entry of the variable through which it is reached."""
    if copy.route != "LD_PRELOAD":
        return copy.folder
    listed = entries(snapshot, "LD_PRELOAD")
    return next((entry for entry in listed if entry in (copy.folder, copy.path, ntpath.basename(copy.path))), copy.path)


def _separators(snapshot: Snapshot, variable: str) -> str:
    return ";" if variable_of(snapshot) == "PATH" else "[: ]" if variable == "LD_PRELOAD" else "[:;]"


def _with_entries(snapshot: Snapshot, variable: str, listed: Sequence[str]) -> Snapshot:
    return with_variables(snapshot, {variable: (";" if variable_of(snapshot) == "PATH" else ":").join(listed)})


def _finding(found: Collection[str], library: Library) -> Library:
    """Its copies no longer lack what can now be found."""
    if not any(copy.missing_libraries for copy in library.copies):
        return library
    copies = (
        replace(copy, missing_libraries=tuple(name for name in copy.missing_libraries if name not in found))
        for copy in library.copies
    )
    return replace(library, copies=tuple(copies))
