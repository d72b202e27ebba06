"""Reach every string of a report, whatever fields the model gains. Parts that machines share are visited once."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from msgspec import Struct
from msgspec.structs import astuple

T = TypeVar("T")


def collect(root: object) -> list[str]:
    """Each distinct string, in a fixed order."""
    found: dict[str, None] = {}
    seen: set[int] = set()

    def visit(children: Any) -> None:
        for child in children:
            if isinstance(child, str):
                found[child] = None
            elif child and not isinstance(child, int | float) and id(child) not in seen:
                seen.add(id(child))
                visit(_children(child))

    visit([root])
    return list(found)


def substitute(root: T, changes: dict[str, str]) -> T:
    """A copy with whole strings exchanged. What holds none of them is shared with the original."""
    done: dict[int, Any] = {}

    def visit(value: Any) -> Any:
        if isinstance(value, str):
            return changes.get(value, value)
        if not value or isinstance(value, int | float):
            return value
        if id(value) not in done:
            old = _children(value)
            new = tuple(map(visit, old))
            done[id(value)] = value if new == old else _rebuild(value, new)
        return done[id(value)]

    return cast(T, visit(root)) if changes else root


def rewrite(root: T, change: Callable[[str], str]) -> T:
    return substitute(root, {text: new for text in collect(root) if (new := change(text)) != text})


def encodable(text: str) -> str:
    """Spell out the bytes of a file name that is not UTF-8, which Python carries as lone surrogates."""
    if text.isascii():
        return text
    try:
        return text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    except UnicodeEncodeError:
        return text.encode("utf-8", "backslashreplace").decode()


def _children(value: Any) -> tuple[Any, ...]:
    if isinstance(value, Struct):
        return astuple(value)
    return (*value, *value.values()) if isinstance(value, dict) else tuple(value)


def _rebuild(model: Any, children: tuple[Any, ...]) -> Any:
    if isinstance(model, Struct):
        return type(model)(**dict(zip(model.__struct_fields__, children, strict=True)))
    if isinstance(model, dict):
        return dict(zip(children[: len(model)], children[len(model) :], strict=True))
    return children
