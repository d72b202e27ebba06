"""A report in each of its formats. Pure: nothing here looks at the machine."""

import os
from importlib import import_module

from envcheck.model.errors import InputError
from envcheck.model.report import Report

FORMATS = ("text", "json", "markdown", "junit", "github")

_EXTENSIONS = {
    ".txt": "text",
    ".log": "text",
    ".json": "json",
    ".md": "markdown",
    ".markdown": "markdown",
    ".xml": "junit",
}


def render(
    report: Report, format: str, *, verbose: bool = False, color: bool = False, unicode: bool = True, width: int = 100
) -> str:
    """One of FORMATS, or "html" for notebooks. The options are the terminal's; the other formats have one form."""
    if format == "text":
        from envcheck.reports import terminal
        from envcheck.reports.style import Style

        return terminal.render(report, Style(verbose, color, unicode, width))
    if format not in (*FORMATS, "html"):
        raise InputError(f"{format!r} is not a format; choose from {', '.join(FORMATS)}")
    text: str = import_module(f"{__name__}.{'saved' if format == 'json' else format}").render(report)
    return text


def format_of(path: str | os.PathLike[str]) -> str:
    format = _EXTENSIONS.get(os.path.splitext(path)[1].lower())
    if not format:
        raise InputError(f"{path}: the extension names no format; use .md, .json, .xml (JUnit) or .txt")
    return format
