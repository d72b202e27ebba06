"""An environment and a package in it, as files. Nothing here imports them, blocks on them or raises over them."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import cached_property

from msgspec import Struct

from envcheck.catalog.matrices import Matrices
from envcheck.host import peek
from envcheck.model.libraries import Need
from envcheck.model.packages import Distribution, Interpreter
from envcheck.model.versions import truncate_version
from envcheck.probes import records
from envcheck.probes.file_cache import FileCache
from envcheck.probes.frameworks.plan import Load


class Site:
    """The inspected environment: its interpreter, distributions, variables and files."""

    def __init__(
        self,
        interpreter: Interpreter,
        distributions: tuple[Distribution, ...],
        os_name: str,
        environ: Mapping[str, str],
        matrices: Matrices,
        files: FileCache,
    ) -> None:
        self.files = files
        self.interpreter = interpreter
        self.distributions = distributions
        self.os = os_name
        self.is_windows = os_name == "windows"
        self.matrices = matrices
        self.environ = {name.upper(): value for name, value in environ.items()} if self.is_windows else environ
        # Of several distributions with one name, the first on sys.path.
        self.distributions_by_name = {distribution.name: distribution for distribution in reversed(distributions)}
        self._import_folders = [entry for entry in filter(os.path.isabs, interpreter.sys_path) if os.path.isdir(entry)]
        self._listings: dict[str, list[str]] = {}

    @property
    def conda_libraries(self) -> str:
        """The folder where conda puts shared libraries."""
        if self.is_windows:
            return os.path.join(self.interpreter.prefix, "Library", "bin")
        return os.path.join(self.interpreter.prefix, "lib")

    def get_variable(self, name: str) -> str | None:
        return self.environ.get(name.upper() if self.is_windows else name)

    def get_distribution(self, name: str) -> Distribution | None:
        return self.distributions_by_name.get(name)

    def list_folder(self, folder: str) -> list[str]:
        """Return the sorted names in a folder, which is read only once."""
        if folder not in self._listings:
            self._listings[folder] = peek.list_folder(folder)
        return self._listings[folder]

    def find_in_folder(self, folder: str, pattern: str) -> list[str]:
        """Return the paths under a folder that match. Only "*" and "/" are special, and only in the pattern."""
        if "*" not in pattern:
            path = os.path.join(folder, *pattern.split("/"))
            return [path] if os.path.exists(path) else []
        paths = [folder]
        for part in pattern.split("/"):
            paths = [os.path.join(path, name) for path in paths for name in self._find_names(path, part)]
        return paths

    def _find_names(self, folder: str, pattern: str) -> list[str]:
        if "*" in pattern:
            start = pattern.partition("*")[0]  # which rules out most names at little cost
            return [name for name in self.list_folder(folder) if name.startswith(start) and is_match(name, pattern)]
        return [pattern] if os.path.exists(os.path.join(folder, pattern)) else []

    def find_on_sys_path(self, *patterns: str) -> Iterator[str]:
        """Yield the paths that match in each entry of sys.path, in import order."""
        for entry in self._import_folders:
            for pattern in patterns:
                yield from self.find_in_folder(entry, pattern)

    def find_first(self, *patterns: str) -> str | None:
        """Return the first path on sys.path that matches."""
        return next(self.find_on_sys_path(*patterns), None)

    def find_package(self, name: str) -> str | None:
        """Return what `import name` finds: a folder, or a lone module. A folder without `__init__` loses to both."""
        if found := self.find_first(f"{name}/__init__.py", f"{name}/__init__.pyc", f"{name}.py"):
            is_folder = os.path.basename(found).startswith("__init__.")
            return os.path.dirname(found) if is_folder else found
        for import_hook in self._editable_hooks:
            if folder := _read_editable_folder(import_hook, name):
                return folder
        return None

    @cached_property
    def _editable_hooks(self) -> list[str]:
        return list(self.find_on_sys_path("__editable___*.py"))

    def find_binary(self, folder: str | None, *patterns: str) -> str | None:
        """Return a compiled file for the first pattern that matches any; of several, the one for this Python."""
        if not folder:
            return None
        python_tag = truncate_version(self.interpreter.version).replace(".", "")
        for pattern in patterns:
            paths = list(filter(records.is_binary, self.find_in_folder(folder, pattern)))
            if paths:
                return next((path for path in paths if python_tag in os.path.basename(path)), paths[0])
        return None

    def find_lost_binary(self, distribution_name: str, *prefixes: str, need: Need = "import") -> Load | None:
        """Return the load of a binary that a distribution lists and no longer has.

        The prefixes are patterns for how its recorded path starts. This reads a RECORD, so look for the file first.
        """
        distribution = self.get_distribution(distribution_name)
        if distribution is None or records.is_conda_record(distribution):
            return None
        recorded_paths = records.read_files(distribution, (".so", ".pyd"))
        for prefix in prefixes:
            for recorded in recorded_paths:
                path = os.path.normpath(os.path.join(distribution.folder, recorded))
                if is_match(recorded, f"{prefix}*") and not os.path.exists(path):
                    return Load(path, need, lost_from=distribution_name)
        return None

    def find_library_name(self, component: str, cuda: str | None) -> str | None:
        """Return the file name that a library of the toolkit has in this CUDA, on this system."""
        row = self.matrices.find_library_name(component, cuda) if cuda else None
        if row is None:
            return None
        return row.windows if self.is_windows else row.linux

    def make_cudnn_name(self, major: str) -> str:
        return f"cudnn64_{major}.dll" if self.is_windows else f"libcudnn.so.{major}"


class FileText(Struct, frozen=True):
    """The text of a package's file. Both fields are empty if the file is missing or empty."""

    text: str = ""
    source: str = ""  # its name, as the source of a fact


class InstalledPackage(Struct, frozen=True):
    """The copy of a package that is really imported."""

    site: Site
    name: str  # of its build
    folder: str
    distribution: Distribution | None = None  # a source tree on PYTHONPATH has none

    @property
    def conda_build(self) -> str:
        return self.distribution.conda_build if self.distribution else ""

    def make_path(self, relative: str) -> str:
        return os.path.normpath(os.path.join(self.folder, relative))

    def read_file(self, *relatives: str) -> FileText:
        """Read the first of these files that has any text."""
        for path in map(self.make_path, relatives):
            if text := peek.read_text(path):
                return FileText(text, self.format_path(path))
        return FileText()

    def format_path(self, path: str | None) -> str:
        """Write a path as the source of a fact: from the package's entry of sys.path, if it lies there."""
        if not path:
            return ""
        parent = os.path.dirname(self.folder) + os.sep
        if not path.startswith(parent):
            return path
        return path.removeprefix(parent).replace(os.sep, "/")

    def find_binary(self, *patterns: str) -> str | None:
        return self.site.find_binary(self.folder, *patterns)


def is_match(name: str, pattern: str) -> bool:
    """Tell whether a name matches a pattern that has at least one "*".

    `fnmatch` would compile an expression for each pattern, which takes longer than all the matching.
    """
    first, *middle, last = pattern.split("*")
    if not name.startswith(first):
        return False
    rest = name.removeprefix(first)
    for part in middle:
        if part not in rest:
            return False
        rest = rest[rest.index(part) + len(part) :]
    return rest.endswith(last)


def _read_editable_folder(import_hook: str, package: str) -> str | None:
    """Return a package's source folder from the import hook that setuptools writes for an editable install."""
    line = re.search(r"^MAPPING\b.*", peek.read_text(import_hook), re.MULTILINE)
    if line is None:
        return None
    folders: dict[str, str] = dict(re.findall(r"'([^']+)': '([^']+)'", line[0]))
    folder = folders.get(package, "").replace("\\\\", "\\")
    return folder if folder and os.path.isfile(os.path.join(folder, "__init__.py")) else None
