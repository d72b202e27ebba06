"""Find the manifest that people edit, which for a lock file is another file, and record its lines for the fixes."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from envcheck.catalog.frameworks import FRAMEWORKS, find_framework
from envcheck.catalog.matrices import Matrices
from envcheck.host.files import read_text
from envcheck.host.toml_lines import find_tables
from envcheck.model.choice import Choice
from envcheck.model.errors import InputError
from envcheck.model.findings import Location
from envcheck.model.manifest import Declaration, Form, Manifest, Tool, WrittenLine
from envcheck.model.packages import normalize_name
from envcheck.projects.choices import select_pins
from envcheck.projects.formats import detect_format, open_project_file
from envcheck.projects.pin import LockFile, Pin
from envcheck.projects.platform import Platform
from envcheck.projects.readers import ProjectFile
from envcheck.projects.readers.toml_tables import open_root_table

_MAX_LINE_LENGTH = 500
_MAX_CONTINUED_LINES = 100
_MAX_RECORDED = 300

_CONDA_SWITCHES = frozenset(name for framework in FRAMEWORKS.values() for name in framework.conda_switches)
_INDEX_LINE = re.compile(r"""\s*(-\s+["']?)?(-[if]|--(extra-)?index-url|--find-links)[\s=]""")
_INDEX_TABLES = (("tool", "uv", "index"), ("tool", "poetry", "source"), ("tool", "pdm", "source"), ("source",))
_OPEN_TABLES = ("tool.uv.sources", "tool.poetry.dependencies", "pypi-dependencies", "tool.pixi.pypi-dependencies")
_COMPILED_FROM = re.compile(r"(?m)^#.*\bcompile\b.*?\s([\w./-]+\.in|pyproject\.toml|setup\.py|setup\.cfg)(?!\S)")

# The part of a line, in each form. NAME stands for any spelling of the package's name.
_VALUE = (
    r"""^\s*(?:["']?NAME["']?\s*=\s*\[?\s*|(?=\{))(?P<part>"[^"]*"(?!\s*[,\]])|'[^']*'(?!\s*[,\]])|\{[^{}]*\})[^{]*$"""
)
_PARTS: dict[Form, str] = {
    "requirement": (
        r"""(?:^\s*(?:-\s+)?|["']|[=;]\s*)(?P<part>NAME(?![\w.-])(?:\s*\[[^\]]*\])?"""
        r"""(?:\s*@\s*[^\s"';]+|\s*\(?[<>=!~](?:[\w<>=!~.*+,]|\s+(?=[0-9<>=!~,]))*\)?)?)(?=\s*(?:["';#\\]|--|$))"""
    ),
    "conda": r"""(?:^\s*-\s+["']?)(?P<part>(?:[\w./-]+::)?NAME(?![\w.-])[^#"']*?)\s*(?=["'#]|$)""",
    "conda-value": _VALUE,
    "wheel-value": _VALUE,
    "source": _VALUE,
}
_WHEEL_ADDRESS = re.compile(r"^\s*(?:-\s+)?(?P<part>[^\s\"']+\.whl\S*)")
_CREDENTIALS = re.compile(r"""(?<=://)[^/\s]*(?=@)|(?<=\?)\w+=[^\s"']*""")  # of an address: its user, or its query


def hide_credentials(text: str) -> str:
    return _CREDENTIALS.sub("***", text)


class ManifestRecorder:
    """Makes the `Manifest` of one checked file, for each choice of its extras and groups."""

    def __init__(self, file: ProjectFile, lock: LockFile, platform: Platform, matrices: Matrices) -> None:
        self._checked = file
        self._checked_lock = lock
        self._format = detect_format(file)
        self._platform = platform
        self._matrices = matrices
        self._lines: dict[str, list[str]] = {file.path: file.text.split("\n")}

    def record_manifest(self, pins: tuple[Pin, ...], platform: Platform, choice: Choice) -> Manifest:
        """Return the manifest behind these pins. One that is absent or broken is named, and has no lines."""
        path = self._path
        is_derived = path != self._checked.path
        if is_derived:
            pins = self._read_manifest_pins(platform, choice)
        files = dict.fromkeys((path, *(pin.location.file for pin in pins if pin.location)))
        return Manifest(
            path,
            self._tool,
            tuple(self._list_declarations(pins))[:_MAX_RECORDED],
            tuple(line for name in files for line in self._find_index_lines(name))[:_MAX_RECORDED],
            self._index_names,
            self._table_lines,
            lock=self._checked.path if is_derived else "",
        )

    @cached_property
    def _path(self) -> str:
        """The manifest's path: the checked file's own, unless a tool has made that from another."""
        folder = os.path.dirname(self._checked.path)
        usual = [os.path.join(folder, name) for name in self._format.made_from]
        possible = usual or self._list_compiled_sources()
        return next((path for path in possible if os.path.isfile(path)), [*usual, self._checked.path][0])

    def _list_compiled_sources(self) -> list[str]:
        """List where the source of a compiled requirements file may be: the header names it, but not its folder."""
        if self._checked_lock.installer != "lock":
            return []
        names = [os.path.basename(name) for name in _COMPILED_FROM.findall(self._checked.text[:4000])]
        folder = os.path.dirname(self._checked.path)
        stem = os.path.splitext(os.path.basename(self._checked.path))[0]
        return [os.path.join(folder, name) for name in (*names, f"{stem}.in")]

    @cached_property
    def _opened(self) -> tuple[ProjectFile, LockFile | None] | None:
        """The manifest and what its reader says; None if it cannot be read. A Pipfile has no reader."""
        if self._path == self._checked.path:
            return self._checked, self._checked_lock
        try:
            file = ProjectFile(self._path, read_text(self._path) if os.path.isfile(self._path) else "")
            if self._format.tool == "pipenv":
                file.is_toml = True
                return file, None
            return file, open_project_file(file, self._platform, self._matrices)
        except InputError:
            return None

    @cached_property
    def _tool(self) -> Tool:
        if self._format.tool:
            return self._format.tool
        lock = self._opened[1] if self._opened else None
        if self._checked_lock.tool == "uv-pip" and lock and lock.tool == "pip":
            return "uv-pip"
        return lock.tool if lock else "uv"

    def _read_manifest_pins(self, platform: Platform, choice: Choice) -> tuple[Pin, ...]:
        """Return the pins of the manifest that the checked file was made from; none if it cannot be read."""
        if self._opened is None:
            return ()
        file, lock = self._opened
        try:
            if lock:
                return select_pins(lock, platform, choice).pins
            packages = open_root_table(file).get_table("packages")
            return tuple(Pin(normalize_name(name), "", packages.locate(name)) for name in packages.values)
        except InputError:
            return ()

    @cached_property
    def _index_names(self) -> dict[str, str]:
        """The URL of each index that the manifest defines, by its name. Credentials are hidden."""
        if self._opened is None:
            return {}
        try:
            root = open_root_table(self._opened[0])
            indexes = [index for *outer, key in _INDEX_TABLES for index in root.get_table(*outer).list_tables(key)]
            return {
                index.get_text("name"): hide_credentials(index.get_text("url")) for index in indexes[:_MAX_RECORDED]
            }
        except InputError:
            return {}

    @cached_property
    def _table_lines(self) -> dict[str, int]:
        if self._opened is None or not self._opened[0].is_toml:
            return {}
        lines = {".".join(table.name): table.line for table in find_tables(self._opened[0].text)}
        return {name: lines[name] for name in _OPEN_TABLES if name in lines}

    def _list_declarations(self, pins: Iterable[Pin]) -> Iterator[Declaration]:
        """Yield where the packages of the GPU stack are written, and the first other one of each form."""
        other_forms = set()
        for pin in dict.fromkeys(pins):
            if self._may_change(pin.name):
                found = (self._find_declaration(pin), self._match_part(pin.name, "source", pin.source_location))
                yield from filter(None, found)
                continue
            is_wanted = pin.is_from_conda not in other_forms and not pin.constraint
            if is_wanted and (declaration := self._find_declaration(pin)):
                other_forms.add(pin.is_from_conda)
                yield declaration

    def _may_change(self, name: str) -> bool:
        """Tell whether a fix may name this package."""
        is_known = self._matrices.is_in_stack(name) or bool(self._matrices.list_companion_releases(name))
        return is_known or find_framework(name) is not None or name in _CONDA_SWITCHES

    def _find_declaration(self, pin: Pin) -> Declaration | None:
        forms: list[Form] = ["conda"] if pin.is_from_conda else ["requirement"]
        if pin.location and pin.location.file.endswith((".toml", "Pipfile")):
            forms = ["conda-value"] if pin.is_from_conda else ["wheel-value", "requirement"]
        return next(filter(None, (self._match_part(pin.name, form, pin.location) for form in forms)), None)

    def _match_part(self, name: str, form: Form, where: Location | None) -> Declaration | None:
        """Find a package in one form on its line. Of several mentions it is the last, since a key comes first."""
        line = self._read_line(where)
        if line is None or (form == "source" and self._tool != "uv"):
            return None
        first_line = line.text.partition("\n")[0]
        any_spelling = "[-_.]+".join(map(re.escape, name.split("-")))
        matches = list(re.finditer(_PARTS[form].replace("NAME", any_spelling), first_line, re.IGNORECASE))
        if form == "requirement":
            matches = matches or list(_WHEEL_ADDRESS.finditer(first_line))
        return Declaration(name, form, line, *matches[-1].span("part")) if matches else None

    def _read_line(self, where: Location | None) -> WrittenLine | None:
        """Return a line with those that continue it, or None if it is too long to show."""
        if where is None or where.line is None:
            return None
        lines = []
        for text in self._read_lines(where.file)[where.line - 1 : where.line + _MAX_CONTINUED_LINES]:
            lines.append(text)
            if not text.endswith("\\"):
                break
        if not lines or any(len(text) > _MAX_LINE_LENGTH for text in lines):
            return None
        return WrittenLine(where, hide_credentials("\n".join(lines)))

    def _find_index_lines(self, path: str) -> Iterator[WrittenLine]:
        for number, text in enumerate(self._read_lines(path), 1):
            if len(text) <= _MAX_LINE_LENGTH and _INDEX_LINE.match(text):
                yield WrittenLine(Location(path, number), hide_credentials(text))

    def _read_lines(self, path: str) -> list[str]:
        if path not in self._lines:
            try:
                self._lines[path] = read_text(path).split("\n") if os.path.isfile(path) else []
            except InputError:
                self._lines[path] = []
        return self._lines[path]
