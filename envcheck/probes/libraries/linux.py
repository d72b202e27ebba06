"""The search order of glibc's loader, after ld.so(8) and `_dl_map_object` in elf/dl-load.c."""

import errno
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from envcheck.binaries import Elf
from envcheck.binaries.ldcache import LoaderCache
from envcheck.host import peek
from envcheck.model.libraries import Route
from envcheck.model.machine import System
from envcheck.model.packages import Interpreter
from envcheck.model.versions import is_older
from envcheck.probes.file_cache import FileCache
from envcheck.probes.frameworks.plan import LoadPlan
from envcheck.probes.libraries.search import Candidate, LibrarySearch, LoadedFile, SearchFolder

_HWCAPS = "glibc-hwcaps"
_HWCAPS_SINCE = "2.33"
# The subfolders of glibc-hwcaps, best first, each with a CPU flag that only that level has.
_X86_LEVELS = {"x86-64-v4": "avx512f", "x86-64-v3": "avx2", "x86-64-v2": "sse4_2"}
_TOKEN = r"\$(?:(ORIGIN|LIB|PLATFORM)\b|\{(ORIGIN|LIB|PLATFORM)\})"
# How the loader's own file holds its default folders (a run of strings that end in "/") and the path of its cache.
_DEFAULT_FOLDERS_IN_LOADER = rb"/(?:[\w.+-]+/)*lib[\w/-]*/\0(?:/[\w./+-]+/\0)*"
_CACHE_PATH_IN_LOADER = rb"/[\w./+-]*ld\.so\.cache"


class LinuxSearch(LibrarySearch):
    """Finds a library by RPATH, LD_LIBRARY_PATH, RUNPATH, the loader's cache and its default folders, in that order."""

    def __init__(
        self, files: FileCache, interpreter: Interpreter | None, system: System, environ: Mapping[str, str]
    ) -> None:
        super().__init__(files)
        self._environ = environ
        self._sys_path = interpreter.sys_path if interpreter else ()
        self._levels = _list_supported_levels(system)
        self._embedded_folders: dict[tuple[str, Route], list[SearchFolder]] = {}
        self._with_hwcaps: dict[str, list[str]] = {}
        self._loader_path = ""
        self.machine = system.arch.value or ""
        # $ORIGIN of a program is the folder of its real file, so a virtual environment has its base's RPATH.
        path = files.resolve_links(interpreter.path) if interpreter and interpreter.path else ""
        program = files.try_open(path)
        if isinstance(program, Elf):
            self.program = LoadedFile(Candidate(path, "loaded", binary=program))
            self.machine = program.machine
            self.bits = program.bits
            self._loader_path = program.interpreter
        self._loader_name = os.path.basename(self._loader_path)
        self._program_folder = self.program.folder if self.program else ""

    def list_preloads(self) -> list[str]:
        entries = re.split("[ :]", self._environ.get("LD_PRELOAD", ""))
        entries += peek.read_text("/etc/ld.so.preload").split()
        return [self._expand_tokens(entry, self._program_folder) for entry in entries if entry]

    def is_built_in(self, name: str) -> bool:
        return name.startswith(("linux-vdso", "linux-gate")) or name == self._loader_name

    def find_candidates(
        self, name: str, asker: LoadedFile | None, plan: LoadPlan, *, at_run_time: bool
    ) -> Iterator[Candidate]:
        asker = asker or self._ctypes_module
        if "/" in name:
            path = self._expand_tokens(name, asker.folder if asker else "")
            if candidate := self.examine_file(path, "preload"):
                yield candidate
            return
        for folders in self._list_search_paths(asker):
            yield from self._find_on_search_path(name, folders)
        yield from self._find_in_system(name, asker)

    def list_folders(self, asker: LoadedFile | None, plan: LoadPlan) -> list[str]:
        search_paths = self._list_search_paths(asker or self._ctypes_module)
        listed = [entry.folder for search_path in search_paths for entry in search_path]
        return [*listed, *self._cache_folders, *self._default_folders]

    def _list_search_paths(self, asker: LoadedFile | None) -> Iterator[list[SearchFolder]]:
        """Yield the lists of folders that come before the cache.

        RPATH is inherited from whatever linked the asker in, and from the program. RUNPATH is not inherited, and an
        asker that has one ignores every RPATH.
        """
        if not (asker and _has_runpath(asker)):
            ancestors = asker.list_with_ancestors() if asker else []
            for file in dict.fromkeys([*ancestors, self.program]):
                if file and not _has_runpath(file):
                    yield self._read_embedded_path(file, "RPATH")
        yield self._library_path
        if asker:
            yield self._read_embedded_path(asker, "RUNPATH")

    def _find_on_search_path(self, name: str, search_path: list[SearchFolder]) -> Iterator[Candidate]:
        """Yield the copies in one list of folders. Any error but "not found" and "denied" ends the list."""
        for entry in search_path:
            for folder in self._add_hwcaps_folders(entry.folder):
                path = self.files.find_entry(folder, name)
                if path is None:
                    continue
                if candidate := self.examine_file(path, entry.route, entry.written):
                    yield candidate
                elif os.path.dirname(path) == entry.folder and _is_link_loop(path):
                    return

    def _add_hwcaps_folders(self, folder: str) -> list[str]:
        """Return a folder's subfolders for this CPU, which are searched first, and then the folder."""
        if folder not in self._with_hwcaps:
            hwcaps = self.files.find_entry(folder, _HWCAPS)
            subfolders = [os.path.join(hwcaps, level) for level in self._levels] if hwcaps else []
            self._with_hwcaps[folder] = [*subfolders, folder]
        return self._with_hwcaps[folder]

    def _find_in_system(self, name: str, asker: LoadedFile | None) -> Iterator[Candidate]:
        """Yield the cache's copy, then those in the default folders. A file linked with `-z nodeflib` skips those."""
        binary = asker.candidate.binary if asker else None
        skips_defaults = isinstance(binary, Elf) and binary.skips_default_folders
        cached = next(filter(self._suits_cpu, self._cache.find_paths(name)), "")
        is_skipped = skips_defaults and cached.startswith(tuple(self._default_folders))
        if cached and not is_skipped and (candidate := self.examine_file(cached, "cache", os.path.dirname(cached))):
            yield candidate
        if not skips_defaults:
            defaults = [SearchFolder(folder, "default", folder) for folder in self._default_folders]
            yield from self._find_on_search_path(name, defaults)

    def _suits_cpu(self, path: str) -> bool:
        """Tell whether a path is outside glibc-hwcaps, or in a subfolder of it that this CPU can run."""
        _, marker, rest = path.partition(f"/{_HWCAPS}/")
        return not marker or rest.partition("/")[0] in self._levels

    def _read_embedded_path(self, file: LoadedFile, route: Route) -> list[SearchFolder]:
        """Return the folders of a file's RPATH or RUNPATH."""
        binary = file.candidate.binary
        if binary is None:
            return []
        key = (file.path, route)
        if key not in self._embedded_folders:
            entries = binary.rpath if route == "RPATH" else binary.runpath
            self._embedded_folders[key] = self._parse_entries(entries, route, file.folder)
        return self._embedded_folders[key]

    def _parse_entries(self, entries: Iterable[str], route: Route, origin: str) -> list[SearchFolder]:
        """Turn the entries of a search path into folders. An empty entry is the working folder."""
        folders = []
        for entry in dict.fromkeys(entries):
            expanded = self._expand_tokens(entry, origin) or "."
            folders.append(SearchFolder(self.files.normalize_folder(expanded), route, entry))
        return folders

    def _expand_tokens(self, entry: str, origin: str) -> str:
        """Replace `$ORIGIN`, `$PLATFORM` and `$LIB`."""

        def get_value(match: re.Match[str]) -> str:
            token = match[1] or match[2]
            if token == "ORIGIN":
                return origin
            return self.machine if token == "PLATFORM" else self._lib_token

        return re.sub(_TOKEN, get_value, entry) if "$" in entry else entry

    def _find_string_in_loader(self, pattern: bytes) -> str:
        """Return a string that is compiled into the interpreter's loader; Linux distributions differ in these."""
        loader = self.files.try_open(self._loader_path)
        if loader is None:
            return ""
        return os.fsdecode(next(loader.search(pattern, ".rodata"), b""))

    @cached_property
    def _library_path(self) -> list[SearchFolder]:
        value = self._environ.get("LD_LIBRARY_PATH", "")
        entries = re.split("[:;]", value) if value else []
        return self._parse_entries(entries, "LD_LIBRARY_PATH", self._program_folder)

    @cached_property
    def _lib_token(self) -> str:
        """The value of `$LIB`: "lib64", or on Debian "lib/x86_64-linux-gnu"."""
        first = self._default_folders[0]
        return first[first.rfind("/lib") + 1 :]

    @cached_property
    def _ctypes_module(self) -> LoadedFile | None:
        """The extension that calls `dlopen` for `ctypes`; the program, where that is built in."""
        for folder in self._sys_path:
            if not folder.endswith("lib-dynload"):
                continue
            for name in self.files.list_names(folder):
                if name.startswith("_ctypes.") and (found := self.examine_file(os.path.join(folder, name), "loaded")):
                    return LoadedFile(found)
        return self.program

    @cached_property
    def _default_folders(self) -> list[str]:
        listed = self._find_string_in_loader(_DEFAULT_FOLDERS_IN_LOADER).split("/\0")[:-1]
        multiarch = f"{self.machine}-linux-gnu"
        return listed or [f"/lib/{multiarch}", f"/usr/lib/{multiarch}", "/lib64", "/usr/lib64", "/lib", "/usr/lib"]

    @cached_property
    def _cache(self) -> LoaderCache:
        path = self._find_string_in_loader(_CACHE_PATH_IN_LOADER) or "/etc/ld.so.cache"
        return LoaderCache(path, self.machine)

    @cached_property
    def _cache_folders(self) -> list[str]:
        paths = (path for name in self._cache.names for path in self._cache.find_paths(name))
        return list(dict.fromkeys(map(os.path.dirname, paths)))


def _list_supported_levels(system: System) -> list[str]:
    """Return the subfolders of glibc-hwcaps that the loader would search on this machine."""
    if system.glibc.value and is_older(system.glibc.value, _HWCAPS_SINCE):
        return []
    flags = system.cpu_flags.value or ()
    return [level for level, flag in _X86_LEVELS.items() if flag in flags]


def _has_runpath(file: LoadedFile) -> bool:
    binary = file.candidate.binary
    return isinstance(binary, Elf) and binary.has_runpath


def _is_link_loop(path: str) -> bool:
    try:
        os.stat(path)
    except OSError as error:
        return error.errno == errno.ELOOP
    return False
