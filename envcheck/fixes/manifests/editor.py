"""Collect changes to the parts of a manifest's lines, and give them as whole lines."""

import re

from msgspec import Struct

from envcheck.catalog.frameworks import find_installed_framework
from envcheck.catalog.requirements import parse_specifier
from envcheck.fixes.installers import make_source_name
from envcheck.fixes.requirements import remove_label
from envcheck.fixes.steps import Install
from envcheck.model.findings import Edit, Location
from envcheck.model.manifest import Declaration, Form, Manifest, WrittenLine
from envcheck.model.packages import Packages, parse_requirement_name

_QUOTES = ('"', "'")


class NewPin(Struct, frozen=True):
    """One requirement of a fix."""

    name: str
    extras: tuple[str, ...]
    specifier: str  # with the label, if it has one
    index: str  # empty for the default one
    is_part_of_build: bool  # it is a framework, or is chosen together with one; so its old index must go
    is_same_release: bool  # the project has this release already, from the default index

    @property
    def public_specifier(self) -> str:
        return remove_label(self.specifier)

    def format(self, specifier: str, old_part: str = "") -> str:
        """Return it as a requirement. With no extras of its own, it keeps those of the one that it replaces."""
        old_extras = re.match(r"[\w.-]+\s*(\[[^\]]*\])", old_part)
        extras = old_extras[1] if old_extras else ""
        if self.extras:
            extras = f"[{','.join(self.extras)}]"
        return self.name + extras + specifier


def parse_new_pins(step: Install, packages: Packages) -> list[NewPin]:
    """Return a pin for each requirement of the step. `packages` is what the project has before the change."""
    names = [parse_requirement_name(requirement) for requirement in step.requirements]
    changes_build = bool(step.index) or any(map(find_installed_framework, names)) or "===" in "".join(step.requirements)
    has_build = changes_build and not step.keeps_index
    pins = []
    for name, requirement in zip(names, step.requirements, strict=True):
        extras = "".join(re.findall(r"\[(.*)\]", requirement))
        specifier = parse_specifier(requirement).replace("===", "==")
        old = packages.find_distribution(name)
        is_same = old is not None and remove_label(specifier) == f"=={old.version}"
        pins.append(
            NewPin(name, tuple(filter(None, extras.split(","))), specifier, step.index or "", has_build, is_same)
        )
    return pins


class _ChangedLine(Struct):
    old: WrittenLine
    parts: dict[tuple[int, int], str] = {}  # the new text of each span
    is_removed: bool = False

    def list_new_lines(self) -> tuple[str, ...]:
        """Return the line as changed. The hashes that continue it were the old release's, so they go."""
        if self.is_removed:
            return ()
        text = self.old.text.partition("\n")[0]
        for (start, end), part in sorted(self.parts.items(), reverse=True):
            text = text[:start] + part + text[end:]
        return (re.sub(r"\s*(\\$|--hash.*)", "", text),)


class Editor:
    """The changes to one manifest, and to the files that it includes."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self._changed: dict[Location, _ChangedLine] = {}
        self._inserted: dict[Location, list[str]] = {}  # by the line before which they go; with no line, at the end

    def find_all(self, name: str, *forms: Form) -> list[Declaration]:
        return [one for one in self.manifest.declarations if one.name == name and one.form in forms]

    def find_neighbour(self, *forms: Form) -> Declaration | None:
        """Find a declaration beside which a new one can go: a framework's, or else the first."""
        candidates = [one for one in self.manifest.declarations if one.form in forms]
        return min(candidates, key=lambda one: not find_installed_framework(one.name), default=None)

    def name_index(self, pin: NewPin) -> tuple[str, bool]:
        """Return the name of a pin's index, and whether the manifest still has to define it."""
        known = self.manifest.index_names
        for name, url in known.items():
            if name and url.rstrip("/") == pin.index.rstrip("/"):
                return name, False
        name = make_source_name(pin.name, pin.index)
        while name in known:
            name += "-new"
        return name, True

    def replace_part(self, declaration: Declaration, text: str) -> None:
        self._get_line(declaration.line).parts[declaration.start, declaration.end] = text

    def replace_line(self, line: WrittenLine, text: str) -> None:
        self._get_line(line).parts[0, len(line.text)] = text

    def remove_line(self, line: WrittenLine) -> None:
        self._get_line(line).is_removed = True

    def remove(self, declaration: Declaration) -> None:
        """Remove a declaration: its line, or only its string if that shares the line with more."""
        span = _find_shared_string(declaration)
        if span is None:
            self.remove_line(declaration.line)
        else:
            self._get_line(declaration.line).parts[span] = ""

    def add_requirement(self, text: str, neighbour: Declaration) -> None:
        """Add a requirement before another one, written in the same way."""
        before = neighbour.line.text[: neighbour.start]
        quote = before[-1:] if before.endswith(_QUOTES) else ""
        if _find_shared_string(neighbour):
            parts = self._get_line(neighbour.line).parts
            place = (neighbour.start - 1, neighbour.start - 1)
            parts[place] = f"{parts.get(place, '')}{quote}{text}{quote}, "
        elif "=" in before:  # the one value on the line of a key in setup.cfg
            self.insert_after(neighbour.line.location, f"    {text}")
        else:
            comma = "," if quote and "-" not in before else ""
            self.insert(neighbour.line.location, f"{before}{text}{quote}{comma}")

    def insert(self, before: Location, *lines: str) -> None:
        self._inserted.setdefault(before, []).extend(lines)

    def insert_after(self, after: Location, *lines: str) -> None:
        self.insert(Location(after.file, after.line and after.line + 1), *lines)

    def append(self, *lines: str) -> None:
        self.insert(Location(self.manifest.path), *lines)

    def add_to_table(self, table: str, lines: list[str]) -> None:
        """Add keys to a TOML table, and the table itself if the manifest lacks it."""
        if not lines:
            return
        if table in self.manifest.table_lines:
            self.insert_after(Location(self.manifest.path, self.manifest.table_lines[table]), *lines)
        else:
            self.append("", f"[{table}]", *lines)

    def list_edits(self) -> tuple[Edit, ...]:
        """Return the edits in the order of the files. Line numbers are those from before any edit."""
        edits = []
        for place in dict.fromkeys((*self._changed, *self._inserted)):
            changed = self._changed.get(place)
            old = tuple(changed.old.text.split("\n")) if changed else ()
            new = (*self._inserted.get(place, ()), *(changed.list_new_lines() if changed else ()))
            if new != old:
                edits.append(Edit(place.file, place.line, old, new))
        return _join_neighbours(sorted(edits, key=lambda edit: (edit.file, edit.line is None, edit.line or 0)))

    def _get_line(self, line: WrittenLine) -> _ChangedLine:
        return self._changed.setdefault(line.location, _ChangedLine(line))


def _join_neighbours(edits: list[Edit]) -> tuple[Edit, ...]:
    """Join each edit to the one that it follows directly."""
    joined = edits[:1]
    for edit in edits[1:]:
        last = joined[-1]
        if last.line and (edit.file, edit.line) == (last.file, last.line + len(last.old)):
            joined[-1] = Edit(last.file, last.line, last.old + edit.old, last.new + edit.new)
        else:
            joined.append(edit)
    return tuple(joined)


def _find_shared_string(declaration: Declaration) -> tuple[int, int] | None:
    """Return the span of a quoted requirement and its comma, if its line holds more than that and a comment."""
    text = declaration.line.text
    quote = text[declaration.start - 1 : declaration.start]
    if declaration.form != "requirement" or quote not in _QUOTES:
        return None
    rest = re.compile(rf"(?:\\.|[^{quote}\\])*{quote}?(\s*,\s*)?").match(text, declaration.end)
    end = rest.end() if rest else declaration.end
    is_alone = text[: declaration.start - 1].strip() in ("", "-") and not text[end:].partition("#")[0].strip()
    return None if is_alone else (declaration.start - 1, end)
