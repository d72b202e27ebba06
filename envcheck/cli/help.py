"""Lay out --help: the options in groups, and examples at the end."""

from collections.abc import Mapping
from typing import Any

import click

_OWN_OPTIONS = "Options"  # the heading of those that no group lists
_GROUPS = {
    "A Hugging Face model, in place of a command": "--model --batch-size --length --precision --checkpointing --lora",
    "Another machine, in place of this one": "--target --all-targets --driver --gpu-model",
    "A project's files, in place of what is installed": "--pins --lock --extra --group --build-arg --image",
    "What the job needs": (
        "--gpu --require-gpu --framework --import --min-gpus --min-vram --min-free-vram --dtype --builds-extensions"
    ),
    "Configuration": "--config --ignore --matrices",
    "Output": "--format --output --verbose --no-redact --no-snapshot --color",
    "Exit status": "--fail-on --strict",
}
_HEADING_BY_FLAG = {flag: heading for heading, flags in _GROUPS.items() for flag in flags.split()}


class CommandWithExamples(click.Command):
    """A command whose help groups its options. `examples` maps a purpose to the words after `envcheck`."""

    def __init__(self, *arguments: Any, examples: Mapping[str, str], **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.examples = examples

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the options under the headings of `_GROUPS`, after those that no group lists."""
        rows: dict[str, list[tuple[str, str]]] = {heading: [] for heading in (_OWN_OPTIONS, *_GROUPS)}
        for parameter in self.get_params(ctx):
            record = parameter.get_help_record(ctx)
            if record and isinstance(parameter, click.Option):
                heading = _HEADING_BY_FLAG.get(max(parameter.opts, key=len), _OWN_OPTIONS)
                rows[heading].append((record[0], parameter.help or ""))  # click would add "[0<x<=86400]"
        for heading, group in rows.items():
            if group:
                with formatter.section(heading):
                    formatter.write_dl(group, col_max=24)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_examples(self.examples, formatter)


def write_examples(examples: Mapping[str, str], formatter: click.HelpFormatter) -> None:
    """Write each example below its purpose. A command is never wrapped, so that it can be copied."""
    with formatter.section("Examples"):
        for purpose, words in examples.items():
            formatter.write_text(f"{purpose}:")
            formatter.write(f"    envcheck {words}\n")
