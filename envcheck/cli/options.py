"""The groups of options that several commands share. Each hands its command one ready object."""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from envcheck.check import settings
from envcheck.cli.output import Output
from envcheck.reports import FORMATS

Command = Callable[..., Any]


def _with(function: Command, *options: Callable[[Command], Command]) -> Command:
    for option in reversed(options):
        function = option(function)
    return function


def _choice(*words: str) -> click.Choice[str]:
    return click.Choice(words, case_sensitive=False)


def rule_options(function: Command) -> Command:
    """Passes `settings`. It also reads --fail-on, --strict and --python where the command has them."""

    @wraps(function)
    def with_settings(**arguments: Any) -> Any:
        parsed = click.get_current_context().params
        flags = {key: arguments.pop(key.replace("-", "_")) for key in _RULE_KEYS}
        flags |= {key: parsed.get(key.replace("-", "_")) for key in ("fail-on", "strict", "python")}
        if arguments.pop("require_gpu"):
            if flags["gpu"] not in (None, "required"):
                raise click.UsageError(f"--require-gpu contradicts --gpu {flags['gpu']}")
            flags["gpu"] = "required"
        given = {key: value for key, value in flags.items() if value not in (None, ())}
        for sentence in settings.misspelt_variables(os.environ):
            click.echo(f"envcheck: warning: {sentence}", err=True)
        chosen = settings.load(given, arguments.pop("config"), local=not parsed.get("replay"))
        return function(settings=chosen, **arguments)

    return _with(
        with_settings,
        click.option("--gpu", type=_choice("auto", "required", "none"), help="Whether the job needs a GPU (auto)."),
        click.option("--require-gpu", is_flag=True, help="Short for --gpu required."),
        click.option(
            "--framework", "frameworks", metavar="NAME", multiple=True, help="Need this one; others are info."
        ),
        click.option("--min-gpus", metavar="N", help="Need this many visible GPUs."),
        click.option("--min-vram", metavar="SIZE", help="Need this much memory on each GPU, as in 11GB."),
        click.option("--min-free-vram", metavar="SIZE", help="Need this much free on each GPU, as in 8GiB."),
        click.option("--dtype", "dtypes", metavar="NAME", multiple=True, help="Need this data type, as in bf16."),
        click.option("--builds-extensions", is_flag=True, default=None, help="Check nvcc and the host compiler too."),
        click.option("--ignore", metavar="CODE", multiple=True, help="Waive findings with this code."),
        click.option("--config", metavar="FILE", help="Use this configuration in place of the nearest one."),
        click.option("--matrices", metavar="DIR", multiple=True, help="Add or override rows of the matrices."),
    )


_RULE_KEYS = (
    "gpu",
    "frameworks",
    "min-gpus",
    "min-vram",
    "min-free-vram",
    "dtypes",
    "builds-extensions",
    "ignore",
    "matrices",
)


def report_options(function: Command) -> Command:
    """Passes `output`."""

    @wraps(function)
    def with_output(**arguments: Any) -> Any:
        del arguments["fail_on"], arguments["strict"]  # they are needs, so `rule_options` takes them
        chosen = {name: arguments.pop(name) for name in ("format", "files", "redact", "verbose", "color")}
        return function(output=Output(**chosen), **arguments)

    return _with(
        with_output,
        click.option("--format", type=_choice(*FORMATS), default="text", help="The form of standard output (text)."),
        click.option(
            "-o", "--output", "files", metavar="FILE", multiple=True, help="Also write a .md, .json, .xml, .txt."
        ),
        click.option("--fail-on", type=_choice("error", "warning", "never"), help="What gives exit status 1 (error)."),
        click.option(
            "--strict", is_flag=True, default=None, help="Also fail when inconclusive, or a check was skipped."
        ),
        click.option("--no-redact", "redact", flag_value=False, default=True, help="Keep names, folders and UUIDs."),
        click.option("--color/--no-color", default=None, help="Colour the text, or do not (on a terminal)."),
        click.option("-v", "--verbose", is_flag=True, help="List every check and every library."),
    )


def target_options(function: Command) -> Command:
    """Passes `targets`, `driver` and `gpu_models`."""
    return _with(
        function,
        click.option("--target", "targets", metavar="NAME|REPORT", multiple=True, help="Judge for that machine."),
        click.option("--driver", metavar="VERSION", help="Judge for a machine with this driver."),
        click.option("--gpu-model", "gpu_models", metavar="NAME", multiple=True, help="Judge for this kind of GPU."),
    )
