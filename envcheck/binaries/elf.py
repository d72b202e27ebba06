"""An ELF reader that, like the loader, goes by program headers and hash tables, and so touches a few pages only."""

import struct
from collections.abc import Container, Iterator
from functools import cached_property
from itertools import compress, islice

from envcheck.binaries import elf_layout as elf
from envcheck.binaries.base import Binary, Import, Section
from envcheck.binaries.mapping import BinaryError, Mapping

ELF_MAGIC = b"\x7fELF"

# Far above any real file; they bound the work on a hostile one.
_MAX_ENTRIES = 2048  # segments, dynamic entries, versions, links of one hash chain
_MAX_SYMBOLS = 1 << 20
_MAX_NAME = 4096  # of a library, a section or a version
_MAX_CODE = 4096

_UNVERSIONED = ("", "", False)


class Elf(Binary):
    def __init__(self, data: Mapping) -> None:
        super().__init__(data)
        word_size, order = data.read(4, 1), data.read(5, 1)
        self._layout = elf.layout(word_size == b"\2", order == b"\1")
        header = data.unpack(self._layout.header, 0)
        if header is None or word_size not in (b"\1", b"\2") or order not in (b"\1", b"\2"):
            raise BinaryError(data.path, "its ELF header is broken")
        machine, segments_at, self._sections_at, segment_count, self._section_count, self._section_names = header
        self.machine = elf.MACHINES.get(machine, f"machine {machine}")
        self.bits = 64 if self._layout.wide else 32

        segments = list(data.table(self._layout.segment, segments_at, min(segment_count, _MAX_ENTRIES)))
        self._loads: list[tuple[int, ...]] = [segment[1:] for segment in segments if segment[0] == elf.PT_LOAD]
        entries = self._dynamic_entries(segments)
        self._tags = dict(entries)
        self._strings, self._symbols = self._table(elf.DT_STRTAB), self._table(elf.DT_SYMTAB)
        self._symbol_versions = self._table(elf.DT_VERSYM)
        self.needed = tuple(filter(None, (self._name(value) for tag, value in entries if tag == elf.DT_NEEDED)))
        self.soname = self._name(self._tags[elf.DT_SONAME]) if elf.DT_SONAME in self._tags else ""
        self.rpath, self.runpath = self._folders(elf.DT_RPATH), self._folders(elf.DT_RUNPATH)
        self.interpreter = next(
            (data.string(at, _MAX_NAME) for kind, at, _, _ in segments if kind == elf.PT_INTERP), ""
        )
        self.has_runpath = elf.DT_RUNPATH in self._tags  # even an empty one turns RPATH off
        self.skips_default_folders = bool(self._tags.get(elf.DT_FLAGS_1, 0) & elf.DF_1_NODEFLIB)

        if self._strings < 0:
            self.damage = "it has no dynamic section"
        headers_end = segments_at + segment_count * self._layout.segment.size
        self._note_truncation(max([headers_end, *(offset + size for offset, _, size in self._loads if size)]))

    def _dynamic_entries(self, segments: list[tuple[int, ...]]) -> list[tuple[int, int]]:
        entries: list[tuple[int, int]] = []
        address = next((address for kind, _, address, _ in segments if kind == elf.PT_DYNAMIC), -1)
        for tag, value in self.data.table(self._layout.dynamic, self._offset(address), _MAX_ENTRIES):
            if not tag:
                break
            entries.append((tag, value))
        return entries

    def _offset(self, address: int) -> int:
        """Where an address lies in the file; -1 if nowhere."""
        return next((at + address - start for at, start, size in self._loads if start <= address < start + size), -1)

    def _table(self, tag: int) -> int:
        return self._offset(self._tags.get(tag, -1))

    def _name(self, index: int) -> str:
        return self.data.string(self._strings + index, _MAX_NAME) if self._strings >= 0 else ""

    def _folders(self, tag: int) -> tuple[str, ...]:
        text = self.data.string(self._strings + self._tags[tag]) if tag in self._tags and self._strings >= 0 else ""
        return tuple(text.split(":")) if text else ()

    def section(self, name: str) -> Section | None:
        return self._sections.get(name)

    @cached_property
    def _sections(self) -> dict[str, Section]:
        headers = list(self.data.table(self._layout.section, self._sections_at, self._section_count))
        if self._section_names >= len(headers):
            return {}
        names = headers[self._section_names][2]
        return {
            self.data.string(names + name, 256): Section(offset, size)
            for name, kind, offset, size in reversed(headers)
            if kind and kind != elf.SHT_NOBITS
        }

    # Symbol versions

    @cached_property
    def _needs(self) -> dict[int, tuple[str, str, bool]]:
        """Library, version and weakness, by the index that symbols carry."""
        return dict(islice(self._walk_needs(), _MAX_ENTRIES))

    def _walk_needs(self) -> Iterator[tuple[int, tuple[str, str, bool]]]:
        at = self._table(elf.DT_VERNEED)
        for _ in range(_MAX_ENTRIES):
            if not (need := self.data.unpack(self._layout.verneed, at)):
                return
            count, file, first, following = need
            library, item_at = self._name(file), at + first
            for _ in range(count):
                if not (item := self.data.unpack(self._layout.vernaux, item_at)):
                    break
                flags, index, name, step = item
                yield index & ~elf.VERSYM_HIDDEN, (library, self._name(name), bool(flags & elf.VER_FLG_WEAK))
                item_at += step
            if not following:
                return
            at += following

    @cached_property
    def _definitions(self) -> dict[int, str]:
        found = {}
        at = self._table(elf.DT_VERDEF)
        for _ in range(_MAX_ENTRIES):
            if not (definition := self.data.unpack(self._layout.verdef, at)):
                break
            flags, index, first, following = definition
            name = self.data.unpack(self._layout.word, at + first)
            if name and not flags & elf.VER_FLG_BASE:
                found[index] = self._name(name[0])
            if not following:
                break
            at += following
        return found

    @property
    def version_needs(self) -> dict[str, tuple[str, ...]]:
        found: dict[str, tuple[str, ...]] = {}
        for library, version, weak in self._needs.values():
            if not weak:
                found[library] = (*found.get(library, ()), version)
        return found

    @property
    def version_definitions(self) -> tuple[str, ...]:
        return tuple(self._definitions.values())

    # Symbols

    def _imports(self, prefixes: tuple[str, ...], libraries: Container[str] | None) -> Iterator[Import]:
        if self._symbols < 0 or self._strings < 0:
            return
        count = min(self._import_bound(), self.data.size // self._layout.symbol.size, _MAX_SYMBOLS)
        origins = {0: _UNVERSIONED, 1: _UNVERSIONED} | self._needs
        origins = {index: origin for index, origin in origins.items() if libraries is None or origin[0] in libraries}
        # There are thousands, and few are wanted: nothing is decoded until a symbol has passed both filters.
        listed = self.data.read(self._symbol_versions, 2 * count).ljust(2 * count, b"\0")
        versions = struct.unpack(f"{self._layout.order}{count}H", listed)
        symbols = zip(self.data.table(self._layout.symbol, self._symbols, count), versions, strict=False)
        starts = tuple(prefix.encode() for prefix in prefixes)
        raw, strings, width = self.data.raw, self._strings, max(map(len, starts), default=0)
        for (name_at, info, section), index in compress(symbols, map(origins.__contains__, versions)):
            at = strings + name_at
            if not section and raw[at : at + width].startswith(starts) and (name := self.data.string(at)):
                library, version, _ = origins[index]
                yield Import(name, library, version, info >> 4 == elf.STB_WEAK)

    def _import_bound(self) -> int:
        """Linkers put the undefined symbols ahead of those in the GNU hash table, unless that table is empty."""
        if self._gnu_table and self._gnu_table[1] > 1:
            return self._gnu_table[1]
        if sysv := self.data.unpack(self._layout.sysv_hash, self._table(elf.DT_HASH)):
            return int(sysv[1])
        table = self.section(".dynsym")
        return table.size // self._layout.symbol.size if table else 0

    def binds_lazily(self, name: str) -> bool:
        spelled = name.encode("utf-8", "surrogateescape") + b"\0"
        return any(self.data.read(self._strings + at, len(spelled)) == spelled for at in self._lazy_names)

    @cached_property
    def _lazy_names(self) -> frozenset[int]:
        tags = self._tags
        if elf.DT_BIND_NOW in tags or tags.get(elf.DT_FLAGS, 0) & elf.DF_BIND_NOW:
            return frozenset()
        if tags.get(elf.DT_FLAGS_1, 0) & elf.DF_1_NOW:
            return frozenset()
        record = self._layout.rela if tags.get(elf.DT_PLTREL) == elf.DT_RELA else self._layout.rel
        count = min(tags.get(elf.DT_PLTRELSZ, 0) // record.size, _MAX_SYMBOLS)
        shift = 32 if self._layout.wide else 8
        slots = {info >> shift for (info,) in self.data.table(record, self._table(elf.DT_JMPREL), count)}
        symbols = filter(None, (self.data.unpack(self._layout.symbol, self._symbol_at(index)) for index in slots))
        return frozenset(name for name, _, section in symbols if not section)

    def exports(self, name: str, version: str = "") -> bool:
        return self._find(name, version) is not None

    def function(self, symbol: str) -> bytes:
        index = self._find(symbol, "")
        extent = None if index is None else self.data.unpack(self._layout.extent, self._symbol_at(index))
        return self.data.read(self._offset(extent[0]), min(extent[1] or 64, _MAX_CODE)) if extent else b""

    def _symbol_at(self, index: int) -> int:
        return self._symbols + index * self._layout.symbol.size if self._symbols >= 0 else -1

    def _find(self, name: str, version: str) -> int | None:
        encoded = name.encode("utf-8", "surrogateescape")
        for index in self._gnu_chain(encoded) if self._gnu_table else self._sysv_chain(encoded):
            symbol = self.data.unpack(self._layout.symbol, self._symbol_at(index))
            if not symbol or not symbol[2] or symbol[1] >> 4 == elf.STB_LOCAL:
                continue
            spelled = self.data.read(self._strings + symbol[0], len(encoded) + 1)
            if spelled == encoded + b"\0" and self._serves(index, version):
                return index
        return None

    def _serves(self, index: int, version: str) -> bool:
        """The loader lets a definition without a version satisfy a reference to any."""
        if not version or self._symbol_versions < 0:
            return True
        entry = self.data.unpack(self._layout.half, self._symbol_versions + 2 * index)
        return entry is None or self._definitions.get(entry[0] & ~elf.VERSYM_HIDDEN, version) == version

    @cached_property
    def _gnu_table(self) -> tuple[int, int, int] | None:
        """The number of buckets, the first hashed symbol, and where the buckets are."""
        at = self._table(elf.DT_GNU_HASH)
        header = self.data.unpack(self._layout.gnu_hash, at)
        if not header or not header[0]:
            return None
        return header[0], header[1], at + self._layout.gnu_hash.size + header[2] * self._layout.address.size

    def _gnu_chain(self, name: bytes) -> Iterator[int]:
        assert self._gnu_table
        buckets, first, at = self._gnu_table
        wanted = elf.gnu_hash(name)
        start = self._word(at + 4 * (wanted % buckets))
        if not start or start < first:
            return
        for index in range(start, start + _MAX_ENTRIES):
            value = self._word(at + 4 * (buckets + index - first))
            if value | 1 == wanted | 1:
                yield index
            if value & 1 or not value:
                return

    def _sysv_chain(self, name: bytes) -> Iterator[int]:
        at = self._table(elf.DT_HASH)
        header = self.data.unpack(self._layout.sysv_hash, at)
        if not header or not header[0]:
            return
        index = self._word(at + 8 + 4 * (elf.sysv_hash(name) % header[0]))
        for _ in range(_MAX_ENTRIES):
            if not index:
                return
            yield index
            index = self._word(at + 8 + 4 * (header[0] + index))

    def _word(self, offset: int) -> int:
        """Zero beyond the end of the file."""
        return int.from_bytes(self.data.raw[offset : offset + 4], self._layout.byte_order)
