"""The records and numbers of the ELF format, from the System V gABI and its GNU extensions."""

from functools import cache, lru_cache
from struct import Struct

CLASS_32 = b"\1"
CLASS_64 = b"\2"
LITTLE_ENDIAN = b"\1"
BIG_ENDIAN = b"\2"

PT_LOAD = 1
PT_DYNAMIC = 2
PT_INTERP = 3

SHT_NULL = 0
SHT_NOBITS = 8
SHT_DYNSYM = 11
SHN_UNDEF = 0
# The values of a symbol's info byte, whose upper four bits are the binding.
LOCAL_INFOS = frozenset(range(0x10))  # STB_LOCAL
WEAK_INFOS = frozenset(range(0x20, 0x30))  # STB_WEAK

DT_NEEDED = 1
DT_PLTRELSZ = 2
DT_HASH = 4
DT_STRTAB = 5
DT_SYMTAB = 6
DT_STRSZ = 10
DT_RELA = 7
DT_SONAME = 14
DT_RPATH = 15
DT_PLTREL = 20
DT_JMPREL = 23
DT_BIND_NOW = 24
DT_RUNPATH = 29
DT_FLAGS = 30
DT_GNU_HASH = 0x6FFFFEF5
DT_VERSYM = 0x6FFFFFF0
DT_FLAGS_1 = 0x6FFFFFFB
DT_VERDEF = 0x6FFFFFFC
DT_VERNEED = 0x6FFFFFFE

DF_BIND_NOW = 0x8
DF_1_NOW = 0x1
DF_1_NODEFLIB = 0x800

VER_NDX_LOCAL = 0
VER_NDX_GLOBAL = 1
VER_FLG_BASE = 1
VER_FLG_WEAK = 2
VERSYM_HIDDEN = 0x8000

MACHINES = {3: "x86", 21: "ppc64le", 22: "s390x", 40: "arm", 62: "x86_64", 183: "aarch64", 243: "riscv64"}


class Layout:
    """How to unpack each record, for one word size and byte order.

    Padding skips the fields that are never read, so that both word sizes unpack to the same tuples.
    """

    def __init__(self, is_64_bit: bool, is_little_endian: bool) -> None:
        order = "<" if is_little_endian else ">"

        def choose(fields_32: str, fields_64: str) -> Struct:
            return Struct(order + (fields_64 if is_64_bit else fields_32))

        self.bits = 64 if is_64_bit else 32
        self.order = order
        self.header = choose("18xH8xII8xH2xHH", "18xH12xQQ8xH2xHH")  # machine, phoff, shoff, phnum, shnum, shstrndx
        self.segment = choose("III4xI12x", "I4xQQ8xQ16x")  # type, offset, vaddr, filesz
        self.section = choose("II8xII16x", "II16xQQ24x")  # name, type, offset, size
        self.dynamic = choose("II", "QQ")  # tag, value
        self.symbol = choose("I8xBxH", "IBxH16x")  # name, info, shndx
        self.symbol_extent = choose("4xII4x", "8xQQ")  # value, size
        self.rel = choose("4xI", "8xQ")  # info
        self.rela = choose("4xI4x", "8xQ8x")  # info
        self.relocation_symbol_shift = 32 if is_64_bit else 8  # turns that info into the index of a symbol
        self.address = choose("I", "Q")
        self.half = Struct(order + "H")
        self.word = Struct(order + "I")
        self.gnu_hash = Struct(order + "4I")  # buckets, first hashed symbol, bloom words, bloom shift
        self.sysv_hash = Struct(order + "2I")  # buckets, symbols
        self.verneed = Struct(order + "2xHIII")  # count, file, aux, next
        self.vernaux = Struct(order + "4xHHII")  # flags, index, name, next
        self.verdef = Struct(order + "2xHH6xII")  # flags, index, aux, next


@cache
def get_layout(is_64_bit: bool, is_little_endian: bool) -> Layout:
    return Layout(is_64_bit, is_little_endian)


@lru_cache(maxsize=4096)  # a symbol is looked up in one library after another
def compute_gnu_hash(name: bytes) -> int:
    value = 5381
    for byte in name:
        value = (value * 33 + byte) & 0xFFFFFFFF
    return value


def compute_sysv_hash(name: bytes) -> int:
    value = 0
    for byte in name:
        value = (value << 4) + byte
        value = (value ^ ((value >> 24) & 0xF0)) & 0x0FFFFFFF
    return value
