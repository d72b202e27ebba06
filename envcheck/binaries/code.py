"""Constants in machine code. Libraries state their version in a function that returns it, and often nowhere else."""

import re
import struct

# endbr64, and the frame that an unoptimised build sets up
_X86_PROLOGUE = rb"(?:\xf3\x0f\x1e[\xfa\xfb])?(?:\x55\x48?\x89\xe5)?"
_X86_CONSTANT = _X86_PROLOGUE + rb"(?:(?:\xb8|\x48\xc7\xc0)(....)|\xb0(.)|[\x30-\x33]\xc0)\x5d?\xf3?\xc3"
# mov reg, imm32 and mov [reg], imm32. Instructions are not decoded, so every offset is tried.
_X86_IMMEDIATE = rb"(?=(?:[\xb8-\xbf]|\xc7[\x00-\x03\x06\x07\xc0-\xc7]|\xc7\x04\x24|\xc7[\x40-\x43\x45-\x47].)(....))"

_ARM_RETURN = 0xD65F03C0
_ARM_MOVE_MASK, _ARM_MOVZ, _ARM_MOVK = 0x7F800000, 0x52800000, 0x72800000
_ARM_HINT_MASK, _ARM_HINT = 0xFFFFF01F, 0xD503201F  # nop, bti, pointer authentication


def returned_constant(code: bytes, machine: str) -> int | None:
    if machine in ("x86_64", "x86"):
        found = re.match(_X86_CONSTANT, code, re.DOTALL)
        return int.from_bytes(found[1] or found[2] or b"", "little") if found else None
    if machine == "aarch64":
        registers: dict[int, int] = {}
        for word in _words(code):
            if word == _ARM_RETURN:
                return registers.get(0)
            if not _arm_move(word, registers) and word & _ARM_HINT_MASK != _ARM_HINT:
                return None
    return None


def immediates(code: bytes, machine: str) -> set[int]:
    """Every constant that the code may put in a register or store, with some that it does not."""
    if machine in ("x86_64", "x86"):
        return {int.from_bytes(value, "little") for value in re.findall(_X86_IMMEDIATE, code, re.DOTALL)}
    found: set[int] = set()
    if machine == "aarch64":
        registers: dict[int, int] = {}
        for word in _words(code):
            if _arm_move(word, registers):
                found.add(registers[word & 31])
    return found


def _words(code: bytes) -> tuple[int, ...]:
    return struct.unpack_from(f"<{len(code) // 4}I", code)


def _arm_move(word: int, registers: dict[int, int]) -> bool:
    """Play `movz` or `movk`, which build a constant 16 bits at a time."""
    kind, register, shift = word & _ARM_MOVE_MASK, word & 31, (word >> 21 & 3) * 16
    if kind not in (_ARM_MOVZ, _ARM_MOVK):
        return False
    kept = registers.get(register, 0) & ~(0xFFFF << shift) if kind == _ARM_MOVK else 0
    registers[register] = kept | (word >> 5 & 0xFFFF) << shift
    return True
