"""Read pylock.toml, the standard lock file of PEP 751."""

from functools import partial
from typing import Any

from msgspec import Struct

from envcheck.catalog.matrices import Matrices
from envcheck.catalog.wheel_tags import is_wheel_for
from envcheck.model.choice import Choice
from envcheck.model.errors import InputError
from envcheck.model.findings import Location
from envcheck.model.packages import normalize_name
from envcheck.model.versions import parse_version
from envcheck.projects.pin import LockFile, Pin, PlatformPins, parse_url_folder, parse_wheel_name
from envcheck.projects.platform import Platform
from envcheck.projects.readers import ProjectFile, toml_locks


class _File(Struct, frozen=True):
    url: str = ""
    path: str = ""


class _Package(toml_locks.LockedPackage, frozen=True):
    marker: str = ""
    index: str = ""
    wheels: tuple[_File, ...] = ()
    archive: _File | None = None
    vcs: dict[str, Any] | None = None
    directory: dict[str, Any] | None = None


class _Header(Struct, frozen=True, rename="kebab"):
    lock_version: str
    extras: tuple[str, ...] = ()
    dependency_groups: tuple[str, ...] = ()
    default_groups: tuple[str, ...] = ()


def open_file(file: ProjectFile, platform: Platform, matrices: Matrices) -> LockFile:
    """Read the lock's packages of the GPU stack. Raise InputError unless its lock-version is 1.x."""
    header = toml_locks.convert_value(file.toml, _Header, Location(file.path))
    if parse_version(header.lock_version)[:1] != (1,):
        version = header.lock_version[:20]
        raise InputError(f"{file.path}: lock-version {version} is not one that this envcheck reads (1.x)")
    packages = toml_locks.parse_packages(file, "packages", _Package)
    in_stack = [(package, where) for package, where in packages if matrices.is_in_stack(normalize_name(package.name))]
    return LockFile(
        partial(_select_pins, in_stack, header),
        toml_locks.get_requires_python(file),
        extras=toml_locks.normalize_names(header.extras),
        groups=toml_locks.normalize_names(header.dependency_groups),
    )


def _select_pins(
    packages: list[tuple[_Package, Location]], header: _Header, platform: Platform, choice: Choice
) -> PlatformPins:
    groups = frozenset((*header.default_groups, *choice.groups))
    pins = [
        _make_pin(package, where, platform)
        for package, where in packages
        if platform.meets_marker(package.marker, where, choice.extras, groups)
    ]
    return PlatformPins(tuple(pins))


def _make_pin(package: _Package, where: Location, platform: Platform) -> Pin:
    if package.archive:
        return toml_locks.make_url_pin(package, package.archive.url or package.archive.path, where)
    if package.vcs or package.directory:
        return toml_locks.make_url_pin(package, "", where)
    urls = [wheel.url or wheel.path for wheel in package.wheels] or [""]
    url = next((url for url in urls if is_wheel_for(parse_wheel_name(url), platform.name)), urls[0])
    if not package.version:
        return toml_locks.make_url_pin(package, url, where)
    # pip names no index, but the address of a wheel shows it.
    return toml_locks.make_index_pin(package, package.index or parse_url_folder(url), where)
