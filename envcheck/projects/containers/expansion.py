"""Replace variables and remove quotes, as the shell, a Dockerfile and a Compose file do.

What cannot be known without running something becomes the character `UNKNOWN`, which then travels with the text.
`shlex` does not serve: it forgets which parts of a word were quoted, and those decide where a value is split.
"""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase

from envcheck.privacy.named_values import is_secret_name

UNKNOWN = "\ufffd"
MAX_VALUE_LENGTH = 20_000
MAX_DEPTH = 30

_MAX_MATCHED_LENGTH = 200  # of a value that a pattern is tried on, and of the pattern
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*|[0-9@*#?$!]")
_OPERATION = re.compile(r"([A-Za-z_][A-Za-z0-9_]*|[0-9]+|[@*])(:?[-+=?]|##?|%%?|//?|:|\^\^|,,|$)(.*)", re.DOTALL)
_SLICE = re.compile(r"([0-9]{1,6})(?::([0-9]{1,6}))?")
_FIELD_BREAK = "\0"
# One word that is no switch, version, path, address or requirement, so that nothing in a build is chosen by it.
_OPAQUE_VALUE = re.compile(r"(?![0-9]+\.|[a-z]{1,8}$|[./~])(?!.*(?:://|[=<>]=[0-9]))\S{6,}")
_CLOSERS = {"$(": ")", "${": "}", '"': '"', "`": "`", "(": ")"}


class UnclosedError(ValueError):
    """A quote or a bracket has no end, or they are nested too deeply."""


def hide_secret_value(name: str, value: str) -> str:
    """Return a variable's value, or a placeholder for a secret. Once it stands in a URL or a path, no name shows it."""
    is_secret = is_secret_name(name) and UNKNOWN not in value and _OPAQUE_VALUE.fullmatch(value)
    return "***" if is_secret else value


def skip_quoted(text: str, start: int, depth: int = 0) -> int:
    """Return the offset after the quotation, substitution or single character that starts at `start`."""
    if text[start] == "\\":
        return min(start + 2, len(text))
    if text[start] == "'":
        end = text.find("'", start + 1)
        if end < 0:
            raise UnclosedError
        return end + 1
    opener = text[start : start + 2] if text.startswith(("$(", "${"), start) else text[start]
    if opener not in _CLOSERS:
        return start + 1
    if depth > MAX_DEPTH:
        raise UnclosedError
    special = {'"': "\\$`", "`": "\\", "${": "\\$`\"'"}.get(opener, "\\$`\"'(")
    offset = start + len(opener)
    while offset < len(text):
        if text[offset] == _CLOSERS[opener]:
            return offset + 1
        offset = skip_quoted(text, offset, depth + 1) if text[offset] in special else offset + 1
    raise UnclosedError


class Expander:
    """Expands text with one set of variables."""

    def __init__(
        self,
        find_value: Callable[[str], str | None],
        unset_value: str = "",
        predict_output: Callable[[str], str] | None = None,
    ) -> None:
        self._find_value = find_value  # gives None for a variable that is not set
        self._unset_value = unset_value  # what a plain use of such a variable gives
        self._predict_output = predict_output  # of `$(command)`; without it, that is plain text

    def expand_fields(self, word: str) -> list[str]:
        """Return the arguments that a word of a shell command becomes. A value outside quotes is split at spaces."""
        fields = self._expand(word, splits=True).split(_FIELD_BREAK)
        if fields == [""] and ('"' in word or "'" in word):
            return fields
        return [field for field in fields if field]

    def expand_word(self, word: str) -> str:
        """Return a word with its variables replaced and its quotes removed."""
        return self._expand(word)

    def expand_text(self, text: str) -> str:
        """Return a text with its variables replaced. Quotes in it are ordinary characters."""
        return self._expand(text, is_quoted=True)

    def _expand(self, text: str, *, splits: bool = False, is_quoted: bool = False) -> str:
        """Return the expanded text, or `UNKNOWN` if it grows too long or has an unclosed quote or bracket.

        `splits` puts `_FIELD_BREAK` where a value is to be split. `is_quoted` reads the text as between double quotes.
        """
        parts = []
        length = 0
        offset = 0
        try:
            while offset < len(text):
                part, offset = self._expand_next(text, offset, splits, is_quoted)
                parts.append(part)
                length += len(part)
                if length > MAX_VALUE_LENGTH:
                    return UNKNOWN
        except UnclosedError:
            return UNKNOWN
        return "".join(parts)

    def _expand_next(self, text: str, start: int, splits: bool, is_quoted: bool) -> tuple[str, int]:
        """Return what the piece at `start` becomes, and the offset after it."""
        character = text[start]
        if character == "\\":
            escaped = text[start + 1 : start + 2]
            if is_quoted and escaped not in '$`"\\\n':
                return character, start + 1
            return escaped.strip("\n"), start + 2
        if character in "\"'" and not is_quoted:
            end = skip_quoted(text, start)
            inside = text[start + 1 : end - 1]
            splits_inside = splits and inside == "$@"
            return (inside if character == "'" else self._expand(inside, splits=splits_inside, is_quoted=True)), end
        if character in "$`":
            value, end = self._substitute(text, start)
            return (re.sub(r"\s+", _FIELD_BREAK, value) if splits else value), end
        return character, start + 1

    def _substitute(self, text: str, start: int) -> tuple[str, int]:
        """Return the value of the variable or the command at `start`, and the offset after it."""
        if text.startswith("${", start):
            end = skip_quoted(text, start)
            return self._apply_operation(text[start + 2 : end - 1]), end
        if self._predict_output and text.startswith(("$(", "`"), start):
            end = skip_quoted(text, start)
            return self._predict_output(text[start : end - 1].removeprefix("$")[1:]), end
        name = _NAME.match(text, start + 1) if text[start] == "$" else None
        if name is None:
            return text[start], start + 1
        return self._apply_operation(name[0]), name.end()

    def _apply_operation(self, inside: str) -> str:
        """Return the value of `${inside}`."""
        parsed = _OPERATION.fullmatch(inside)
        if not parsed:
            return UNKNOWN
        name, operator, operand = parsed.groups()
        value = self._find_value(name)
        if value:
            value = hide_secret_value(name, value)
        is_set = bool(value) if operator.startswith(":") else value is not None
        if operator.endswith(("-", "=")):
            return (value or "") if is_set else self._expand(operand)
        if operator.endswith("+"):
            return self._expand(operand) if is_set else ""
        if operator.endswith("?"):  # the user has to supply it
            return value or UNKNOWN
        if value is None:
            return self._unset_value
        return _edit_value(value, operator, self._expand(operand)) if operator else value


def _edit_value(value: str, operator: str, operand: str) -> str:
    """Apply an operator that changes a value: `#`, `%`, `/`, a slice or a change of case."""
    if UNKNOWN in value + operand or max(len(value), len(operand)) > _MAX_MATCHED_LENGTH:
        return UNKNOWN
    if operator in ("^^", ",,"):
        return value.upper() if operator == "^^" else value.lower()
    if operator == ":":
        bounds = _SLICE.fullmatch(operand)
        return value[int(bounds[1]) :][: int(bounds[2] or len(value))] if bounds else UNKNOWN
    if operator.startswith("/"):
        old, _, new = operand.partition("/")
        if not old or re.search(r"[*?\[]|^[#%]", old):
            return UNKNOWN
        return value.replace(old, new, -1 if operator == "//" else 1)
    return _trim_value(value, operator, operand)


def _trim_value(value: str, operator: str, pattern: str) -> str:
    """Remove the start (`#`) or the end (`%`) that matches a pattern. A doubled operator takes the longest."""
    lengths = range(len(value) + 1)
    for length in reversed(lengths) if len(operator) > 1 else lengths:
        if operator.startswith("#") and fnmatchcase(value[:length], pattern):
            return value[length:]
        if operator.startswith("%") and fnmatchcase(value[len(value) - length :], pattern):
            return value[: len(value) - length]
    return value
