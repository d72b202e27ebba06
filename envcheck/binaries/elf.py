"""Read ELF files. Like the loader, this goes by program headers and hash tables, and so touches only a few pages."""

import struct
from collections.abc import Collection, Container, Iterator
from functools import cached_property
from itertools import compress, islice, starmap, takewhile
from operator import itemgetter

from msgspec import Struct

from envcheck.binaries import elf_layout as elf
from envcheck.binaries.base import Binary, Import, Section
from envcheck.binaries.binary_file import NOWHERE, BinaryError, BinaryFile

ELF_MAGIC = b"\x7fELF"

# Far above any real file; they bound the work on a hostile one.
_MAX_ENTRIES = 2048  # segments, dynamic entries, versions, links of one hash chain
_MAX_SYMBOLS = 1 << 20
_MAX_NAME = 4096  # of a library or a version
_MAX_SECTION_NAME = 256
_MAX_CODE = 4096

_SYMBOLS_PER_LOOKUP = 16  # one look-up by hash takes as long as reading this many symbols in a row
_NAME_BYTES_PER_SYMBOL = 256  # limits how much of the string table is read at once
_DEFAULT_CODE_SIZE = 64  # of a function whose symbol states no size


class _Segment(Struct, frozen=True, gc=False):
    kind: int
    offset: int
    address: int
    size: int  # in the file


class _VersionNeed(Struct, frozen=True, gc=False):
    library: str = ""
    version: str = ""
    weak: bool = False


class _GnuHashTable(Struct, frozen=True):
    bucket_count: int
    first_symbol: int  # the symbols before this index are not in the table
    buckets_at: int  # the chains follow the buckets


class Elf(Binary):
    """An ELF file. A name that ends in `_at` is an offset in the file, or NOWHERE."""

    def __init__(self, data: BinaryFile) -> None:
        super().__init__(data)
        self._layout, header = _read_header(data)
        machine, segments_at, self._sections_at, segment_count, self._section_count, self._names_section = header
        self.machine = elf.MACHINES.get(machine, f"machine {machine}")
        self.bits = self._layout.bits

        records = data.read_table(self._layout.segment, segments_at, min(segment_count, _MAX_ENTRIES))
        self._segments = list(starmap(_Segment, records))
        self._loaded_segments = [segment for segment in self._segments if segment.kind == elf.PT_LOAD]
        program_loader = self._find_segment(elf.PT_INTERP)
        self.interpreter = data.read_string(program_loader.offset, _MAX_NAME) if program_loader else ""

        entries = self._read_dynamic_entries()
        self._tags = dict(entries)
        self._strings_at = self._find_table(elf.DT_STRTAB)
        self._symbols_at = self._find_table(elf.DT_SYMTAB)
        self._symbol_versions_at = self._find_table(elf.DT_VERSYM)

        needed = [self._read_name(value) for tag, value in entries if tag == elf.DT_NEEDED]
        self.needed = tuple(name for name in needed if name)
        self.soname = self._read_name(self._tags[elf.DT_SONAME]) if elf.DT_SONAME in self._tags else ""
        self.rpath = self._read_search_path(elf.DT_RPATH)
        self.runpath = self._read_search_path(elf.DT_RUNPATH)
        self.has_runpath = elf.DT_RUNPATH in self._tags  # even an empty one turns RPATH off
        self.skips_default_folders = self._has_flag(elf.DT_FLAGS_1, elf.DF_1_NODEFLIB)

        if self._strings_at == NOWHERE:
            self.damage = "it has no dynamic section"
        headers_end = segments_at + segment_count * self._layout.segment.size
        segment_ends = [segment.offset + segment.size for segment in self._loaded_segments if segment.size]
        self._check_size(max([headers_end, *segment_ends]))

    # Segments and the dynamic section

    def _find_segment(self, kind: int) -> _Segment | None:
        for segment in self._segments:
            if segment.kind == kind:
                return segment
        return None

    def _find_offset(self, address: int) -> int:
        """Return where an address of the loaded library lies in the file."""
        for segment in self._loaded_segments:
            if segment.address <= address < segment.address + segment.size:
                return segment.offset + address - segment.address
        return NOWHERE

    def _read_dynamic_entries(self) -> list[tuple[int, int]]:
        """Read the tag and value of each entry of the dynamic section, which ends at a tag of zero (DT_NULL)."""
        segment = self._find_segment(elf.PT_DYNAMIC)
        if segment is None:
            return []
        entries = self.data.read_table(self._layout.dynamic, self._find_offset(segment.address), _MAX_ENTRIES)
        return list(takewhile(itemgetter(0), entries))

    def _find_table(self, tag: int) -> int:
        """Return the offset of the table that a dynamic entry points to."""
        return self._find_offset(self._tags[tag]) if tag in self._tags else NOWHERE

    def _has_flag(self, tag: int, flag: int) -> bool:
        return bool(self._tags.get(tag, 0) & flag)

    def _read_name(self, name_index: int) -> str:
        """Read the name of a library or a version from the string table."""
        if self._strings_at == NOWHERE:
            return ""
        return self.data.read_string(self._strings_at + name_index, _MAX_NAME)

    def _is_name(self, name_index: int, name: bytes) -> bool:
        """Tell whether the string table has exactly this name at an index, without decoding what is there."""
        return self.data.read(self._strings_at + name_index, len(name) + 1) == name + b"\0"

    def _read_search_path(self, tag: int) -> tuple[str, ...]:
        """Read the folders of RPATH or RUNPATH."""
        if tag not in self._tags or self._strings_at == NOWHERE:
            return ()
        text = self.data.read_string(self._strings_at + self._tags[tag])
        return tuple(text.split(":")) if text else ()

    # Sections

    def find_section(self, name: str) -> Section | None:
        return self._sections.get(name)

    @cached_property
    def _section_headers(self) -> list[tuple[int, ...]]:
        return list(self.data.read_table(self._layout.section, self._sections_at, self._section_count))

    @cached_property
    def _sections(self) -> dict[str, Section]:
        """The sections that have bytes in the file, by name. Of two with one name, the first counts."""
        headers = self._section_headers
        if self._names_section >= len(headers):
            return {}
        _, _, names_at, _ = headers[self._names_section]
        sections: dict[str, Section] = {}
        for name_index, kind, offset, size in headers:
            if kind not in (elf.SHT_NULL, elf.SHT_NOBITS):
                name = self.data.read_string(names_at + name_index, _MAX_SECTION_NAME)
                sections.setdefault(name, Section(offset, size))
        return sections

    # Symbol versions

    @cached_property
    def version_needs(self) -> dict[str, tuple[str, ...]]:
        versions: dict[str, tuple[str, ...]] = {}
        for need in self._needs_by_index.values():
            if not need.weak:
                versions[need.library] = (*versions.get(need.library, ()), need.version)
        return versions

    @property
    def version_definitions(self) -> tuple[str, ...]:
        return tuple(self._definitions_by_index.values())

    @cached_property
    def _needs_by_index(self) -> dict[int, _VersionNeed]:
        """The versions that it needs, by the index that its symbols carry."""
        return dict(islice(self._read_version_needs(), _MAX_ENTRIES))

    def _read_version_needs(self) -> Iterator[tuple[int, _VersionNeed]]:
        """Yield each needed version with its index. Each library of a linked list has a linked list of versions."""
        for library_at, record in self._read_linked_list(self._layout.verneed, self._find_table(elf.DT_VERNEED)):
            version_count, library_name, first_version, _ = record
            library = self._read_name(library_name)
            versions = self._read_linked_list(self._layout.vernaux, library_at + first_version)
            for _, (flags, index, version_name, _) in islice(versions, version_count):
                weak = bool(flags & elf.VER_FLG_WEAK)
                yield index & ~elf.VERSYM_HIDDEN, _VersionNeed(library, self._read_name(version_name), weak)

    @cached_property
    def _definitions_by_index(self) -> dict[int, str]:
        """The versions that it defines, by the index that its symbols carry. The base one only names the file."""
        definitions = {}
        for definition_at, record in self._read_linked_list(self._layout.verdef, self._find_table(elf.DT_VERDEF)):
            flags, index, first_name, _ = record
            name = self.data.read_record(self._layout.word, definition_at + first_name)
            if name and not flags & elf.VER_FLG_BASE:
                definitions[index] = self._read_name(name[0])
        return definitions

    def _read_linked_list(self, layout: struct.Struct, record_at: int) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Yield the offset and fields of each record of a list. Its last field is the distance to the next, or 0."""
        for _ in range(_MAX_ENTRIES):
            record = self.data.read_record(layout, record_at)
            if record is None:
                return
            yield record_at, record
            distance = record[-1]
            if not distance:
                return
            record_at += distance

    # Imports

    def _read_import_table(self, prefixes: tuple[str, ...], libraries: Container[str] | None) -> Iterator[Import]:
        if NOWHERE in (self._symbols_at, self._strings_at):
            return
        # There are thousands, and few are wanted: nothing is decoded until a symbol has passed both filters.
        needs = self._select_needs(libraries)
        if not needs:
            return
        shortest_prefix = min(map(len, prefixes), default=0)
        wanted_starts = {prefix.encode()[:shortest_prefix] for prefix in prefixes}  # `read_imports` checks the rest
        strings_size = self._tags.get(elf.DT_STRSZ, self.data.size)
        with self.data.map_part(self._strings_at, strings_size) as (mapping, table_at):
            for (name_index, info, section), version_index in self._read_symbols_with_versions(needs):
                name_at = table_at + name_index
                if mapping[name_at : name_at + shortest_prefix] not in wanted_starts:
                    continue
                if section == elf.SHN_UNDEF and (name := self.data.read_string(self._strings_at + name_index)):
                    need = needs[version_index]
                    yield Import(name, need.library, need.version, info in elf.WEAK_INFOS)

    def _select_needs(self, libraries: Container[str] | None) -> dict[int, _VersionNeed]:
        """Return the version indexes of imports from these libraries. An import without a version has library ""."""
        needs = {elf.VER_NDX_LOCAL: _VersionNeed(), elf.VER_NDX_GLOBAL: _VersionNeed()} | self._needs_by_index
        if libraries is None:
            return needs
        return {index: need for index, need in needs.items() if need.library in libraries}

    def _read_symbols_with_versions(self, wanted: Container[int]) -> Iterator[tuple[tuple[int, ...], int]]:
        """Yield each symbol that may be an import and has one of the wanted version indexes, with that index."""
        count = min(self._count_possible_imports(), self.data.size // self._layout.symbol.size, _MAX_SYMBOLS)
        version_indexes = self._read_version_indexes(count)
        symbols = self.data.read_table(self._layout.symbol, self._symbols_at, count)
        is_wanted = map(wanted.__contains__, version_indexes)  # with `compress`, the loop runs in C
        return compress(zip(symbols, version_indexes, strict=False), is_wanted)

    def _read_version_indexes(self, count: int) -> tuple[int, ...]:
        """Read the version index of each of the first symbols. It is zero where the file has none."""
        table_size = count * self._layout.half.size
        table = self.data.read(self._symbol_versions_at, table_size).ljust(table_size, b"\0")
        return struct.unpack(f"{self._layout.order}{count}H", table)

    def _count_possible_imports(self) -> int:
        """Return how many symbols, from the first, include all the undefined ones.

        Linkers put the undefined symbols ahead of those in the GNU hash table, unless that table is empty.
        """
        if self._gnu_table and self._gnu_table.first_symbol > 1:
            return self._gnu_table.first_symbol
        if sysv_header := self.data.read_record(self._layout.sysv_hash, self._find_table(elf.DT_HASH)):
            _, symbol_count = sysv_header
            return int(symbol_count)
        return self._count_symbols()

    def _count_symbols(self) -> int:
        """Return the length of the symbol table; zero if the file has no section headers to state it."""
        for _, kind, _, size in self._section_headers:
            if kind == elf.SHT_DYNSYM:
                return min(size, self.data.size) // self._layout.symbol.size
        return 0

    def binds_lazily(self, name: str) -> bool:
        raw_name = name.encode("utf-8", "surrogateescape")
        return any(self._is_name(name_index, raw_name) for name_index in self._lazy_name_indexes)

    @cached_property
    def _lazy_name_indexes(self) -> set[int]:
        """Where the string table has the names of the imports that are bound at their first call."""
        if self._binds_all_at_load():
            return set()
        layout = self._layout.rela if self._tags.get(elf.DT_PLTREL) == elf.DT_RELA else self._layout.rel
        count = min(self._tags.get(elf.DT_PLTRELSZ, 0) // layout.size, _MAX_SYMBOLS)
        relocations = self.data.read_table(layout, self._find_table(elf.DT_JMPREL), count)
        symbol_indexes = {info >> self._layout.relocation_symbol_shift for (info,) in relocations}
        symbols = [self._read_symbol(self._layout.symbol, index) for index in symbol_indexes]
        return {name_index for name_index, _, section in filter(None, symbols) if section == elf.SHN_UNDEF}

    def _binds_all_at_load(self) -> bool:
        return (
            elf.DT_BIND_NOW in self._tags
            or self._has_flag(elf.DT_FLAGS, elf.DF_BIND_NOW)
            or self._has_flag(elf.DT_FLAGS_1, elf.DF_1_NOW)
        )

    # Exports

    def has_export(self, name: str, version: str = "") -> bool:
        return self._find_export(name, version) is not None

    def list_missing_exports(self, symbols: Collection[Import]) -> list[Import]:
        """Read all the exports at once where that is quicker, and look up only the rest by hash."""
        if self._count_symbols() <= _SYMBOLS_PER_LOOKUP * len(symbols):
            exports = self._read_exports()
            symbols = [symbol for symbol in symbols if (symbol.name, symbol.version) not in exports]
        return super().list_missing_exports(symbols)

    def _read_exports(self) -> set[tuple[str, str]]:
        """Read the name and version of each exported symbol. Those with unusual names may be missing."""
        count = self._count_symbols()
        strings_size = min(self._tags.get(elf.DT_STRSZ, 0), count * _NAME_BYTES_PER_SYMBOL)
        strings = self.data.read(self._strings_at, strings_size).decode("ascii", "replace")
        symbols = self.data.read_table(self._layout.symbol, self._symbols_at, count)
        versions = self._definitions_by_index
        exports = set()
        for (name_index, info, section), version_index in zip(symbols, self._read_version_indexes(count), strict=False):
            if section == elf.SHN_UNDEF or info in elf.LOCAL_INFOS:
                continue
            name_end = strings.find("\0", name_index, name_index + _MAX_NAME)
            if name_end > 0:
                exports.add((strings[name_index:name_end], versions.get(version_index, "")))
        return exports

    def read_function(self, symbol: str) -> bytes:
        index = self._find_export(symbol, "")
        extent = None if index is None else self._read_symbol(self._layout.symbol_extent, index)
        if extent is None:
            return b""
        address, size = extent
        return self.data.read(self._find_offset(address), min(size or _DEFAULT_CODE_SIZE, _MAX_CODE))

    def _read_symbol(self, fields: struct.Struct, index: int) -> tuple[int, ...] | None:
        """Read some fields of one entry of the symbol table."""
        if self._symbols_at == NOWHERE:
            return None
        return self.data.read_record(fields, self._symbols_at + index * self._layout.symbol.size)

    def _find_export(self, name: str, version: str) -> int | None:
        """Return the index of the symbol to which the loader would bind this name and version."""
        raw_name = name.encode("utf-8", "surrogateescape")
        table = self._gnu_table
        candidates = self._look_up_gnu_hash(table, raw_name) if table else self._look_up_sysv_hash(raw_name)
        for index in candidates:
            symbol = self._read_symbol(self._layout.symbol, index)
            if symbol is None:
                continue
            name_index, info, section = symbol
            is_exported = section != elf.SHN_UNDEF and info not in elf.LOCAL_INFOS
            if is_exported and self._is_name(name_index, raw_name) and self._satisfies_version(index, version):
                return index
        return None

    def _satisfies_version(self, index: int, version: str) -> bool:
        """Tell whether a symbol satisfies a reference to this version. One that has no version satisfies any."""
        if not version or self._symbol_versions_at == NOWHERE:
            return True
        entry = self.data.read_record(self._layout.half, self._symbol_versions_at + index * self._layout.half.size)
        if entry is None:
            return True
        defined = self._definitions_by_index.get(entry[0] & ~elf.VERSYM_HIDDEN)
        return defined is None or defined == version

    @cached_property
    def _gnu_table(self) -> _GnuHashTable | None:
        table_at = self._find_table(elf.DT_GNU_HASH)
        header = self.data.read_record(self._layout.gnu_hash, table_at)
        if header is None:
            return None
        bucket_count, first_symbol, bloom_words, _ = header
        buckets_at = table_at + self._layout.gnu_hash.size + bloom_words * self._layout.address.size
        return _GnuHashTable(bucket_count, first_symbol, buckets_at) if bucket_count else None

    def _look_up_gnu_hash(self, table: _GnuHashTable, name: bytes) -> Iterator[int]:
        """Yield the index of each symbol whose GNU hash is that of the name."""
        name_hash = elf.compute_gnu_hash(name)
        start = self._read_word(table.buckets_at, name_hash % table.bucket_count)
        if not start or start < table.first_symbol:
            return
        for index in range(start, start + _MAX_ENTRIES):
            # The lowest bit of an entry is no part of the hash: it marks the end of the chain.
            entry = self._read_word(table.buckets_at, table.bucket_count + index - table.first_symbol)
            if entry | 1 == name_hash | 1:
                yield index
            if entry & 1 or not entry:
                return

    def _look_up_sysv_hash(self, name: bytes) -> Iterator[int]:
        """Yield the index of each symbol in the name's bucket of the System V hash table."""
        table_at = self._find_table(elf.DT_HASH)
        header = self.data.read_record(self._layout.sysv_hash, table_at)
        bucket_count = header[0] if header else 0
        if not bucket_count:
            return
        buckets_at = table_at + self._layout.sysv_hash.size
        index = self._read_word(buckets_at, elf.compute_sysv_hash(name) % bucket_count)
        for _ in range(_MAX_ENTRIES):
            if not index:
                return
            yield index
            index = self._read_word(buckets_at, bucket_count + index)

    def _read_word(self, array_at: int, index: int) -> int:
        """Read one item of an array of 32-bit numbers; zero beyond the end of the file."""
        record = self.data.read_record(self._layout.word, array_at + 4 * index)
        return record[0] if record else 0


def _read_header(data: BinaryFile) -> tuple[elf.Layout, tuple[int, ...]]:
    """Read the word size and byte order of a file, and then its header."""
    word_size = data.read(4, 1)
    byte_order = data.read(5, 1)
    if word_size in (elf.CLASS_32, elf.CLASS_64) and byte_order in (elf.LITTLE_ENDIAN, elf.BIG_ENDIAN):
        layout = elf.get_layout(word_size == elf.CLASS_64, byte_order == elf.LITTLE_ENDIAN)
        if header := data.read_record(layout.header, 0):
            return layout, header
    raise BinaryError(data.path, "its ELF header is broken")
