"""Keep one copy of whatever many snapshots have in common."""

from typing import Any, TypeVar, cast

from msgspec import Struct
from msgspec.structs import astuple

T = TypeVar("T")


class Pool:
    """Equal values of one field become one object. Fields are kept apart because Python holds True equal to 1."""

    def __init__(self) -> None:
        self._fields: dict[str, dict[object, Any]] = {}
        self._latest: dict[str, Any] = {}

    def share(self, value: T, field: str = "") -> T:
        if not isinstance(value, Struct | tuple | dict | str):
            return value
        known = self._fields.setdefault(field, {})
        try:
            return cast(T, known[value])  # the usual case, which spares a walk through the whole of it
        except KeyError:
            shared = self._from_shared_parts(value, field)
            known[shared] = shared
            return cast(T, shared)
        except TypeError:  # it holds a dict, so it has no hash; it is known by its parts instead
            if self._latest.get(field) != value:
                shared = self._from_shared_parts(value, field)
                self._latest[field] = known.setdefault(_identity(shared), shared)
            return cast(T, self._latest[field])

    def _from_shared_parts(self, value: Any, field: str) -> Any:
        if isinstance(value, Struct):
            names = value.__struct_fields__
            return type(value)(*(self.share(getattr(value, name), f"{field}.{name}") for name in names))
        if isinstance(value, dict):
            return {self.share(key, "key"): self.share(item, f"{field}[]") for key, item in value.items()}
        return tuple(self.share(item, f"{field}[]") for item in value) if isinstance(value, tuple) else value


def _identity(value: Any) -> object:
    parts = (
        astuple(value) if isinstance(value, Struct) else (*value, *value.values()) if isinstance(value, dict) else value
    )
    return Ellipsis, *((part,) if isinstance(part, int | float) else id(part) for part in parts)
