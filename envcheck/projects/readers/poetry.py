"""Read poetry.lock."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from msgspec import Struct

from envcheck.catalog.matrices import Matrices
from envcheck.model.choice import Choice
from envcheck.model.findings import Location
from envcheck.model.packages import normalize_name
from envcheck.projects.pin import LockFile, Pin, PlatformPins
from envcheck.projects.platform import Platform
from envcheck.projects.readers import ProjectFile, toml_locks
from envcheck.projects.readers.manifests import read_pyproject_beside
from envcheck.projects.readers.poetry_tables import convert_python_constraint

_MAIN_GROUP = "main"


class _Source(Struct, frozen=True):
    type: str = "legacy"  # Poetry's word for an index
    url: str = ""


class _Package(toml_locks.LockedPackage, frozen=True):
    markers: str | dict[str, str] = ""  # by group
    groups: tuple[str, ...] = ()
    source: _Source = _Source()
    dependencies: dict[str, Any] = {}


class _Header(Struct, frozen=True):
    extras: dict[str, Any] = {}


def open_file(file: ProjectFile, platform: Platform, matrices: Matrices) -> LockFile:
    """Read the lock's packages of the GPU stack. Without a pyproject.toml beside it, all groups are default ones."""
    python = convert_python_constraint(str(file.toml["metadata"].get("python-versions", "")))
    header = toml_locks.convert_value(file.toml, _Header, Location(file.path))
    packages = toml_locks.parse_packages(file, "package", _Package)
    dependency_markers = _collect_dependency_markers(package for package, _ in packages)
    in_stack = [(package, where) for package, where in packages if matrices.is_in_stack(normalize_name(package.name))]
    groups = toml_locks.normalize_names(group for package, _ in packages for group in package.groups)
    declared = read_pyproject_beside(file.path)  # only that says which groups are optional
    default_groups = declared.default_groups if declared else list(groups)
    return LockFile(
        partial(_select_pins, in_stack, dependency_markers, default_groups),
        python[: toml_locks.MAX_SPECIFIER_LENGTH],
        extras=toml_locks.normalize_names(header.extras),
        groups=tuple(group for group in groups if group != _MAIN_GROUP),
    )


def _select_pins(
    packages: list[tuple[_Package, Location]],
    dependency_markers: dict[str, list[str]],
    default_groups: list[str],
    platform: Platform,
    choice: Choice,
) -> PlatformPins:
    groups = {_MAIN_GROUP, *choice.groups, *(default_groups if choice.default_groups else ())}
    pins = []
    for package, where in packages:
        markers = _list_markers(package, groups, dependency_markers)
        if any(platform.meets_marker(marker, where, choice.extras) for marker in markers):
            pins.append(_make_pin(package, where))
    return PlatformPins(tuple(pins))


def _collect_dependency_markers(packages: Iterable[_Package]) -> dict[str, list[str]]:
    """Return, by name, the markers under which other packages need a package. Before Poetry 2 it has no others.

    A marker that names an extra of the package that has it counts as no marker.
    """
    markers: dict[str, list[str]] = {}
    for package in packages:
        for name, stated in package.dependencies.items():
            alternatives = stated if isinstance(stated, list) else [stated]
            for alternative in alternatives:
                marker = str(alternative.get("markers", "")) if isinstance(alternative, dict) else ""
                markers.setdefault(normalize_name(name), []).append("" if "extra" in marker else marker)
    return markers


def _list_markers(package: _Package, groups: set[str], dependency_markers: dict[str, list[str]]) -> list[str]:
    """List the markers of which one must hold for a package to be installed."""
    own_groups = [group for group in package.groups if normalize_name(group) in groups]
    if package.groups and not own_groups:
        return []
    if isinstance(package.markers, dict):
        return [package.markers.get(group, "") for group in own_groups or package.markers]
    if package.markers or package.groups:
        return [package.markers]
    return list(dict.fromkeys(dependency_markers.get(normalize_name(package.name), [""])))


def _make_pin(package: _Package, where: Location) -> Pin:
    if package.source.type == "legacy":
        return toml_locks.make_index_pin(package, package.source.url, where)
    return toml_locks.make_url_pin(package, package.source.url, where)
