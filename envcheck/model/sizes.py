"""Amounts of memory, as people type and read them."""

import re

from envcheck.model.errors import InputError

KIB, MIB, GIB, TIB = 2**10, 2**20, 2**30, 2**40

_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,18})?|\.[0-9]{1,18})\s*(?:([kmgt])(i?)b?|b|bytes?)", re.IGNORECASE)


def parse_size(text: str) -> int:
    """Bytes in "8GiB", "8 gb" or "512M". GB is decimal, so a card sold as 11 GB (a little under 11 GiB) has 11GB."""
    found = _SIZE.fullmatch(text.strip())
    if not found:
        raise InputError(f"{text!r} is not a size; write a number and a unit, such as 11GB, 7.5GiB or 512MiB")
    amount, prefix, binary = found.groups()
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return round(float(amount) * int((1024 if binary else 1000) ** power))


def format_size(size: float) -> str:
    if size >= GIB:
        return f"{size / GIB:.1f} GiB"
    if size >= MIB:
        return f"{size / MIB:.0f} MiB"
    return f"{size / KIB:.0f} KiB" if size >= KIB else f"{size:.0f} bytes"
