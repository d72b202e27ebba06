"""Read the requirements of setup.py from its syntax tree. The file is never run, and nothing that it names is imported.

Its statements are followed in order. Whatever cannot be worked out becomes `Unknown`, and is named if it reaches the
requirements.
"""

import ast
import os
import warnings
from collections import ChainMap
from collections.abc import Callable, Iterator
from typing import Any

from envcheck.model.errors import InputError
from envcheck.model.findings import Location
from envcheck.model.packages import normalize_name
from envcheck.projects.errors import make_file_error
from envcheck.projects.platform import Platform
from envcheck.projects.readers import ProjectFile
from envcheck.projects.readers import setup_values as values
from envcheck.projects.readers.declared import Declared
from envcheck.projects.readers.requirements import Line, split_lines
from envcheck.projects.readers.setup_expressions import ExpressionReader, Scope, bind_names
from envcheck.projects.readers.setup_values import CannotFollow, Text, Unknown

MAX_CALL_DEPTH = 8

_FILE_COST = 200  # the steps that reading a requirements file counts for, beside one for each line
_READING_METHODS = ("read_text", "open", "read_bytes")
_EXISTENCE_TESTS = ("exists", "isfile", "is_file")
_CHANGING_METHODS = ("append", "add", "insert", "extend", "update", "remove")


def parse_setup_py(file: ProjectFile, platform: Platform) -> Declared:
    """Return what the file passes to `setup()`."""
    try:
        arguments = _ScriptReader(file.path, platform).find_setup_arguments(_parse_script(file))
    except (RecursionError, MemoryError) as error:
        raise InputError(f"{file.path}: nested too deeply to be read") from error
    if arguments is None:
        return Declared(unread=[f"{file.path} has no call of setup() that could be followed"])
    declared = Declared(normalize_name(_get_text(arguments, "name")), _get_text(arguments, "python_requires"))
    declared.is_computed = True
    hidden = [key for key in arguments if isinstance(key, Unknown)]  # setup(**settings)
    declared.dependencies = _list_lines(arguments.get("install_requires", hidden), file.path, declared.unread)
    _add_extras(declared, arguments.get("extras_require"), file.path)
    return declared


def _parse_script(file: ProjectFile) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the file's own style, such as an unknown escape in a string
            return ast.parse(file.text)
    except (SyntaxError, ValueError) as error:
        where = Location(file.path, getattr(error, "lineno", None))
        raise make_file_error(where, f"not valid Python 3: {getattr(error, 'msg', 'it cannot be parsed')}") from error


def _get_text(arguments: dict[Any, Any], key: str) -> str:
    value = arguments.get(key)
    return str(value) if isinstance(value, str) else ""


def _add_extras(declared: Declared, extras: object, path: str) -> None:
    """Add the extras. A key may have a marker after a colon, and with no name before it, it is no extra."""
    if isinstance(extras, Unknown):
        declared.unread.append(_describe_unknown(extras, path))
    for key, requirements in extras.items() if isinstance(extras, dict) else ():
        if not isinstance(key, str):
            continue
        name, _, marker = key.partition(":")
        unread = declared.unread_by_extra.setdefault(normalize_name(name), []) if name else declared.unread
        lines = _list_lines(requirements, path, unread)
        into = declared.extras.setdefault(normalize_name(name), []) if name else declared.dependencies
        into += [(where, f"{text} ; {marker}" if marker else text) for where, text in lines]


def _list_lines(value: object, path: str, unread: list[str]) -> list[Line]:
    """Return the requirements that a value holds, and add a sentence to `unread` for each that is not known."""
    items = value if isinstance(value, list) else [value]
    flat = [inner for item in dict.fromkeys(map(_make_hashable, items)) for inner in item]
    lines = []
    for item in flat:
        if isinstance(item, Text):
            lines += [(item.where, text) for _, text in split_lines(path, item)]
        elif isinstance(item, Unknown):
            unread.append(_describe_unknown(item, path))
    return lines


def _make_hashable(item: object) -> tuple[object, ...]:
    """Return the texts and unknowns of one item of a list of requirements, which may be a list itself."""
    items = item if isinstance(item, list) else [item]
    return tuple(inner for inner in items if isinstance(inner, Text | Unknown))


def _describe_unknown(value: Unknown, path: str) -> str:
    return f"{path}:{value.line} gives requirements that only running it would show, so they were not read"


class _Return(Exception):
    def __init__(self, value: object) -> None:
        self.value = value


class _LeaveRound(Exception):
    """`continue` or `break`."""


class _ScriptReader:
    """Follows the statements of a script, and the calls of its own functions."""

    def __init__(self, path: str, platform: Platform) -> None:
        self._folder = os.path.dirname(path)
        self._expressions = ExpressionReader(path, platform, self._read_call)
        self._globals: Scope = ChainMap({"__name__": "__main__", "__file__": os.path.basename(path)})
        self._setup_arguments: dict[Any, Any] | None = None
        self._depth = 0
        self._doubt: Unknown | None = None  # the condition that is not known, while the block under it is followed
        self._followers: dict[type, Callable[[Any, Scope], object]] = {
            ast.Expr: lambda node, scope: self._expressions.read(node.value, scope),
            ast.FunctionDef: lambda node, scope: scope.update({node.name: node}),
            ast.Try: lambda node, scope: self._follow_block([*node.body, *node.orelse, *node.finalbody], scope),
            **dict.fromkeys((ast.Assign, ast.AnnAssign), self._follow_assignment),
            **dict.fromkeys((ast.Return, ast.Continue, ast.Break), self._follow_jump),
            ast.AugAssign: self._follow_addition,
            ast.If: self._follow_if,
            ast.For: self._follow_loop,
            ast.With: self._follow_with,
        }

    def find_setup_arguments(self, module: ast.Module) -> dict[Any, Any] | None:
        """Return the values of the keyword arguments of `setup()`, or None if no call of it is reached."""
        self._follow_body(module.body, self._globals)
        return self._setup_arguments

    # Statements

    def _follow_body(self, statements: list[ast.stmt], scope: Scope) -> object:
        """Follow a module or a function, and return its result."""
        try:
            self._follow_block(statements, scope)
        except _Return as result:
            return result.value
        except _LeaveRound:
            pass
        return Unknown(statements[0].lineno if statements else 1)

    def _follow_block(self, statements: list[ast.stmt], scope: Scope) -> None:
        for statement in statements:
            self._expressions.count_steps(1)
            if follow := self._followers.get(type(statement)):
                follow(statement, scope)

    def _follow_assignment(self, node: ast.Assign | ast.AnnAssign, scope: Scope) -> None:
        if node.value is None:
            return
        value = self._expressions.read(node.value, scope)
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            self._assign(target, value, scope)

    def _follow_addition(self, node: ast.AugAssign, scope: Scope) -> None:
        operation = ast.copy_location(ast.BinOp(node.target, node.op, node.value), node)
        self._assign(node.target, self._expressions.read(operation, scope), scope)

    def _assign(self, target: ast.expr, value: object, scope: Scope) -> None:
        """Assign a value. Under a condition that is not known an earlier value stays, and a list is marked."""
        earlier = self._expressions.read(target, scope) if isinstance(target, ast.Name | ast.Subscript) else None
        if self._doubt and isinstance(earlier, list):
            value = [*earlier, self._doubt]
        elif self._doubt and isinstance(earlier, str | dict | bool):
            value = earlier if isinstance(earlier, dict) else self._doubt
        if not isinstance(target, ast.Subscript):
            bind_names(target, value, scope)
            return
        owner = self._expressions.read(target.value, scope)
        key = self._expressions.read(target.slice, scope)
        if isinstance(owner, dict) and isinstance(key, str):
            owner[key] = value

    def _follow_jump(self, node: ast.Return | ast.Continue | ast.Break, scope: Scope) -> None:
        if self._doubt:
            return
        if not isinstance(node, ast.Return):
            raise _LeaveRound
        raise _Return(node.value and self._expressions.read(node.value, scope))

    def _follow_if(self, node: ast.If, scope: Scope) -> None:
        """Follow the branch that is taken. If that is not known, follow both with `_doubt` set."""
        holds = self._expressions.read_test(node.test, scope)
        if holds is not None:
            self._follow_block(node.body if holds else node.orelse, scope)
            return
        outer_doubt = self._doubt
        self._doubt = Unknown(node.lineno)
        try:
            self._follow_block([*node.orelse, *node.body], scope)
        finally:
            self._doubt = outer_doubt

    def _follow_loop(self, node: ast.For, scope: Scope) -> None:
        for item in self._expressions.read_iterable(node.iter, scope):
            bind_names(node.target, item, scope)
            try:
                self._follow_block(node.body, scope)
            except _LeaveRound:
                continue

    def _follow_with(self, node: ast.With, scope: Scope) -> None:
        for item in node.items:
            if item.optional_vars:
                bind_names(item.optional_vars, self._expressions.read(item.context_expr, scope), scope)
        self._follow_block(node.body, scope)

    # Calls

    def _read_call(self, node: ast.Call, scope: Scope) -> object:
        """Return what a call gives. For `setup()`, keep its keyword arguments as the result of the script."""
        function = node.func
        name = function.attr if isinstance(function, ast.Attribute) else getattr(function, "id", "")
        arguments = self._expressions.read_items(node.args, scope)
        keywords = self._read_keywords(node, scope)
        own_function = scope.get(name) if isinstance(function, ast.Name) else None
        if isinstance(own_function, ast.FunctionDef):
            return self._call_own_function(own_function, arguments, keywords)
        if name == "setup" and (self._setup_arguments is None or not self._doubt):
            self._setup_arguments = keywords
            return None
        if not isinstance(function, ast.Attribute):
            return self._call_function(name, arguments, keywords)
        owner = self._expressions.read(function.value, scope)
        if not isinstance(owner, Unknown):
            return self._call_method(owner, name, arguments, keywords)
        if isinstance(function.value, ast.Name) and not arguments:
            return self._expressions.system_values.get(f"{function.value.id}.{name}", owner)
        return self._call_function(name, arguments, keywords)

    def _read_keywords(self, node: ast.Call, scope: Scope) -> dict[Any, Any]:
        keywords: dict[Any, Any] = {}
        for keyword in node.keywords:
            value = self._expressions.read(keyword.value, scope)
            if keyword.arg:
                keywords[keyword.arg] = value
            else:
                keywords.update(value if isinstance(value, dict) else {Unknown(keyword.value.lineno): None})
        return keywords

    def _call_function(self, name: str, arguments: list[Any], keywords: dict[Any, Any]) -> object:
        """Return what a function from elsewhere gives. One that gets a requirements file is taken to read it."""
        if name == "dict":
            return dict(*arguments) | keywords
        if name in _EXISTENCE_TESTS:
            return self._test_existence(*arguments)
        only_makes_path = name in values.FUNCTIONS and name != "parse_requirements"
        lines = None if only_makes_path else self._read_named_file([*arguments, *keywords.values()])
        return values.FUNCTIONS[name](*arguments) if lines is None else lines

    def _call_method(self, owner: object, name: str, arguments: list[Any], keywords: dict[Any, Any]) -> object:
        """Return what a method gives. One that changes a list or a dict does so in place, and gives None."""
        if name in _READING_METHODS:
            return self._call_function(name, [owner], {})
        if name in _EXISTENCE_TESTS:
            return self._test_existence(owner)
        if name in _CHANGING_METHODS and isinstance(owner, dict):
            owner.update(*(argument for argument in arguments if isinstance(argument, dict)), **keywords)
        elif name in _CHANGING_METHODS and isinstance(owner, list):
            self._change_list(owner, name, arguments[-1])
        else:
            return values.call_method(owner, name, arguments)
        return None

    def _change_list(self, items: list[Any], method: str, value: object) -> None:
        if self._doubt:
            items.append(self._doubt)
        elif method == "remove":
            items[:] = [item for item in items if not (isinstance(item, str) and item == value)]
        else:
            items += values.list_items(value) if method in ("extend", "update") else [value]

    def _test_existence(self, name: object) -> bool:
        if not isinstance(name, str):
            raise CannotFollow
        return os.path.exists(os.path.join(self._folder, name))

    def _call_own_function(self, function: ast.FunctionDef, arguments: list[Any], keywords: dict[Any, Any]) -> object:
        """Follow a function of the script. If that fails and it names a requirements file, it is taken to read it."""
        if self._depth >= MAX_CALL_DEPTH:
            raise CannotFollow
        scope = self._globals.new_child(self._bind_parameters(function.args, arguments, keywords))
        given = list(scope.maps[0].values())
        outer_doubt = self._doubt
        self._doubt = None  # the function's own names are new
        self._depth += 1
        try:
            result = self._follow_body(function.body, scope)
        finally:
            self._depth -= 1
            self._doubt = outer_doubt
        if result and values.is_known(result):
            return result
        named = [*given, *scope.maps[0].values(), *self._list_constants(function)]
        return self._read_named_file(named) or result

    def _bind_parameters(
        self, parameters: ast.arguments, arguments: list[Any], keywords: dict[Any, Any]
    ) -> dict[str, Any]:
        names = [parameter.arg for parameter in (*parameters.posonlyargs, *parameters.args)]
        defaults = self._expressions.read_items(parameters.defaults, self._globals)
        bound = dict(zip(reversed(names), reversed(defaults), strict=False))
        bound.update(zip(names, arguments, strict=False))
        if parameters.vararg:
            bound[parameters.vararg.arg] = arguments[len(names) :]
        if parameters.kwarg:
            bound[parameters.kwarg.arg] = keywords
        return bound | keywords

    def _list_constants(self, function: ast.FunctionDef) -> Iterator[object]:
        for node in ast.walk(function):
            self._expressions.count_steps(isinstance(node, ast.stmt))
            if isinstance(node, ast.Constant):
                yield node.value

    def _read_named_file(self, candidates: list[Any]) -> list[Text] | None:
        """Return the lines of the first requirements file that one of these values names."""
        for candidate in candidates:
            lines = values.read_requirements_file(self._folder, candidate)
            if lines is not None:
                self._expressions.count_steps(_FILE_COST + len(lines))
                return lines
        return None
