"""How compared machines differ. These fields are the JSON report's, and so a promise."""

from msgspec import Struct


class Variant(Struct, frozen=True):
    value: str | None  # None: unknown on these machines
    machines: tuple[str, ...]


class Drift(Struct, frozen=True):
    """One fact that is not the same everywhere."""

    fact: str
    variants: tuple[Variant, ...]  # the most common first, the unknown last
    bears_on: tuple[str, ...] = ()  # codes of findings that only some of the machines have
    matters: bool = False  # the nodes of one job should agree on it
