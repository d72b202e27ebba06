"""Read what one distribution requires and what it installed. Each file is read once, and only when it is needed."""

import os
import re
from functools import cached_property

from envcheck.catalog.stack import is_named_after
from envcheck.host import peek
from envcheck.model.packages import Distribution
from envcheck.probes import metadata, records
from envcheck.probes.frameworks.installed import Site
from envcheck.probes.records import RecordedFiles
from envcheck.probes.stack.main_binaries import group_alternatives

_MAX_IN_NAMESPACE = 8
# One match for each run of lines with the same first folder, which is far faster than a look at every line.
_TOP_LEVEL_RUN = re.compile(r"^([^/,\n]+)/.*\n?(?:\1/.*\n?)*|^(\w+)(?:\.[\w-]+)?\.(?:py|so|pyd),", re.MULTILINE)
# Careless wheels install these at the top, where they overwrite each other and nobody misses them.
_STRAY_MODULES = frozenset(
    """__pycache__ bin benchmark benchmarks build conftest doc docs example examples scripts setup src test testing
    tests third_party tools utils""".split()  # noqa: SIM905
)


class Contents:
    """The metadata and the list of files of an installed distribution."""

    def __init__(self, distribution: Distribution) -> None:
        self.distribution = distribution
        self.name = distribution.name
        self.folder = distribution.folder

    @cached_property
    def requirements(self) -> tuple[str, ...]:
        """Its Requires-Dist, markers and all."""
        return self.distribution.requires or metadata.read_requirements(self._metadata_path)

    @cached_property
    def tags(self) -> tuple[str, ...]:
        return self.distribution.tags or metadata.read_tags(self._metadata_path)

    @cached_property
    def is_compiled(self) -> bool:
        return any(not tag.endswith("-none-any") for tag in self.tags)

    @property
    def is_from_conda(self) -> bool:
        return self.distribution.is_from_conda or metadata.read_installer(self._metadata_path) == "conda"

    @cached_property
    def editable_source(self) -> str:
        return self.distribution.editable or metadata.read_editable_source(self._metadata_path)

    @cached_property
    def record(self) -> str:
        """The text of its RECORD; empty for an egg."""
        return records.read_record(self.distribution)

    @cached_property
    def binaries(self) -> RecordedFiles:
        files = records.parse_record(self.record, (".so", ".pyd")) if self.is_compiled else {}
        return {path: file for path, file in files.items() if records.is_binary(path)}

    @cached_property
    def binary_groups(self) -> list[list[str]]:
        """Its largest binaries, each with its alternatives."""
        return group_alternatives(self.binaries)

    @cached_property
    def entry_files(self) -> dict[str, str]:
        """The file that is run by the import of each of its modules, by the module's name. The main one is first."""
        found = {}
        lines_by_folder: dict[str, list[str]] = {}
        for run in _TOP_LEVEL_RUN.finditer(self.record):
            if run[2]:
                found[run[2]] = run[0].removesuffix(",")
            elif run[1].isidentifier() and run[1] not in _STRAY_MODULES - {self.name}:
                lines_by_folder.setdefault(run[1], []).append(run[0])
        for folder, lines in lines_by_folder.items():
            for path in _find_init_files(folder, "\n".join(["", *lines])):
                found[path.removesuffix("/__init__.py").replace("/", ".")] = path
        own = [module for module in found if module not in _STRAY_MODULES or module == self.name]
        own.sort(key=lambda module: (not is_named_after(module, self.name), module.startswith("_")))
        return {module: found[module] for module in own if not module.startswith("__editable__")}

    @cached_property
    def modules(self) -> tuple[str, ...]:
        """What it installs for import, the main one first."""
        if self.entry_files:
            return tuple(self.entry_files)
        listed = peek.read_text(os.path.join(self._metadata_path, "top_level.txt")).split()
        modules = [module for module in listed if module.isidentifier() and module not in _STRAY_MODULES]
        if not modules and self.editable_source:
            return (self.name.replace("-", "_"),)
        return tuple(modules)

    def find_lost_files(self) -> tuple[str, ...]:
        """Return the entry files that are gone. Images are slimmed by keeping only the .pyc, which is no loss."""
        lost = []
        for module, recorded in self.entry_files.items():
            path = os.path.join(self.folder, recorded)
            is_private = module.startswith("_") and module != self.modules[0]
            if not is_private and not os.path.exists(path) and not os.path.exists(f"{path}c"):
                lost.append(recorded)
        return tuple(lost)

    @property
    def _metadata_path(self) -> str:
        return os.path.join(self.folder, self.distribution.metadata)


def list_contents(site: Site) -> dict[str, Contents]:
    """Return the distributions that an import would find, by name, but for those that only conda knows of."""
    by_name = site.distributions_by_name.items()
    return {name: Contents(found) for name, found in by_name if not records.is_conda_record(found)}


def _find_init_files(folder: str, lines: str) -> list[str]:
    """Return the `__init__.py` of a top-level folder among its lines of a RECORD.

    For a namespace that several distributions share, such as `google`, return those of the outermost packages inside.
    """
    own = f"{folder}/__init__.py"
    if f"\n{own}," in lines:
        return [own]
    inner = re.findall(r"\n([\w/]+/__init__\.py),", lines)
    depth = min((path.count("/") for path in inner), default=0)
    return [path for path in inner if path.count("/") == depth][:_MAX_IN_NAMESPACE]
