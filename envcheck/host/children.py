"""Run child processes under a deadline, which is a moment of `time.monotonic()`.

    with Child(first) as one, Child(second) as other:   # both are running
        ...
        result = one.collect(deadline)

Leaving the block, for whatever reason, ends the child and all that it started.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Literal

from msgspec import Struct

from envcheck.host.excerpts import cut_end
from envcheck.host.limits import is_own_limit
from envcheck.model.sizes import KIB, MIB

OUTPUT_LIMIT = 4 * MIB  # of each stream; the end is kept
_SHORT_WAIT = 0.25  # seconds for a killed child to end. One that is stuck in the kernel never does.
_LONG_WAIT = 1.0  # seconds for the last output of a child that exited, or for a child that is just being started
# The least and the most that a pipe holds, by pipe(7).
_SMALLEST_PIPE = 4 * KIB
_LARGEST_PIPE = MIB
_MAX_SUMMARY = 300
_MOST_RENEWALS = 16  # even a child that writes for ever must end

_running: set["Child"] = set()
_starting_threads: set[int] = set()  # the threads whose child may exist, and is not yet in `_running`


class ChildResult(Struct, frozen=True):
    """How a child process ended, and what it wrote."""

    outcome: Literal["exited", "timeout", "not-started"]
    status: int | None = None  # negative: the signal that killed it
    stdout: bytes = b""
    stderr: bytes = b""  # for "not-started", the reason
    hit_own_limit: bool = False  # it was not started because of a limit on envcheck, so the program may be sound

    @property
    def error_summary(self) -> str:
        """Why the child gave no answer, in a few words: its last line about an error, or else its last line."""
        if self.outcome == "timeout":
            return "no answer in time"
        lines = self.stderr.decode("utf-8", "replace").strip().splitlines()
        if not lines:
            return f"exit status {self.status}"
        error_lines = [line for line in lines if "Error" in line or "error" in line]
        return cut_end((error_lines or lines)[-1].strip(), _MAX_SUMMARY)


class Child:
    """A process that starts at once, in a session of its own. A failure to start is reported by `collect`.

    With `read_later`, its output stays in the pipes until it is collected, so no thread interrupts the caller's own
    work. That suits a child that writes little: one that fills a pipe has to wait. On Windows, whose pipes are
    small, every child is read at once.
    """

    def __init__(
        self,
        command: Sequence[str],
        environ: Mapping[str, str] | None = None,
        cwd: str | None = None,
        *,
        read_later: bool = False,
    ) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._awaits_threads = False  # the process runs, and no thread waits for it or reads it yet
        self._start_error = ""
        self._hit_own_limit = False
        self._stdout = bytearray()
        self._stderr = bytearray()
        try:
            with _defer_ending_signals():
                self._start_process(command, environ, cwd)
                if self._awaits_threads and (not read_later or sys.platform == "win32"):
                    self._start_threads()
        except KeyboardInterrupt:
            self.stop()
            raise

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def collect(self, deadline: float) -> ChildResult:
        """Wait for the exit or the deadline. What the child wrote until then is returned either way."""
        self._read_earlier_output()
        if self._process is None:
            reason = self._start_error.encode("utf-8", "replace")
            return ChildResult("not-started", stderr=reason, hit_own_limit=self._hit_own_limit)
        try:
            has_exited = join_thread(self._waiter, deadline)
        finally:
            self.stop()
        output_deadline = time.monotonic() + (_LONG_WAIT if has_exited else _SHORT_WAIT)
        for reader in self._readers:
            join_thread(reader, output_deadline)
        stdout = bytes(self._stdout[-OUTPUT_LIMIT:])
        stderr = bytes(self._stderr[-OUTPUT_LIMIT:])
        if has_exited:
            return ChildResult("exited", self._process.returncode, stdout, stderr)
        return ChildResult("timeout", None, stdout, stderr)

    def collect_patiently(self, deadline: float, patience: float) -> ChildResult:
        """Like `collect`, but whenever the child writes to standard output, it has `patience` seconds from then on.

        A `read_later` child that may have filled a pipe gets that time too, since it could not go on until now.
        """
        if self._read_earlier_output() >= _SMALLEST_PIPE:
            deadline = max(deadline, time.monotonic() + patience)
        last_deadline = deadline + _MOST_RENEWALS * patience
        written = len(self._stdout)
        while self._process and (now := time.monotonic()) < deadline:
            if join_thread(self._waiter, min(deadline, now + _SHORT_WAIT)):
                break
            if len(self._stdout) != written:
                written = len(self._stdout)
                deadline = min(max(deadline, time.monotonic() + patience), last_deadline)
        return self.collect(deadline)

    def stop(self) -> None:
        """Kill the child and all that it started, unless that has been done."""
        if self._process is None or self not in _running:
            return
        _kill_tree(self._process)
        _running.discard(self)
        if self._awaits_threads:
            self._awaits_threads = False
            _close_killed_process(self._process)
        else:
            join_thread(self._waiter, time.monotonic() + _SHORT_WAIT)

    def _read_earlier_output(self) -> int:
        """Read what a `read_later` child has written, and return its size. Start the threads if it still runs."""
        if self._process is None or not self._awaits_threads:
            return 0
        has_exited = self._process.poll() is not None
        self._stdout += _read_without_waiting(self._process.stdout)
        self._stderr += _read_without_waiting(self._process.stderr)
        size = len(self._stdout) + len(self._stderr)
        if not has_exited:
            self._start_threads()
        return size

    def _start_process(self, command: Sequence[str], environ: Mapping[str, str] | None, cwd: str | None) -> None:
        """Start the process, and prepare a thread that waits for its exit and a thread for each of its streams."""
        try:
            self._process = subprocess.Popen(
                command,
                env=environ,
                cwd=cwd,
                bufsize=0,
                stdin=subprocess.PIPE,  # closed below: a broken container may have no /dev/null
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        except (OSError, ValueError) as error:
            self._start_error = str(getattr(error, "strerror", None) or error)
            self._hit_own_limit = is_own_limit(error)
            return
        # The exit is awaited apart from the pipes, which a grandchild may hold open.
        self._waiter = threading.Thread(target=self._process.wait, daemon=True)
        self._readers = [
            threading.Thread(target=_read_pipe, args=(self._process.stdout, self._stdout), daemon=True),
            threading.Thread(target=_read_pipe, args=(self._process.stderr, self._stderr), daemon=True),
        ]
        self._awaits_threads = True
        _running.add(self)
        assert self._process.stdin
        self._process.stdin.close()

    def _start_threads(self) -> None:
        self._awaits_threads = False
        try:
            for thread in (*self._readers, self._waiter):
                thread.start()
        except RuntimeError as error:  # a tight ulimit
            self.stop()
            self._process = None
            self._start_error = f"{error}; see `ulimit -v` and `ulimit -u`"
            self._hit_own_limit = True


def run(
    command: Sequence[str], deadline: float, environ: Mapping[str, str] | None = None, cwd: str | None = None
) -> ChildResult:
    """Run a command until it exits or the deadline passes."""
    with Child(command, environ, cwd) as child:
        return child.collect(deadline)


def start_own_python(script: str, *arguments: str, environ: Mapping[str, str]) -> Child:
    """Start a script on envcheck's interpreter. It should write little, and can import only the standard library."""
    variables = {name: value for name, value in environ.items() if not name.upper().startswith("PYTHON")}
    options = "-ISB"
    home = os.environ.get("PYTHONHOME")
    if home and not sys.flags.ignore_environment:
        # -I would also drop PYTHONHOME, without which a relocated interpreter cannot start.
        options = "-sSB"
        variables |= {"PYTHONHOME": home, "PYTHONSAFEPATH": "1"}
    return Child([sys.executable or "", options, script, *arguments], variables, read_later=True)


@contextlib.contextmanager
def supervise() -> Iterator[None]:
    """Stop every child that is started in the block when it ends, even if envcheck is terminated or hung up on."""
    earlier_children = set(_running)

    def stop_children_and_exit(number: int, _: object) -> None:
        _stop_children_except(earlier_children)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    ending_signals = list_catchable_signals("SIGTERM", "SIGHUP")
    unhandled_signals = [number for number in ending_signals if signal.getsignal(number) == signal.SIG_DFL]
    for number in unhandled_signals:
        signal.signal(number, stop_children_and_exit)
    try:
        yield
    finally:
        if _is_main_thread():  # elsewhere, a newer child may belong to another thread's snapshot
            _stop_children_except(earlier_children)
        for number in unhandled_signals:
            signal.signal(number, signal.SIG_DFL)


def list_catchable_signals(*names: str) -> list[int]:
    """List those of the signals that this system has; none outside the main thread, which alone may set handlers."""
    if not _is_main_thread():
        return []
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


def format_signal(number: int) -> str:
    """Return the name of a signal, such as "SIGSEGV"."""
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def join_thread(thread: threading.Thread, deadline: float) -> bool:
    """Wait for a thread, and tell whether it ended in time.

    It waits in steps, since Ctrl-C does not interrupt a lock on Windows.
    """
    while thread.is_alive():
        seconds_left = deadline - time.monotonic()
        if seconds_left <= 0:
            return False
        thread.join(min(seconds_left, 0.2))
    return True


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _stop_children_except(kept: set[Child]) -> None:
    """Stop the other children, including any that a thread is starting at this moment."""
    deadline = time.monotonic() + _LONG_WAIT
    while _starting_threads and time.monotonic() < deadline:
        time.sleep(0.005)
    for child in _running - kept:
        child.stop()


@contextlib.contextmanager
def _defer_ending_signals() -> Iterator[None]:
    """Hold back SIGINT, SIGTERM and SIGHUP until the block ends.

    Their handlers could not stop a child that is forked and not yet in `_running`.
    """
    arrived: list[int] = []
    handlers = {}
    for number in list_catchable_signals("SIGINT", "SIGTERM", "SIGHUP"):
        if callable(signal.getsignal(number)):
            handlers[number] = signal.signal(number, lambda number, _: arrived.append(number))
    _starting_threads.add(threading.get_ident())
    try:
        yield
    finally:
        _starting_threads.discard(threading.get_ident())
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in arrived:
            signal.raise_signal(number)


def _read_pipe(pipe: IO[bytes], output: bytearray) -> None:
    """Read a pipe to its end into `output`, keeping at least the last OUTPUT_LIMIT bytes."""
    with pipe, contextlib.suppress(OSError):
        while chunk := pipe.read(64 * KIB):
            output += chunk
            if len(output) > 2 * OUTPUT_LIMIT:
                del output[:-OUTPUT_LIMIT]


def _read_without_waiting(pipe: IO[bytes] | None) -> bytes:
    """Read what a pipe holds now."""
    assert pipe
    os.set_blocking(pipe.fileno(), False)
    waiting = pipe.read(_LARGEST_PIPE) or b""  # None if it is empty
    os.set_blocking(pipe.fileno(), True)
    return waiting


def _close_killed_process(process: "subprocess.Popen[bytes]") -> None:
    """Wait a moment for a killed process that no thread attends to, and close its pipes."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_SHORT_WAIT)
    for pipe in filter(None, (process.stdout, process.stderr)):
        pipe.close()


def _kill_tree(process: "subprocess.Popen[bytes]") -> None:
    """Kill a process and its descendants."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    elif process.returncode is None:
        import psutil

        with contextlib.suppress(psutil.Error, OSError):
            for descendant in psutil.Process(process.pid).children(recursive=True):
                descendant.kill()
        with contextlib.suppress(OSError):
            process.kill()
