"""See the end of a job's output without changing what the job, or whoever reads it, sees.

A regular file or a Windows console is handed to the job as it is and read back afterwards. A terminal is stood in
for by a pseudo-terminal and anything else by a pipe, each copied to its destination by a relay.
"""

import contextlib
import os
import select
import stat
import subprocess
import sys
import threading
from typing import Protocol

from envcheck.watch import relay

_GRACE = 2.0 if sys.platform == "win32" else 0.5  # for the last output, when a background process keeps a stream open


class Tap(Protocol):
    descriptor: int | None  # what the job gets; None for the real one

    def finish(self) -> str:
        """The end of what was written. Called once, after the job's exit."""


class Streams:
    """Standard output and error. A stream that cannot be tapped goes to the job untouched."""

    def __init__(self) -> None:
        # One tap for both keeps their order.
        self._taps = [_tap(1)] if _same_destination() else [_tap(1), _tap(2)]
        first, last = self._taps[0], self._taps[-1]
        self.stdout = first.descriptor if first else None
        self.stderr = last.descriptor if last else None
        self._relayed = [tap for tap in self._taps if isinstance(tap, _Relayed)]

    def resize(self) -> bool:
        """Follow the real terminal's size, and say whether it had changed."""
        return any([tap.resize() for tap in self._relayed])  # noqa: C419 (every one must be resized)

    def finish(self) -> str:
        for tap in self._relayed:
            tap.release()
        return "\n".join(filter(None, (tap.finish() for tap in self._taps if tap)))


def _same_destination() -> bool:
    try:
        if sys.platform == "win32":
            from envcheck.watch import console

            return console.same_destination(1, 2)
        return os.path.sameopenfile(1, 2)
    except OSError:
        return False


def _tap(destination: int) -> Tap | None:
    try:
        if sys.platform == "win32":
            from envcheck.watch import console

            if console.is_console(destination):
                return console.Screen(destination)
        elif stat.S_ISREG(os.fstat(destination).st_mode):
            with contextlib.suppress(OSError):
                return _File(destination)
        return _Relayed(destination)
    except Exception:
        return None


def _decode(data: bytes) -> str:
    """A tail may begin inside a character. Only Windows programs commonly write something other than UTF-8."""
    data = data.lstrip(bytes(range(0x80, 0xC0))).replace(b"\0", b"")
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        return data.decode("mbcs" if sys.platform == "win32" else "utf-8", "replace")


class _File:
    descriptor: int | None = None

    def __init__(self, destination: int) -> None:
        self._reader = os.open(f"/proc/self/fd/{destination}", os.O_RDONLY)
        self._start = os.fstat(self._reader).st_size

    def finish(self) -> str:
        with contextlib.suppress(OSError), open(self._reader, "rb") as file:
            size = os.fstat(self._reader).st_size
            start = self._start if size >= self._start else 0  # rotated meanwhile
            file.seek(max(start, size - relay.TAIL_BYTES))
            return _decode(file.read(relay.TAIL_BYTES))
        return ""


class _Relayed:
    def __init__(self, destination: int) -> None:
        os.fstat(destination)  # a closed stream stays closed
        self._destination = destination
        self._terminal = sys.platform != "win32" and os.isatty(destination)
        self._source, writer = _pseudo_terminal(destination) if self._terminal else os.pipe()
        self.descriptor: int | None = writer
        self._modes = relay.modes_of(self._source)  # a quick job changes them before the relay is up
        self._tail = relay.Tail()
        self.resize()
        self._thread = threading.Thread(target=self._follow, args=(self._start_relay(),), daemon=True)
        self._thread.start()

    def _start_relay(self) -> "subprocess.Popen[bytes] | None":
        try:
            return subprocess.Popen(
                [sys.executable, "-ISB", relay.__file__, self._modes],
                bufsize=0,
                stdin=self._source,
                stdout=self._destination,
                stderr=subprocess.PIPE,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        except OSError:
            return None

    def _follow(self, process: "subprocess.Popen[bytes] | None") -> None:
        if process and process.stderr:
            with process.stderr, contextlib.suppress(OSError):
                while chunk := process.stderr.read(65536):
                    self._tail.add(chunk)
        if process is None or process.wait() != 0:  # the job must not lose its output with the relay
            relay.copy(self._source, self._destination, self._tail.add, self._modes)
        os.close(self._source)

    def resize(self) -> bool:
        if sys.platform == "win32" or not self._terminal or self.descriptor is None:
            return False
        import fcntl
        import termios

        with contextlib.suppress(OSError):
            size = fcntl.ioctl(self._destination, termios.TIOCGWINSZ, bytes(8))
            if size != fcntl.ioctl(self.descriptor, termios.TIOCGWINSZ, bytes(8)):
                fcntl.ioctl(self.descriptor, termios.TIOCSWINSZ, size)
                return True
        return False

    def release(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None

    def finish(self) -> str:
        self._thread.join(_GRACE)
        while self._thread.is_alive() and self._writers_gone():  # only a slow reader is left to wait for
            self._thread.join(0.1)
        return _decode(self._tail.take())

    def _writers_gone(self) -> bool:
        if sys.platform == "win32":
            return False
        poll = select.poll()
        poll.register(self._source)
        return any(events & (select.POLLHUP | select.POLLNVAL) for _, events in poll.poll(0))


def _pseudo_terminal(like: int) -> tuple[int, int]:
    """It is nobody's controlling terminal: keys, job control and /dev/tty stay with the real one."""
    import termios

    modes = termios.tcgetattr(like)
    modes[1] &= ~termios.OPOST  # the real terminal turns line feeds into CRLF; twice would show
    reader, writer = os.openpty()
    termios.tcsetattr(writer, termios.TCSANOW, modes)
    return reader, writer
