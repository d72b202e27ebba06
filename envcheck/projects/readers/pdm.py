"""Read pdm.lock. PDM calls both extras and dependency groups "groups", and so does this reader."""

from functools import partial

from msgspec import Struct
from msgspec.structs import replace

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

_DEFAULT_GROUP = "default"
_NEWEST_VERSION = 4


class _File(Struct, frozen=True):
    url: str = ""  # only in a lock that was made with --strategy static_urls


class _Package(toml_locks.LockedPackage, frozen=True):
    groups: tuple[str, ...] = (_DEFAULT_GROUP,)  # older locks do not say
    marker: str = ""
    extras: tuple[str, ...] = ()  # a package with extras has a second entry
    files: tuple[_File, ...] = ()
    url: str = ""
    path: str = ""
    git: str = ""


class _Target(Struct, frozen=True):
    requires_python: str = ""


class _Metadata(Struct, frozen=True):
    lock_version: str
    targets: tuple[_Target, ...] = ()


def open_file(file: ProjectFile, platform: Platform, matrices: Matrices) -> LockFile:
    """Read the lock's packages of the GPU stack. It gives a range of Python only if all its targets agree on one."""
    metadata = toml_locks.convert_value(file.toml["metadata"], _Metadata, Location(file.path))
    if parse_version(metadata.lock_version)[:1] > (_NEWEST_VERSION,):
        raise InputError(f"{file.path}: its lock_version is newer than those that this envcheck reads (4.x)")
    packages = toml_locks.parse_packages(file, "package", _Package)
    groups = toml_locks.normalize_names(group for package, _ in packages for group in package.groups)
    in_stack = [(package, where) for package, where in packages if matrices.is_in_stack(normalize_name(package.name))]
    pythons = {target.requires_python for target in metadata.targets}
    return LockFile(
        partial(_select_pins, in_stack),
        pythons.pop()[: toml_locks.MAX_SPECIFIER_LENGTH] if len(pythons) == 1 else "",
        groups=tuple(group for group in groups if group != _DEFAULT_GROUP),
    )


def _select_pins(packages: list[tuple[_Package, Location]], platform: Platform, choice: Choice) -> PlatformPins:
    groups = {_DEFAULT_GROUP, *choice.groups}
    pins = []
    for package, where in packages:
        is_chosen = not groups.isdisjoint(toml_locks.normalize_names(package.groups))
        if is_chosen and platform.meets_marker(package.marker, where):
            pin = _make_pin(package, where, platform)
            pins.append(replace(pin, extras=toml_locks.normalize_names(package.extras)))
    return PlatformPins(tuple(pins))


def _make_pin(package: _Package, where: Location, platform: Platform) -> Pin:
    if place := package.url or package.path or package.git:
        return toml_locks.make_url_pin(package, place, where)
    urls = (file.url for file in package.files if is_wheel_for(parse_wheel_name(file.url), platform.name))
    return toml_locks.make_index_pin(package, parse_url_folder(next(urls, "")), where)
