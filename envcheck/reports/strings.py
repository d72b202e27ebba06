"""Collect and replace the strings of a report, whatever fields the model gains.

A string is either a keyword or free text. A keyword stands in a field whose type is a `Literal`, an enum, or marked
with `model.codes.KEYWORD`. Code decides by it, so it must not change. Parts that machines share are visited once.
"""

from collections.abc import Iterable, Iterator
from enum import EnumMeta
from functools import cache
from itertools import repeat
from typing import Any, Literal, TypeVar, cast, get_args, get_origin

from msgspec import Struct
from msgspec.structs import astuple

from envcheck.model.codes import KEYWORD
from envcheck.model.facts import Fact

T = TypeVar("T")

_NUMBERS = (int, float)
# A value, and whether the field that it stands in is one for keywords.
_Child = tuple[Any, bool]


def collect_strings(root: object) -> tuple[list[str], list[str]]:
    """Return the distinct free texts and the distinct keywords, each in a fixed order."""
    texts: dict[str, None] = {}
    keywords: dict[str, None] = {}
    seen: set[tuple[int, bool]] = set()

    def visit(children: Iterable[_Child]) -> None:
        for value, is_keyword in children:
            if isinstance(value, str):
                (keywords if is_keyword else texts)[value] = None
            elif value and not isinstance(value, _NUMBERS) and (id(value), is_keyword) not in seen:
                seen.add((id(value), is_keyword))
                visit(_list_children(value, is_keyword))

    visit([(root, False)])
    return list(texts), list(keywords)


def replace_strings(root: T, changes: dict[str, str], *, in_keywords: bool = False) -> T:
    """Return a copy in which whole free texts are exchanged. What holds none of them is shared with the original."""
    if not changes:
        return root
    done: dict[tuple[int, bool], Any] = {}

    def visit(value: Any, is_keyword: bool) -> Any:
        if isinstance(value, str):
            return value if is_keyword and not in_keywords else changes.get(value, value)
        if not value or isinstance(value, _NUMBERS):
            return value
        key = (id(value), is_keyword)
        if key not in done:
            children = list(_list_children(value, is_keyword))
            old = [child for child, _ in children]
            new = [visit(child, flag) if child else child for child, flag in children]  # most fields are empty
            done[key] = value if new == old else _replace_children(value, new)
        return done[key]

    return cast(T, visit(root, False))


def make_all_encodable(root: T) -> T:
    """Return a copy in which every string has passed through `make_encodable`."""
    texts, keywords = collect_strings(root)
    changes = {text: make_encodable(text) for text in texts + keywords if not text.isascii()}
    return replace_strings(root, changes, in_keywords=True)


def make_encodable(text: str) -> str:
    """Spell out the bytes of a file name that is not UTF-8, which Python carries as lone surrogates."""
    if text.isascii():
        return text
    try:
        return text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    except UnicodeEncodeError:
        return text.encode("utf-8", "backslashreplace").decode()


@cache
def list_literals(annotation: Any) -> frozenset[str]:
    """Return every string that a `Literal` allows, anywhere in a type or in the fields of its structs."""
    if get_origin(annotation) is Literal:
        return frozenset(value for value in get_args(annotation) if isinstance(value, str))
    inner = get_args(annotation)
    if isinstance(annotation, type(Struct)):
        inner = _list_field_types(annotation)
    elif get_origin(annotation) is Fact:
        inner += _list_field_types(Fact)
    return frozenset().union(*(list_literals(each) for each in inner if each is not KEYWORD))


def _list_children(container: Any, is_keyword: bool) -> Iterator[_Child]:
    """List what a struct, dict or tuple holds.

    In a field for keywords, these are the keywords: the value of a fact, the keys of a dict, the items of a tuple.
    """
    if isinstance(container, Struct):
        return zip(astuple(container), _flag_keyword_fields(type(container), is_keyword), strict=True)
    if isinstance(container, dict):
        keys = [(key, is_keyword) for key in container]
        values = [(value, False) for value in container.values()]
        return iter(keys + values)
    return zip(container, repeat(is_keyword))


def _replace_children(container: Any, children: list[Any]) -> Any:
    """Make a container of the same kind from new children, in the order of `_list_children`."""
    if isinstance(container, Struct):
        return type(container)(**dict(zip(container.__struct_fields__, children, strict=True)))
    if isinstance(container, dict):
        return dict(zip(children[: len(container)], children[len(container) :], strict=True))
    return tuple(children)


@cache
def _flag_keyword_fields(struct: type[Struct], is_keyword: bool) -> tuple[bool, ...]:
    """Tell for each field of a struct whether it is one for keywords. `is_keyword` makes a fact's value one."""
    flags = dict(zip(struct.__struct_fields__, map(_is_keyword_type, _list_field_types(struct)), strict=True))
    if struct is Fact:
        flags["value"] = is_keyword
    return tuple(flags.values())


@cache
def _list_field_types(struct: type[Struct]) -> tuple[Any, ...]:
    """Return the type of each field, as it is written. `msgspec.structs.fields` resolves them, which is slow."""
    types: dict[str, Any] = {}
    for base in reversed(struct.__mro__):
        types |= getattr(base, "__annotations__", {})
    return tuple(types[name] for name in struct.__struct_fields__)


@cache
def _is_keyword_type(annotation: Any) -> bool:
    """Tell whether a type is a keyword's, or wraps one, as `Fact[Code]` and `tuple[Code, ...]` do."""
    if annotation is KEYWORD or get_origin(annotation) is Literal or isinstance(annotation, EnumMeta):
        return True
    return any(map(_is_keyword_type, get_args(annotation)))
