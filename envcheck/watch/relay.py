"""Copy one of the job's output streams to where it was meant to go.

This runs as a process of its own, so that the job, and whatever it leaves in the background, can go on writing when
envcheck is gone. Standard input is the job's stream, standard output its destination, and standard error takes a copy
to envcheck. Its argument is what `modes_of` said before the job started. It imports only the standard library.
"""

import contextlib
import errno
import os
import select
import signal
import sys
import threading
from collections.abc import Callable

TAIL_BYTES = 512 * 1024
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Tail:
    """The last bytes of a stream."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._lock = threading.Lock()

    def add(self, chunk: bytes) -> None:
        with self._lock:
            self._data += chunk
            del self._data[:-TAIL_BYTES]

    def take(self) -> bytes:
        with self._lock:
            data, self._data = self._data, bytearray()
        return bytes(data)


def copy(source: int, destination: int, keep: Callable[[bytes], None], first_modes: str) -> None:
    """Return when the writers or the reader are gone. Closing `source` then gives the job its own broken pipe."""
    mirror_modes = _mode_mirror(source, destination, first_modes)
    with contextlib.suppress(OSError):  # a pseudo-terminal ends with EIO
        while chunk := os.read(source, 65536):
            keep(chunk)
            mirror_modes()
            _write(destination, chunk)
    mirror_modes()


def _write(destination: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(destination, data) :]
        except BlockingIOError:  # another program that shares the destination made it non-blocking
            select.select([], [destination], [])
        except OSError as error:
            if error.errno in _DISK_FULL:  # it may pass, whereas a broken pipe would end the job
                return
            raise


def modes_of(descriptor: int) -> str:
    """A terminal's modes, to compare with later ones; empty for anything else."""
    if sys.platform == "win32" or not os.isatty(descriptor):
        return ""
    import termios

    return repr(termios.tcgetattr(descriptor))


def _mode_mirror(source: int, destination: int, last: str) -> Callable[[], None]:
    """curses sets the terminal's modes through its output, which here is a pseudo-terminal: hand them on."""
    if sys.platform == "win32" or not (os.isatty(source) and os.isatty(destination)):
        return lambda: None
    import termios

    try:
        processing = termios.tcgetattr(destination)[1] & termios.OPOST
    except termios.error:
        return lambda: None

    def mirror() -> None:
        nonlocal last
        with contextlib.suppress(termios.error):
            modes = termios.tcgetattr(source)
            if repr(modes) != last:
                last = repr(modes)
                termios.tcsetattr(destination, termios.TCSANOW, [modes[0], modes[1] | processing, *modes[2:]])

    return mirror


def _report(tail: Tail, news: threading.Event, ended: threading.Event) -> None:
    """In a thread, so that an envcheck which is stopped or slow never holds up the job."""
    with contextlib.suppress(OSError):
        while news.wait():
            last = ended.wait(0.1)
            news.clear()
            _write(2, tail.take())
            if last:
                return
            if ended.is_set():
                news.set()


def main() -> None:
    # A scheduler signals every process of a job, and the job may have much to say while it saves its state.
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    tail, news, ended = Tail(), threading.Event(), threading.Event()
    reporter = threading.Thread(target=_report, args=(tail, news, ended), daemon=True)
    reporter.start()

    def keep(chunk: bytes) -> None:
        tail.add(chunk)
        news.set()

    copy(0, 1, keep, sys.argv[1])
    ended.set()
    news.set()
    reporter.join(2)


if __name__ == "__main__":
    main()
