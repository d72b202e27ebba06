"""A file in memory, read with bounds and without keeping its pages."""

import errno
import mmap
import os
import re
import stat
import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from envcheck.model.errors import EnvcheckError

MAX_STRING = 1 << 16
_WINDOW = 1 << 20
_OVERLAP = 1 << 10
_DONT_NEED: int | None = getattr(mmap, "MADV_DONTNEED", None)
_RANDOM: int | None = getattr(mmap, "MADV_RANDOM", None)


class BinaryError(EnvcheckError):
    """The file cannot be opened, or is no binary at all."""

    def __init__(self, path: str, reason: str, errno: int | None = None) -> None:
        super().__init__(f"{path}: {reason}")
        self.reason = reason
        self.errno = errno  # set when the system refused to open it


class Mapping:
    """Reads beyond the end give less, or nothing; they never raise."""

    def __init__(self, path: str) -> None:
        self.path = path
        try:
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                raise BinaryError(path, "it is not a regular file")
            if not status.st_size:
                raise BinaryError(path, "it is empty")
            descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0))
            try:
                self.raw = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
            finally:
                os.close(descriptor)
        except OSError as error:
            if error.errno in (errno.ENOMEM, errno.EMFILE, errno.ENFILE):
                raise  # our own limits, as under `ulimit -v`, say nothing about the file
            raise BinaryError(path, error.strerror or "it cannot be read", error.errno or 0) from error
        except ValueError as error:
            raise BinaryError(path, str(error), 0) from error
        self.size = len(self.raw)

    def read(self, offset: int, size: int) -> bytes:
        return self.raw[offset : offset + size] if 0 <= offset < self.size and size > 0 else b""

    def unpack(self, layout: struct.Struct, offset: int) -> tuple[Any, ...] | None:
        return layout.unpack_from(self.raw, offset) if 0 <= offset <= self.size - layout.size else None

    def table(self, layout: struct.Struct, offset: int, count: int) -> Iterator[tuple[Any, ...]]:
        """As many of `count` records as the file holds."""
        end = offset + min(count, (self.size - offset) // layout.size) * layout.size if offset >= 0 else offset
        step = layout.size * 256
        chunks = (self.raw[start : min(start + step, end)] for start in range(offset, end, step))
        return chain.from_iterable(map(layout.iter_unpack, chunks))

    def string(self, offset: int, limit: int = MAX_STRING) -> str:
        if not 0 <= offset < self.size:
            return ""
        end = self.raw.find(b"\0", offset, offset + limit)
        return self.raw[offset:end].decode("utf-8", "surrogateescape") if end > 0 else ""

    def scan(self, pattern: re.Pattern[bytes], offset: int, size: int) -> Iterator[re.Match[bytes]]:
        """Matches of up to 1 KiB, with one window of the file resident at a time."""
        for start, end in self._windows(offset, size):
            for found in pattern.finditer(self.raw, start, end):
                if found.start() < start + _WINDOW:
                    yield found

    def holds(self, needle: bytes, offset: int, size: int) -> bool:
        return any(self.raw.find(needle, start, end) >= 0 for start, end in self._windows(offset, size))

    def _windows(self, offset: int, size: int) -> Iterator[tuple[int, int]]:
        end = min(offset + size, self.size)
        for start in range(max(offset, 0), end, _WINDOW):
            try:
                yield start, min(start + _WINDOW + _OVERLAP, end)
            finally:
                self.release()

    def expect_random_access(self) -> None:
        """Turn read-ahead off: hopping through a cold file is four times slower with it."""
        self._advise(_RANDOM)

    def release(self) -> None:
        """Give back the pages touched so far; they count towards the process's memory until then."""
        self._advise(_DONT_NEED)

    def _advise(self, advice: int | None) -> None:
        if advice is not None and not self.raw.closed:
            with suppress(OSError):  # some sandboxes refuse advice, which costs only memory
                self.raw.madvise(advice)

    def close(self) -> None:
        with suppress(BufferError):  # an unfinished search still holds it, and unmaps it in going
            self.raw.close()
