"""Check the symbols that the files of a process import from each other."""

from collections.abc import Callable, Iterable
from itertools import islice

from envcheck.binaries import Binary, Import
from envcheck.probes.file_cache import FileCache
from envcheck.probes.libraries.components import (
    find_component_of_symbol,
    list_symbol_prefixes,
    parse_component,
    parse_role,
)
from envcheck.probes.libraries.linking import NEED_RANKS, Linker, Lookup
from envcheck.probes.libraries.owners import OwnerIndex
from envcheck.probes.libraries.search import Candidate, LoadedFile

MAX_EXAMPLES = 5  # of the symbols or files that a snapshot lists for one fault


class SymbolCheck:
    """The imports that each of NVIDIA's libraries must provide, and those that its copies do not."""

    def __init__(self, linker: Linker, owners: OwnerIndex) -> None:
        self._linker = linker
        self._files = linker.search.files
        self._owners = owners
        self._importers = self._collect_importers()
        self._missing = self._find_missing_in_winners()

    def get_missing_symbols(self, winner: LoadedFile) -> tuple[str, ...]:
        """Return the first few missing symbols for which this file is at fault."""
        return tuple(self._missing.get(winner, ())[:MAX_EXAMPLES])

    def find_missing_in_loser(self, lookup: Lookup, loser: Candidate) -> tuple[str, ...]:
        """Return the first few symbols that would be missing if that copy won.

        Importers found through a variable such as LD_LIBRARY_PATH are ignored, since they would be replaced too.
        """
        if parse_role(lookup.name) != "main":
            return ()  # cuDNN's parts change together, and their versions tell
        importers = self._importers.get(lookup, {})
        wanted = {symbol: importer for symbol, importer in importers.items() if not importer.candidate.is_from_shell}
        return tuple(symbol.name for symbol in self._find_missing(lookup, loser, wanted))

    def _collect_importers(self) -> dict[Lookup, dict[Import, LoadedFile]]:
        """Return the symbols that are imported from each library, each with the most needed file that imports it."""
        needs = self._linker.needs
        importers: dict[Lookup, dict[Import, LoadedFile]] = {}
        for importer in sorted(needs, key=lambda file: NEED_RANKS[needs[file]]):
            for lookup, symbol in self._read_imports(importer):
                if not symbol.weak:
                    importers.setdefault(lookup, {})[symbol] = importer
        return importers

    def _find_missing_in_winners(self) -> dict[LoadedFile, list[str]]:
        """Return the names of the missing symbols, by the file that is at fault."""
        missing: dict[LoadedFile, list[str]] = {}
        for lookup, importers in self._importers.items():
            assert lookup.winner
            for symbol in self._find_missing(lookup, lookup.winner.candidate, importers):
                at_fault = self._choose_file_at_fault(importers[symbol], lookup, lookup.winner)
                missing.setdefault(at_fault, []).append(symbol.name)
        return missing

    def _choose_file_at_fault(self, importer: LoadedFile, lookup: Lookup, provider: LoadedFile) -> LoadedFile:
        """Of two files that do not suit each other, return the one that is out of place."""
        if self._linker.needs[importer] == "optional" and lookup.need != "optional":
            return importer  # what only an optional file lacks must not count against a library that is needed
        is_cudnn_part = parse_role(lookup.name) != "main"
        binary = importer.candidate.binary
        importer_is_nvidia = binary is not None and bool(parse_component(binary.soname))
        if importer_is_nvidia and not provider.candidate.is_from_shell:
            blames_importer = is_cudnn_part or importer.shadowed_copy is not None
        else:
            blames_importer = is_cudnn_part and importer.candidate.is_from_shell
        return importer if blames_importer else provider

    def _read_imports(self, importer: LoadedFile) -> list[tuple[Lookup, Import]]:
        """Return what a file imports from NVIDIA's libraries and the MSVC runtime, each with its library."""
        providers = self._find_providers(importer)
        if not providers or importer.candidate.damage:
            return []
        binary = self._files.try_open(importer.path)
        if binary is None:
            return []
        imports = [(providers[symbol.library], symbol) for symbol in binary.read_imports(libraries=providers)]
        named = {lookup for lookup, _ in imports}
        unnamed = {parse_component(name): lookup for name, lookup in providers.items() if lookup not in named}
        return imports + _read_unversioned_imports(binary, unnamed)

    def _find_providers(self, importer: LoadedFile) -> dict[str, Lookup]:
        """Return the loaded libraries whose exports are to be checked against a file, by the names that it uses."""
        dependencies = self._linker.dependencies.get(importer, ())
        lookups = {self._files.make_key(each.lookup.name): each.lookup for each in dependencies}
        providers = {}
        for name in importer.needed:
            lookup = lookups.get(self._files.make_key(name))
            # The driver is judged by its version, and what it exports varies with how it is installed.
            if lookup is None or lookup.winner is None or parse_component(name) in ("", "driver"):
                continue
            # cuDNN's parts share thousands of symbols, which need no checking within one intact package.
            if parse_role(name) == "main" or not self._owners.are_from_one_package(importer.path, lookup.winner.path):
                providers[name] = lookup
        return providers

    def _find_missing(self, lookup: Lookup, copy: Candidate, importers: dict[Import, LoadedFile]) -> list[Import]:
        """Return the first few of these symbols that a copy lacks, and whose lack would stop the load."""
        if not importers or copy.damage:
            return []
        binary = self._files.try_open(copy.path)
        if binary is None:
            return []
        absent = binary.list_missing_exports(importers)
        if not absent:
            return []
        versions = binary.version_definitions
        # A second copy that was loaded by path is outside the scope in which the importers' symbols are looked up.
        others = [file for file in self._linker.loaded_files if not _is_copy_of(lookup, file)]

        def stops_the_load(symbol: Import) -> bool:
            if symbol.version and versions and symbol.version not in versions:
                return True  # checked when the file is loaded, before any symbol is looked up
            if _is_bound_lazily(self._files, importers[symbol], symbol):
                return False
            return not _is_exported_by_any(self._files, symbol, others)

        return list(islice(filter(stops_the_load, absent), MAX_EXAMPLES))


def find_unresolved_symbols(linker: Linker, path: str, is_wanted: Callable[[str], bool]) -> tuple[str, ...]:
    """Return the wanted imports of a file that nothing in the process provides."""
    files = linker.search.files
    binary = files.try_open(path)
    if binary is None:
        return ()
    if any(file.candidate.damage for file in linker.loaded_files):
        return ()  # a damaged file's exports cannot be read, and it is the one to blame
    pending = [symbol for symbol in binary.read_imports() if not symbol.weak and is_wanted(symbol.name)]
    # A PE import that names a missing DLL is reported as that.
    pending = [
        symbol for symbol in pending if not _names_dll(symbol) or files.make_key(symbol.library) in linker.by_name
    ]

    linked = [linker.by_name.get(files.make_key(name)) for name in binary.needed]
    likeliest_first = dict.fromkeys([*filter(None, linked), *linker.loaded_files])
    for file in likeliest_first:
        if not pending:
            break
        pending = _drop_symbols_provided_by(linker, file, pending)
    return tuple(symbol.name for symbol in pending)


def _drop_symbols_provided_by(linker: Linker, file: LoadedFile, symbols: list[Import]) -> list[Import]:
    files = linker.search.files
    binary = files.try_open(file.path)
    if binary is None:
        return symbols
    left = []
    for symbol in symbols:
        names_other_dll = _names_dll(symbol) and linker.by_name[files.make_key(symbol.library)] is not file
        if names_other_dll or not binary.has_export(symbol.name, symbol.version):
            left.append(symbol)
    return left


def _read_unversioned_imports(binary: Binary, by_component: dict[str, Lookup]) -> list[tuple[Lookup, Import]]:
    """Return the imports from libraries without symbol versions, such as NCCL, told by how their names start."""
    prefixes = list_symbol_prefixes(by_component)
    if not prefixes:
        return []
    imports = []
    for symbol in binary.read_imports(prefixes, libraries=("",)):
        if lookup := by_component.get(find_component_of_symbol(symbol.name)):
            imports.append((lookup, symbol))
    return imports


def _names_dll(symbol: Import) -> bool:
    """Tell whether an import is PE's, which only the DLL that it names can provide. ELF looks in every loaded file."""
    return bool(symbol.library) and not symbol.version


def _is_copy_of(lookup: Lookup, file: LoadedFile) -> bool:
    binary = file.candidate.binary
    return file is lookup.winner or (binary is not None and binary.soname == lookup.name)


def _is_bound_lazily(files: FileCache, importer: LoadedFile, symbol: Import) -> bool:
    """Tell whether a missing function would fail only when it is called."""
    binary = files.try_open(importer.path) if importer.lazy else None
    return binary is not None and binary.binds_lazily(symbol.name)


def _is_exported_by_any(files: FileCache, symbol: Import, others: Iterable[LoadedFile]) -> bool:
    """Tell whether a file other than the one that it was linked against would provide a symbol."""
    if _names_dll(symbol):
        return False
    for file in others:
        binary = files.try_open(file.path)
        if binary is None:
            continue
        is_exported = binary.has_export(symbol.name, symbol.version)
        if is_exported:
            return True
    return False
