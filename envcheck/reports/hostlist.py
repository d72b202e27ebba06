"""Fold names as Slurm does: gpu01, gpu02, gpu03 and gpu07 are gpu[01-03,07]."""

from collections.abc import Iterable
from itertools import groupby

_DIGITS = "0123456789"
_AS_ZERO = {ord(digit): "0" for digit in _DIGITS}
_LONGEST_NUMBER = 18


def fold(names: Iterable[str]) -> str:
    families: dict[tuple[str, str], set[str]] = {}
    for name in names:
        prefix, digits, suffix = _split(name)
        families.setdefault((prefix, suffix), set()).add(digits)
    parts = []
    for (prefix, suffix), members in sorted(families.items()):
        if "" in members:
            members.remove("")
            parts.append(prefix + suffix)
        if members:
            parts.append(prefix + (f"[{ranges(members)}]" if len(members) > 1 else members.pop()) + suffix)
    return ",".join(parts)


def ranges(numerals: Iterable[str]) -> str:
    """ "0-3,7". A range keeps the padding of its first number, so 9-10 is one and 09-010 is not."""
    runs: list[list[str]] = []
    for numeral in sorted(numerals, key=lambda numeral: (len(numeral), numeral)):
        if runs and numeral.isdecimal() and _follows(runs[-1], numeral):
            runs[-1][1] = numeral
        else:
            runs.append([numeral, numeral])
    return ",".join("-".join(end for end, _ in groupby(run)) for run in runs)


def brief(names: Iterable[str], limit: int) -> str:
    """Folded, and cut at a comma when it is still longer than the limit."""
    folded = fold(names)
    if len(folded) <= limit:
        return folded
    start = folded[:limit].rpartition(",")[0] or folded[:limit]
    return start + (",...]" if start.count("[") > start.count("]") else ",...")


def _follows(run: list[str], numeral: str) -> bool:
    return run[1].isdecimal() and str(int(run[1]) + 1).zfill(len(run[0])) == numeral


def _split(name: str) -> tuple[str, str, str]:
    """Around the last number."""
    end = name.translate(_AS_ZERO).rfind("0") + 1
    prefix = name[:end].rstrip(_DIGITS)
    if not 0 < end - len(prefix) <= _LONGEST_NUMBER:
        return name, "", ""
    return prefix, name[len(prefix) : end], name[end:]
