"""Predict the few commands whose result a recipe's text decides: tests, and filters such as `cut` and `tr`."""

import operator
import re
from collections.abc import Callable
from fnmatch import fnmatchcase

from envcheck.projects.containers.command import Invocation
from envcheck.projects.containers.expansion import UNKNOWN

DOCKER_ARCHES = {"x86_64": "amd64", "aarch64": "arm64"}

_MAX_PATTERN_LENGTH = 200
_COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    "-eq": operator.eq, "-ne": operator.ne, "-lt": operator.lt, "-le": operator.le, "-gt": operator.gt,
    "-ge": operator.ge,
}  # fmt: skip
_PLAIN_SUBSTITUTION = re.compile(r"s/((?:[\w-]|\\\.)+)/([\w.-]*)/(g?)")


def negate(truth: bool | None) -> bool | None:
    return None if truth is None else not truth


def join_truths(one: bool | None, other: bool | None, *, needs_both: bool) -> bool | None:
    """Return "one and other", or "one or other", where None stands for a truth that is not known."""
    decisive = not needs_both
    if decisive in (one, other):
        return decisive
    return None if None in (one, other) else needs_both


def matches_pattern(text: str, pattern: str) -> bool | None:
    if pattern == "*":
        return True
    if UNKNOWN in text + pattern or len(pattern) > _MAX_PATTERN_LENGTH:
        return None
    return fnmatchcase(text, pattern)


def evaluate_test(command: Invocation) -> bool | None:
    """Return the result of `test`, `[` or `[[`, or None if it cannot be told."""
    words = command.texts[1:] if command.program == "test" else command.texts[1:-1]
    alternatives: bool | None = False
    for alternative in _split_at(words, "-o", "||"):
        truth: bool | None = True
        for part in _split_at(alternative, "-a", "&&"):
            is_negated = part[:1] == ["!"]
            result = _evaluate_part(part[1:] if is_negated else part, command)
            truth = join_truths(truth, negate(result) if is_negated else result, needs_both=True)
        alternatives = join_truths(alternatives, truth, needs_both=False)
    return alternatives


def _split_at(words: list[str], *separators: str) -> list[list[str]]:
    parts: list[list[str]] = [[]]
    for word in words:
        if word in separators:
            parts.append([])
        else:
            parts[-1].append(word)
    return parts


def _evaluate_part(words: list[str], command: Invocation) -> bool | None:
    """Return the result of one test, such as `-n X` or `A = B`, or None if it cannot be told."""
    if any(UNKNOWN in word for word in words):
        return None
    match words:
        case ["-z", *value]:
            return not any(value)
        case ["-n", value] | [value]:
            return bool(value)
        case ["-f" | "-e" | "-s", path]:
            return True if command.stage.files.find_origin(command.make_path(path)) else None
        case [left, "=" | "==" | "!=" as sign, right]:
            is_equal = matches_pattern(left, right) if command.program == "[[" else left == right
            return negate(is_equal) if sign == "!=" else is_equal
        case [left, sign, right] if sign in _COMPARISONS and re.fullmatch("[0-9]{1,9} [0-9]{1,9}", f"{left} {right}"):
            return _COMPARISONS[sign](int(left), int(right))
        case ["=" | "==", _]:  # a variable without quotes was empty, which is an error of the test
            return False
    return None


def predict_output(command: Invocation, piped: str) -> str:
    """Return what a command prints when it is given a text, without the last newline. Most give `UNKNOWN`."""
    arch = command.stage.recipe.platform.arch
    match [command.program, *command.texts[1:]]:
        case ["echo", "-n" | "-e", *words] | ["echo", *words]:
            return " ".join(words).replace("\\n", "\n")
        case ["printf", text] if "%" not in text:
            return text.replace("\\n", "\n")
        case ["uname", "-m"] | ["arch"]:
            return arch
        case ["dpkg", "--print-architecture"]:
            return DOCKER_ARCHES.get(arch, UNKNOWN)
        case ["pwd"]:
            return command.folder
    return UNKNOWN if UNKNOWN in piped else _predict_filter(command, piped)


def _predict_filter(command: Invocation, piped: str) -> str:
    """Return what a simple `cat`, `tr`, `sed` or `cut` makes of the piped text. Anything else gives `UNKNOWN`."""
    match [command.program, *command.texts[1:]]:
        case ["cat"]:
            return piped
        case ["tr", "-d", characters]:
            return _delete_characters(characters, piped)
        case ["tr", old, new] if len(old) == len(new) == 1:
            return piped.replace(old, new)
        case ["sed", script] if found := _PLAIN_SUBSTITUTION.fullmatch(script):
            return piped.replace(found[1].replace("\\", ""), found[2], -1 if found[3] else 1)
        case ["cut", *_]:
            return _cut_fields(command, piped)
    return UNKNOWN


def _delete_characters(written: str, piped: str) -> str:
    """Return what `tr -d` leaves of a text. A range, a class or an unusual escape gives `UNKNOWN`."""
    characters = written.replace(r"\n", "\n").replace(r"\r", "\r").replace(r"\t", "\t")
    is_range = "-" in characters[1:-1]
    if is_range or "[" in characters or "\\" in characters:
        return UNKNOWN
    return piped.translate(dict.fromkeys(map(ord, characters)))


def _cut_fields(command: Invocation, piped: str) -> str:
    options = command.parse_options(("-d", "-f"))
    delimiter = options.get("-d")
    wanted = re.fullmatch(r"([1-9])(?:-([1-9])|(?<=1),(2))?", options.get("-f"))
    if len(delimiter) != 1 or not wanted or options.operands:
        return UNKNOWN
    if delimiter not in piped:
        return piped
    last = int(wanted[2] or wanted[3] or wanted[1])
    return delimiter.join(piped.split(delimiter)[int(wanted[1]) - 1 : last])
