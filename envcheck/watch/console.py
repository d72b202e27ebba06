"""Read back what a job wrote to a Windows console, which no pipe could stand in for."""

import sys

assert sys.platform == "win32"

import ctypes  # noqa: E402
import msvcrt  # noqa: E402
import os  # noqa: E402
from ctypes import wintypes  # noqa: E402

_ROWS = 2000
_ANCHOR_LINES = 3
_kernel = ctypes.WinDLL("kernel32")


class _BufferInfo(ctypes.Structure):
    _fields_ = (
        ("size", wintypes._COORD),
        ("cursor", wintypes._COORD),
        ("attributes", wintypes.WORD),
        ("window", wintypes.SMALL_RECT),
        ("largest", wintypes._COORD),
    )


def _handle(descriptor: int) -> wintypes.HANDLE:
    return wintypes.HANDLE(msvcrt.get_osfhandle(descriptor))


def _buffer_info(descriptor: int) -> _BufferInfo | None:
    info = _BufferInfo()
    return info if _kernel.GetConsoleScreenBufferInfo(_handle(descriptor), ctypes.byref(info)) else None


def is_console(descriptor: int) -> bool:
    """`isatty` also says yes to NUL."""
    return _buffer_info(descriptor) is not None


def same_destination(one: int, other: int) -> bool:
    if is_console(one) or is_console(other):
        return is_console(one) and is_console(other)
    compare = getattr(ctypes.WinDLL("kernelbase"), "CompareObjectHandles", None)  # Windows 10 and later
    if compare and compare(_handle(one), _handle(other)):
        return True
    return bool(os.fstat(one).st_ino) and os.path.isfile(one) and os.path.sameopenfile(one, other)


class Screen:
    descriptor: int | None = None

    def __init__(self, destination: int) -> None:
        self._destination = destination
        # The buffer scrolls, so the place where the job began is known by the lines before it.
        self._anchor = "\n".join(self._text(50).rstrip().split("\n")[-_ANCHOR_LINES:])

    def finish(self) -> str:
        text = self._text(_ROWS)
        return text.rpartition(self._anchor)[2] if self._anchor else text

    def _text(self, rows: int) -> str:
        info = _buffer_info(self._destination)
        if info is None:
            return ""
        width, last = info.size.X, info.cursor.Y
        row, count = ctypes.create_unicode_buffer(width), wintypes.DWORD()
        parts = []
        for y in range(max(0, last - rows), last + 1):
            start = wintypes._COORD(0, y)
            if _kernel.ReadConsoleOutputCharacterW(_handle(self._destination), row, width, start, ctypes.byref(count)):
                text = ctypes.wstring_at(row, count.value)
                parts.append(text.rstrip() + "\n" if text.endswith("  ") else text)  # a full row runs on
        return "".join(parts)
