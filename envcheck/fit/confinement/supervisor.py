"""The process between envcheck and a confined command. It holds the limits, and leaves no process behind.

It reads one order from standard input and writes the outcome to standard output. The command prints to its standard
error. Its input closes when envcheck ends, even by SIGKILL, and then it ends the command.
"""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
import psutil

from envcheck.fit.confinement.orders import READY_FILE, STOP_FILE, Ending, Method, Order, Outcome
from envcheck.host import peek

_POLL_SECONDS = 0.1
_POLLS_PER_LISTING = 5  # finding the descendants reads every process of the machine
_LONGEST_REASON = 1000


class Unavailable(Exception):
    """The system does not offer a method of confinement."""


def main() -> None:
    """Carry out the order on standard input, kill every process that is left, write the outcome and exit."""
    order = Order.decode(sys.stdin.buffer.readline())
    abandoned = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: abandoned.set())
    if sys.platform == "linux":
        from envcheck.fit.confinement import kernel

        kernel.adopt_orphans()
    try:
        outcome = _carry_out(order, abandoned)
    finally:
        _end_descendants()
    if outcome.ending == "abandoned":
        shutil.rmtree(order.shared_folder, ignore_errors=True)
    with contextlib.suppress(OSError):
        os.write(1, msgspec.json.encode(outcome))
    os._exit(0)  # a thread may still be reading standard input


def _carry_out(order: Order, abandoned: threading.Event) -> Outcome:
    """Run the command under the first method that is available."""
    problems = []
    for method in order.methods:
        try:
            process = _start(order, method)
        except Unavailable as error:
            problems.append(f"{method}: {error}")
            continue
        except OSError as error:
            return Outcome("not-started", method, problems=(error.strerror or str(error),))
        # Only now, since a process with threads must not run Python between fork and exec.
        threading.Thread(target=_wait_for_end_of_input, args=(abandoned,), daemon=True).start()
        ending = _watch(process, order, abandoned)
        status = process.returncode
        if status is not None and status < 0:
            status = 128 - status
        return Outcome(ending, method, status, tuple(problems))
    return Outcome("refused", problems=tuple(problems))


def _start(order: Order, method: Method) -> "subprocess.Popen[bytes]":
    """Start the command. Raise Unavailable, with nothing run, if the method cannot be set up in full."""
    start: Callable[..., subprocess.Popen[Any]] = partial(
        subprocess.Popen,
        order.command,
        cwd=order.folder,
        stdin=subprocess.DEVNULL,
        stdout=sys.stderr,
        start_new_session=True,
    )
    if method == "none":
        return start(env=order.environ)
    if sys.platform != "linux":
        raise Unavailable("only Linux has it")

    from envcheck.fit.confinement import landlock, namespaces

    environ = order.environ
    confine = namespaces.confine
    if method == "landlock":
        confine = landlock.confine
        environ = environ | {"TMPDIR": order.shared_folder}
    reading_end, writing_end = os.pipe()

    def confine_or_explain() -> None:
        try:
            confine(order)
        except Exception as error:
            os.write(writing_end, str(error).encode("utf-8", "replace")[:_LONGEST_REASON])
            raise

    try:
        return start(env=environ, preexec_fn=confine_or_explain)
    except subprocess.SubprocessError as error:
        raise Unavailable(os.read(reading_end, _LONGEST_REASON).decode("utf-8", "replace")) from error
    finally:
        os.close(reading_end)
        os.close(writing_end)


def _wait_for_end_of_input(abandoned: threading.Event) -> None:
    os.read(0, 1)
    abandoned.set()


def _watch(process: "subprocess.Popen[bytes]", order: Order, abandoned: threading.Event) -> Ending:
    """Wait until the command ends or has to be ended."""
    deadline = time.monotonic() + order.seconds
    descendants: list[psutil.Process] = []
    polls = itertools.count()
    while not abandoned.wait(_POLL_SECONDS):
        has_exited = process.poll() is not None
        if os.path.exists(os.path.join(order.shared_folder, STOP_FILE)):
            return "finished"
        if has_exited:
            return "exited"
        if time.monotonic() > deadline:
            return "time-limit"
        if next(polls) % _POLLS_PER_LISTING == 0:
            descendants = psutil.Process().children(recursive=True)
        if sum(map(_measure_own_memory, descendants)) > order.memory:
            return "memory-limit"
        if _is_unprepared(descendants, order):
            return "unprepared"
    return "abandoned"


def _measure_own_memory(process: psutil.Process) -> int:
    """Return a process's resident bytes without those of mapped files, which the kernel can drop at any time."""
    try:
        memory = process.memory_info()
    except psutil.Error:
        return 0
    return int(memory.rss - getattr(memory, "shared", 0))


def _is_unprepared(processes: list[psutil.Process], order: Order) -> bool:
    """Tell whether the guarded library is loaded although no process has said that it is ready for that."""
    ready_file = os.path.join(order.shared_folder, READY_FILE)
    if not order.guarded_library or os.path.exists(ready_file):
        return False
    is_loaded = any(order.guarded_library in peek.read_text(f"/proc/{process.pid}/maps") for process in processes)
    return is_loaded and not os.path.exists(ready_file)  # it may have come while the maps were read


def _end_descendants() -> None:
    """Kill all that this process started, until nothing is left: one may start another just before it dies."""
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(descendants, timeout=_POLL_SECONDS)


if __name__ == "__main__":
    main()
