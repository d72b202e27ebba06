"""The records and numbers of the ELF format, from the System V gABI and its GNU extensions."""

from functools import cache
from struct import Struct
from typing import Literal

PT_LOAD, PT_DYNAMIC, PT_INTERP = 1, 2, 3
SHT_NOBITS = 8
STB_LOCAL, STB_WEAK = 0, 2

DT_NEEDED, DT_PLTRELSZ, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_RELA = 1, 2, 4, 5, 6, 7
DT_SONAME, DT_RPATH, DT_PLTREL, DT_JMPREL, DT_BIND_NOW, DT_RUNPATH, DT_FLAGS = 14, 15, 20, 23, 24, 29, 30
DT_GNU_HASH, DT_VERSYM, DT_FLAGS_1, DT_VERDEF, DT_VERNEED = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFB, 0x6FFFFFFC, 0x6FFFFFFE
DF_BIND_NOW, DF_1_NOW, DF_1_NODEFLIB = 0x8, 0x1, 0x800
VER_FLG_BASE, VER_FLG_WEAK, VERSYM_HIDDEN = 1, 2, 0x8000

MACHINES = {3: "x86", 21: "ppc64le", 22: "s390x", 40: "arm", 62: "x86_64", 183: "aarch64", 243: "riscv64"}


class Layout:
    """Padding skips the fields that are never read, so that both word sizes unpack to the same tuples."""

    def __init__(self, wide: bool, order: str) -> None:
        def either(narrow_fields: str, wide_fields: str) -> Struct:
            return Struct(order + (wide_fields if wide else narrow_fields))

        self.wide, self.order = wide, order
        self.byte_order: Literal["little", "big"] = "little" if order == "<" else "big"
        # machine, phoff, shoff, phnum, shnum, shstrndx
        self.header = either("18xH8xII8xH2xHH", "18xH12xQQ8xH2xHH")
        self.segment = either("III4xI12x", "I4xQQ8xQ16x")  # type, offset, vaddr, filesz
        self.section = either("II8xII16x", "II16xQQ24x")  # name, type, offset, size
        self.dynamic = either("II", "QQ")
        self.symbol = either("I8xBxH", "IBxH16x")  # name, info, shndx
        self.extent = either("4xII4x", "8xQQ")  # of a symbol: value, size
        self.rel = either("4xI", "8xQ")  # info
        self.rela = either("4xI4x", "8xQ8x")
        self.address = either("I", "Q")
        self.half = Struct(order + "H")
        self.word = Struct(order + "I")
        self.gnu_hash = Struct(order + "4I")  # buckets, first hashed symbol, bloom words, bloom shift
        self.sysv_hash = Struct(order + "2I")  # buckets, symbols
        self.verneed = Struct(order + "2xHIII")  # count, file, aux, next
        self.vernaux = Struct(order + "4xHHII")  # flags, index, name, next
        self.verdef = Struct(order + "2xHH6xII")  # flags, index, aux, next


@cache
def layout(wide: bool, little_endian: bool) -> Layout:
    return Layout(wide, "<" if little_endian else ">")


def gnu_hash(name: bytes) -> int:
    value = 5381
    for byte in name:
        value = (value * 33 + byte) & 0xFFFFFFFF
    return value


def sysv_hash(name: bytes) -> int:
    value = 0
    for byte in name:
        value = (value << 4) + byte
        value = (value ^ (value >> 24 & 0xF0)) & 0x0FFFFFFF
    return value
