"""Run a command as if envcheck were not there, and end the way that it did."""

import contextlib
import errno
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence

from msgspec import Struct

from envcheck.model.errors import InputError
from envcheck.watch.command import working_folder
from envcheck.watch.launch import Launch
from envcheck.watch.sampling import Recording, Sampler
from envcheck.watch.signals import Forwarder
from envcheck.watch.streams import Streams

_CONTROL_C_EXIT = 0xC000013A  # Windows
_REQUESTS_TO_END = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
_TIME_TO_END = 60


class Outcome(Struct, frozen=True):
    status: int  # negative: killed by that signal
    seconds: float
    tail: str = ""
    stopped: bool = False  # it was told to end, or its reader left, so its status shows no fault
    memory: Recording = Recording()


def locate(command: Sequence[str]) -> str:
    program = Launch(dict(os.environ), working_folder()).find(command[0])
    if program is None:
        why = "not an executable file" if os.path.dirname(command[0]) and os.path.exists(command[0]) else "not found"
        raise InputError(f"cannot start {command[0]}: {why}")
    return program


def run(command: Sequence[str], sample_memory: bool) -> Outcome:
    _flush()
    streams = Streams()
    try:
        with Sampler() as sampler, Forwarder(command, streams.resize) as forwarder:
            started = time.monotonic()
            process = _start(command, streams)
            forwarder.follow(process)
            if sample_memory:
                sampler.follow(process.pid)
            status = process.wait()
            seconds = time.monotonic() - started
    finally:
        tail = streams.finish()
    return Outcome(status, seconds, tail, _was_stopped(status, forwarder.received), sampler.recording())


def _start(command: Sequence[str], streams: Streams) -> "subprocess.Popen[bytes]":
    def spawn(words: Sequence[str]) -> "subprocess.Popen[bytes]":
        # Descriptors that envcheck was given, such as a shell's <(...), are the job's. Its own are not inherited.
        return subprocess.Popen(
            words, env=_given_environment(), stdout=streams.stdout, stderr=streams.stderr, close_fds=False
        )

    try:
        if sys.platform == "win32":  # CreateProcess would look beside envcheck's interpreter first, and skip .bat
            return spawn([locate(command), *command[1:]])
        try:
            return spawn(command)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            return spawn(["/bin/sh", locate(command), *command[1:]])  # a script with no shebang, as shells do
    except OSError as error:
        why = "its interpreter is missing" if error.errno == errno.ENOENT else error.strerror
        raise InputError(f"cannot start {command[0]}: {why}") from error


def _given_environment() -> dict[str, str]:
    """In the C locale Python sets LC_CTYPE for itself, which the job must not inherit."""
    variables = dict(os.environ)
    if variables.get("LC_CTYPE") in ("C.UTF-8", "C.utf8", "UTF-8"):
        with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as file:
            given = [entry for entry in file.read().split(b"\0") if entry.startswith(b"LC_CTYPE=")]
            del variables["LC_CTYPE"]
            variables.update(os.fsdecode(entry).partition("=")[::2] for entry in given)
    return variables


def _was_stopped(status: int, received: dict[int, float]) -> bool:
    """A launcher such as torchrun catches the signal, ends its workers and exits with 1."""
    requests = [getattr(signal, name) for name in _REQUESTS_TO_END if hasattr(signal, name)]
    if any(time.monotonic() - at < _TIME_TO_END for number, at in received.items() if number in requests):
        return True
    if sys.platform == "win32":
        return status == _CONTROL_C_EXIT
    number = -status if status < 0 else status - 128  # a shell in between reports 128 + the signal
    return number in (*received, signal.SIGINT, signal.SIGPIPE)


def end_like(status: int) -> int:
    """Die of the job's signal, since a shell treats that unlike any exit status; or return the status to exit with."""
    if sys.platform == "win32":
        return status - 2**32 if status >= 2**31 else status  # Python exits with a signed number
    if status >= 0:
        return status
    import resource

    _flush()
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a dump of envcheck would overwrite the job's
        signal.signal(-status, signal.SIG_DFL)
    os.kill(os.getpid(), -status)
    return 128 - status  # a container's first process cannot kill itself


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()
