"""Read the conda-lock.yml of conda-lock. Its categories, such as "dev", are the groups."""

from functools import partial

import yaml
from msgspec import Struct

from envcheck.catalog.matrices import Matrices
from envcheck.model.choice import Choice
from envcheck.model.packages import normalize_name
from envcheck.projects.pin import LockFile, Pin, PlatformPins, parse_url_folder
from envcheck.projects.platform import Platform
from envcheck.projects.readers import ProjectFile, toml_locks
from envcheck.projects.readers.conda_list import find_pinned_python, parse_spec
from envcheck.projects.readers.conda_locks import YamlLock, get_subdir, make_no_pins

_MAIN_CATEGORY = "main"


class _Entry(Struct, frozen=True):
    pin: Pin
    category: str


def open_file(file: ProjectFile, platform: Platform, matrices: Matrices) -> LockFile:
    """Read the lock's packages for this platform only."""
    lock = YamlLock(file.path, file.text)
    lock.check_version(range(1, 2))
    entries = [
        _Entry(_make_pin(lock, package), normalize_name(lock.get_text(package.get("category")) or _MAIN_CATEGORY))
        for package in lock.list_mappings(lock.root.get("package"))
        if "name" in package and lock.get_text(package.get("platform")) == get_subdir(platform)
    ]
    return LockFile(
        partial(_select_pins, file.path, entries),
        python=find_pinned_python(entry.pin for entry in entries),
        groups=tuple(dict.fromkeys(entry.category for entry in entries if entry.category != _MAIN_CATEGORY)),
    )


def _make_pin(lock: YamlLock, package: dict[str, yaml.Node]) -> Pin:
    where = lock.locate(package["name"])
    url = lock.get_text(package.get("url"))
    locked = toml_locks.LockedPackage(lock.get_text(package["name"]), lock.get_text(package.get("version")))
    if lock.get_text(package.get("manager")) == "conda":
        return parse_spec(url or f"{locked.name}=={locked.version}", where)
    if url.startswith("git+"):
        return toml_locks.make_url_pin(locked, url, where)
    if url.endswith(".whl"):  # its name has the label, which `version` may lack
        return toml_locks.make_url_pin(toml_locks.LockedPackage(locked.name), url, where)
    return toml_locks.make_index_pin(locked, parse_url_folder(url), where)


def _select_pins(path: str, entries: list[_Entry], platform: Platform, choice: Choice) -> PlatformPins:
    if not entries:
        return make_no_pins(path, platform)
    categories = {_MAIN_CATEGORY, *choice.groups}
    return PlatformPins(tuple(entry.pin for entry in entries if entry.category in categories))
