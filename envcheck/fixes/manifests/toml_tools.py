"""Edit the manifests of uv, Poetry, PDM and Pipenv. Each new index serves only the packages that are tied to it."""

import json
import re

from msgspec.structs import replace

from envcheck.fixes.manifests.editor import Editor, NewPin
from envcheck.fixes.manifests.requirements import write_requirement, write_requirements
from envcheck.model.manifest import Declaration

_ENTRY = re.compile(r"""([\w-]+)\s*=\s*("(?:\\.|[^"\\])*"|'[^']*'|\[[^\]]*\]|\w+)""")
_PLACE_KEYS = ("index", "source", "url", "file", "path", "git", "branch", "rev", "tag")
_NOT_ON_MACOS = "sys_platform != 'darwin'"


def write_for_uv(editor: Editor, pins: list[NewPin]) -> None:
    """Put the pins into pyproject.toml, and tie them to their index in [tool.uv.sources]. All have the same index."""
    name, is_new = editor.name_index(pins[0])
    new_sources = []
    for pin in pins:
        write_requirement(editor, pin, pin.public_specifier)
        sources = editor.find_all(pin.name, "source")
        for source in sources if pin.is_part_of_build else ():
            _change_uv_source(editor, source, name if pin.index else "")
        if pin.index and not sources:
            # An index of CUDA builds has no wheels for a Mac, which can keep the release that it has now.
            marker = {"marker": quote(_NOT_ON_MACOS)} if pin.is_same_release else {}
            new_sources.append(f"{pin.name} = {format_table({'index': quote(name), **marker})}")
    editor.add_to_table("tool.uv.sources", new_sources)
    if pins[0].index and is_new:
        _append_index(editor, "tool.uv.index", name, pins[0].index, "explicit = true")


def _change_uv_source(editor: Editor, source: Declaration, index_name: str) -> None:
    if index_name:
        editor.replace_part(source, rewrite_value(source.part, {"index": quote(index_name)}))
    else:
        editor.remove(source)


def write_for_poetry(editor: Editor, pins: list[NewPin]) -> None:
    """Edit Poetry's own table, and [project] where that lists the dependencies and the table only their sources."""
    name, is_new = editor.name_index(pins[0])
    uses_project_table = editor.find_neighbour("requirement") is not None
    new_entries = []
    for pin in pins:
        entries = {"source": quote(name)} if pin.index else {}
        if uses_project_table:
            write_requirement(editor, pin, pin.specifier)
        if not uses_project_table or editor.find_all(pin.name, "wheel-value"):
            entries = {"version": quote(pin.specifier.removeprefix("==")), **entries}
        if entries:
            new_entries += write_value(editor, pin, entries)
    editor.add_to_table("tool.poetry.dependencies", new_entries)
    if pins[0].index and is_new:
        _append_index(editor, "tool.poetry.source", name, pins[0].index, 'priority = "explicit"')


def write_without_index(editor: Editor, pins: list[NewPin]) -> None:
    """Edit a manifest that pip builds. pip reads no index from it, so only a version's label chooses the build."""
    if editor.find_neighbour("wheel-value"):
        write_for_poetry(editor, [replace(pin, index="") for pin in pins])
    else:
        write_requirements(editor, pins)


def write_for_pdm(editor: Editor, pins: list[NewPin]) -> None:
    write_requirements(editor, pins)
    name, is_new = editor.name_index(pins[0])
    if pins[0].index and is_new:
        limits = (f"include_packages = {json.dumps([pin.name for pin in pins])}", 'exclude_packages = ["*"]')
        _append_index(editor, "tool.pdm.source", name, pins[0].index, *limits)


def write_for_pipenv(editor: Editor, pins: list[NewPin]) -> None:
    name, is_new = editor.name_index(pins[0])
    new_entries = []
    for pin in pins:
        index = {"index": quote(name)} if pin.index else {}
        new_entries += write_value(editor, pin, {"version": quote(pin.specifier), **index})
    editor.add_to_table("packages", new_entries)
    if pins[0].index and is_new:
        _append_index(editor, "source", name, pins[0].index, "verify_ssl = true")


def write_value(editor: Editor, pin: NewPin, entries: dict[str, str]) -> list[str]:
    """Put these entries into each `name = value` of a package. If there is none, return the line to add."""
    if pin.extras:
        entries = {**entries, "extras": json.dumps(pin.extras)}
    declarations = editor.find_all(pin.name, "wheel-value")
    for declaration in declarations:
        editor.replace_part(declaration, rewrite_value(declaration.part, entries, keep_place=not pin.is_part_of_build))
    return [] if declarations else [f"{pin.name} = {rewrite_value('', entries)}"]


def rewrite_value(old: str, entries: dict[str, str], *, keep_place: bool = False) -> str:
    """Return a TOML value with these entries, and with the old one's others but for where the package came from."""
    is_table = old.startswith("{")
    old_entries: dict[str, str] = dict(_ENTRY.findall(old)) if is_table else {}
    kept = {key: value for key, value in old_entries.items() if keep_place or key not in _PLACE_KEYS}
    merged = {**entries, **kept} | entries
    return merged["version"] if list(merged) == ["version"] and not is_table else format_table(merged)


def format_table(entries: dict[str, str]) -> str:
    return "{ " + ", ".join(f"{key} = {value}" for key, value in entries.items()) + " }"


def quote(text: str) -> str:
    """Return a TOML string. JSON's escapes are TOML's too."""
    return json.dumps(text)


def _append_index(editor: Editor, table: str, name: str, url: str, *settings: str) -> None:
    editor.append("", f"[[{table}]]", f"name = {quote(name)}", f"url = {quote(url)}", *settings)
