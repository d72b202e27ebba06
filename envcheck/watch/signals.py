"""Make sure that each signal reaches the job exactly once.

The job shares envcheck's process group and terminal, so Ctrl-C, Ctrl-Z, a hang-up and a scheduler's signal to the whole
job reach it directly. Only a signal that was sent to envcheck alone must be forwarded. To tell the two apart, a small
shell listens in the same group: a signal that it got, the job got too.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from envcheck.host import peek

# The first two cannot be caught. The others may be about envcheck's own children, writes or instructions.
_NOT_FORWARDED = ("SIGKILL", "SIGSTOP", "SIGCHLD", "SIGPIPE", "SIGXFSZ", "SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL")
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "ksh93", "mksh", "busybox")
_MOST_AT_ONCE = 65536
_WAIT_FOR_SENDER = 0.05  # seconds, for a sender that goes through the job's processes one by one
_KEEP_UNMATCHED = 1  # seconds

# Prints the number of each signal that it gets, and a dot for each line of input. A trap makes `read` fail.
_LISTENER_SCRIPT = (
    'for n in %s; do trap "echo $n; t=1" $n; done; while t=; if read l; then echo .; else [ "$t" ]; fi; do :; done'
)


class _GroupListener:
    """A shell in envcheck's process group, which reports the signals that it gets."""

    def __init__(self, numbers: Sequence[int], command: Sequence[str]) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._unmatched: list[tuple[int, float]] = []  # signals that only the listener has reported, and when
        script = _LISTENER_SCRIPT % " ".join(map(str, numbers))
        with contextlib.suppress(OSError):
            # It carries the job's words, so that whoever picks processes by their command line picks both or neither.
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", script, *command],
                env={},
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        self._read_new_signals()  # its traps are set once it answers

    def select_group_signals(self, numbers: bytes) -> set[int]:
        """Return those of the signals just received that the listener received too."""
        reported = self._read_new_signals()
        if reported is None:  # assume that only the keyboard's signals went to the whole group
            return _select_signals(("SIGINT", "SIGQUIT", "SIGTSTP", "SIGWINCH")) if _is_in_foreground() else set()
        # Any other signal that it reports is kept for a moment, since envcheck's own copy may be on its way.
        now = time.monotonic()
        self._unmatched = [(number, when) for number, when in self._unmatched if now - when < _KEEP_UNMATCHED]
        self._unmatched += [(number, now) for number in reported]
        shared = set()
        for number in numbers:
            matches = [entry for entry in self._unmatched if entry[0] == number]
            if matches:
                self._unmatched.remove(matches[0])
                shared.add(number)
        return shared

    def _read_new_signals(self) -> list[int] | None:
        """Return the signals that the listener got since the last call, or None if it does not answer."""
        if not (self._process and self._process.stdin and self._process.stdout):
            return None
        numbers: list[int] = []
        with contextlib.suppress(OSError, ValueError):
            self._process.stdin.write(b"\n")
            while line := self._process.stdout.readline():
                if line == b".\n":
                    return numbers
                numbers.append(int(line))
        return None

    def close(self) -> None:
        if self._process:
            with contextlib.suppress(OSError), self._process:
                self._process.kill()


class SignalForwarder:
    """Catches signals inside a `with` block. Those that come before `wait_for` are kept for the job."""

    def __init__(self, command: Sequence[str], resize: Callable[[], bool]) -> None:
        self.received: dict[int, float] = {}  # when each signal came last
        self.ignored: list[int] = []  # when envcheck started, as under nohup; the job must inherit them that way
        self._command = command
        self._resize = resize
        self._earlier_handlers: dict[int, Any] = {}
        self._listener: _GroupListener | None = None
        self._is_asked_to_stop = False
        self._stopped_by = 0  # the signal that has stopped the job, while it is stopped

    def __enter__(self) -> "SignalForwarder":
        """Start to catch signals, and note which were ignored. Outside the main thread, Python allows no handlers."""
        if threading.current_thread() is not threading.main_thread():
            return self
        if sys.platform == "win32":  # the console tells every process, and nothing else can be caught
            self._install_handlers([signal.SIGINT, signal.SIGBREAK])
            return self
        numbers = sorted(int(number) for number in signal.valid_signals() - _select_signals(_NOT_FORWARDED))
        # Even an ignored one is forwarded, since the job may set a handler for it.
        self.ignored = [number for number in (*numbers, signal.SIGCHLD) if signal.getsignal(number) == signal.SIG_IGN]
        self.ignored += _find_signals_ignored_by_shell()
        # Signals are read from a pipe: a handler runs only once the main thread wakes, and the kernel may give a
        # signal to any thread.
        self._wakeup_reader, self._wakeup_writer = os.pipe()
        os.set_blocking(self._wakeup_writer, False)
        self._earlier_wakeup = signal.set_wakeup_fd(self._wakeup_writer, warn_on_full_buffer=False)
        self._install_handlers([*numbers, signal.SIGCHLD])
        self._listener = _GroupListener(numbers, self._command)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._earlier_handlers.items():
            signal.signal(number, handler)
        if self._listener:
            signal.set_wakeup_fd(self._earlier_wakeup)
            os.close(self._wakeup_writer)
            os.close(self._wakeup_reader)
            self._listener.close()

    def wait_for(self, job: "subprocess.Popen[bytes]") -> int:
        """Forward signals until the job ends, and return its status. While it is stopped, so is envcheck."""
        if sys.platform == "win32" or not self._listener:
            return job.wait()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, self._earlier_handlers)  # the job has inherited the mask by now
        while self._update_state(job) is None:
            must_stop = self._stopped_by and (self._is_asked_to_stop or _is_in_foreground(job.pid))
            # Before it stops, envcheck leaves time for a SIGCONT that is on its way, and for the job's last output.
            if select.select([self._wakeup_reader], [], [], _WAIT_FOR_SENDER if must_stop else None)[0]:
                self._forward_signals(job, self._listener)
            else:
                self._stop_with(job.pid)
        return job.wait()

    def _install_handlers(self, numbers: Sequence[int]) -> None:
        def record_arrival(number: int, _: object) -> None:
            self.received[number] = time.monotonic()

        for number in numbers:
            self._earlier_handlers[number] = signal.signal(number, record_arrival)

    def _update_state(self, job: "subprocess.Popen[bytes]") -> int | None:
        """Take in what has happened to the job, and return its status once it has ended."""
        assert sys.platform != "win32"
        children = -1 if os.getpid() == 1 else job.pid  # a container's first process collects the orphans too
        while job.returncode is None:
            pid, status = os.waitpid(children, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            if not pid:
                break
            if pid == job.pid:
                self._stopped_by = os.WSTOPSIG(status) if os.WIFSTOPPED(status) else 0
                if os.WIFEXITED(status) or os.WIFSIGNALED(status):
                    job.returncode = os.waitstatus_to_exitcode(status)
        return job.returncode

    def _stop_with(self, pid: int) -> None:
        """Stop as the job did, so that the shell takes the terminal back. This returns after SIGCONT."""
        assert sys.platform != "win32"
        number = self._stopped_by
        job_group = os.getpgid(pid)
        had_terminal = job_group != os.getpgrp() and _find_foreground_group() == job_group
        self._stopped_by = 0
        self._is_asked_to_stop = False
        with _use_default_action(number):
            os.kill(os.getpid(), number)
        if had_terminal and _find_foreground_group() == os.getpgrp():
            with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
                os.tcsetpgrp(terminal.fileno(), job_group)

    def _forward_signals(self, job: "subprocess.Popen[bytes]", listener: _GroupListener) -> None:
        """Forward the signals that have arrived."""
        assert sys.platform != "win32"
        numbers = os.read(self._wakeup_reader, _MOST_AT_ONCE).replace(bytes([signal.SIGCHLD]), b"")  # a byte for each
        if not numbers:
            return
        time.sleep(_WAIT_FOR_SENDER)
        if select.select([self._wakeup_reader], [], [], 0)[0]:
            numbers += os.read(self._wakeup_reader, _MOST_AT_ONCE).replace(bytes([signal.SIGCHLD]), b"")
        sent_to_group = listener.select_group_signals(numbers)
        for number in numbers:
            if number in _select_signals(("SIGTSTP", "SIGTTIN", "SIGTTOU", "SIGCONT")):
                self._is_asked_to_stop = number != signal.SIGCONT
            with contextlib.suppress(OSError):
                self._forward_signal(job.pid, number, number in sent_to_group)

    def _forward_signal(self, pid: int, number: int, was_sent_to_group: bool) -> None:
        """Send a signal to the job, unless the job has got it already."""
        assert sys.platform != "win32"
        job_group = os.getpgid(pid)
        if number in (signal.SIGWINCH, signal.SIGCONT) and self._resize():
            # The job's processes got the signal before their pseudo-terminal had the new size.
            os.killpg(job_group, signal.SIGWINCH)
        if not was_sent_to_group:
            os.kill(pid, number)
        elif job_group != os.getpgrp():  # it left for a group of its own, as `timeout` does
            os.killpg(job_group, number)


def _select_signals(names: Sequence[str]) -> set[int]:
    return {getattr(signal, name) for name in names if hasattr(signal, name)}


@contextlib.contextmanager
def _use_default_action(number: int) -> Iterator[None]:
    if signal.getsignal(number) == signal.SIG_DFL:  # as for SIGSTOP, which cannot be set
        yield
        return
    handler = signal.signal(number, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(number, handler)


def _find_signals_ignored_by_shell() -> list[int]:
    """Return those of SIGPIPE and SIGXFSZ that the shell which started envcheck ignores.

    Python ignores both as it starts, and keeps no record of how they were. A shell passes on what it ignores, whereas
    a parent in Python or Node.js does not.
    """
    parent = f"/proc/{os.getppid()}"
    with contextlib.suppress(OSError, KeyError, ValueError):
        if os.path.basename(os.readlink(f"{parent}/exe")) in _SHELLS:
            mask = int(peek.parse_settings(peek.read_text(f"{parent}/status"), ":")["SigIgn"], 16)
            return [number for number in _select_signals(("SIGPIPE", "SIGXFSZ")) if mask & 1 << (number - 1)]
    return []


def _is_in_foreground(pid: int = 0) -> bool:
    """Tell whether a process, by default this one, is in the group that has the terminal."""
    assert sys.platform != "win32"
    return _find_foreground_group() == os.getpgid(pid)


def _find_foreground_group() -> int | None:
    assert sys.platform != "win32"
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno())
    return None
