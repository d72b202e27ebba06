"""Hand each signal to the job exactly once.

The job shares envcheck's process group and terminal, so Ctrl-C, Ctrl-Z, a hang-up and a scheduler's signal to the whole
job reach it directly. Only a signal that was sent to envcheck alone must be passed on. To tell the two apart, a
witness waits in the same group: what it has seen, the job has seen too.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

_PASSED_ON = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU", "SIGURG")
_SETTLE = 0.05  # for a sender that goes through the job's processes one by one

# Prints the number of each signal that it gets, and a dot for each line of input. A trap makes `read` fail.
_WITNESS = (
    'for n in %s; do trap "echo $n; t=1" $n; done; while t=; if read l; then echo .; else [ "$t" ]; fi; do :; done'
)


class _Witness:
    def __init__(self, numbers: Sequence[int], command: Sequence[str]) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._unmatched: list[tuple[int, float]] = []
        script = _WITNESS % " ".join(map(str, numbers))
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
        self._news()  # its traps are set once it answers

    def saw(self, numbers: bytes) -> set[int]:
        """Which of these signals, just received, it received too."""
        news, now = self._news(), time.monotonic()
        if news is None:  # assume that only the keyboard's signals went to everyone
            return {signal.SIGINT, signal.SIGQUIT} if _in_foreground() else set()
        # What it reports beyond these is kept for a moment, since envcheck's own copy may be on its way.
        self._unmatched = [(number, at) for number, at in self._unmatched if now - at < 1] + [(n, now) for n in news]
        both = set()
        for number in numbers:
            if match := next((entry for entry in self._unmatched if entry[0] == number), None):
                self._unmatched.remove(match)
                both.add(number)
        return both

    def _news(self) -> list[int] | None:
        numbers: list[int] = []
        if self._process and self._process.stdin and self._process.stdout:
            with contextlib.suppress(OSError, ValueError):
                self._process.stdin.write(b"\n")
                for line in iter(self._process.stdout.readline, b""):
                    if line == b".\n":
                        return numbers
                    numbers.append(int(line))
        return None

    def close(self) -> None:
        if self._process:
            with contextlib.suppress(OSError), self._process:
                self._process.kill()


class Forwarder:
    """In force inside `with`. Signals that come before `follow` are kept for the job."""

    def __init__(self, command: Sequence[str], resize: Callable[[], bool]) -> None:
        self.received: dict[int, float] = {}  # when each came last
        self._command = command
        self._resize = resize
        self._earlier: dict[int, Any] = {}
        self._witness: _Witness | None = None

    def __enter__(self) -> "Forwarder":
        if threading.current_thread() is not threading.main_thread():
            return self
        if sys.platform == "win32":  # the console tells every process, and nothing else can be caught
            self._catch([signal.SIGINT, signal.SIGBREAK])
            return self
        # A signal that is ignored, as under nohup, must be inherited that way.
        numbers = [getattr(signal, name) for name in _PASSED_ON]
        numbers = [int(number) for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
        self._witness = _Witness(numbers, self._command)
        # A handler runs only once the main thread wakes, and the kernel may give a signal to any thread.
        self._arrivals, self._wakeup = os.pipe()
        os.set_blocking(self._wakeup, False)
        self._earlier_wakeup = signal.set_wakeup_fd(self._wakeup, warn_on_full_buffer=False)
        self._catch([*numbers, signal.SIGWINCH, signal.SIGCONT])
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # were it ignored, the exit status would be lost
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)
        if self._witness:
            signal.set_wakeup_fd(self._earlier_wakeup)
            os.close(self._wakeup)
            self._witness.close()

    def follow(self, job: "subprocess.Popen[bytes]") -> None:
        if self._witness:
            with contextlib.suppress(RuntimeError):  # no more threads: the job still gets what is sent to all
                threading.Thread(target=self._pass_on, args=(job, self._witness), daemon=True).start()

    def _catch(self, numbers: Sequence[int]) -> None:
        def note(number: int, _: object) -> None:
            self.received[number] = time.monotonic()

        self._earlier = {number: signal.signal(number, note) for number in numbers}

    def _pass_on(self, job: "subprocess.Popen[bytes]", witness: _Witness) -> None:
        with open(self._arrivals, "rb", buffering=0) as arrivals:
            while numbers := arrivals.read(256):
                time.sleep(_SETTLE)
                to_everyone = witness.saw(numbers)
                for number in dict.fromkeys(numbers):
                    with contextlib.suppress(OSError):
                        if job.returncode is None:
                            self._deliver(job.pid, number, number in to_everyone)

    def _deliver(self, pid: int, number: int, to_everyone: bool) -> None:
        group = os.getpgid(pid)
        if number in (signal.SIGWINCH, signal.SIGCONT):
            # The job's processes heard of it before their pseudo-terminal had the new size.
            if self._resize():
                os.killpg(group, signal.SIGWINCH)
        elif not to_everyone:
            os.kill(pid, number)
        elif group != os.getpgrp():  # it left for a group of its own, as `timeout` does
            os.killpg(group, number)


def _in_foreground() -> bool:
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
