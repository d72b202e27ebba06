"""Find what an import would load, and which imports that is certain to make in turn. Nothing is run.

The source is read with regular expressions, since parsing hundreds of files would take seconds.
"""

import os
import re
from collections import deque
from collections.abc import Iterator, Sequence

from msgspec import Struct

from envcheck.host import peek
from envcheck.probes.frameworks.installed import Site

_MAX_TRACED_FILES = 500
_MODULE_FILE = r"(\w+)(?:\.pyc?|(?:\.[\w-]+)?\.(?:so|pyd))"
_LONG_STRING = r'(?s)""".*?"""' r"|'''.*?'''"
_IMPORT = r"(?m)^(?:import +([^\n#;]+)|from +([\w.]+) +import +(\([^)]*\)|[^\n#;]+))"
_BLOCK = r"(?:[ \t#].*\n|\n)*"
_TRY = rf"(?m)^try:.*\n({_BLOCK})((?:except\b.*\n{_BLOCK})+)"


class Trace(Struct, frozen=True):
    """The modules that an import is certain to ask for."""

    found: set[str]
    unfound: set[str]  # top-level ones only


class ModuleFinder:
    """Looks modules up on an interpreter's sys.path."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._entries: dict[str, dict[str, str]] = {}
        self._traces: dict[tuple[str, bool], Trace] = {}

    def find_in_folder(self, folder: str, name: str) -> str | None:
        """Return the package or the file of a module in one folder. A folder without `__init__` does not count."""
        package = os.path.join(folder, name)
        if name in self._site.list_folder(folder) and self._find_file(package, "__init__"):
            return package
        return self._find_file(folder, name)

    def find_module(self, module: str) -> str | None:
        """Return the package, the file or lastly the namespace folder that `import module` finds."""
        top, *inner = module.split(".")
        paths = self._find_part(self._site.interpreter.sys_path, top)
        if not paths and (editable := self._site.find_package(top)):
            paths = [editable]
        for name in inner:
            paths = self._find_part(paths, name)
        return paths[0] if paths else None

    def trace_import(self, module: str, *, stay_inside: bool = False) -> Trace:
        """Follow the imports that always run. With `stay_inside`, other top-level packages are not entered."""
        key = (module, stay_inside)
        if key not in self._traces:
            self._traces[key] = self._follow_imports(module, module.partition(".")[0] if stay_inside else "")
        return self._traces[key]

    def _follow_imports(self, start: str, boundary: str) -> Trace:
        """Trace the imports from `start`, nearest first. With a `boundary`, only that top-level package is read."""
        trace = Trace(set(), set())
        pending = deque(_list_with_parents(start))
        seen = set(pending)
        files_left = _MAX_TRACED_FILES
        while pending:
            module = pending.popleft()
            path = self.find_module(module)
            if path is None:
                trace.unfound.update(() if "." in module else (module,))
                continue
            trace.found.add(module)
            if files_left and boundary in ("", module.partition(".")[0]):
                files_left -= 1
                new = [name for name in dict.fromkeys(_read_imports(module, path)) if name not in seen]
                seen.update(new)
                pending += new
        return trace

    def _find_part(self, folders: Sequence[str], name: str) -> list[str]:
        """Return the one package or file with this name in the folders, or else every part of its namespace."""
        for folder in folders:
            if found := self.find_in_folder(folder, name):
                return [found]
        listing = (folder for folder in folders if name in self._site.list_folder(folder))
        return [os.path.join(folder, name) for folder in listing if os.path.isdir(os.path.join(folder, name))]

    def _find_file(self, folder: str, name: str) -> str | None:
        if folder not in self._entries:
            matches = filter(None, map(re.compile(_MODULE_FILE).fullmatch, reversed(self._site.list_folder(folder))))
            self._entries[folder] = {match[1]: match[0] for match in matches}
        file_name = self._entries[folder].get(name)
        return os.path.join(folder, file_name) if file_name else None


def _read_imports(module: str, path: str) -> Iterator[str]:
    """Yield the full names that a module's source always imports. Of `from a import b`, both a and a.b."""
    if os.path.isdir(path):
        return parse_certain_imports(peek.read_text(os.path.join(path, "__init__.py")), module)
    return parse_certain_imports(peek.read_text(path) if path.endswith(".py") else "", module.rpartition(".")[0])


def parse_certain_imports(text: str, package: str) -> Iterator[str]:
    """Yield the full names in the imports that are not indented, or are in a `try` that raises again."""
    code = re.sub(_LONG_STRING, "", text) + "\n"
    code += "".join(_dedent(block[1]) for block in re.finditer(_TRY, code) if _always_raises(block[2]))
    for plain, source, taken in re.findall(_IMPORT, code):
        if plain:
            for module in _parse_names(plain):
                yield from _list_with_parents(module)
        elif parent := _resolve_relative(source, package):
            yield from _list_with_parents(parent)
            yield from (f"{parent}.{name}" for name in _parse_names(taken))


def list_import_statements(text: str) -> list[str]:
    """Return the text of each import that is not indented. Unlike a parser, this reads the code of any Python."""
    code = re.sub(_LONG_STRING, "", text).replace("\\\n", " ")
    return [found[0] for found in re.finditer(_IMPORT, re.sub(r"#.*", "", code))]


def _always_raises(handlers: str) -> bool:
    each_handler = re.split(r"^except\b", handlers, flags=re.MULTILINE)[1:]
    return all(re.search(r"^\s+raise\b", handler, re.MULTILINE) for handler in each_handler)


def _dedent(block: str) -> str:
    indent = re.search(r"^([ \t]+)[^\s#]", block, re.MULTILINE)
    return re.sub(rf"^{indent[1]}", "", block, flags=re.MULTILINE) if indent else ""


def _parse_names(text: str) -> list[str]:
    """Return "a.b" and "c" for "(a.b as d, c)"."""
    return re.findall(r"(?:^|[,(])\s*([\w.]+)", re.sub(r"#.*", "", text))


def _resolve_relative(source: str, package: str) -> str:
    name = source.lstrip(".")
    level = len(source) - len(name)
    if not level:
        return name
    parents = package.split(".")
    return ".".join(filter(None, [*parents[: len(parents) - level + 1], name]))


def _list_with_parents(module: str) -> list[str]:
    parts = module.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
