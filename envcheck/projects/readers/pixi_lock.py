"""Read pixi.lock. Its environments are the groups, and each lists the address of every file that it installs."""

import re
from functools import partial
from urllib.parse import unquote

import yaml

from envcheck.catalog.matrices import Matrices
from envcheck.host.yaml_files import map_entries
from envcheck.model.choice import Choice
from envcheck.model.findings import Location
from envcheck.model.packages import normalize_name
from envcheck.projects.errors import make_file_error
from envcheck.projects.pin import LockFile, Pin, PlatformPins, parse_url_folder, parse_wheel_name
from envcheck.projects.platform import Platform
from envcheck.projects.readers import ProjectFile, toml_locks
from envcheck.projects.readers.conda_list import parse_spec
from envcheck.projects.readers.conda_locks import YamlLock, get_subdir, make_no_pins

_DEFAULT_ENVIRONMENT = "default"
_DETAILS = re.compile(r"(?m)^packages:")  # most of the file, and it tells nothing that is needed here
_SOURCE_ARCHIVE = re.compile(r"/([\w.-]+)-([0-9][\w.!+]*)\.(?:tar\.gz|zip)$")  # name, version
_CONDA_ARCHIVES = (".conda", ".tar.bz2")


def open_file(file: ProjectFile, platform: Platform, matrices: Matrices) -> LockFile:
    """Read each environment's files for this platform. The long `packages` section must be there, but is not parsed."""
    lock = YamlLock(file.path, _DETAILS.split(file.text, maxsplit=1)[0])
    lock.check_version(range(4, 8))
    if not _DETAILS.search(file.text):
        raise make_file_error(Location(file.path), "it has no `packages`; was it cut short?")
    platform_names = _list_platform_names(lock, get_subdir(platform))
    environments = {}
    for name, environment in map_entries(lock.root.get("environments")).items():
        by_platform = map_entries(map_entries(environment).get("packages"))
        listed = next((by_platform[name] for name in platform_names if name in by_platform), None)
        environments[normalize_name(name)] = lock.list_mappings(listed)
    return LockFile(partial(_select_pins, lock, environments), groups=tuple(environments))


def _list_platform_names(lock: YamlLock, subdir: str) -> list[str]:
    """List the lock's names for a platform. Where it has one with CUDA and one without, that with CUDA is first."""
    with_cuda: list[str] = []
    others: list[str] = []
    for entry in lock.list_mappings(lock.root.get("platforms")):
        name = lock.get_text(entry.get("name"))
        if (lock.get_text(entry.get("subdir")) or name) != subdir:
            continue
        stated = entry.get("virtual-packages")
        virtual_packages = stated.value if isinstance(stated, yaml.SequenceNode) else []
        has_cuda = any(lock.get_text(node).startswith("__cuda") for node in virtual_packages)
        (with_cuda if has_cuda else others).append(name)
    return [*with_cuda, *others, subdir]


def _select_pins(
    lock: YamlLock, environments: dict[str, list[dict[str, yaml.Node]]], platform: Platform, choice: Choice
) -> PlatformPins:
    if len(choice.groups) > 1:
        raise make_file_error(Location(lock.path), "pixi installs one environment at a time; choose only one group")
    entries = environments.get(choice.groups[0] if choice.groups else _DEFAULT_ENVIRONMENT)
    if not entries:
        return make_no_pins(lock.path, platform)
    pins = (_make_pin(lock, entry) for entry in entries)
    return PlatformPins(tuple(pin for pin in pins if pin))


def _make_pin(lock: YamlLock, entry: dict[str, yaml.Node]) -> Pin | None:
    """Return the pin of one file. A folder or a repository has none, since its address does not name its package."""
    node = entry.get("conda") or entry.get("pypi")
    if node is None:
        return None
    where = lock.locate(node)
    url = lock.get_text(node)
    if "conda" in entry:
        return parse_spec(url, where) if url.endswith(_CONDA_ARCHIVES) else None
    if wheel := parse_wheel_name(url):
        return toml_locks.make_url_pin(toml_locks.LockedPackage(wheel.partition("-")[0]), url, where)
    if archive := _SOURCE_ARCHIVE.search(unquote(url.partition("#")[0])[-300:]):
        return toml_locks.make_index_pin(toml_locks.LockedPackage(*archive.groups()), parse_url_folder(url), where)
    return None
