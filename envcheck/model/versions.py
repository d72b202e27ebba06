"""Dotted numbers: drivers, CUDA, cuDNN, capabilities, glibc. `packaging` is for requirements, and slow to import."""

import re

Numbers = tuple[int, ...]

_DOTTED = re.compile(r"[0-9]{1,18}(?:\.[0-9]{1,18})*")


def numbers(text: str) -> Numbers:
    """The first run of dotted numbers: (2, 14, 1) of "2.14.1+cu130", and () where there is none."""
    found = _DOTTED.search(text)
    return tuple(map(int, found[0].split("."))) if found else ()


def shorten(text: str, parts: int = 2) -> str:
    return ".".join(map(str, numbers(text)[:parts]))


def older(found: str, needed: str) -> bool:
    """Compare as far as both go: a bare "9" is not known to be older than "9.1", nor "580.65" than "580"."""
    return any(a < b for a, b in _first_difference(found, needed))


def same(one: str, other: str) -> bool:
    """Equal as far as both go: "9.1.0" and "9.1.0.70"."""
    return not _first_difference(one, other)


def within(version: str, first: str | None, last: str | None) -> bool:
    """Both ends count, each with all its later parts: 9.10.2 is within 9.0 to 9.10."""
    return not (first and older(version, first)) and not (last and older(last, version))


def _first_difference(one: str, other: str) -> list[tuple[int, int]]:
    return [(a, b) for a, b in zip(numbers(one), numbers(other), strict=False) if a != b][:1]
