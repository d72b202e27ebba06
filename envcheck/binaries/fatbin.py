"""The GPU targets that nvcc compiled into a binary, from the headers of its fatbin containers."""

import struct
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from envcheck.binaries.base import Binary, Section
from envcheck.binaries.mapping import Mapping
from envcheck.model.packages import Kernels

_MAGIC = 0xBA55ED50
_CONTAINER = struct.Struct("<I2xHQ")  # magic, header size, payload size
_ENTRY = struct.Struct("<H2xIQ12xI8xQ")  # kind, header size, payload size, architecture, flags
_PTX, _SASS = 1, 2
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_MAX_CONTAINERS = 1 << 16
_MAX_ENTRIES = 1024
_MAX_PADDING = 4096

SAMPLE = 8


def kernels(binary: Binary, sample: int | None = SAMPLE) -> Kernels | None:
    """The commonest set of targets among the first containers (all, if `sample` is None); None without any.

    Never their union: a few kernels are often built for GPUs that the rest of the library does not run on.
    """
    counts = Counter(islice(containers(binary), sample))
    return max(counts, key=lambda found: (counts[found], len(found.sass) + len(found.ptx)), default=None)


def containers(binary: Binary) -> Iterator[Kernels]:
    """The targets of each container; there is about one for each source file."""
    section = binary.section(".nv_fatbin")
    if section:
        binary.data.expect_random_access()
        for start, end in islice(_payloads(binary.data, section), _MAX_CONTAINERS):
            found = _targets(binary.data, start, end)
            binary.data.release()
            if found.sass or found.ptx:
                yield found


def _payloads(data: Mapping, section: Section) -> Iterator[tuple[int, int]]:
    at, end = section.offset, min(section.offset + section.size, data.size)
    while at < end and (header := data.unpack(_CONTAINER, at)):
        magic, header_size, size = header
        if magic == _MAGIC and header_size >= _CONTAINER.size:
            yield at + header_size, min(at + header_size + size, end)
            at += header_size + size
        elif (padding := data.read(at, _MAX_PADDING).find(_MAGIC.to_bytes(4, "little"))) > 0:
            at += padding
        else:
            return


def _targets(data: Mapping, at: int, end: int) -> Kernels:
    found: dict[int, set[tuple[int, str]]] = {_SASS: set(), _PTX: set()}
    for _ in range(_MAX_ENTRIES):
        entry = data.unpack(_ENTRY, at) if at + _ENTRY.size <= end else None
        if not entry or entry[1] < _ENTRY.size:
            break
        kind, header_size, size, architecture, flags = entry
        if kind in found and 10 <= architecture < 1000:
            found[kind].add((architecture, next((letter for bit, letter in _SUFFIXES.items() if flags & bit), "")))
        at += header_size + size
    sass, ptx = (tuple(f"{number}{suffix}" for number, suffix in sorted(found[kind])) for kind in (_SASS, _PTX))
    return Kernels(sass, ptx)
