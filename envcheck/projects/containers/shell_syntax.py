"""Parse as much of the shell's language as install steps use: lists, pipes, `if`, `case`, loops and functions.

`bashlex` is under the GPL and no longer kept up, and `tree-sitter-bash` is compiled. A test holds this against `sh`.
"""

import re
from typing import TypeAlias

from msgspec import Struct

from envcheck.projects.containers.expansion import MAX_DEPTH, UnclosedError, skip_quoted

_SPACE = re.compile(r"(?:[ \t\r]|\\\n)*(?:#[^\n]*)?")
_OPERATOR = re.compile(r"&&|\|\||;;&?|;&|\|&|&>>?|[0-9]?(?:<<<|<<-|<<|>>|>&|<&|>\||[<>](?!\())|[;&|()\n]")
_WORD_END = " \t\r\n;&|()<>"
_SEPARATORS = (";", "&", "\n")
_CASE_ENDS = (";;", ";&", ";;&")
_BLOCK_ENDS = ("", ")", "}", "then", "elif", "else", "fi", "do", "done", "esac", *_CASE_ENDS)
_REDIRECTION = re.compile(r"[0-9&]?[<>]+[-&|]?")


class ShellSyntaxError(ValueError):
    """The text is not shell, or uses more of it than is read here."""


class Word(Struct, frozen=True):
    text: str  # as written, with its quotes
    offset: int


class Command(Struct, frozen=True):
    words: tuple[Word, ...]
    output: Word | None = None  # the file that it writes its output to
    appends: bool = False
    heredoc: Word | None = None  # the text that it reads


class Pipeline(Struct, frozen=True):
    parts: tuple["Node", ...]
    is_negated: bool = False


class Script(Struct, frozen=True):
    items: tuple[tuple[str, Pipeline], ...]  # each with the operator before it: "&&", "||" or ";"


class If(Struct, frozen=True):
    branches: tuple[tuple[Script | None, Script], ...]  # each condition and its body; `else` has no condition


class Case(Struct, frozen=True):
    subject: Word
    branches: tuple[tuple[tuple[Word, ...], Script], ...]  # the patterns and the body of each


class Loop(Struct, frozen=True):
    variable: str  # empty for `while` and `until`
    values: tuple[Word, ...]
    body: Script


class Group(Struct, frozen=True):
    body: Script
    is_subshell: bool


class Function(Struct, frozen=True):
    name: str
    body: "Node"


Node: TypeAlias = Command | If | Case | Loop | Group | Function


def parse_script(text: str) -> Script:
    """Parse shell commands. Raise ShellSyntaxError if that fails."""
    try:
        parser = _Parser(*_split_tokens(text))
    except UnclosedError as error:
        raise ShellSyntaxError from error
    return parser.parse_block("")


def _split_tokens(text: str) -> tuple[list[Word], dict[int, Word]]:
    """Return the words and operators, and the body of each heredoc by the offset of the word that names it."""
    tokens: list[Word] = []
    bodies: dict[int, Word] = {}
    awaited: list[Word] = []
    offset = _skip_space(text, 0)
    while offset < len(text):
        operator = _OPERATOR.match(text, offset)
        end = operator.end() if operator else _find_word_end(text, offset)
        token = Word(text[offset:end], offset)
        if tokens and tokens[-1].text in ("<<", "<<-"):
            awaited.append(token)
        tokens.append(token)
        while token.text == "\n" and awaited:
            name = awaited.pop(0)
            bodies[name.offset], end = _cut_heredoc(text, end, name.text)
        offset = _skip_space(text, end)
    return tokens, bodies


def _skip_space(text: str, offset: int) -> int:
    space = _SPACE.match(text, offset)
    return space.end() if space else offset


def _find_word_end(text: str, start: int) -> int:
    offset = start
    while offset < len(text):
        if text.startswith(("<(", ">(", "=("), offset):  # a command in place of a file, or an array
            offset = skip_quoted(text, offset + 1)
        elif text[offset] in _WORD_END:
            break
        else:
            offset = skip_quoted(text, offset)
    return offset


def _cut_heredoc(text: str, start: int, name: str) -> tuple[Word, int]:
    """Return the body that starts here, and the offset after the line that ends it."""
    bare_name = re.sub(r"""["'\\]""", "", name)
    end = re.compile(rf"^\t*{re.escape(bare_name)}$\n?", re.MULTILINE).search(text, start)
    if end is None:
        return Word(text[start:], start), len(text)
    return Word(text[start : end.start()], start), end.end()


class _Parser:
    def __init__(self, tokens: list[Word], heredocs: dict[int, Word]) -> None:
        self._tokens = tokens
        self._heredocs = heredocs
        self._position = 0
        self._depth = 0

    def parse_block(self, *ends: str) -> Script:
        """Parse commands up to one of these words, which is left to the caller. "" is the end of the text."""
        items = []
        operator = ";"
        self._skip(*_SEPARATORS)
        while self._peek() not in _BLOCK_ENDS:
            items.append((operator, self._parse_pipeline()))
            operator = self._take().text if self._peek() in ("&&", "||") else ";"
            self._skip(*_SEPARATORS)
        if self._peek() not in ends:
            raise ShellSyntaxError
        return Script(tuple(items))

    def _peek(self, ahead: int = 0) -> str:
        position = self._position + ahead
        return self._tokens[position].text if position < len(self._tokens) else ""

    def _take(self, *expected: str) -> Word:
        if not self._peek() or (expected and self._peek() not in expected):
            raise ShellSyntaxError
        self._position += 1
        return self._tokens[self._position - 1]

    def _skip(self, *texts: str) -> bool:
        """Step over any of these tokens, and tell whether there was one."""
        start = self._position
        while self._peek() in texts:
            self._position += 1
        return self._position > start

    def _parse_until(self, end: str) -> Script:
        block = self.parse_block(end)
        self._take()
        return block

    def _parse_pipeline(self) -> Pipeline:
        is_negated = self._skip("!")
        parts = [self._parse_node()]
        while self._skip("|", "|&"):
            self._skip("\n")
            parts.append(self._parse_node())
        return Pipeline(tuple(parts), is_negated)

    def _parse_node(self) -> Node:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise ShellSyntaxError
        node = self._parse_compound() or self._parse_command()
        while _REDIRECTION.fullmatch(self._peek()):
            self._take()
            self._take()
        self._depth -= 1
        return node

    def _parse_compound(self) -> Node | None:
        """Parse a command that holds others. Return None if the next one is simple."""
        first = self._peek()
        if first in ("(", "{"):
            self._take()
            return Group(self._parse_until(")" if first == "(" else "}"), is_subshell=first == "(")
        if first == "function" or (self._peek(1), self._peek(2)) == ("(", ")"):
            self._skip("function")
            name = self._take().text
            self._skip("(", ")", "\n")
            return Function(name, self._parse_node())
        if first in ("for", "while", "until"):
            return self._parse_loop()
        if first == "if":
            return self._parse_if()
        return self._parse_case() if first == "case" else None

    def _parse_if(self) -> If:
        branches: list[tuple[Script | None, Script]] = []
        while (keyword := self._take().text) != "fi":
            condition = None if keyword == "else" else self._parse_until("then")
            branches.append((condition, self.parse_block("elif", "else", "fi")))
        return If(tuple(branches))

    def _parse_case(self) -> Case:
        self._take()
        subject = self._take()
        self._skip("\n")
        self._take("in")
        branches = []
        self._skip("\n", "(")
        while self._peek() != "esac":
            patterns = [self._take()]
            while self._skip("|"):
                patterns.append(self._take())
            self._take(")")
            branches.append((tuple(patterns), self.parse_block("esac", *_CASE_ENDS)))
            self._skip("\n", "(", *_CASE_ENDS)
        self._take()
        return Case(subject, tuple(branches))

    def _parse_loop(self) -> Loop:
        """Parse `for`, `while` or `until`. The condition of the last two becomes the start of the body."""
        if self._take().text != "for":
            condition = self._parse_until("do")
            return Loop("", (), Script(condition.items + self._parse_until("done").items))
        variable = self._take().text
        self._skip("in")
        values = []
        while not self._skip(*_SEPARATORS):
            values.append(self._take())
        self._take("do")
        return Loop(variable, tuple(values), self._parse_until("done"))

    def _parse_command(self) -> Command:
        """Parse a simple command. Of its redirections, only `>`, `>>` and a heredoc are kept."""
        words: list[Word] = []
        redirections: dict[str, Word] = {}
        while self._peek():
            is_inside_test = bool(words) and words[0].text == "[[" and words[-1].text != "]]"
            if is_inside_test or not _OPERATOR.fullmatch(self._peek()):
                words.append(self._take())
            elif _REDIRECTION.fullmatch(self._peek()):
                operator = self._take().text
                redirections[operator] = self._take()
            else:
                break
        if not words and not redirections:
            raise ShellSyntaxError
        heredoc_name = redirections.get("<<") or redirections.get("<<-")
        heredoc = self._heredocs.get(heredoc_name.offset) if heredoc_name else None
        return Command(tuple(words), redirections.get(">") or redirections.get(">>"), ">>" in redirections, heredoc)
