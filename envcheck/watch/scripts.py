"""Read a shell script far enough to see what it starts, and in what environment. Nothing is run."""

import os
import re
import shlex
from collections.abc import Iterator

from msgspec.structs import replace

from envcheck.watch import managers
from envcheck.watch.launch import Launch, program_name

ASSIGNMENT = re.compile(r"[A-Za-z_][A-Za-z0-9_]*=")

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::-([^${}]*))?\})")
_DECISIVE = re.compile(r"PATH|PYTHONPATH|PYTHONHOME|LD_\w+|CUDA_\w+")
_UNKNOWN = "$?"  # stands for a value that only running the script would give
_OPENERS = ("if", "case", "for", "while", "until")
_CLOSERS = ("fi", "esac", "done")
_FILLERS = ("then", "else", "elif", "do", "{", "}", "!", "exec", "command", "call")
_CHANGES_ANYTHING = ("source", ".", "eval", "module", "ml", "spack", "workon", "pyenv")
_HARMLESS = ("conda.sh", "mamba.sh", "shell.bash hook", "shell hook")  # they only define `conda activate`


def commands(text: str, launch: Launch) -> Iterator[tuple[list[str], Launch]]:
    """Each command that is not about the environment, with the environment at that point."""
    depth = 0
    for words in _simple_commands(text):
        depth += (words[0] in _OPENERS) - (words[0] in _CLOSERS)
        while words and words[0] in _FILLERS + _OPENERS + _CLOSERS:
            words = words[1:]
        words = [_expand(word, launch) for word in words]
        changed = _apply(words, launch) if words else launch
        if changed is None:
            yield words, launch
        elif depth > 0 and _decisive(changed) != _decisive(launch):
            launch = replace(launch, hidden="the script changes the environment under a condition")
        else:
            launch = changed


def assign(words: list[str], launch: Launch, literal: bool = False) -> tuple[list[str], Launch]:
    """Take the leading NAME=value words."""
    for at, word in enumerate(words):
        if not ASSIGNMENT.match(word):
            return words[at:], launch
        name, _, value = word.partition("=")
        if not literal and ("$" in value or "`" in value):
            if _DECISIVE.fullmatch(name):
                launch = replace(launch, hidden=f"the script works out {name} as it runs")
                continue
            value = _UNKNOWN
        launch = replace(launch, environ=launch.environ | {name: value})
    return [], launch


def _simple_commands(text: str) -> Iterator[list[str]]:
    for line in text.replace("\r\n", "\n").replace("\\\n", " ").split("\n"):
        lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|()")
        lexer.whitespace_split = True
        words: list[str] = []
        try:
            for word in [*lexer, ";"]:
                if not word or word.strip(";&|()"):
                    words.append(word)
                elif words:
                    yield words
                    words = []
        except ValueError:  # a quotation that goes on in the next line
            continue


def _expand(word: str, launch: Launch) -> str:
    word = _VARIABLE.sub(lambda found: _value(found, launch), word)[:32768]
    return re.sub(r"(^|=)~(?=/)", lambda found: found[1] + launch.environ.get("HOME", "~"), word, count=1)


def _value(found: re.Match[str], launch: Launch) -> str:
    name = found[1] or found[2]
    return _UNKNOWN if name.isdecimal() else launch.environ.get(name) or found[3] or ""


def _apply(words: list[str], launch: Launch) -> Launch | None:
    """The environment after a command that changes it, and None for any other command."""
    name, arguments = program_name(words[0]), words[1:]
    if name == "export":
        return assign([word for word in arguments if ASSIGNMENT.match(word)], launch)[1]
    if all(map(ASSIGNMENT.match, words)):
        return assign(words, launch)[1]
    if name == "unset":
        return replace(launch, environ={key: value for key, value in launch.environ.items() if key not in arguments})
    if name == "cd":
        return replace(launch, folder=launch.path(arguments[-1])) if arguments and "$" not in arguments[-1] else launch
    if name in (*managers.CONDAS, "source", ".") and arguments[:1] == ["activate"]:
        return managers.activate_conda(name if name in managers.CONDAS else "conda", [*arguments, "base"][1], launch)
    if name not in _CHANGES_ANYTHING:
        return None
    if arguments and os.path.basename(arguments[0]) == "activate":
        prefix = os.path.dirname(os.path.dirname(launch.path(arguments[0])))
        if os.path.isfile(os.path.join(prefix, "pyvenv.cfg")):
            return launch.activated(prefix, "VIRTUAL_ENV", arguments[0])
    if any(mark in " ".join(arguments) for mark in _HARMLESS):
        return launch
    return replace(launch, hidden=f"the script runs `{name}`, which may change the environment")


def _decisive(launch: Launch) -> tuple[str, dict[str, str]]:
    return launch.hidden, {name: value for name, value in launch.environ.items() if _DECISIVE.fullmatch(name)}
