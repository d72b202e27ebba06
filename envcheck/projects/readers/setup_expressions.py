"""Work out the value of an expression of setup.py from its syntax tree, as far as that is plain to see."""

import ast
import operator
import os
import posixpath
import re
from collections import ChainMap
from collections.abc import Callable, Iterator
from typing import Any

from envcheck.catalog.requirements import make_marker_environment
from envcheck.model.errors import InputError
from envcheck.model.findings import Location
from envcheck.model.versions import parse_version
from envcheck.projects.platform import Platform
from envcheck.projects.readers import setup_values as values
from envcheck.projects.readers.setup_values import CannotFollow, Text, Unknown

MAX_STEPS = 200_000

Scope = ChainMap[str, Any]

_COMPARISONS: dict[type, Callable[[Any, Any], object]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.eq,
    ast.IsNot: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
# What an operation on values of the wrong kind raises.
_MISFITS = (CannotFollow, TypeError, ValueError, LookupError)


class ExpressionReader:
    """Gives the value of an expression, or `Unknown`. `read_call` does the same for a call."""

    def __init__(self, path: str, platform: Platform, read_call: Callable[[ast.Call, Scope], object]) -> None:
        self._path = path
        self._steps = 0
        markers = make_marker_environment(platform.os, platform.arch, platform.python)
        # What the file would see on the target, with no variable set.
        self.system_values: dict[str, object] = {
            "sys.platform": markers["sys_platform"],
            "os.name": markers["os_name"],
            "platform.system": markers["platform_system"],
            "platform.machine": markers["platform_machine"],
            "sys.version_info": list(parse_version(platform.python)),
            "os.environ": {},
            "sys.argv": [os.path.basename(path)],
        }
        self._readers: dict[type, Callable[[Any, Scope], object]] = {
            ast.Constant: lambda node, scope: node.value,
            ast.Name: lambda node, scope: scope[node.id],
            **dict.fromkeys((ast.List, ast.Tuple, ast.Set), lambda node, scope: self.read_items(node.elts, scope)),
            **dict.fromkeys((ast.ListComp, ast.SetComp, ast.GeneratorExp), self._read_list_comprehension),
            ast.DictComp: self._read_dict_comprehension,
            ast.Dict: self._read_dict,
            ast.JoinedStr: self._read_f_string,
            ast.BinOp: self._read_operation,
            ast.Subscript: self._read_subscript,
            ast.Attribute: self._read_attribute,
            ast.Compare: self._read_comparison,
            ast.BoolOp: self._read_and_or,
            ast.UnaryOp: self._read_negation,
            ast.IfExp: self._read_conditional,
            ast.Call: read_call,
        }

    def read(self, node: ast.expr, scope: Scope) -> Any:
        """Return the value of an expression, or `Unknown` if it cannot be worked out or is too large.

        A string becomes a `Text`, which knows where it was written.
        """
        self.count_steps(1)
        try:
            value = self._readers[type(node)](node, scope)
        except _MISFITS:
            return Unknown(node.lineno)
        if isinstance(value, str | list | dict):
            self.count_steps(len(value) // 100)
            if len(value) > values.MAX_ITEMS:
                return Unknown(node.lineno)
        if isinstance(value, str) and not isinstance(value, Text):
            return values.make_text(value, Location(self._path, node.lineno))
        return value

    def count_steps(self, count: int) -> None:
        """Count some work, and raise an InputError when the file has taken too much."""
        self._steps += count
        if self._steps > MAX_STEPS:
            raise InputError(f"{self._path}: following it takes more steps than the limit of {MAX_STEPS}")

    def read_test(self, node: ast.expr, scope: Scope) -> bool | None:
        """Tell whether a condition holds; None if that is not known."""
        value = self.read(node, scope)
        return None if isinstance(value, Unknown) else bool(value)

    def read_items(self, nodes: list[ast.expr], scope: Scope) -> list[Any]:
        """Return the values of a list's items or a call's arguments, with `*others` written out."""
        items = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += self.read_iterable(node.value, scope)
            else:
                items.append(self.read(node, scope))
        return items

    def read_iterable(self, node: ast.expr, scope: Scope) -> list[Any]:
        value = self.read(node, scope)
        return list(value) if isinstance(value, list | dict) else [Unknown(node.lineno)]

    def _read_dict(self, node: ast.Dict, scope: Scope) -> dict[Any, Any]:
        entries = {}
        for key, value_node in zip(node.keys, node.values, strict=True):
            value = self.read(value_node, scope)
            if key is not None:
                entries[self.read(key, scope)] = value
            else:  # **others
                entries.update(value if isinstance(value, dict) else {value: value})
        return entries

    def _read_f_string(self, node: ast.JoinedStr, scope: Scope) -> str:
        parts = [part.value if isinstance(part, ast.FormattedValue) else part for part in node.values]
        return "".join(self.read_items(parts, scope))

    def _read_operation(self, node: ast.BinOp, scope: Scope) -> object:
        return values.combine_values(self.read(node.left, scope), type(node.op).__name__, self.read(node.right, scope))

    def _read_subscript(self, node: ast.Subscript, scope: Scope) -> object:
        owner = self.read(node.value, scope)
        if not isinstance(node.slice, ast.Slice):
            return owner[self.read(node.slice, scope)]
        bounds = (node.slice.lower, node.slice.upper, node.slice.step)
        return owner[slice(*(bound and self.read(bound, scope) for bound in bounds))]

    def _read_attribute(self, node: ast.Attribute, scope: Scope) -> object:
        if isinstance(node.value, ast.Name) and node.value.id not in scope:
            return self.system_values[f"{node.value.id}.{node.attr}"]
        if node.attr != "parent":
            raise CannotFollow
        return posixpath.dirname(self.read(node.value, scope))

    def _read_comparison(self, node: ast.Compare, scope: Scope) -> object:
        left, right = self.read_items([node.left, *node.comparators], scope)
        if not (_is_flat(left) and _is_flat(right)):
            raise CannotFollow
        return _COMPARISONS[type(node.ops[0])](left, right)

    def _read_and_or(self, node: ast.BoolOp, scope: Scope) -> object:
        """Return the operand that decides. One that does so outranks an unknown one before it."""
        operands = self.read_items(node.values, scope)
        stops_at = isinstance(node.op, ast.Or)
        for operand in operands:
            if not isinstance(operand, Unknown) and bool(operand) == stops_at:
                return operand
        return operands[-1] if values.is_known(operands) else Unknown(node.lineno)

    def _read_negation(self, node: ast.UnaryOp, scope: Scope) -> object:
        holds = self.read_test(node.operand, scope)
        if holds is None or not isinstance(node.op, ast.Not):
            raise CannotFollow
        return not holds

    def _read_conditional(self, node: ast.IfExp, scope: Scope) -> object:
        holds = self.read_test(node.test, scope)
        if holds is None:
            raise CannotFollow
        return self.read(node.body if holds else node.orelse, scope)

    def _read_list_comprehension(self, node: ast.ListComp, scope: Scope) -> list[Any]:
        return [self.read(node.elt, inner) for inner in self._loop(node.generators, scope)]

    def _read_dict_comprehension(self, node: ast.DictComp, scope: Scope) -> dict[Any, Any]:
        """Return the dict. If a part is unknown, assume that it maps names to the requirements that it loops over."""
        entries = {
            self.read(node.key, inner): self.read(node.value, inner) for inner in self._loop(node.generators, scope)
        }
        if values.is_known(entries):
            return entries
        # The common table of requirements by their names, whose keys come from a regular expression.
        source = node.generators[0].iter
        if isinstance(source, ast.GeneratorExp | ast.ListComp):
            source = source.generators[0].iter
        texts = self.read_iterable(source, scope)
        return {key: text for text in texts for key in _list_table_keys(text)}

    def _loop(self, loops: list[ast.comprehension], scope: Scope) -> Iterator[Scope]:
        """Yield the scope of each round of a comprehension. A filter that is not known lets its item through."""
        if not loops:
            yield scope
            return
        for item in self.read_iterable(loops[0].iter, scope):
            self.count_steps(1)
            inner = scope.new_child()
            bind_names(loops[0].target, item, inner)
            if all(self.read_test(test, inner) is not False for test in loops[0].ifs):
                yield from self._loop(loops[1:], inner)


def bind_names(target: ast.expr, value: object, scope: Scope) -> None:
    """Give a value to a name, or its items to a tuple of names."""
    if isinstance(target, ast.Name):
        scope[target.id] = value
    elif isinstance(target, ast.Tuple | ast.List):
        fits = isinstance(value, list) and len(value) == len(target.elts)
        items = values.list_items(value) if fits else [Unknown(target.lineno)] * len(target.elts)
        for inner, item in zip(target.elts, items, strict=True):
            bind_names(inner, item, scope)


def _list_table_keys(requirement: str) -> list[str]:
    """List the keys that a table may have for a requirement: its name as written, and that with its extras."""
    with_extras = re.split("[!=<>~@; ]", requirement, maxsplit=1)[0]
    return [with_extras.partition("[")[0], with_extras]


def _is_flat(value: object) -> bool:
    """Tell whether a value is known and holds no lists. Comparing lists that share their parts can take very long."""
    if isinstance(value, dict):
        value = list(value.values())
    items = value if isinstance(value, list) else []
    return values.is_known(value) and not any(isinstance(item, list | dict) for item in items)
