"""Reading a machine that may be broken. Nothing here raises, or waits on a FIFO."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping

WINDOWS = sys.platform == "win32"


def names(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


def working_folder() -> str:
    try:
        return os.getcwd()
    except OSError:  # it was deleted
        return ""


def settings(text: str, separator: str = "=") -> dict[str, str]:
    pairs = (line.partition(separator) for line in text.splitlines())
    return {key.strip(): value.strip() for key, found, value in pairs if found}


def same_path(one: str, other: str) -> bool:
    return os.path.normcase(os.path.realpath(one)) == os.path.normcase(os.path.realpath(other))


def is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def programs(wanted: Iterable[str], environ: Mapping[str, str]) -> Iterator[str]:
    """Each match on PATH, folder by folder. Relative entries are left out: they mean the working folder."""
    endings = (".exe", ".bat", ".cmd", "") if WINDOWS else ("",)
    files = [name + ending for name in wanted for ending in endings if ending or not WINDOWS or name.endswith(".exe")]
    for entry in environ.get("PATH", os.defpath).split(os.pathsep):
        folder = entry.strip('"') if WINDOWS else entry
        if os.path.isabs(folder):
            yield from filter(is_program, (os.path.join(folder, file) for file in files))


def which(name: str, environ: Mapping[str, str]) -> str | None:
    return next(programs([name], environ), None)
