"""Read the requirements of pyproject.toml: the standard tables, and those of uv, PDM, setuptools and Hatch."""

import os
from itertools import islice
from pathlib import Path

from envcheck.model.findings import Location
from envcheck.model.packages import normalize_name
from envcheck.projects.errors import make_file_error
from envcheck.projects.indexes import MAX_INDEXES, Indexes
from envcheck.projects.readers import ProjectFile
from envcheck.projects.readers.declared import Declared, Source
from envcheck.projects.readers.poetry_tables import add_poetry_tables
from envcheck.projects.readers.requirements import Line, read_included_lines
from envcheck.projects.readers.toml_tables import Table, open_root_table

MAX_MEMBERS = 200

_UV_DEFAULT_GROUP = "dev"
_PDM_DEFAULT_SOURCE = "pypi"


def parse_pyproject(file: ProjectFile) -> Declared:
    """Return what the file states, with the requirements files that it names."""
    root = open_root_table(file)
    project = root.get_table("project")
    tool = root.get_table("tool")
    declared = Declared(normalize_name(project.get_text("name")), project.get_text("requires-python"))
    declared.dependencies = project.list_lines("dependencies")
    _add_lists(declared.extras, project.get_table("optional-dependencies"))
    _add_dependency_groups(declared, root.get_table("dependency-groups"))
    _add_dynamic_files(declared, tool)
    declared.default_groups = [_UV_DEFAULT_GROUP]
    # A file may serve several tools. The sources of the last one here count.
    if "poetry" in tool.values:
        add_poetry_tables(declared, tool.get_table("poetry"))
    if tool.get_table("pdm").values.keys() & {"source", "dev-dependencies", "resolution"}:
        _add_pdm_tables(declared, tool.get_table("pdm"))
    if "uv" in tool.values:
        _add_uv_tables(declared, tool.get_table("uv"))
    if len(declared.indexes.extra) + len(declared.indexes.links) > MAX_INDEXES:
        raise make_file_error(tool.locate(), f"more indexes and links than the limit of {MAX_INDEXES}")
    return declared


def list_fields_left_to_setup(file: ProjectFile) -> list[str]:
    """Name the fields of [project] that setup.py or setup.cfg may give: all without that table, else the dynamic."""
    root = open_root_table(file)
    if "project" in root.values:
        return root.get_table("project").list_texts("dynamic")
    if "dependencies" in root.get_table("tool", "poetry").values:
        return []
    return ["name", "requires-python", "dependencies", "optional-dependencies"]


def _add_lists(lists: dict[str, list[Line]], table: Table) -> None:
    for name in table.values:
        lists.setdefault(normalize_name(name), []).extend(table.list_lines(name))


def _add_dependency_groups(declared: Declared, table: Table) -> None:
    _add_lists(declared.groups, table)
    for name, items in table.values.items():
        tables = [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
        included = [normalize_name(str(item.get("include-group", ""))) for item in tables]
        declared.included_groups[normalize_name(name)] = included


def _add_dynamic_files(declared: Declared, tool: Table) -> None:
    """Add the requirements files from which setuptools or Hatch fills in the dynamic fields."""
    dynamic = tool.get_table("setuptools", "dynamic")
    declared.dependencies += _read_files(dynamic.get_table("dependencies"), "file")
    by_extra = dynamic.get_table("optional-dependencies")
    for name in by_extra.values:
        declared.extras[normalize_name(name)] = _read_files(by_extra.get_table(name), "file")
    hook = tool.get_table("hatch", "metadata", "hooks", "requirements_txt")
    declared.dependencies += _read_files(hook, "files") + _read_files(hook, "filename")
    by_extra = hook.get_table("optional-dependencies")
    for name in by_extra.values:
        declared.extras[normalize_name(name)] = _read_files(by_extra, name)


def _read_files(table: Table, key: str) -> list[Line]:
    names = dict.fromkeys(table.list_texts(key))
    return [line for name in names for line in read_included_lines(name, table.locate(key))]


# uv


def _add_uv_tables(declared: Declared, uv: Table) -> None:
    """Add what [tool.uv] states. Another tool's indexes and sources stay if uv states none of its own."""
    if "dev-dependencies" in uv.values:
        declared.groups.setdefault(_UV_DEFAULT_GROUP, []).extend(uv.list_lines("dev-dependencies"))
    if "default-groups" in uv.values:
        takes_all = uv.values["default-groups"] == "all"
        named = [normalize_name(name) for name in uv.list_texts("default-groups")]
        declared.default_groups = list(declared.groups) if takes_all else named
    declared.exclusive_groups = _list_exclusive_groups(uv)
    declared.constraints = uv.list_lines("constraint-dependencies")
    declared.overrides = uv.list_lines("override-dependencies")
    declared.exclude_newer = str(uv.values.get("exclude-newer", declared.exclude_newer))  # TOML has dates of its own
    declared.resolution = uv.get_text("resolution")
    indexes = _parse_uv_indexes(uv)
    sources = _parse_uv_sources(uv)
    if not declared.tool or sources or indexes != Indexes(first_wins=True):
        declared.tool = "uv"
        declared.indexes = indexes
        declared.sources = sources


def _list_exclusive_groups(uv: Table) -> list[list[str]]:
    stated = uv.values.get("conflicts")
    conflicts = [uv.make_table("conflicts", {"items": items}) for items in stated] if isinstance(stated, list) else []
    return [[normalize_name(item.get_text("group")) for item in table.list_tables("items")] for table in conflicts]


def _parse_uv_indexes(uv: Table) -> Indexes:
    """Return the indexes that serve every package. An explicit one is left out, since only sources use it."""
    main = uv.get_text("index-url")
    extra = []
    links = uv.list_texts("find-links")
    for index in uv.list_tables("index"):
        url = index.get_text("url")
        if index.values.get("explicit"):
            continue
        if index.get_text("format") == "flat":
            links.append(url)
        elif index.values.get("default"):
            main = url
        else:
            extra.append(url)
    extra += uv.list_texts("extra-index-url")
    return Indexes(main, tuple(extra), tuple(links), first_wins=uv.get_text("index-strategy") != "unsafe-best-match")


def _parse_uv_sources(uv: Table) -> list[Source]:
    """Return the entries of [tool.uv.sources], with those for one extra or group first."""
    index_urls = {index.get_text("name"): index.get_text("url") for index in uv.list_tables("index")}
    members = _find_workspace_members(uv)
    table = uv.get_table("sources")
    sources = []
    for name in table.values:
        package = normalize_name(name)
        for entry in table.list_tables(name):
            path = entry.get_text("path")
            is_folder = bool(path) and not path.endswith(".whl")
            member = members.get(package, "") if entry.values.get("workspace") else ""
            source = Source(
                package,
                entry.locate(),
                # The index may be defined in uv.toml or the workspace's root. Its name often tells its variant.
                index=index_urls.get(entry.get_text("index"), entry.get_text("index")),
                url=entry.get_text("url") or entry.get_text("git") or path,
                folder=path if is_folder else member,
                marker=entry.get_text("marker"),
                extra=normalize_name(entry.get_text("extra")),
                group=normalize_name(entry.get_text("group")),
            )
            sources.append(source)
    return sorted(sources, key=lambda source: not (source.extra or source.group))


def _find_workspace_members(uv: Table) -> dict[str, str]:
    """Return the folder of each member, relative to the root, by the folder's canonical name."""
    root = Path(os.path.dirname(uv.locate().file))
    members = {}
    for pattern in uv.get_table("workspace").list_texts("members")[:MAX_MEMBERS]:
        for manifest in _find_manifests(root, pattern, uv.locate("workspace")):
            members[normalize_name(manifest.parent.name)] = os.path.relpath(manifest.parent, root)
    return members


def _find_manifests(root: Path, pattern: str, where: Location) -> list[Path]:
    one_level = pattern.replace("**", "*")  # a search of every folder could take minutes
    try:
        return list(islice(root.glob(f"{one_level}/pyproject.toml"), MAX_MEMBERS))
    except (ValueError, NotImplementedError, OSError) as error:
        raise make_file_error(where, "a member of the workspace is not a relative path") from error


# PDM


def _add_pdm_tables(declared: Declared, pdm: Table) -> None:
    """Add what [tool.pdm] states. Its indexes and sources replace any earlier ones, and all groups become default."""
    declared.tool = "pdm"
    declared.exclude_newer = str(pdm.get_table("resolution").values.get("exclude-newer", ""))
    _add_lists(declared.groups, pdm.get_table("dev-dependencies"))
    declared.default_groups = list(declared.groups)
    main = ""
    extra = []
    links = []
    declared.sources = []
    for source in pdm.list_tables("source"):
        url = source.get_text("url")
        patterns = [normalize_name(pattern) for pattern in source.list_texts("include_packages")]
        declared.sources += [Source(pattern, source.locate(), index=url) for pattern in patterns]
        if source.get_text("name") == _PDM_DEFAULT_SOURCE:
            main = url
        elif source.get_text("type") == "find_links":
            links.append(url)
        elif "*" not in source.list_texts("exclude_packages"):
            extra.append(url)
    declared.indexes = Indexes(main, tuple(extra), tuple(links))
