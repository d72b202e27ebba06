"""Read [tool.poetry] of pyproject.toml, and turn Poetry's own way of writing versions into the standard one."""

import re

from msgspec.structs import replace

from envcheck.model.packages import normalize_name, parse_requirement_name
from envcheck.model.versions import parse_version
from envcheck.projects.indexes import PYPI, Indexes
from envcheck.projects.readers.declared import Declared, Source
from envcheck.projects.readers.requirements import Line
from envcheck.projects.readers.toml_tables import Table

_MAX_CONSTRAINT_LENGTH = 1000
_CLAUSE = re.compile(r"(\^|~=?|[<>!=]=?=?)?\s*v?([0-9][\w.+!*-]*)")
_MAIN_GROUP = "main"


def add_poetry_tables(declared: Declared, poetry: Table) -> None:
    """Add Poetry's dependencies, groups, extras and sources to what [project] states."""
    declared.tool = "poetry"
    declared.name = declared.name or normalize_name(poetry.get_text("name"))
    dependencies = poetry.get_table("dependencies")
    if "python" in dependencies.values:
        declared.requires_python = convert_python_constraint(dependencies.get_text("python"))
    reader = _DependencyReader(poetry)
    required, optional = reader.read_table(dependencies, "")
    # Beside [project]'s own list, Poetry's only narrows the packages that are named there.
    if declared.dependencies or declared.extras:
        _narrow_lists([declared.dependencies, *declared.extras.values()], required + optional)
    if not declared.dependencies:
        in_extras = {parse_requirement_name(text) for lines in declared.extras.values() for _, text in lines}
        declared.dependencies = [line for line in required if parse_requirement_name(line[1]) not in in_extras]
    _add_extras(declared, poetry.get_table("extras"), required + optional)
    _add_groups(declared, poetry, reader)
    declared.sources = sorted(reader.sources, key=lambda source: not source.group)
    declared.indexes = _parse_indexes(poetry)


def convert_constraint(constraint: str) -> str:
    """Return the standard specifier for one of Poetry's. Of `a || b` it is the one range that spans both."""
    alternatives = [_convert_alternative(text) for text in re.split(r"\|+", constraint[:_MAX_CONSTRAINT_LENGTH])]
    if len(alternatives) == 1:
        return ",".join(alternatives[0])
    alternatives.sort(key=lambda clauses: min(map(parse_version, clauses), default=()))
    lowest = [clause for clause in _convert_to_bounds(alternatives[0]) if clause.startswith(">")]
    highest = [clause for clause in _convert_to_bounds(alternatives[-1]) if clause.startswith("<")]
    return ",".join(lowest + highest)


def _convert_alternative(text: str) -> list[str]:
    """Return the standard clauses for a constraint that has no `||`: `^1.2` gives `>=1.2` and `<2`."""
    clauses = []
    for operator, version in _CLAUSE.findall(text):
        numbers = parse_version(version) or (0,)
        if operator == "^":  # the first number that is not zero stays
            kept = next((position for position, number in enumerate(numbers) if number), len(numbers) - 1)
            clauses += _make_range(version, numbers[: kept + 1])
        elif operator == "~":
            clauses += _make_range(version, numbers[:2])
        elif operator in ("", "="):
            clauses.append(f"=={version}")
        else:
            clauses.append(operator + (version if operator in ("==", "!=") else _get_bound(version)))
    return clauses


def _make_range(version: str, fixed: tuple[int, ...]) -> list[str]:
    """Return the clauses for a version and all later ones that start with the same numbers."""
    after = (*fixed[:-1], fixed[-1] + 1)
    return [f">={_get_bound(version)}", f"<{'.'.join(map(str, after))}"]


def _get_bound(version: str) -> str:
    """Return a version without the label and the star that Poetry allows in a bound, and the standard does not."""
    return version.partition("+")[0].removesuffix(".*")


def _convert_to_bounds(clauses: list[str]) -> list[str]:
    """Return the clauses with each `==` and `~=` written as a lower and an upper bound."""
    bounds = []
    for clause in clauses:
        version = clause.lstrip("=~")
        numbers = parse_version(version) or (0,)
        if clause.startswith("~="):
            bounds += _make_range(version, numbers[:-1] or numbers)
        elif clause.startswith("==") and clause.endswith("*"):
            bounds += _make_range(version, numbers)
        elif clause.startswith("=="):
            bounds += [f">={_get_bound(version)}", f"<={_get_bound(version)}"]
        else:
            bounds.append(clause)
    return bounds


def convert_python_constraint(constraint: str) -> str:
    """Do as `convert_constraint` does, but let a bare 3.10 mean all of its patches."""
    return re.sub(r"^==([0-9]+\.[0-9]+)$", r"==\1.*", convert_constraint(constraint))


class _DependencyReader:
    """Turns tables of dependencies into lines of requirements, and collects the sources that they name."""

    def __init__(self, poetry: Table) -> None:
        self.sources: list[Source] = []
        self._index_urls = {
            source.get_text("name").lower(): _get_url(source) for source in poetry.list_tables("source")
        }

    def read_table(self, table: Table, group: str) -> tuple[list[Line], list[Line]]:
        """Return the required lines of a table, and the optional ones."""
        required: list[Line] = []
        optional: list[Line] = []
        for name, value in table.values.items():
            if name == "python":
                continue
            if isinstance(value, str):
                required.append((table.locate(name), name + convert_constraint(value)))
                continue
            for entry in table.list_tables(name):
                lines = optional if entry.values.get("optional") else required
                lines.append(self._read_entry(name, entry, group))
        return required, optional

    def _read_entry(self, name: str, entry: Table, group: str) -> Line:
        """Return the requirement for a dependency that is written as a table, and add any source to `self.sources`."""
        marker = _make_marker(entry)
        source = Source(normalize_name(name), entry.locate(), marker=marker, group=group)
        path = entry.get_text("path")
        if url := entry.get_text("url") or entry.get_text("git") or path:
            self.sources.append(replace(source, url=url, folder="" if path.endswith(".whl") else path))
        elif index_name := entry.get_text("source"):
            self.sources.append(replace(source, index=self._index_urls.get(index_name.lower(), index_name)))
        extras = ",".join(entry.list_texts("extras"))
        text = f"{name}[{extras}]" if extras else name
        text += convert_constraint(entry.get_text("version"))
        return entry.locate(), f"{text} ; {marker}" if marker else text


def _make_marker(entry: Table) -> str:
    """Join an entry's `markers`, `platform` and `python` into one marker."""
    parts = []
    if markers := entry.get_text("markers"):
        parts.append(f"({markers})")
    if platform := entry.get_text("platform"):
        parts.append(f"sys_platform == {platform!r}")
    for operator, version in _CLAUSE.findall(convert_python_constraint(entry.get_text("python"))):
        variable = "python_version" if version.count(".") < 2 else "python_full_version"
        parts.append(f"{variable} {operator} {version!r}")
    return " and ".join(parts)


def _narrow_lists(lists: list[list[Line]], narrower: list[Line]) -> None:
    for lines in lists:
        names = {parse_requirement_name(text) for _, text in lines}
        lines.extend(line for line in narrower if parse_requirement_name(line[1]) in names)


def _add_extras(declared: Declared, extras: Table, lines: list[Line]) -> None:
    for extra in extras.values:
        names = {parse_requirement_name(name) for name in extras.list_texts(extra)}
        declared.extras[normalize_name(extra)] = [line for line in lines if parse_requirement_name(line[1]) in names]


def _add_groups(declared: Declared, poetry: Table, reader: _DependencyReader) -> None:
    """Add the groups. Poetry installs each that is not marked as optional."""
    groups = poetry.get_table("group")
    tables = [(name, groups.get_table(name, "dependencies")) for name in groups.values]
    if "dev-dependencies" in poetry.values:
        tables.append(("dev", poetry.get_table("dev-dependencies")))
    for name, table in tables:
        group = normalize_name(name)
        lines = declared.dependencies if group == _MAIN_GROUP else declared.groups.setdefault(group, [])
        lines += reader.read_table(table, "" if group == _MAIN_GROUP else group)[0]
        included = map(normalize_name, groups.get_table(name).list_texts("include-groups"))
        declared.included_groups.setdefault(group, []).extend(included)
    optional = [normalize_name(name) for name in groups.values if groups.get_table(name).values.get("optional")]
    declared.default_groups = [group for group in declared.groups if group not in optional]


def _parse_indexes(poetry: Table) -> Indexes:
    """Return the primary sources, which replace PyPI. Poetry asks the others only for what these lack."""
    primary = [
        _get_url(source)
        for source in poetry.list_tables("source")
        if source.get_text("priority") in ("", "primary", "default") and not source.values.get("secondary")
    ]
    return Indexes(primary[0], tuple(primary[1:])) if primary else Indexes()


def _get_url(source: Table) -> str:
    return source.get_text("url") or PYPI  # only PyPI is named without an address
