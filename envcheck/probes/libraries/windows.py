"""The DLL search of Windows, as Python and native code each ask for it.

https://learn.microsoft.com/windows/win32/dlls/dynamic-link-library-search-order
"""

import os
from collections.abc import Iterable, Iterator, Mapping

from envcheck.model.libraries import Route
from envcheck.model.machine import System
from envcheck.model.packages import Interpreter
from envcheck.model.versions import is_older
from envcheck.probes.file_cache import FileCache
from envcheck.probes.frameworks.plan import LoadPlan
from envcheck.probes.libraries.components import parse_component
from envcheck.probes.libraries.search import Candidate, LibrarySearch, LoadedFile, SearchFolder

_API_SETS = ("api-ms-win-", "ext-ms-")
# Taken from System32 whatever else is on the way: the usual KnownDLLs, and the Universal C runtime.
_KNOWN_DLLS = {
    f"{name}.dll"
    for name in ("advapi32", "combase", "gdi32", "kernel32", "kernelbase", "msvcrt", "ntdll", "ole32", "oleaut32",
                 "psapi", "rpcrt4", "sechost", "setupapi", "shell32", "shlwapi", "ucrtbase", "user32", "ws2_32")
}  # fmt: skip


class WindowsSearch(LibrarySearch):
    """Finds a DLL in the standard order, or in the few folders to which Python 3.8 and later restrict the search."""

    def __init__(
        self, files: FileCache, interpreter: Interpreter | None, system: System, environ: Mapping[str, str]
    ) -> None:
        super().__init__(files)
        variables = {name.upper(): value for name, value in environ.items()}
        self.machine = system.arch.value or ""
        path = _find_application(interpreter) if interpreter else ""
        if program := files.try_open(path):
            self.program = LoadedFile(Candidate(path, "loaded", binary=program))
            self.machine = program.machine
            self.bits = program.bits

        self._python_restricts = interpreter is not None and not is_older(interpreter.version, "3.8")
        self._conda_folders: list[str] = []
        self._python_keeps_path = False
        if interpreter and files.find_entry(interpreter.base_prefix, "conda-meta"):
            self._conda_folders = [os.path.join(interpreter.base_prefix, "Library", "bin")]
            # conda's builds of 3.8 and 3.9 are patched to go on searching PATH (conda-forge/python-feedstock#444).
            is_patched = is_older(interpreter.version, "3.10")
            self._python_keeps_path = is_patched or "CONDA_DLL_SEARCH_MODIFICATION_ENABLE" in variables

        root = variables.get("SYSTEMROOT") or os.environ.get("SYSTEMROOT", r"C:\Windows")
        self._application = self._parse_entries([os.path.dirname(path)], "application")
        self._system32 = self._parse_entries([self._find_system32(root)], "system")
        self._windows = self._parse_entries([files.find_entry(root, "System") or "", root], "system")
        self._path = self._parse_entries(variables.get("PATH", "").split(";"), "PATH")

    def is_built_in(self, name: str) -> bool:
        name = name.lower()
        # The interpreter loads python3.dll itself, ahead of the first extension.
        return name.startswith(_API_SETS) or name in _KNOWN_DLLS or name == "python3.dll"

    def is_part_of_system(self, candidate: Candidate) -> bool:
        return candidate.route == "system" and parse_component(os.path.basename(candidate.path)) in ("", "driver")

    def find_candidates(
        self, name: str, asker: LoadedFile | None, plan: LoadPlan, *, at_run_time: bool
    ) -> Iterator[Candidate]:
        folder, file_name = os.path.split(name)
        if folder:
            return self.find_in_folders(file_name, [SearchFolder(folder, "preload")])
        if "." not in name:
            name += ".dll"
        return self.find_in_folders(name, self._list_search_order(asker, plan, at_run_time))

    def list_folders(self, asker: LoadedFile | None, plan: LoadPlan) -> list[str]:
        searched = self._list_search_order(asker, plan, at_run_time=False)
        return [entry.folder for entry in (*searched, *self._path)]

    def ignores_path(self, asker: LoadedFile | None, plan: LoadPlan, *, at_run_time: bool) -> bool:
        """Tell whether PATH stays out of this search. A package that sets PATH tries again with it."""
        falls_back_on_path = bool(plan.path_prefix) or self._python_keeps_path
        return self._is_restricted(asker, at_run_time) and not falls_back_on_path

    def _list_search_order(self, asker: LoadedFile | None, plan: LoadPlan, at_run_time: bool) -> list[SearchFolder]:
        """Return the folders in the order in which they are searched for this asker."""
        extension = self._find_extension_folder(asker, at_run_time)
        path = [*self._parse_entries(plan.path_prefix, "dll-directory"), *self._path]
        # conda's Python finds Library\bin even in an environment that was never activated.
        conda = self._parse_entries(self._conda_folders, "dll-directory")
        if not self._is_restricted(asker, at_run_time):
            working = SearchFolder(self.files.normalize_folder("."), "application", ".")
            return [*(extension or self._application), *self._system32, *self._windows, working, *path, *conda]
        added = self._parse_entries(reversed(plan.dll_directories), "dll-directory")
        order = [*extension, *self._application, *added, *conda, *self._system32]
        if not self.ignores_path(asker, plan, at_run_time=at_run_time):
            order += path
        return order

    def _is_restricted(self, asker: LoadedFile | None, at_run_time: bool) -> bool:
        """Tell whether Python 3.8 or later makes the call: for `ctypes`, or to import an extension."""
        return self._python_restricts and (asker is None or bool(self._find_extension_folder(asker, at_run_time)))

    def _find_extension_folder(self, asker: LoadedFile | None, at_run_time: bool) -> list[SearchFolder]:
        """Return the folder of the file, opened by its path, that brought the asker in; nothing if there is none.

        The flags of one `LoadLibrary` call hold for all that it brings in, so the first file of the chain decides.
        """
        if asker is None or at_run_time:
            return []
        first = asker.list_with_ancestors()[-1]
        return self._parse_entries([first.folder], "application") if first.by_path else []

    def _find_system32(self, root: str) -> str:
        """Return System32, or SysWOW64, to which Windows sends a 32-bit process instead."""
        redirected = self.files.find_entry(root, "SysWOW64") if self.bits == 32 else None
        return redirected or self.files.find_entry(root, "System32") or ""

    def _parse_entries(self, entries: Iterable[str], route: Route) -> list[SearchFolder]:
        """Turn the entries of a search path into folders. Quotes and empty entries do not count."""
        folders = []
        for entry in entries:
            if entry.strip():
                folders.append(SearchFolder(self.files.normalize_folder(entry.replace('"', "")), route, entry))
        return folders


def _find_application(interpreter: Interpreter) -> str:
    """Return the program that really runs. A virtual environment's python.exe only starts that of its base."""
    base = os.path.join(interpreter.base_prefix, "python.exe")
    redirects = interpreter.base_prefix != interpreter.prefix and not is_older(interpreter.version, "3.7.2")
    return base if redirects and os.path.isfile(base) else interpreter.path
