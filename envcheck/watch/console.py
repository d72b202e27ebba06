"""Read back what a job wrote to a Windows console. A pipe in its place would change how the job behaves."""

import sys

assert sys.platform == "win32"

import ctypes  # noqa: E402
import msvcrt  # noqa: E402
import os  # noqa: E402
from ctypes import wintypes  # noqa: E402

_TAIL_ROWS = 2000
_ROWS_BEFORE_JOB = 50
_MARKER_LINES = 3
_LONGEST_PATH = 32768
_kernel = ctypes.WinDLL("kernel32")


class _BufferInfo(ctypes.Structure):
    """CONSOLE_SCREEN_BUFFER_INFO."""

    _fields_ = (
        ("size", wintypes._COORD),
        ("cursor", wintypes._COORD),
        ("attributes", wintypes.WORD),
        ("window", wintypes.SMALL_RECT),
        ("largest", wintypes._COORD),
    )


def _get_handle(descriptor: int) -> wintypes.HANDLE:
    return wintypes.HANDLE(msvcrt.get_osfhandle(descriptor))


def _query_buffer(descriptor: int) -> _BufferInfo | None:
    info = _BufferInfo()
    return info if _kernel.GetConsoleScreenBufferInfo(_get_handle(descriptor), ctypes.byref(info)) else None


def is_console(descriptor: int) -> bool:
    """Tell whether a descriptor is a console. `isatty` would also say yes to NUL."""
    return _query_buffer(descriptor) is not None


def is_same_destination(one: int, other: int) -> bool:
    """Tell whether two descriptors write to the same console, pipe or file."""
    if is_console(one) or is_console(other):
        return is_console(one) and is_console(other)
    compare = getattr(ctypes.WinDLL("kernelbase"), "CompareObjectHandles", None)  # Windows 10 and later
    if compare and compare(_get_handle(one), _get_handle(other)):
        return True
    return bool(os.fstat(one).st_ino) and os.path.isfile(one) and os.path.sameopenfile(one, other)


def find_path(descriptor: int) -> str:
    """Return the path of an open file."""
    path = ctypes.create_unicode_buffer(_LONGEST_PATH)
    if not _kernel.GetFinalPathNameByHandleW(_get_handle(descriptor), path, _LONGEST_PATH, 0):
        raise ctypes.WinError()
    return path.value


class ConsoleCapture:
    """Leaves the console to the job, and reads its screen buffer afterwards."""

    descriptor: int | None = None

    def __init__(self, destination: int) -> None:
        self._destination = destination
        # The buffer scrolls, so the place where the job began is known by the lines before it.
        lines_before = self._read_last_rows(_ROWS_BEFORE_JOB).rstrip().split("\n")
        self._start_marker = "\n".join(lines_before[-_MARKER_LINES:])

    def read_tail(self) -> str:
        """Return the console's last rows, from where the job began if that place is still among them."""
        text = self._read_last_rows(_TAIL_ROWS)
        return text.rpartition(self._start_marker)[2] if self._start_marker else text

    def _read_last_rows(self, count: int) -> str:
        """Read the rows above the cursor as text. A row that is full continues in the next."""
        info = _query_buffer(self._destination)
        if info is None:
            return ""
        handle = _get_handle(self._destination)
        width = info.size.X
        row = ctypes.create_unicode_buffer(width)
        length = wintypes.DWORD()
        parts = []
        for y in range(max(0, info.cursor.Y - count), info.cursor.Y + 1):
            if _kernel.ReadConsoleOutputCharacterW(handle, row, width, wintypes._COORD(0, y), ctypes.byref(length)):
                text = ctypes.wstring_at(row, length.value)
                is_full = not text.endswith("  ")
                parts.append(text if is_full else text.rstrip() + "\n")
        return "".join(parts)
