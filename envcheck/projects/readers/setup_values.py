"""The values that the reading of setup.py works with, and the pure functions that it knows. Nothing here runs code."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec import Struct

from envcheck.host.files import read_text
from envcheck.model.errors import InputError
from envcheck.model.findings import Location
from envcheck.projects.readers.declared import MAX_MANIFEST_BYTES
from envcheck.projects.readers.requirements import split_lines

MAX_ITEMS = 10_000  # of one list, and the characters of one text that is put together

_REQUIREMENTS_FILE = re.compile(r"(?i)(\.(txt|in|pip|lock)|requirements)$")
_OTHER_TEXT_FILE = re.compile(r"(?i)(readme|version|licen[cs]e|change|history)[^/]*$")


class Text(str):
    """A string that knows where it was written."""

    __slots__ = ("where",)
    where: Location


class Unknown(Struct, frozen=True):
    """A value that only running the file could give."""

    line: int


class CannotFollow(Exception):
    """An operation has no answer for these values."""


def make_text(value: str, where: Location) -> Text:
    text = Text(value)
    text.where = where
    return text


def is_known(value: object) -> bool:
    """Tell whether a value is known, and with it all that it directly holds."""
    if isinstance(value, dict):
        return not any(isinstance(item, Unknown) for item in (*value, *value.values()))
    return not any(isinstance(item, Unknown) for item in (value if isinstance(value, list) else [value]))


def list_items(value: object) -> list[Any]:
    """Return what a loop over a value would meet. For an unknown value that is the value itself, as a marker."""
    if isinstance(value, list | dict):
        return list(value)
    if isinstance(value, Unknown):
        return [value]
    raise CannotFollow


def read_requirements_file(folder: str, name: object) -> list[Text] | None:
    """Return the lines of the requirements file that a value names, or None if it names none."""
    if not isinstance(name, str) or not _REQUIREMENTS_FILE.search(name) or _OTHER_TEXT_FILE.search(name):
        return None
    # Helper functions often put the folder of such files in front.
    candidates = (os.path.join(folder, inner, name.lstrip("/")) for inner in ("", "requirements"))
    path = next((os.path.normpath(path) for path in candidates if os.path.isfile(path)), None)
    if path is None:
        return None
    try:
        return [make_text(text, where) for where, text in split_lines(path, read_text(path, MAX_MANIFEST_BYTES))]
    except InputError:
        return None


def _join_path(*parts: object) -> str:
    """Join the parts of a path. An unknown first part is taken for the project's folder."""
    known = parts[1:] if parts and isinstance(parts[0], Unknown) else parts
    return posixpath.join("", *_require_texts(known))


def _require_texts(values: Iterable[object]) -> list[str]:
    texts = list(values)
    if not all(isinstance(text, str) for text in texts):
        raise CannotFollow
    return [str(text) for text in texts]


def _flatten_lists(lists: Iterable[object]) -> list[Any]:
    flat: list[Any] = []
    for inner in lists:
        flat += list_items(inner)
        if len(flat) > MAX_ITEMS:
            raise CannotFollow
    return flat


def _keep_value(value: object = "", *_: object) -> object:
    return value


def _copy_items(value: object = None, *_: object) -> list[Any]:
    return [] if value is None else list_items(value)


def _get_unset_variable(name: object, default: object = None) -> object:
    return default


# By the last part of their name. They take the values of the positional arguments.
FUNCTIONS: dict[str, Callable[..., object]] = {
    "dirname": lambda path: posixpath.dirname(*_require_texts([path])),
    "sum": lambda lists, start: _flatten_lists([start, *list_items(lists)]),
    "chain": lambda *lists: _flatten_lists(lists),
    "from_iterable": lambda lists: _flatten_lists(list_items(lists)),
    "filter": lambda test, items: list_items(items),
    "getenv": _get_unset_variable,
}
FUNCTIONS.update(dict.fromkeys(("list", "tuple", "set", "frozenset", "sorted"), _copy_items))
FUNCTIONS.update(
    dict.fromkeys(("str", "abspath", "realpath", "normpath", "deepcopy", "parse_requirements"), _keep_value)
)
FUNCTIONS.update(dict.fromkeys(("join", "Path", "PurePath", "getcwd", "cwd"), _join_path))

# A requirements file is read at once into its clean lines, so these steps on the way there leave it as it is.
_LIST_KEEPERS = ("read", "readlines", "splitlines", "split", "strip", "rstrip", "decode", "copy")
_TEXT_KEEPERS = ("resolve", "absolute", "as_posix", "decode")
_TEXT_METHODS = (
    "strip",
    "lstrip",
    "rstrip",
    "lower",
    "upper",
    "split",
    "splitlines",
    "partition",
    "startswith",
    "endswith",
)


def call_method(owner: object, name: str, arguments: Sequence[Any]) -> object:
    """Return what a method of a text, a list or a dict gives, if it is one that changes nothing."""
    if isinstance(owner, str):
        return _call_text_method(owner, name, arguments)
    if isinstance(owner, list) and name in _LIST_KEEPERS:
        return list(owner)
    if isinstance(owner, list) and name == "union":
        return _flatten_lists([owner, *arguments])
    if isinstance(owner, dict):
        return _call_dict_method(owner, name, arguments)
    raise CannotFollow


def _call_text_method(owner: str, name: str, arguments: Sequence[Any]) -> object:
    """Return what a method of a string or a path gives, or raise CannotFollow. Paths are strings here."""
    if name in _TEXT_KEEPERS:
        return owner
    if name == "joinpath":
        return _join_path(owner, *arguments)
    if name == "with_name":
        return _join_path(posixpath.dirname(owner), *arguments)
    if name == "format":
        return fill_template(owner, "{}", arguments)
    if name not in _TEXT_METHODS:
        raise CannotFollow
    # A tuple in the file is a list here.
    result = getattr(str, name)(owner, *(tuple(item) if isinstance(item, list) else item for item in arguments))
    if isinstance(result, list | tuple):
        return [_place_like(part, owner) for part in result]
    return _place_like(result, owner) if isinstance(result, str) else result


def _call_dict_method(owner: dict[Any, Any], name: str, arguments: Sequence[Any]) -> object:
    if name == "get":
        return owner.get(*arguments)
    views = {"keys": list(owner), "values": list(owner.values()), "items": [list(item) for item in owner.items()]}
    if name in views:
        return views[name]
    if name == "copy":
        return dict(owner)
    raise CannotFollow


def fill_template(template: str, gap: str, values: Sequence[object]) -> str:
    """Put texts into the plain gaps of a template: "{}" or "%s"."""
    pieces = template.split(gap)
    return "".join(piece + value for piece, value in zip(pieces, [*_require_texts(values), ""], strict=True))


def _place_like(value: str, model: str) -> str:
    return make_text(value, model.where) if isinstance(model, Text) else value


def combine_values(left: object, operator: str, right: object) -> object:
    """Return the result of `+`, `|`, `/` or `%`, named as in `ast`."""
    if operator == "Div":
        return _join_path(left, right)
    if operator == "Mod" and isinstance(left, str):
        return fill_template(left, "%s", right if isinstance(right, list) else [right])
    if operator not in ("Add", "BitOr"):
        raise CannotFollow
    if isinstance(left, dict) and isinstance(right, dict):
        return left | right
    if isinstance(left, list) or isinstance(right, list):
        return _flatten_lists([left, right])
    return "".join(_require_texts([left, right]))
