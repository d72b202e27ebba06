"""Follow shell commands through a stage, without running any.

A command is taken to succeed, since the build ends otherwise. Where the script asks for its result, that is decided
if the text allows it. If not, the commands that depend on it are followed as uncertain.
"""

import re
from collections.abc import Callable, Sequence

from envcheck.model.container import Setting
from envcheck.model.errors import InputError
from envcheck.model.findings import Location
from envcheck.projects.containers import conditions, programs
from envcheck.projects.containers import shell_syntax as syntax
from envcheck.projects.containers.command import Argument, Invocation
from envcheck.projects.containers.conditions import join_truths, negate
from envcheck.projects.containers.expansion import MAX_VALUE_LENGTH, UNKNOWN, Expander
from envcheck.projects.containers.files import join_path
from envcheck.projects.containers.source import Source, make_source
from envcheck.projects.containers.stage import Stage, name_environment

MAX_DEPTH = 40  # of blocks, functions and scripts inside each other

_ASSIGNMENT = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)=(.*)", re.DOTALL)
_SHELLS = ("sh", "bash", "dash", "zsh", "ash")
_TESTS = ("[", "[[", "test")
# Scripts that are fetched to install a tool, and no package.
_TOOL_INSTALLER = re.compile(r"conda|forge|mamba|uv|poetry|rust|nvm|node|cmake|bazel|profile|bashrc|/env$", re.I)


class Shell:
    """One shell process."""

    def __init__(self, stage: Stage, variables: dict[str, Setting], folder: str) -> None:
        self._stage = stage
        self.variables = dict(variables)
        self._folder = folder
        self._source = make_source("", stage.recipe.path)
        self._functions: dict[str, tuple[syntax.Node, Source]] = {}
        self._is_certain = True
        self._has_left = False  # through `exit` or `return`
        self._depth = 0

    def activate(self, environment: str) -> None:
        """Put the programs of an environment first."""
        self._assign("PATH", f"{environment}/bin:{self._find_value('PATH') or ''}", None)
        self._assign("VIRTUAL_ENV", environment, None)

    def run_source(self, source: Source) -> None:
        try:
            script = syntax.parse_script(source.text)
        except syntax.ShellSyntaxError:
            decides = "install" in source.text or "sync" in source.text
            self._stage.add_gap(source.locate(0), "these shell commands were not understood", decides=decides)
            return
        self._run_elsewhere(syntax.Group(script, is_subshell=False), source)

    def run_words(self, words: Sequence[str], where: Location) -> None:
        """Follow a command that is given as a list, which no shell expands."""
        arguments = tuple(Argument(word, where) for word in words)
        if arguments:
            self._run_invocation(Invocation(self._stage, arguments, self.variables, self._folder), None)

    # The structure of a script.

    def _run_elsewhere(self, node: syntax.Node, source: Source) -> None:
        outer = self._source
        self._source = source
        self._run_node(node, is_asked=False)
        self._source = outer

    def _run_script(self, script: syntax.Script, is_asked: bool = False) -> bool | None:
        """Follow a list of commands, and return its result. `is_asked` says that a condition uses that result."""
        result: bool | None = True
        operators = [operator for operator, _ in script.items] + [""]
        for (operator, pipeline), following in zip(script.items, operators[1:], strict=True):
            runs = {"&&": result, "||": negate(result)}.get(operator, True)
            if runs is False or self._has_left:
                continue
            was_certain = self._is_certain
            self._is_certain = was_certain and bool(runs)
            own = self._run_pipeline(pipeline, is_asked or following == "||")
            self._is_certain = was_certain
            result = own if operator == ";" else join_truths(result, own, needs_both=operator == "&&")
        return result

    def _run_pipeline(self, pipeline: syntax.Pipeline, is_asked: bool) -> bool | None:
        results = [self._run_node(part, is_asked or pipeline.is_negated) for part in pipeline.parts]
        return negate(results[-1]) if pipeline.is_negated else results[-1]

    def _run_node(self, node: syntax.Node, is_asked: bool) -> bool | None:
        """Follow a command or a block. Return whether it succeeds, or None if that cannot be told."""
        self._stage.recipe.count_step()
        if self._depth >= MAX_DEPTH:
            self._stage.add_gap(self._source.locate(0), f"commands are nested deeper than the limit of {MAX_DEPTH}")
            return None
        self._depth += 1
        result: bool | None = True
        match node:
            case syntax.Command():
                result = self._run_command(node, is_asked)
            case syntax.Group(body, is_subshell):
                result = (self._fork() if is_subshell else self)._run_script(body, is_asked)
            case syntax.If(branches):
                self._run_branches([(self._make_condition(test), body) for test, body in branches])
            case syntax.Case(subject, branches):
                self._run_branches([(self._make_match(subject, patterns), body) for patterns, body in branches])
            case syntax.Loop():
                self._run_loop(node)
            case syntax.Function(name, body):
                self._functions[name] = (body, self._source)
        self._depth -= 1
        return result

    def _make_condition(self, test: syntax.Script | None) -> Callable[[], bool | None]:
        return lambda: True if test is None else self._run_script(test, is_asked=True)

    def _make_match(self, subject: syntax.Word, patterns: Sequence[syntax.Word]) -> Callable[[], bool | None]:
        def match() -> bool | None:
            expander = self._make_expander()
            truth: bool | None = False
            for pattern in patterns:
                own = conditions.matches_pattern(expander.expand_word(subject.text), expander.expand_word(pattern.text))
                truth = join_truths(truth, own, needs_both=False)
            return truth

        return match

    def _run_branches(self, branches: Sequence[tuple[Callable[[], bool | None], syntax.Script]]) -> None:
        """Follow the first branch whose condition holds, and as uncertain each that may be the one."""
        was_certain = self._is_certain
        for decide, body in branches:
            holds = decide()
            if holds is None:
                self._is_certain = False
            if holds is not False:
                self._run_script(body)
            if holds:
                break
        self._is_certain = was_certain

    def _run_loop(self, loop: syntax.Loop) -> None:
        """Follow a `for` loop for each value, and any other loop once."""
        if not loop.variable:
            self._run_script(loop.body)
        for value in self._expand_words(loop.values):
            self._assign(loop.variable, value.text, value.location)
            self._run_script(loop.body)

    def _fork(self) -> "Shell":
        child = Shell(self._stage, self.variables, self._folder)
        child._source = self._source
        child._functions = dict(self._functions)
        child._is_certain = self._is_certain
        child._depth = self._depth + 1
        return child

    # Variables.

    def _find_value(self, name: str) -> str | None:
        if name in self.variables:
            return self.variables[name].value
        return self._folder if name == "PWD" else None

    def _assign(self, name: str, value: str, where: Location | None) -> None:
        is_unknown = len(value) > MAX_VALUE_LENGTH or (not self._is_certain and name not in ("PATH", "VIRTUAL_ENV"))
        self.variables[name] = Setting(name, UNKNOWN if is_unknown else value, where)

    def _make_expander(self) -> Expander:
        """An image that is not known may set any variable."""
        return Expander(self._find_value, "" if self._stage.base.is_known else UNKNOWN, self._predict_output)

    def _expand_words(self, words: Sequence[syntax.Word], splits: bool = True) -> list[Argument]:
        expander = self._make_expander()
        arguments = []
        for word in words:
            texts = expander.expand_fields(word.text) if splits else [expander.expand_word(word.text)]
            arguments += [Argument(text, self._source.locate(word.offset)) for text in texts]
        return arguments

    def _predict_output(self, text: str) -> str:
        """Return what `$(text)` gives, if it is one pipe of commands that can be predicted."""
        self._stage.recipe.count_step()
        try:
            ((_, pipeline),) = syntax.parse_script(text).items
        except ValueError:
            return UNKNOWN
        output = UNKNOWN
        for part in pipeline.parts:
            words = self._expand_words(part.words) if isinstance(part, syntax.Command) else []
            if not words:
                return UNKNOWN
            output = conditions.predict_output(Invocation(self._stage, tuple(words), {}, self._folder), output)
        return output

    # Single commands.

    def _run_command(self, command: syntax.Command, is_asked: bool) -> bool | None:
        """Follow a simple command, with its assignments and its output. Return whether it succeeds.

        One that is not understood gives None if a condition uses its result (`is_asked`), and otherwise True.
        """
        words = list(command.words)
        own = self._fork() if any(not _ASSIGNMENT.match(word.text) for word in words) else self
        while words and _ASSIGNMENT.match(words[0].text):
            own._run_assignments(own._expand_words([words.pop(0)], splits=False))
        splits = not words or words[0].text not in ("export", "local", "readonly", "declare", "[[")
        arguments = tuple(self._expand_words(words, splits))
        if not arguments:
            return True
        outputs = self._expand_words([command.output] if command.output else [], splits=False)
        output = join_path(self._folder, outputs[0].text) if outputs else ""
        invocation = Invocation(self._stage, arguments, own.variables, self._folder, self._is_certain, output)
        if invocation.program in _TESTS:
            return conditions.evaluate_test(invocation)
        heredoc = self._expand_heredoc(command.heredoc) if command.heredoc else None
        if output:
            programs.write_output(invocation, heredoc, command.appends)
        is_understood = self._run_builtin(invocation) or self._run_invocation(invocation, heredoc)
        if invocation.program == "false":
            return False
        return True if is_understood or not is_asked else None

    def _expand_heredoc(self, body: syntax.Word) -> Source:
        where = self._source.locate(body.offset)
        return make_source(self._make_expander().expand_text(body.text), where.file, where.line or 1)

    def _run_assignments(self, words: Sequence[Argument]) -> None:
        for word in words:
            if assignment := _ASSIGNMENT.fullmatch(word.text):
                self._assign(assignment[1], assignment[2], word.location)

    def _run_builtin(self, command: Invocation) -> bool:
        """Follow a command that changes this shell. Return False if it is of another kind."""
        match [command.program, *command.texts[1:]]:
            case ["export" | "local" | "readonly" | "declare", *_]:
                self._run_assignments(command.words[1:])
            case ["unset", *names]:
                self.variables = {name: each for name, each in self.variables.items() if name not in names}
            case ["cd" | "pushd", *_, folder]:
                self._folder = join_path(self._folder, folder)
            case ["exit" | "return", *_]:
                self._has_left = self._is_certain
            case ["source" | ".", *_, name] | [_, "activate", *_, name] if "activate" in " ".join(command.texts):
                self.activate(programs.find_activated_environment(command, name))
            case ["source" | ".", _, *_]:
                self._run_file(command.with_words(command.words[1:]), self)
            case [name, *_] if name in self._functions:
                self._set_arguments(command.words)
                self._run_elsewhere(*self._functions[name])
                self._has_left = False
            case _:
                return command.program in ("true", ":", "echo", "set")
        return True

    def _set_arguments(self, words: Sequence[Argument]) -> None:
        """Set $0, $1 and the others, for a function or a script."""
        self.variables = {name: each for name, each in self.variables.items() if not name.isdigit()}
        values = {str(position): word.text for position, word in enumerate(words)}
        values["@"] = values["*"] = " ".join(word.text for word in words[1:])
        self.variables |= {name: Setting(name, value) for name, value in values.items()}

    def _run_invocation(self, command: Invocation, heredoc: Source | None) -> bool:
        """Follow a program, or a shell that it starts. Return whether it is one that changes the image."""
        command = programs.unwrap_command(command)
        is_script = command.program.endswith((".sh", ".bash", ".run"))
        if command.program not in _SHELLS and not is_script:
            return programs.run_program(command)
        child = self._fork()
        child.variables = dict(command.variables)
        if command.environment:
            child.activate(name_environment(command.environment))
        options = command.parse_options(("-o", "-O"), stops_at_operand=True)
        if is_script:
            self._run_file(command, child)
        elif options.has("-c") and options.operands:
            where = options.operands[0].location
            child.run_source(make_source(options.operands[0].text, where.file, where.line or 1))
        elif options.operands:
            self._run_file(command.with_words(options.operands), child)
        elif heredoc:
            child.run_source(heredoc)
        return True

    def _run_file(self, command: Invocation, shell: "Shell") -> None:
        """Follow a script of the project in a shell, or else name it as a gap."""
        name = command.words[0].text
        paths = [command.make_path(name), f"/usr/local/bin/{name}"]
        try:
            source = next(filter(None, map(self._stage.files.read_file, paths)), None)
        except InputError:
            source = None
        if source:
            shell._set_arguments(command.words)
            shell.run_source(source)
        elif not programs.run_fetched_installer(command) and not _TOOL_INSTALLER.search(name):
            self._stage.add_gap(command.location, f"the script {name} is not in the project, so it was not followed")
