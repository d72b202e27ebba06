"""The command line. Each command is a module that is imported only when it is called."""

import atexit
import contextlib
import gc
import os
import sys
from importlib import import_module
from typing import NoReturn

import click

from envcheck.model.errors import InputError
from envcheck.model.release import VERSION

COMMANDS = ("run", "explain", "recommend", "compare", "cluster", "codes", "init")
CANNOT, INTERRUPTED = 2, 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in COMMANDS else None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(VERSION, "-V", "--version", message="envcheck %(version)s")
def envcheck() -> None:
    """Find out why GPU training will fail, or run on the CPU, before it starts. Begin with `envcheck run`.

    Exit status: 0 passed or inconclusive, 1 a finding failed the check, 2 envcheck could not do its job.
    """


def main() -> NoReturn:
    # Nearly all that a run allocates lives to its end, so collecting it, on the way or at the exit, is wasted time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    raise SystemExit(_status())


def _status() -> int:
    """click would exit with 1 for these, which here means a finding."""
    try:
        return int(envcheck.main(prog_name="envcheck", standalone_mode=False, windows_expand_args=False) or 0)
    except click.ClickException as error:
        error.show()
    except InputError as error:
        _complain(str(error))
    except (click.Abort, KeyboardInterrupt):
        return INTERRUPTED
    except Exception as error:
        _complain(f"this is a bug in envcheck; please report it: {type(error).__name__}: {error} ({_origin(error)})")
    return CANNOT


def _complain(message: str) -> None:
    from envcheck.reports.style import plain

    with contextlib.suppress(OSError, ValueError):
        click.echo("envcheck: error: " + "\n".join(map(plain, message.split("\n"))), err=True)


def _origin(error: Exception) -> str:
    from traceback import extract_tb

    frames = extract_tb(error.__traceback__)[-3:]
    return " < ".join(f"{'/'.join(frame.filename.split(os.sep)[-2:])}:{frame.lineno}" for frame in reversed(frames))
