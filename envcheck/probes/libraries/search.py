"""What the library searches of Linux and Windows have in common."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

from msgspec import Struct

from envcheck.binaries import Binary, BinaryError
from envcheck.model.libraries import Route
from envcheck.probes.file_cache import FileCache
from envcheck.probes.frameworks.plan import LoadPlan

_SHELL_ROUTES = ("LD_PRELOAD", "LD_LIBRARY_PATH", "PATH")
_LIST_ROUTES = ("RPATH", "RUNPATH", "LD_LIBRARY_PATH", "PATH")  # where an empty entry means the working folder


class SearchFolder(Struct, frozen=True):
    """A folder that is searched, and the route that leads there."""

    folder: str
    route: Route
    written: str = ""  # the entry as the variable or the binary has it


class Candidate(Struct, frozen=True):
    """A file at which the loader would stop, if no earlier one stopped it."""

    path: str
    route: Route
    written: str = ""  # the entry of the search path, as the variable or the binary has it
    binary: Binary | None = None
    damage: str = ""

    @property
    def is_from_shell(self) -> bool:
        """Whether it is reached through a variable, which the user can change."""
        return self.route in _SHELL_ROUTES

    @property
    def is_relative(self) -> bool:
        """Whether it is found only because of what the working folder is."""
        written = self.written.strip('"')
        if not written:
            written = "." if self.route in _LIST_ROUTES else self.path
        return not (os.path.isabs(written) or written.startswith(("$ORIGIN", "${ORIGIN}")))


class LoadedFile(Struct, eq=False):
    """A file in the process."""

    candidate: Candidate
    parent: "LoadedFile | None" = None  # what links to it; None when it was opened at run time
    by_path: bool = False  # opened by its full path, as Python opens an extension
    lazy: bool = False  # RTLD_LAZY
    shadowed_copy: "LoadedFile | None" = None  # the copy that would load if the shell did not offer this one

    @property
    def path(self) -> str:
        return self.candidate.path

    @property
    def folder(self) -> str:
        return os.path.dirname(self.candidate.path)

    @property
    def needed(self) -> tuple[str, ...]:
        """The names of the libraries that it links to."""
        return self.candidate.binary.needed if self.candidate.binary else ()

    def list_with_ancestors(self) -> list["LoadedFile"]:
        """Return this file, the one that linked it in, the one that linked that in, and so on."""
        files = [self]
        while parent := files[-1].parent:
            files.append(parent)
        return files


class LibrarySearch(ABC):
    """One system's rules for finding a library by its name.

    `asker` is the file that asks for the name, or None when the call comes from `ctypes`. `at_run_time` is true for
    `dlopen` and `LoadLibrary`, and false for a library that the asker links to.
    """

    machine: str = ""  # of the process; empty if it is unknown
    bits: int = 64
    program: LoadedFile | None = None

    def __init__(self, files: FileCache) -> None:
        self.files = files

    @abstractmethod
    def find_candidates(
        self, name: str, asker: LoadedFile | None, plan: LoadPlan, *, at_run_time: bool
    ) -> Iterator[Candidate]:
        """Yield every copy of a library, in search order."""

    @abstractmethod
    def list_folders(self, asker: LoadedFile | None, plan: LoadPlan) -> list[str]:
        """Return the folders that those copies could come from."""

    def ignores_path(self, asker: LoadedFile | None, plan: LoadPlan, *, at_run_time: bool) -> bool:
        """Tell whether a folder that the user puts on the search path would stay out of this search."""
        return False

    def list_preloads(self) -> list[str]:
        """Return the names and paths that the system loads into every process."""
        return []

    def is_built_in(self, name: str) -> bool:
        """Tell whether the system provides that name without a search."""
        return False

    def is_part_of_system(self, candidate: Candidate) -> bool:
        """Tell whether the file is the system's own, so that what it needs can be taken for granted."""
        return False

    def examine_file(self, path: str, route: Route, written: str = "") -> Candidate | None:
        """Make a candidate of a file. The loader passes over one that cannot be opened or is for another processor."""
        try:
            binary = self.files.open_binary(path)
        except BinaryError as error:
            if error.errno is not None:
                return None
            return Candidate(path, route, written, damage=error.reason)
        if self.machine and (binary.machine, binary.bits) != (self.machine, self.bits):
            return None
        return Candidate(path, route, written, binary, binary.damage)

    def examine_named_file(self, path: str) -> Candidate | None:
        """Make a candidate of a file that is asked for by its path, or return None if it is absent.

        There is no other copy to go on to, so a file that a search would pass over counts as damaged.
        """
        if candidate := self.examine_file(path, "preload"):
            return candidate
        try:
            reason = f"it is built for {self.files.open_binary(path).machine}, and this Python for {self.machine}"
        except BinaryError as error:
            reason = error.reason
        return Candidate(path, "preload", damage=reason) if os.path.exists(path) else None

    def find_in_folders(self, name: str, folders: Iterable[SearchFolder]) -> Iterator[Candidate]:
        """Yield the copies of a library in these folders alone."""
        for entry in folders:
            path = self.files.find_entry(entry.folder, name)
            if path and (candidate := self.examine_file(path, entry.route, entry.written)):
                yield candidate
