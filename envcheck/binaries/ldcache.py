"""glibc's `ld.so.cache`: the table that `ldconfig` writes, from library names to files."""

import struct

from envcheck.binaries.mapping import BinaryError, Mapping

_OLD_MAGIC, _NEW_MAGIC = b"ld.so-1.7.0", b"glibc-ld.so.cache1.1"
_OLD_HEADER = struct.Struct("=12xI")  # entries
_OLD_ENTRY = struct.Struct("=III")  # flags, name, path
_NEW_HEADER = struct.Struct("=20xI24x")
_NEW_ENTRY = struct.Struct("=III12x")
_FLAGS = {"x86": 0x003, "x86_64": 0x303, "ppc64le": 0x503, "aarch64": 0xA03}  # the ABI that an entry is for
_MAX_ENTRIES = 1 << 17
_MAX_PATH = 4096


class LoaderCache:
    """An unreadable cache is an empty one, as it is to the loader."""

    def __init__(self, path: str, machine: str) -> None:
        self._paths: dict[str, list[int]] = {}
        self._data: Mapping | None = None
        try:
            self._data = data = Mapping(path)
        except BinaryError:
            return
        entry, at, count, strings = _locate(data)
        for flags, name, file in data.table(entry, at, min(count, _MAX_ENTRIES)):
            if flags == _FLAGS.get(machine, flags):
                self._paths.setdefault(data.string(strings + name, 256), []).append(strings + file)

    @property
    def names(self) -> list[str]:
        return [name for name in self._paths if name]

    def paths(self, name: str) -> list[str]:
        """The files listed under a name, best first."""
        data = self._data
        return [path for at in self._paths.get(name, ()) if data and (path := data.string(at, _MAX_PATH))]

    def close(self) -> None:
        if self._data:
            self._data.close()


def _locate(data: Mapping) -> tuple[struct.Struct, int, int, int]:
    """The form of an entry, where the entries start, their number, and what their offsets count from.

    Up to glibc 2.31 the file starts with a table in the old form, which the new one follows.
    """
    start = old_count = old_end = 0
    if data.read(0, len(_OLD_MAGIC)) == _OLD_MAGIC and (old := data.unpack(_OLD_HEADER, 0)):
        old_count = old[0]
        old_end = _OLD_HEADER.size + old_count * _OLD_ENTRY.size
        start = old_end + -old_end % 8
    if data.read(start, len(_NEW_MAGIC)) == _NEW_MAGIC and (new := data.unpack(_NEW_HEADER, start)):
        return _NEW_ENTRY, start + _NEW_HEADER.size, new[0], start
    return _OLD_ENTRY, _OLD_HEADER.size, old_count, old_end
