"""Read pixi.toml, or [tool.pixi] of pyproject.toml. Its environments and features are the groups.

The format: docs/reference/pixi_manifest.md in https://github.com/prefix-dev/pixi
"""

from fnmatch import fnmatchcase

from msgspec.structs import replace

from envcheck.catalog.matrices import Matrices
from envcheck.model.choice import Choice
from envcheck.model.packages import normalize_name
from envcheck.projects.cutoffs import describe_cutoff
from envcheck.projects.indexes import MAX_INDEXES, Indexes
from envcheck.projects.pin import LockFile, Pin, PlatformPins
from envcheck.projects.platform import Platform
from envcheck.projects.readers import ProjectFile
from envcheck.projects.readers.conda_list import drop_met_by_conda, find_pinned_python, find_python_range, parse_spec
from envcheck.projects.readers.conda_locks import get_subdir, make_no_pins
from envcheck.projects.readers.declared import Declared
from envcheck.projects.readers.manifests import read_declared, read_local_pins, select_declared_pins
from envcheck.projects.readers.requirements import LocalProject, RequirementCollector, make_url_pin
from envcheck.projects.readers.toml_tables import Table, open_root_table

_DEFAULT_ENVIRONMENT = "default"
_FAMILIES = {"linux": ("unix", "linux"), "macos": ("unix", "osx", "macos"), "windows": ("win", "windows")}


def open_file(file: ProjectFile, platform: Platform, matrices: Matrices) -> LockFile:
    """Read the manifest. Its Python is that of the default environment."""
    root = open_root_table(file)
    is_pyproject = "pixi" in root.get_table("tool").values
    declared = read_declared(file, platform) if is_pyproject else Declared()
    workspace = _Workspace(root.get_table("tool", "pixi") if is_pyproject else root, declared)
    default_pins = workspace.select_pins(platform, Choice()).pins
    return LockFile(
        workspace.select_pins,
        find_python_range(default_pins) or declared.requires_python,
        python=find_pinned_python(default_pins),
        extras=tuple(declared.extras),
        groups=workspace.list_groups(),
        installer="uv",
        tool="pixi",
        cutoff=describe_cutoff(workspace.exclude_newer, "", matrices),
    )


class _Workspace:
    """The tables of a pixi manifest. In pyproject.toml, the project's extras and groups are features too."""

    def __init__(self, root: Table, declared: Declared) -> None:
        self._root = root
        self._declared = declared
        self._settings = root.get_table("workspace" if "workspace" in root.values else "project")
        settings = self._settings.values
        self.exclude_newer = str(settings.get("pypi-exclude-newer", settings.get("exclude-newer", "")))
        features = root.get_table("feature")
        self._features = {normalize_name(name): features.get_table(name) for name in features.values}
        self._environment_keys = {normalize_name(name): name for name in root.get_table("environments").values}

    def list_groups(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self._environment_keys, *self._features, *self._declared.groups)))

    def select_pins(self, platform: Platform, choice: Choice) -> PlatformPins:
        """Return the pins of an environment. pixi installs conda's packages first, and they satisfy PyPI's too."""
        if not choice.tool_sources and self._declared.name:
            return select_declared_pins(self._declared, platform, choice)
        selectors = self._list_selectors(platform)
        if selectors is None:
            return make_no_pins(self._root.locate().file, platform)
        features, feature_names = self._list_features(choice)
        pins: list[Pin] = []
        folders: list[LocalProject] = []
        for feature in features:
            tables = _list_target_tables(feature, selectors)
            pins += _read_conda_pins(tables) + _read_pypi_pins(tables, platform, folders)
        own_choice = Choice((*choice.extras, *feature_names), tuple(feature_names), default_groups=False)
        own = select_declared_pins(self._declared, platform, replace(own_choice, tool_sources=False))
        local = read_local_pins(folders, platform, tool_sources=False)
        pins += own.pins + local.pins
        conda_pins = [pin for pin in pins if pin.is_from_conda]
        kept = [*conda_pins, *drop_met_by_conda((pin for pin in pins if not pin.is_from_conda), conda_pins)]
        return PlatformPins(_parse_indexes([self._settings, *features]).apply_to(kept), own.unread + local.unread)

    def _list_selectors(self, platform: Platform) -> list[str] | None:
        """List the names that a `target` table may use for a platform, the widest first; None if it is not offered."""
        subdir = get_subdir(platform)
        stated = self._settings.values.get("platforms")
        entries = stated if isinstance(stated, list) and stated else [subdir]
        tables = [entry if isinstance(entry, dict) else {"platform": entry} for entry in entries]
        matching = [table for table in tables if table.get("platform", table.get("name")) == subdir]
        if not matching:
            return None
        best = next((table for table in matching if "cuda" in table), matching[0])
        return [*_FAMILIES.get(platform.os, ()), subdir, str(best.get("name", subdir))]

    def _list_features(self, choice: Choice) -> tuple[list[Table], list[str]]:
        """Return the tables of all that the chosen environments and features hold, and the features' names."""
        environments = [name for name in choice.groups if name in self._environment_keys]
        names = [name for name in choice.groups if name not in environments]
        inline_tables = []
        has_default = True
        listing = self._root.get_table("environments")
        for environment in environments or [_DEFAULT_ENVIRONMENT]:
            key = self._environment_keys.get(environment, environment)
            if isinstance(listing.values.get(key), list):
                names += listing.list_texts(key)
                continue
            table = listing.get_table(key)
            names += table.list_texts("features")
            inline_tables.append(table)
            has_default = not table.values.get("no-default-feature")
        names = list(dict.fromkeys(map(normalize_name, names)))
        tables = [*inline_tables, *(self._features[name] for name in names if name in self._features)]
        return [*tables, self._root] if has_default else tables, names


def _list_target_tables(feature: Table, selectors: list[str]) -> list[Table]:
    """List a feature's table and those of its targets that hold. A later one replaces an earlier one's packages."""
    targets = feature.get_table("target")
    names = [name for selector in selectors for name in targets.values if fnmatchcase(selector, name)]
    return [feature, *map(targets.get_table, dict.fromkeys(names))]


def _read_conda_pins(tables: list[Table]) -> list[Pin]:
    """Return the pins of `dependencies`. A later table replaces an earlier one's pin of the same package."""
    pins = {}
    for table in tables:
        dependencies = table.get_table("dependencies")
        for name, value in dependencies.values.items():
            spec = f"{name} {value}"
            if not isinstance(value, str):
                entry = dependencies.get_table(name)
                spec = entry.get_text("url") or f"{name} {entry.get_text('version') or '*'} {entry.get_text('build')}"
            pins[name] = parse_spec(spec, dependencies.locate(name))
    return list(pins.values())


def _read_pypi_pins(tables: list[Table], platform: Platform, folders: list[LocalProject]) -> list[Pin]:
    """Return the pins of `pypi-dependencies`, and add those that are folders to `folders`."""
    by_name: dict[str, Table] = {}
    for table in tables:
        dependencies = table.get_table("pypi-dependencies")
        by_name |= dict.fromkeys(dependencies.values, dependencies)
    pins = []
    for name, dependencies in by_name.items():
        where = dependencies.locate(name)
        value = dependencies.values[name]
        entry = (
            dependencies.make_table(name, {"version": value})
            if isinstance(value, str)
            else dependencies.get_table(name)
        )
        extras = tuple(map(normalize_name, entry.list_texts("extras")))
        path = entry.get_text("path")
        if path and not path.endswith(".whl"):
            folders.append(LocalProject(path, extras, where))
        if url := entry.get_text("url") or entry.get_text("git") or path:
            pins.append(make_url_pin(normalize_name(name), extras, url, where))
            continue
        collector = RequirementCollector(platform)
        collector.add_lines([(where, name + entry.get_text("version").removeprefix("*"))], ())
        pins += [replace(pin, extras=extras, index=entry.get_text("index")) for pin in collector.pins]
    return pins


def _parse_indexes(tables: list[Table]) -> Indexes:
    options = [table.get_table("pypi-options") for table in tables]
    main = [url for table in options if (url := table.get_text("index-url"))]
    extra = [url for table in options for url in table.list_texts("extra-index-urls")]
    links = [link.get_text("url") for table in options for link in table.list_tables("find-links")]
    takes_best = any(table.get_text("index-strategy") == "unsafe-best-match" for table in options)
    return Indexes(main[-1] if main else "", tuple(extra[:MAX_INDEXES]), tuple(links[:MAX_INDEXES]), not takes_best)
