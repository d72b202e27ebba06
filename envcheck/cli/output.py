"""Deliver a report: redact it, print it, and write the files that were asked for."""

import contextlib
import os
import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

import click

from envcheck import reports
from envcheck.model.errors import InputError
from envcheck.model.report import Report


class Output:
    def __init__(
        self,
        format: str = "text",
        files: Sequence[str] = (),
        redact: bool = True,
        verbose: bool = False,
        color: bool | None = None,
    ) -> None:
        self.format, self.files, self.redact, self.verbose, self.color = format, tuple(files), redact, verbose, color
        for path in self.files:  # now, not after a job of three days
            reports.format_of(path)
            folder = os.path.dirname(path) or os.curdir
            if os.path.isdir(path):
                raise InputError(f"{path}: this is a folder, not a file")
            if not os.path.isdir(folder):
                raise InputError(f"{path}: the folder {folder} does not exist")

    def protect(self, inputs: Iterable[str | None]) -> None:
        """Refuse to write over a file that the command reads."""
        existing = [path for path in self.files if os.path.exists(path)]
        for source in inputs if existing else ():
            if source and os.path.exists(source) and any(os.path.samefile(source, path) for path in existing):
                raise InputError(f"{source}: -o would overwrite this input; choose another name")

    def emit(self, report: Report, stream: TextIO | None = None, keep_hosts: bool = False) -> int:
        """Returns the exit status."""
        report, stream = self._fit_to_share(report, keep_hosts), stream or sys.stdout
        try:
            if stream is not None:  # None where the descriptor was closed
                show(self._render(report, stream), stream, utf8=self.format != "text")
        finally:
            for path in self.files:
                self._save(report, path)
        return report.exit_status

    def save(self, report: Report, path: str) -> None:
        self._save(self._fit_to_share(report, keep_hosts=False), path)

    def _fit_to_share(self, report: Report, keep_hosts: bool) -> Report:
        if not self.redact:
            return report
        from envcheck.check.identity import identity
        from envcheck.reports.redaction import redact

        return redact(report, identity(), keep_hosts)

    def _render(self, report: Report, stream: TextIO) -> str:
        color = wants_color(stream) if self.color is None else self.color
        unicode = (stream.encoding or "").lower().startswith("utf")
        return reports.render(
            report, self.format, verbose=self.verbose, color=color, unicode=unicode, width=width(stream)
        )

    def _save(self, report: Report, path: str) -> None:
        write_whole(path, reports.render(report, reports.format_of(path), verbose=self.verbose))


def wants_color(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    capable = os.environ.get("TERM") != "dumb" and stream.isatty() and _obeys_escapes(stream)
    return capable or bool(os.environ.get("FORCE_COLOR"))


def _obeys_escapes(terminal: TextIO) -> bool:
    """A Windows console must be asked to, and one from before Windows 10 refuses."""
    if sys.platform == "win32":
        import ctypes
        import msvcrt

        virtual_terminal_processing = 4
        console, mode = ctypes.c_void_p(msvcrt.get_osfhandle(terminal.fileno())), ctypes.c_ulong()
        kernel = ctypes.windll.kernel32
        return bool(
            kernel.GetConsoleMode(console, ctypes.byref(mode))
            and kernel.SetConsoleMode(console, mode.value | virtual_terminal_processing)
        )
    return True


def width(stream: TextIO) -> int:
    try:
        columns = os.get_terminal_size(stream.fileno()).columns
    except (OSError, ValueError):
        columns = 0
    return min(max(columns, 40), 120) if columns else 120


def show(text: str, stream: TextIO, utf8: bool = False) -> None:
    """A reader that has gone away, as `head` does, is no error. Data for programs is UTF-8 whatever the locale."""
    try:
        as_bytes = utf8 and not stream.isatty() and hasattr(stream, "buffer")
        click.echo(text.encode("utf-8", "backslashreplace") if as_bytes else text, stream, nl=False, color=True)
    except OSError as error:
        # What is still buffered would fail again when Python exits.
        with contextlib.suppress(OSError, ValueError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not isinstance(error, BrokenPipeError):
            raise InputError(f"the report cannot be printed: {error.strerror or error}") from error


def write_whole(path: str, text: str) -> None:
    """The file ends up whole, or as it was."""
    target = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(target), f".envcheck-{os.urandom(6).hex()}.part")
    data = text.encode("utf-8", "backslashreplace")
    try:
        if os.path.exists(target) and not os.path.isfile(target):  # a pipe or a device cannot be replaced
            with open(target, "wb") as device:
                device.write(data)
            return
        with open(draft, "xb") as file:
            file.write(data)
        if os.path.exists(target):
            os.chmod(draft, os.stat(target).st_mode)
        os.replace(draft, target)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)
