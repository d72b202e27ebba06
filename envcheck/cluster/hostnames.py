"""Unfold Slurm's lists of nodes: gpu[01-03,07] is gpu01, gpu02, gpu03 and gpu07."""

import re
from collections.abc import Iterator
from itertools import chain, islice, product

MAX_NODES = 200_000

_ENTRY = re.compile(r"(?:[^,\[\]\s]|\[[^\[\]]*\])+")
_RANGE = re.compile(r"([0-9]{1,18})-([0-9]{1,18})")


def expand(folded: str) -> list[str]:
    names = chain.from_iterable(_unfold(entry) for entry in _ENTRY.findall(folded))
    return list(islice(names, MAX_NODES))


def _unfold(entry: str) -> Iterator[str]:
    """A name may have several brackets: rack[1-2]-gpu[1-8]."""
    parts = re.split(r"\[(.*?)\]", entry, maxsplit=8)
    choices = (islice(_numbers(part), MAX_NODES) if at % 2 else [part] for at, part in enumerate(parts))
    return map("".join, product(*choices))


def _numbers(ranges: str) -> Iterator[str]:
    for item in ranges.split(","):
        if span := _RANGE.fullmatch(item):
            yield from (str(number).zfill(len(span[1])) for number in range(int(span[1]), int(span[2]) + 1))
        else:
            yield item
