"""Find what keeps a package's compiled code from loading: another Python, another NumPy, or a missing library."""

import os
import re
from collections.abc import Callable

from envcheck.binaries import Binary
from envcheck.catalog.stack import NUMPY
from envcheck.catalog.wheel_tags import parse_platform_tags
from envcheck.model.packages import Build
from envcheck.model.stack import MissingLibrary
from envcheck.model.versions import is_older, parse_version, truncate_version
from envcheck.probes.extensions import FRAMEWORK_LIBRARY
from envcheck.probes.frameworks import reading
from envcheck.probes.frameworks.installed import Site
from envcheck.probes.frameworks.plan import Load, LoadPlan, LoadStep, Open
from envcheck.probes.libraries import Loader, Process
from envcheck.probes.stack import main_binaries
from envcheck.probes.stack.contents import Contents
from envcheck.probes.stack.modules import ModuleFinder

_MAX_MAIN_DEPTH = 2  # package/lib/main.so; what lies deeper is a plugin or a back end


class CompiledProbe:
    """Looks into the largest binaries of a package. Whether one counts is slow to tell, and asked only of a fault."""

    def __init__(
        self, site: Site, finder: ModuleFinder, loader: Loader | None, is_carried: Callable[[str], bool]
    ) -> None:
        """`is_carried` tells whether some installed distribution has a file with this name."""
        self._site = site
        self._finder = finder
        self._loader = loader if site.os == "linux" else None  # on Windows, Python code decides where DLLs are found
        self._is_carried = is_carried
        self._numpy_abis: dict[str, int | None] = {}

    def uses_numpy(self, contents: Contents) -> bool:
        """Tell whether a package's binaries use NumPy's C API, which its metadata need not say."""
        return any(self._read_numpy_abi(contents, paths[0]) for paths in _list_groups_to_search(contents))

    def find_other_target(self, contents: Contents, arch: str | None) -> str:
        """Name the Python or the platform that a wheel is for, if it is not this one.

        Some wheels state a wrong tag and work all the same, so a binary must bear the tag out.
        """
        groups = contents.binary_groups
        if not groups:
            return ""
        platforms = parse_platform_tags(" ".join(tag.rpartition("-")[2] for tag in contents.tags))
        if self._site.os == "linux" and arch and platforms and f"linux-{arch}" not in platforms:
            path = os.path.join(contents.folder, groups[0][0])
            machine = self._site.files.query_binary(path, lambda binary: binary.machine)
            is_other_system = not platforms[0].startswith("linux")
            if os.path.exists(path) and (machine != arch or (is_other_system and path.endswith(".pyd"))):
                return platforms[0]
        python = _find_other_python(contents, truncate_version(self._site.interpreter.version))
        return f"Python {python}" if python else ""

    def find_numpy_1_binary(self, contents: Contents) -> str:
        """Return a module that was compiled for NumPy 1, if NumPy is 2 or later and the package needs the module."""
        numpy = self._site.get_distribution(NUMPY)
        if numpy is None or parse_version(numpy.version) < (2,) or contents.name == NUMPY:
            return ""
        if reading.requires_numpy_2(contents.requirements):
            return ""
        for paths in _list_groups_to_search(contents):
            if self._read_numpy_abi(contents, paths[0]) == 2:
                return ""  # one wheel is compiled with one NumPy
            if all(self._read_numpy_abi(contents, path) == 1 for path in paths):
                is_optional = main_binaries.catches_load_failure(contents.folder, paths[0])
                return "" if is_optional and not self._is_imported(contents, paths[0]) else paths[0]
        return ""

    def find_missing_libraries(
        self, contents: Contents, opens: tuple[str, ...], framework: Build | None, process: Process | None
    ) -> tuple[MissingLibrary, ...]:
        """Return what the package's main binaries will not find in a process that has imported the framework."""
        groups = contents.binary_groups
        python = self._site.interpreter.version
        faults = []
        for paths in groups:
            applicable = main_binaries.select_applicable(paths, framework, python)
            faults.append(self._find_missing_of_best(contents, applicable, opens, process))
        for paths, missing in zip(groups, faults, strict=True):
            is_main = paths is groups[0] and (all(faults) or _is_most_of_package(paths, contents))
            if missing and ((is_main and _is_unguarded(contents, paths[0])) or self._is_imported(contents, paths[0])):
                return missing
        return ()

    def _find_missing_of_best(
        self, contents: Contents, paths: list[str], opens: tuple[str, ...], process: Process | None
    ) -> tuple[MissingLibrary, ...]:
        """Return what is missing for the alternative that lacks the least, the newest among equals."""
        attempts = []
        for path in sorted(paths, reverse=True):
            attempts.append(self._find_missing(contents, path, opens, process))
            if not attempts[-1]:
                break
        return min(attempts, key=len, default=())

    def _find_missing(
        self, contents: Contents, path: str, opens: tuple[str, ...], process: Process | None
    ) -> tuple[MissingLibrary, ...]:
        """Return the libraries that one binary needs and will not find, and those of `opens`. Only Linux is checked.

        The driver and the frameworks' libraries are left out, and so is a linked one that some distribution carries.
        """
        if self._loader is None:
            return ()
        binary = os.path.normpath(os.path.join(contents.folder, path))
        if process and not opens and all(map(process.has_loaded, self._site.files.read_linked_names(binary))):
            return ()  # as for most wheels, which link only to the C and C++ runtimes
        steps: list[LoadStep] = [Load(binary)]
        if opens:
            steps += _list_opened_by_name(self._site, contents, opens)
        missing = []
        for library in self._loader.find_missing_libraries(LoadPlan(tuple(steps)), process):
            if library.component == "driver" or re.match(FRAMEWORK_LIBRARY, library.name):
                continue  # other rules judge these
            # Python code often loads another wheel's library by its path first, which no binary shows.
            is_needed = bool(opens) if library.need == "gpu" else not self._is_carried(library.name)
            if is_needed:
                missing.append(library)
        return tuple(missing)

    def _is_imported(self, contents: Contents, path: str) -> bool:
        """Tell whether the import of the main module is certain to load a binary."""
        module = main_binaries.parse_module_name(path)
        if module in contents.modules[:1]:
            return True
        if not contents.modules or not main_binaries.is_imported_nearby(contents.folder, path):
            return False  # which saves following hundreds of imports
        return module in self._finder.trace_import(contents.modules[0], stay_inside=True).found

    def _read_numpy_abi(self, contents: Contents, path: str) -> int | None:
        binary = os.path.join(contents.folder, path)
        if binary not in self._numpy_abis:
            self._numpy_abis[binary] = self._site.files.query_binary(binary, _search_module_for_numpy)
        return self._numpy_abis[binary]


def _list_groups_to_search(contents: Contents) -> list[list[str]]:
    """Return the binaries in which to look for NumPy: only the largest, if the metadata never mentions it."""
    mentions_numpy = any(line.lower().startswith(NUMPY) for line in contents.requirements)
    return contents.binary_groups if mentions_numpy else contents.binary_groups[:1]


def _is_python_module(binary: Binary) -> bool:
    return binary.has_export(f"PyInit_{os.path.basename(binary.path).partition('.')[0]}")


def _search_module_for_numpy(binary: Binary) -> int | None:
    """Return the NumPy ABI of a Python module. Other libraries, which may be huge, are not searched."""
    if not _is_python_module(binary) or not binary.contains(b"_ARRAY_API", ".rodata"):
        return None
    return reading.search_numpy_abi(binary, "").value


def _find_other_python(contents: Contents, python: str) -> str:
    """Return the Python that a wheel's tags and modules are for, if this one cannot load them."""
    tags = [re.match(r"cp(\d)(\d+)-(cp|abi3)", tag) for tag in contents.tags]
    versions = {f"{tag[1]}.{tag[2]}": tag[3] for tag in tags if tag}
    if not versions or not all(tags) or python in versions:
        return ""
    oldest = min(versions, key=parse_version)
    if "abi3" in versions.values():
        return f"{oldest} and later" if is_older(python, oldest) else ""
    suffixes = (re.search(r"\.(?:cpython-|cp)(\d)(\d+)", path) for path in contents.binaries)
    compiled_for = {f"{suffix[1]}.{suffix[2]}" for suffix in suffixes if suffix}
    return oldest if compiled_for and python not in compiled_for else ""


def _list_opened_by_name(site: Site, contents: Contents, components: tuple[str, ...]) -> list[Open]:
    """Return a step for each component that the package's largest binary names, with the version that it names."""
    largest = max(contents.binaries, key=lambda path: contents.binaries[path].size or 0)
    opener = os.path.normpath(os.path.join(contents.folder, largest))
    pattern = rf"(lib(?:{'|'.join(map(re.escape, components))})\.so\.[0-9]+)\0".encode()
    names = site.files.query_binary(opener, lambda binary: list(binary.search(pattern, ".rodata"))) or []
    return [Open((name.decode(),), opener) for name in dict.fromkeys(names)]


def _is_most_of_package(paths: list[str], contents: Contents) -> bool:
    own = (path for group in contents.binary_groups for path in group)
    sizes = {path: contents.binaries[path].size or 0 for path in own}
    return 2 * sum(sizes[path] for path in paths) > sum(sizes.values())


def _is_unguarded(contents: Contents, path: str) -> bool:
    return path.count("/") <= _MAX_MAIN_DEPTH and main_binaries.is_loaded_without_guard(contents.folder, path)
