"""Where and how a command will run, as far as its words have been followed."""

import os
import shutil
import sys

from msgspec import Struct
from msgspec.structs import replace


class Launch(Struct, frozen=True):
    environ: dict[str, str]
    folder: str  # the working one
    deadline: float = 0  # for reading scripts, a moment of `time.monotonic()`
    scripts: tuple[str, ...] = ()  # those being read
    python: str | None = None  # None: whichever a plain `envcheck run` would take
    through: str = ""  # what led to it: "the shebang of torchrun"
    doubt: str = ""  # why it is a guess
    hidden: str = ""  # why the packages cannot be known before the command runs
    elsewhere: str = ""  # the launcher that takes it to another machine or a container

    def path(self, word: str) -> str:
        return os.path.normpath(os.path.join(self.folder, word))

    def find(self, word: str) -> str | None:
        """The program that this word starts. Links are kept, since resolving one leaves a virtual environment."""
        if "\0" in word or not word:
            return None
        if os.path.dirname(word):
            endings = ("", ".exe", ".bat", ".cmd") if sys.platform == "win32" else ("",)
            return next(filter(None, (shutil.which(self.path(word) + ending) for ending in endings)), None)
        folders = self.environ.get("PATH", os.defpath).split(os.pathsep)
        return shutil.which(word, path=os.pathsep.join(map(self.path, folders)))

    def setting(self, **variables: str) -> "Launch":
        return replace(self, environ=self.environ | variables)

    def activated(self, prefix: str, variable: str, through: str) -> "Launch":
        folders = [prefix, os.path.join(prefix, "Scripts")] if sys.platform == "win32" else [f"{prefix}/bin"]
        if sys.platform == "win32" and variable == "CONDA_PREFIX":
            folders.append(os.path.join(prefix, "Library", "bin"))
        search = os.pathsep.join([*folders, self.environ.get("PATH", os.defpath)])
        others = {name: value for name, value in self.environ.items() if name != "VIRTUAL_ENV"}
        return replace(self, environ=others | {"PATH": search, variable: prefix}, through=through)


def program_name(word: str) -> str:
    """ "python" of "C:\\py\\Python.EXE"."""
    name = os.path.basename(word).lower()
    stem, extension = os.path.splitext(name)
    return stem if extension in (".exe", ".bat", ".cmd") else name


def split_options(words: list[str], with_value: frozenset[str]) -> tuple[dict[str, str], list[str]]:
    """A launcher's leading options, and the command after them."""
    options: dict[str, str] = {}
    at = 0
    while at < len(words) and words[at].startswith("-"):
        name, equals, value = words[at].partition("=")
        at += 1
        if name == "--":
            break
        if name in with_value and not equals and at < len(words):
            value, at = words[at], at + 1
        elif name[:2] in with_value and len(name) > 2:  # -nml
            name, value = name[:2], words[at - 1][2:]
        options[name] = value
    return options, words[at:]


def peek(path: str, size: int = 65536, from_end: bool = False) -> bytes:
    """Part of a regular file, and nothing of one that is unreadable or would block."""
    try:
        if not os.path.isfile(path):
            return b""
        with open(path, "rb") as file:
            file.seek(max(0, os.path.getsize(path) - size) if from_end else 0)
            return file.read(size)
    except (OSError, ValueError):
        return b""
