"""A fact has a value and a source, or is known to be absent, or is unknown for a reason."""

from typing import Any, Generic, TypeVar

import msgspec

T = TypeVar("T")


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """The base of everything in a snapshot. Saved reports outlive releases: only add fields, each with a default."""


class Fact(Record, Generic[T], frozen=True):
    value: T | None = None
    source: str = ""  # where the value came from, or where it was looked for
    absent: bool = False
    reason: str = ""  # why it is unknown

    @property
    def unknown(self) -> bool:
        return self.value is None and not self.absent


UNKNOWN: Fact[Any] = Fact()


def known(value: T, source: str) -> Fact[T]:
    return Fact(value, source)


def absent(source: str) -> Fact[Any]:
    return Fact(source=source, absent=True)


def unknown(reason: str) -> Fact[Any]:
    return Fact(reason=reason)
