"""The arithmetic of a failed allocation: who holds the memory, and so which remedy can work."""

import math
import re

from msgspec import Struct

from envcheck.model.sizes import GIB, format_size

CONTEXT = GIB  # what a CUDA context may take, unseen by the framework's allocator
LONG_RUN_STEPS, LONG_RUN_EPOCHS = 1000, 2

_SIZE = re.compile(r"([0-9][0-9,]{0,26}(?:\.[0-9]{1,20})?) ?([kmgtpe]?)", re.IGNORECASE)
_SIZES = ("asked", "free", "total", "allocated", "reserved", "cached", "process", "usable")
# "step 1200", "batch: 35800", "epoch [3/50]"; but not the settings "batch size 2048" or "max_step=5000".
_STEP = re.compile(
    r"(?<![\w-])(?:global[ _])?(step|iter|iteration|(?:mini)?batch|update)(?:[ _]?id)?[ :=\[#]{1,3}(\d{1,9})\b"
)
_EPOCH = re.compile(r"(?<![\w-])(epoch)[ :=\[#]{1,3}(\d{1,6})\b")
_BAR = re.compile(r"\| ?()(\d{1,9})/\d{1,9} \[")
_TYPE = re.compile(r"(\w{1,30}type)(?:<\w{1,20}>)?\([a-z]{1,10}(\d{1,3})")


class Account(Struct):
    """Sentences for the finding, fields for its templates and tags for its advice."""

    diagnosis: list[str] = []
    evidence: list[str] = []
    values: dict[str, str] = {}
    tags: set[str] = set()


def size_of(text: str) -> int | None:
    """Frameworks count in powers of 1024 whatever they call the unit."""
    found = _SIZE.match(text)
    if not found:
        return None
    power = "kmgtpe".index(found[2].lower()) + 1 if found[2] else 0
    return round(float(found[1].replace(",", "")) * int(1024**power))


def account(values: dict[str, str], before: str, after: str, *, ran_out: bool) -> Account:
    sizes = {name: size for name in _SIZES if (size := size_of(values.get(name, ""))) is not None}
    result = Account(values={name: format_size(size) for name, size in sizes.items()})
    _fraction_that_fits(result, sizes, values)
    if ran_out:
        _shares(result, sizes)
        _theano_inputs(result, after)
        if not result.tags & {"oversized", "crowded"}:
            _progress(result, before)
    return result


def _shares(result: Account, sizes: dict[str, int]) -> None:
    asked, free, total, allocated = (sizes.get(name) for name in ("asked", "free", "total", "allocated"))
    pool = sizes.get("reserved", None if allocated is None else allocated + sizes.get("cached", 0))
    idle = max(pool - allocated, 0) if pool is not None and allocated is not None else 0
    own = max(sizes.get("process", 0), pool or 0) if pool is not None or "process" in sizes else None
    if asked and free is not None and asked > free:
        result.evidence.append(
            f"{format_size(asked)} asked - {format_size(free)} free = {format_size(asked - free)} short"
        )
    if asked and total and asked > total:
        result.tags.add("oversized")
        result.diagnosis.append("that one allocation is larger than the whole card, so look at the shape of the tensor")
    if total and free is not None and own is not None:
        rest = max(total - free - own, 0)
        whose = "other processes" if "process" in sizes else "other processes and the CUDA context"
        result.evidence.append(
            f"{format_size(total)} total = {format_size(own)} this process + {format_size(rest)} {whose}"
            f" + {format_size(free)} free"
        )
        others = rest if "process" in sizes else rest - CONTEXT
        if others > total / 3 and others + free >= (asked or 0):
            result.tags.add("crowded")
            result.values["others"] = format_size(rest)
            result.diagnosis.append(f"other processes hold about {format_size(rest)} of it")
    if allocated and idle:
        result.evidence.append(f"this process has {format_size(allocated)} in tensors and {format_size(idle)} cached")
    if asked and pool and idle >= asked and idle > pool / 10:
        result.tags.add("fragmented")
        result.diagnosis.append(f"{format_size(idle)} is reserved but unused, in pieces too small: fragmentation")


def _progress(result: Account, before: str) -> None:
    for expression, enough in ((_STEP, LONG_RUN_STEPS), (_BAR, LONG_RUN_STEPS), (_EPOCH, LONG_RUN_EPOCHS)):
        counts = expression.findall(before)
        if counts and int(counts[-1][1]) >= enough:
            unit, count = counts[-1]
            result.tags.add("long-run")
            result.diagnosis.append(
                f"it had run until {unit or 'step'} {int(count):,}, so suspect inputs that grow (batches sorted by"
                " length) or a leak before the batch size"
            )
            return


def _theano_inputs(result: Account, after: str) -> None:
    """Theano lists the inputs of the failed node in place of a size."""
    types, shapes = (re.search(rf"inputs {part}: ?\[([^\]]{{1,2800}})\]", after) for part in ("types", "shapes"))
    if not shapes:
        return
    dimensions = [re.findall(r"\d{1,12}", shape)[:16] for shape in re.findall(r"\(([^()]*)\)|no shapes", shapes[1])]
    kinds = _TYPE.findall(types[1]) if types else []
    if len(kinds) != len(dimensions):
        kinds = [("", "32")] * len(dimensions)
    sizes = [
        math.prod(map(int, shape)) * int(bits) // 8
        for shape, (kind, bits) in zip(dimensions, kinds, strict=True)
        if shape and kind != "tensortype"  # that one is in host memory
    ]
    if sizes:
        result.diagnosis.append(f"the inputs of the failed node alone add up to {format_size(sum(sizes))}")
        parts = " + ".join(map(format_size, sorted(sizes, reverse=True)[:8])) + (" + ..." if len(sizes) > 8 else "")
        result.evidence.append(f"inputs, from their shapes: {parts} = {format_size(sum(sizes))}")


def _fraction_that_fits(result: Account, sizes: dict[str, int], values: dict[str, str]) -> None:
    """The request is proportional to the fraction. A tenth of what is free is left for the libraries' workspaces."""
    asked, free = sizes.get("asked"), sizes.get("free")
    if asked and free and asked > free and "fraction" in values:
        hundredths = math.floor(float(values["fraction"]) * free / asked * 90)
        if hundredths:
            result.values["fits"] = f"{(hundredths if hundredths < 10 else hundredths // 5 * 5) / 100:g}"
