"""Windows DLLs. pefile reads the headers and the resources.

The import and export tables are read here: pefile stops at 8,192 symbols and cuts names at 512 bytes, and PyTorch's
DLLs exceed both, which would make symbols look missing.
"""

import struct
from collections.abc import Container, Iterator
from functools import cached_property
from itertools import takewhile

import pefile

from envcheck.binaries.base import Binary, Import, Section
from envcheck.binaries.mapping import BinaryError, Mapping

_MACHINES = {0x14C: "x86", 0x8664: "x86_64", 0xAA64: "aarch64"}
_EXPORTS, _IMPORTS, _RESOURCES = 0, 1, 2
_MAX_SECTIONS = 96
_MAX_LIBRARIES = 2048
_MAX_SYMBOLS = 1 << 20
_CODE_SIZE = 256  # PE records no function sizes

_HALF, _WORD, _QUAD = struct.Struct("<H"), struct.Struct("<I"), struct.Struct("<Q")
_IMPORT_DESCRIPTOR = struct.Struct("<I8xII")  # lookup table, name, address table
_EXPORT_DIRECTORY = struct.Struct("<12x7I")  # name, first ordinal, functions, names, and the three tables


class Pe(Binary):
    def __init__(self, data: Mapping) -> None:
        super().__init__(data)
        try:
            self._file = pefile.PE(data=data.raw, fast_load=True)
            self.machine = _MACHINES.get(self._file.FILE_HEADER.Machine, f"machine {self._file.FILE_HEADER.Machine}")
            self.bits = 64 if self._file.OPTIONAL_HEADER.Magic == pefile.OPTIONAL_HEADER_MAGIC_PE_PLUS else 32
            self._directories: list[int] = [entry.VirtualAddress for entry in self._file.OPTIONAL_HEADER.DATA_DIRECTORY]
        except Exception as error:  # on hostile bytes pefile raises much besides PEFormatError
            raise BinaryError(data.path, "its PE header is broken") from error
        self._sections: list[tuple[str, int, int, int]] = [
            (part.Name.rstrip(b"\0").decode("latin-1"), part.VirtualAddress, part.PointerToRawData, part.SizeOfRawData)
            for part in self._file.sections[:_MAX_SECTIONS]
        ]
        descriptors = data.table(_IMPORT_DESCRIPTOR, self._directory(_IMPORTS), _MAX_LIBRARIES)
        self._libraries = [
            (library, lookup or addresses)
            for lookup, name, addresses in takewhile(lambda descriptor: descriptor[1], descriptors)
            if (library := data.string(self._offset(name), 512))
        ]
        self.needed = tuple(dict.fromkeys(library for library, _ in self._libraries))
        self._exports = data.unpack(_EXPORT_DIRECTORY, self._directory(_EXPORTS))
        self.soname = data.string(self._offset(self._exports[0]), 512) if self._exports else ""
        if not self._sections:
            self.damage = "it has no sections"
        self._note_truncation(max((offset + size for _, _, offset, size in self._sections if size), default=0))

    def _offset(self, address: int) -> int:
        """Where an address lies in the file; -1 if nowhere."""
        for _, start, offset, size in self._sections:
            if start <= address < start + size:
                return offset + address - start
        return -1

    def _directory(self, index: int) -> int:
        address = self._directories[index] if index < len(self._directories) else 0
        return self._offset(address) if address else -1

    def section(self, name: str) -> Section | None:
        """By its ELF name too: PE keeps eight characters of a name, and calls `.rodata` `.rdata`."""
        wanted = ".rdata" if name == ".rodata" else name[:8]
        return next((Section(offset, size) for found, _, offset, size in self._sections if found == wanted), None)

    def _imports(self, prefixes: tuple[str, ...], libraries: Container[str] | None) -> Iterator[Import]:
        record = _QUAD if self.bits == 64 else _WORD
        for library, table in (entry for entry in self._libraries if libraries is None or entry[0] in libraries):
            for (entry,) in self.data.table(record, self._offset(table), _MAX_SYMBOLS):
                if not entry:
                    break
                by_ordinal = entry >> (self.bits - 1)
                yield Import(f"#{entry & 0xFFFF}" if by_ordinal else self.data.string(self._offset(entry + 2)), library)

    def exports(self, name: str, version: str = "") -> bool:
        return bool(self._address_of(name))

    def function(self, symbol: str) -> bytes:
        address = self._address_of(symbol)
        code = self.data.read(self._offset(address), _CODE_SIZE) if address else b""
        if code.startswith(b"\xe9"):  # incremental linking exports a jump to the function
            target = address + 5 + int.from_bytes(code[1:5], "little", signed=True)
            code = self.data.read(self._offset(target), _CODE_SIZE)
        return code.partition(b"\xc3\xcc")[0] + b"\xc3" if b"\xc3\xcc" in code else code  # ret, then padding

    def _address_of(self, name: str) -> int:
        if not self._exports:
            return 0
        _, first_ordinal, function_count, name_count, functions, names, ordinals = self._exports
        if name.startswith("#") and name[1:].isdecimal() and len(name) < 8:
            index = int(name[1:]) - first_ordinal
        else:
            position = self._position(name, names, name_count)
            index = -1 if position is None else self._number(_HALF, ordinals + 2 * position)
        return self._number(_WORD, functions + 4 * index) if 0 <= index < function_count else 0

    def _position(self, name: str, names: int, count: int) -> int | None:
        """The table of names is sorted, for the loader's own binary search."""
        low, high = 0, count
        while low < high:
            middle = (low + high) // 2
            found = self.data.string(self._offset(self._number(_WORD, names + 4 * middle)))
            if found == name:
                return middle
            low, high = (middle + 1, high) if found < name else (low, middle)
        return None

    def _number(self, record: struct.Struct, address: int) -> int:
        found = self.data.unpack(record, self._offset(address))
        return int(found[0]) if found else 0

    @cached_property
    def version_resource(self) -> dict[str, str]:
        """The strings that Explorer shows, such as FileDescription; FileVersion is always the numeric one."""
        found: dict[str, str] = {}
        try:
            self._file.parse_data_directories(directories=[_RESOURCES])
            for block in (block for group in getattr(self._file, "FileInfo", ()) for block in group):
                for table in getattr(block, "StringTable", ()):
                    for key, text in table.entries.items():
                        found[key.decode("utf-8", "replace")] = text.decode("utf-8", "replace")
            for fixed in getattr(self._file, "VS_FIXEDFILEINFO", ())[:1]:
                parts = (*divmod(fixed.FileVersionMS, 1 << 16), *divmod(fixed.FileVersionLS, 1 << 16))
                found["FileVersion"] = ".".join(map(str, parts))
        except Exception:  # as above; the loader does not mind a broken resource
            return {}
        return found
