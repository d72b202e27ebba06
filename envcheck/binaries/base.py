"""What ELF and PE files have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator

from msgspec import Struct

from envcheck.binaries import code
from envcheck.binaries.mapping import Mapping
from envcheck.model.sizes import format_size


class Section(Struct, frozen=True):
    offset: int
    size: int


class Import(Struct, frozen=True, gc=False):
    name: str  # "#12" for an import by ordinal
    library: str = ""  # PE always names it; ELF only for a versioned symbol
    version: str = ""
    weak: bool = False  # the file loads without it


class Binary(ABC):
    machine: str = ""  # x86_64, aarch64, x86, ...
    bits: int = 64
    needed: tuple[str, ...] = ()  # without those that a PE file loads on first use
    soname: str = ""
    rpath: tuple[str, ...] = ()  # entries as written, `$ORIGIN` and all
    runpath: tuple[str, ...] = ()
    damage: str = ""  # why it cannot be loaded whole

    def __init__(self, data: Mapping) -> None:
        self.data = data
        self.path = data.path

    def __enter__(self) -> "Binary":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.data.close()

    @abstractmethod
    def exports(self, name: str, version: str = "") -> bool:
        """Whether the loader would bind a reference to this symbol, of this version if one is given."""

    def imports(self, prefixes: tuple[str, ...] = ("",), libraries: Container[str] | None = None) -> Iterator[Import]:
        """Its undefined symbols; if given, only those with one of these prefixes, from one of these libraries."""
        budget = 4 * self.data.size  # names may overlap, so a hostile table can list far more than the file holds
        for found in self._imports(prefixes, libraries):
            if (budget := budget - len(found.name) - 8) < 0:
                break
            if found.name and found.name.startswith(prefixes):
                yield found
        self.data.release()

    @abstractmethod
    def _imports(self, prefixes: tuple[str, ...], libraries: Container[str] | None) -> Iterator[Import]: ...

    @abstractmethod
    def section(self, name: str) -> Section | None: ...

    @abstractmethod
    def function(self, symbol: str) -> bytes:
        """The start of an exported function's machine code; empty if there is none."""

    @property
    def version_needs(self) -> dict[str, tuple[str, ...]]:
        """The symbol versions that it cannot load without, by library: {"libc.so.6": ("GLIBC_2.28",)}."""
        return {}

    def binds_lazily(self, name: str) -> bool:
        """Whether `RTLD_LAZY` leaves this import unbound until it is first called."""
        return False

    @property
    def version_resource(self) -> dict[str, str]:
        return {}

    @property
    def version_definitions(self) -> tuple[str, ...]:
        return ()

    def constant_function(self, symbol: str) -> int | None:
        """What an exported function returns, if returning a constant is all that it does."""
        return code.returned_constant(self.function(symbol), self.machine)

    def contains(self, needle: bytes, section: str) -> bool:
        found = self.section(section)
        return found is not None and self.data.holds(needle, found.offset, found.size)

    def search(self, pattern: bytes | re.Pattern[bytes], section: str, limit: int | None = None) -> Iterator[bytes]:
        """The first group, or else all, of each match of a regular expression in the first `limit` bytes."""
        found = self.section(section)
        if found:
            compiled = re.compile(pattern, re.DOTALL) if isinstance(pattern, bytes) else pattern
            for match in self.data.scan(compiled, found.offset, min(found.size, limit or found.size)):
                yield match[1 if compiled.groups else 0]

    def _note_truncation(self, end: int) -> None:
        if end > self.data.size:
            has, needs = format_size(self.data.size), format_size(end)
            if has == needs:
                has, needs = f"{self.data.size} bytes", f"{end} bytes"
            self.damage = f"it is cut short: {has} of at least {needs}"
