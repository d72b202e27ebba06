"""Capture the end of a job's output without changing what the job, or whoever reads it, sees.

A regular file or a Windows console is handed to the job as it is and read back afterwards. A terminal is replaced
by a pseudo-terminal, and a pipe or a socket by a pipe, each copied to its destination by a relay. Anything else, such
as /dev/full, is handed over and not captured: behind a relay, the job would not learn that a write failed.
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

if sys.platform != "win32":
    import fcntl
    import termios

# Seconds to wait for the last output, when a background process keeps a stream open.
_LAST_OUTPUT_WAIT = 2.0 if sys.platform == "win32" else 0.5
_UTF8_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class Capture(Protocol):
    """A way to see what the job writes to one stream."""

    descriptor: int | None  # what the job gets; None for the real one

    def read_tail(self) -> str:
        """Return the end of what was written. Called once, after the job's exit."""


class Streams:
    """The job's standard output and error. A stream that cannot be captured goes to the job untouched."""

    def __init__(self, needs_real_terminal: bool = False) -> None:
        wanted = [stream for stream in (1, 2) if _is_given(stream) and not (needs_real_terminal and os.isatty(stream))]
        is_shared = len(wanted) == 2 and _is_same_destination()  # one capture for both then keeps their order
        output = _start_capture(1) if 1 in wanted else None
        errors = output
        if not is_shared:
            errors = _start_capture(2) if 2 in wanted else None
        self.stdout = output.descriptor if output else None
        self.stderr = errors.descriptor if errors else None
        self._captures = [capture for capture in dict.fromkeys((output, errors)) if capture]
        self._relayed = [capture for capture in self._captures if isinstance(capture, _RelayCapture)]

    def resize(self) -> bool:
        """Follow the real terminal's size, and say whether it had changed."""
        changes = [capture.resize() for capture in self._relayed]
        return any(changes)

    def finish(self) -> str:
        """Close the job's ends of the streams, and return the end of its output."""
        for capture in self._relayed:
            capture.close_writer()
        tails = [capture.read_tail() for capture in self._captures]
        return "\n".join(tail for tail in tails if tail)


def _is_given(descriptor: int) -> bool:
    """Tell whether envcheck was started with this stream. One that was closed stays closed for the job."""
    try:
        os.fstat(descriptor)
    except OSError:
        return False
    return sys.platform == "win32" or os.get_inheritable(descriptor)


def _is_same_destination() -> bool:
    """Tell whether standard output and error go to the same place."""
    try:
        if sys.platform == "win32":
            from envcheck.watch import console

            return console.is_same_destination(1, 2)
        return os.path.sameopenfile(1, 2)
    except OSError:
        return False


def _start_capture(destination: int) -> Capture | None:
    """Start the capture that suits what this descriptor is, or return None if that fails."""
    try:
        if sys.platform == "win32":
            from envcheck.watch import console

            if console.is_console(destination):
                return console.ConsoleCapture(destination)
        if stat.S_ISREG(os.fstat(destination).st_mode):
            return _FileCapture(destination)
        return _RelayCapture(destination) if _may_relay(destination) else None
    except Exception:
        return None


def _may_relay(destination: int) -> bool:
    """Tell whether writes to this stream succeed for as long as it has a reader."""
    if sys.platform == "win32":
        return True
    if fcntl.fcntl(destination, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        return False
    if relay.is_pipe_to_write(destination):
        return not select.select([destination], [], [], 0)[0]
    status = os.fstat(destination)
    if stat.S_ISCHR(status.st_mode):
        return os.isatty(destination) or status.st_rdev == os.stat(os.devnull).st_rdev
    return stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode)


def _decode_tail(data: bytes) -> str:
    """Decode output that may begin inside a character. Only Windows programs commonly write anything but UTF-8."""
    data = data.lstrip(_UTF8_CONTINUATION_BYTES).replace(b"\0", b"")
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        return data.decode("mbcs" if sys.platform == "win32" else "utf-8", "replace")


class _FileCapture:
    """Leaves a regular file to the job, and reads what was added to it afterwards."""

    descriptor: int | None = None

    def __init__(self, destination: int) -> None:
        self._reader = os.open(_find_path(destination), os.O_RDONLY | getattr(os, "O_BINARY", 0))
        self._start = os.fstat(self._reader).st_size

    def read_tail(self) -> str:
        with contextlib.suppress(OSError), open(self._reader, "rb") as file:
            size = os.fstat(self._reader).st_size
            start = self._start if size >= self._start else 0  # rotated meanwhile
            file.seek(max(start, size - relay.TAIL_BYTES))
            return _decode_tail(file.read(relay.TAIL_BYTES))
        return ""


def _find_path(descriptor: int) -> str:
    """Return a path by which an open file can be opened again, to read it."""
    if sys.platform == "win32":
        from envcheck.watch import console

        return console.find_path(descriptor)
    if sys.platform == "darwin":
        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return f"/proc/self/fd/{descriptor}"


class _RelayCapture:
    """Gives the job a pipe or a pseudo-terminal, which a relay process copies to the destination."""

    def __init__(self, destination: int) -> None:
        self._destination = destination
        self._is_terminal = sys.platform != "win32" and os.isatty(destination)
        self._source, writer = _open_pseudo_terminal(destination) if self._is_terminal else os.pipe()
        self.descriptor: int | None = writer
        self._device = os.ttyname(writer) if sys.platform != "win32" and self._is_terminal else ""
        self._modes = relay.read_modes(self._source)  # a quick job changes them before the relay is up
        self._tail = relay.Tail()
        self._request = self._answer = -1  # the pipes of `relay.Copier.copy_all`
        self.resize()
        self._thread = threading.Thread(target=self._collect_tail, args=(self._start_relay(),), daemon=True)
        self._thread.start()

    def _start_relay(self) -> "subprocess.Popen[bytes] | None":
        """Start the process that copies the job's output to its destination. Return None if it cannot be started."""
        request = answer = keyboard = -1
        if sys.platform != "win32":
            request, self._request = os.pipe()
            self._answer, answer = os.pipe()
            keyboard = _open_keyboard(self._destination) if self._is_terminal else -1
        passed = [descriptor for descriptor in (request, answer, keyboard) if descriptor >= 0]
        arguments = [str(request), str(answer), str(keyboard), self._device, self._modes]
        try:
            return subprocess.Popen(
                [sys.executable, "-ISB", relay.__file__, *arguments],
                bufsize=0,
                stdin=self._source,
                stdout=self._destination,
                stderr=subprocess.PIPE,
                pass_fds=passed,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        except OSError:
            return None
        finally:
            for descriptor in passed:
                os.close(descriptor)

    def _collect_tail(self, process: "subprocess.Popen[bytes] | None") -> None:
        """Keep what the relay sends, and take over its copying if it fails."""
        if process and process.stderr:
            with process.stderr, contextlib.suppress(OSError):
                while chunk := process.stderr.read(65536):
                    self._tail.add(chunk)
        if process is None or process.wait() != 0:  # the job must not lose its output with the relay
            link = None
            if self._is_terminal:
                link = relay.TerminalLink(self._source, self._destination, self._device, self._modes, os.getpid())
            relay.Copier(self._source, self._destination, self._tail.add, link).copy_all()
        os.close(self._source)

    def resize(self) -> bool:
        """Give the pseudo-terminal the real terminal's size, and say whether that changed it."""
        if sys.platform == "win32" or not self._is_terminal or self.descriptor is None:
            return False
        with contextlib.suppress(OSError):
            size = fcntl.ioctl(self._destination, termios.TIOCGWINSZ, bytes(8))
            if size != fcntl.ioctl(self.descriptor, termios.TIOCGWINSZ, bytes(8)):
                fcntl.ioctl(self.descriptor, termios.TIOCSWINSZ, size)
                return True
        return False

    def close_writer(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None
        if self._request >= 0:
            os.close(self._request)

    def read_tail(self) -> str:
        if self._answer >= 0:
            # However slow the reader is: when a container's first process ends, the relay is killed with all it holds.
            with open(self._answer, "rb", buffering=0) as answer:
                answer.read()
        self._thread.join(_LAST_OUTPUT_WAIT)
        while self._thread.is_alive() and self._has_no_writers():  # only a slow reader is left to wait for
            self._thread.join(0.1)
        return _decode_tail(self._tail.take())

    def _has_no_writers(self) -> bool:
        if sys.platform == "win32":
            return False
        poll = select.poll()
        poll.register(self._source)
        return any(events & (select.POLLHUP | select.POLLNVAL) for _, events in poll.poll(0))


def _open_pseudo_terminal(terminal: int) -> tuple[int, int]:
    """Open a pseudo-terminal with the modes of a real one, and return its reading and writing ends.

    It is nobody's controlling terminal: keys, job control and /dev/tty stay with the real one.
    """
    assert sys.platform != "win32"
    modes = termios.tcgetattr(terminal)
    modes[relay.LOCAL_FLAGS] |= relay.EDITED_ELSEWHERE
    modes[relay.OUTPUT_FLAGS] &= ~termios.OPOST  # the real terminal turns line feeds into CRLF; twice would show
    reader, writer = os.openpty()
    termios.tcsetattr(writer, termios.TCSANOW, modes)
    return reader, writer


def _open_keyboard(terminal: int) -> int:
    """Open a terminal again, to read its keys; -1 if that is refused. After `su` only /dev/tty may be opened."""
    assert sys.platform != "win32"
    with contextlib.suppress(OSError):
        return relay.open_terminal(os.ttyname(terminal))
    with contextlib.suppress(OSError):
        os.tcgetpgrp(terminal)  # it fails for any but the controlling terminal
        return relay.open_terminal("/dev/tty")
    return -1
