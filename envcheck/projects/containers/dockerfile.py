"""Follow a Dockerfile through the stages that its last one, or a named one, depends on."""

import re
from collections.abc import Mapping
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from envcheck.catalog.matrices import Matrices
from envcheck.model.choice import Choice
from envcheck.model.container import BaseImage, Setting
from envcheck.model.errors import InputError
from envcheck.model.findings import Location
from envcheck.model.snapshot import Snapshot
from envcheck.projects.containers import conda, programs
from envcheck.projects.containers.command import Argument, Invocation
from envcheck.projects.containers.conditions import DOCKER_ARCHES
from envcheck.projects.containers.dockerfile_syntax import Instruction, parse_dockerfile, parse_json_words, split_words
from envcheck.projects.containers.expansion import Expander
from envcheck.projects.containers.files import BuildContext, ImageFiles, guess_context, join_path
from envcheck.projects.containers.final_image import has_framework, make_snapshot
from envcheck.projects.containers.shell import Shell
from envcheck.projects.containers.source import Source, make_source
from envcheck.projects.containers.stage import SYSTEM, Recipe, Stage, start_stage
from envcheck.projects.errors import make_file_error
from envcheck.projects.readers import ProjectFile

MAX_CHARACTERS = 1_000_000
MAX_STAGE_DEPTH = 60

_ONLY_HEREDOC = re.compile(r"<<-?\s*\S+")


class BuildRequest(Struct, frozen=True):
    """What `docker build` is told."""

    arguments: Mapping[str, Setting] = {}
    context: BuildContext | None = None  # None: it has to be guessed
    target: str = ""


def read_snapshots(
    file: ProjectFile, target: Snapshot, python: str | None, matrices: Matrices, choice: Choice
) -> dict[str, Snapshot]:
    recipe = Recipe(file.path, target, python, matrices)
    request = BuildRequest({name: Setting(name, value) for name, value in choice.build_args})
    stage = follow_dockerfile(make_source(file.text, file.path), request, recipe)
    return {"": make_snapshot(stage, "dockerfile")}


def follow_dockerfile(source: Source, request: BuildRequest, recipe: Recipe) -> Stage:
    """Return the image that a build would give."""
    if len(source.text) > MAX_CHARACTERS:
        raise InputError(f"{source.file}: longer than the limit of {MAX_CHARACTERS} characters for a Dockerfile")
    instructions = parse_dockerfile("\n" * (source.line - 1) + source.text, source.file)
    return _Build(source.file, instructions, request, recipe).follow()


def _follow_start(stage: Stage, where: Location) -> None:
    """Follow a start command such as `uv run`, which installs the project if the build has not."""
    words = tuple(Argument(text, where) for text in (*stage.entrypoint, *stage.command))
    if words and not any(map(has_framework, stage.environments.values())):
        programs.unwrap_command(Invocation(stage, words, stage.variables, stage.folder))


class _Build:
    """Follows each stage once, when it is first needed."""

    def __init__(self, path: str, instructions: list[Instruction], request: BuildRequest, recipe: Recipe) -> None:
        self.recipe = recipe
        self.request = request
        self.context = request.context or guess_context(path, _list_copied_paths(instructions))
        self.global_arguments = _make_platform_arguments(recipe.platform.arch) | _select_platform_arguments(request)
        self._path = path
        self._declared = {word.partition("=")[0] for word in _list_argument_words(instructions)}
        self._blocks: list[list[Instruction]] = []  # each starts with its FROM
        self._finished: dict[int, _StageBuild] = {}
        self._open: list[int] = []
        for instruction in instructions:
            self._add_to_stage(instruction)
        self._names = [_parse_stage_name(block[0]) for block in self._blocks]

    def _add_to_stage(self, instruction: Instruction) -> None:
        """Add an instruction to the latest stage. FROM starts a stage. An ARG before the first FROM is global."""
        if instruction.keyword == "FROM":
            self._blocks.append([instruction])
        elif self._blocks:
            self._blocks[-1].append(instruction)
        elif instruction.keyword == "ARG":
            self.declare_arguments(instruction, self.global_arguments, _make_expander(self.global_arguments))
        else:
            raise make_file_error(instruction.location, f"{instruction.keyword} comes before the first FROM")

    def follow(self) -> Stage:
        """Return the image of the target stage, or else of the last one, with what its start command installs."""
        if not self._blocks:
            raise InputError(f"{self._path}: this Dockerfile has no FROM")
        target = self.request.target.lower()
        if target and target not in self._names:
            raise InputError(f"{self._path}: there is no stage {self.request.target!r}")
        position = self._names.index(target) if target else len(self._blocks) - 1
        stage = self._follow_stage(position).stage
        _follow_start(stage, self._blocks[position][-1].location)
        for name in sorted(self.request.arguments.keys() - self._declared):
            if self.request.arguments[name].location is None:
                stage.add_gap(None, f"{self._path} has no ARG {name}, so --build-arg did not set it", decides=False)
        return stage

    def declare_arguments(self, instruction: Instruction, scope: dict[str, Setting], expander: Expander) -> None:
        """Follow ARG. A value that the build is given outranks the default, and a bare name takes the global one."""
        for word in split_words(instruction.arguments.text):
            name, has_default, default = word.partition("=")
            if name in self.request.arguments:
                scope[name] = self.request.arguments[name]
            elif has_default:
                scope[name] = Setting(name, expander.expand_word(default), instruction.location)
            else:
                scope[name] = self.global_arguments.get(name) or scope.get(name) or Setting(name, "")

    def find_source_stage(self, name: str, where: Location) -> Stage:
        """Return the stage or the image that `--from` names."""
        if name.lower() in self._names:
            return self._follow_stage(self._names.index(name.lower())).stage
        if re.fullmatch("[0-9]{1,4}", name) and int(name) < len(self._blocks):
            return self._follow_stage(int(name)).stage
        stage = start_stage(self.recipe, BaseImage(name, where))
        if not stage.base.is_known:  # such an image nearly always gives a tool
            del stage.environments[SYSTEM]
        return stage

    def _follow_stage(self, position: int) -> "_StageBuild":
        """Follow the stage at this position, after the one that it starts from. The result is kept for later calls."""
        if position in self._finished:
            return self._finished[position]
        first, *instructions = self._blocks[position]
        if position in self._open or len(self._open) > MAX_STAGE_DEPTH:
            raise make_file_error(first.location, f"this stage depends on itself, or on over {MAX_STAGE_DEPTH} others")
        self._open.append(position)
        base = self._parse_base(first)
        if base.reference and base.reference.lower() in self._names[:position]:
            parent = self._follow_stage(self._names.index(base.reference.lower()))
            build = _StageBuild(self, parent.stage.copy(), dict(parent.arguments))
        else:
            build = _StageBuild(self, start_stage(self.recipe, base), {})
        for instruction in instructions:
            build.follow(instruction)
        self._open.pop()
        self._finished[position] = build
        return build

    def _parse_base(self, instruction: Instruction) -> BaseImage:
        """Return the image or the stage that a FROM names, with the global arguments that its name uses."""
        words = split_words(instruction.arguments.text)
        if not words:
            raise make_file_error(instruction.location, "FROM names no image")
        names = dict.fromkeys(re.findall(r"\$\{?(\w+)", words[0]))
        return BaseImage(
            _make_expander(self.global_arguments).expand_word(words[0]),
            instruction.location,
            written=words[0],
            is_in_dockerfile=True,
            arguments=tuple(self.global_arguments.get(name, Setting(name, "")) for name in names),
        )


class _StageBuild:
    """Follows the instructions of one stage. Its ARGs hold there and in the stages that start from it."""

    def __init__(self, build: _Build, stage: Stage, arguments: dict[str, Setting]) -> None:
        self.stage = stage
        self.arguments = arguments
        self._build = build

    def follow(self, instruction: Instruction) -> None:
        """Apply one instruction to the stage. Those that do not matter here, such as LABEL, are ignored."""
        stage = self.stage
        stage.recipe.count_step()
        text = instruction.arguments.text
        expander = _make_expander(self._get_variables())
        match instruction.keyword:
            case "ARG":
                self._build.declare_arguments(instruction, self.arguments, expander)
            case "ENV":
                stage.variables |= _parse_variables(instruction, expander)
            case "WORKDIR":
                stage.folder = join_path(stage.folder, expander.expand_word(text))
            case "COPY" | "ADD":
                self._copy(instruction, expander)
            case "RUN":
                self._run(instruction, expander)
            case "SHELL":
                self._choose_shell(parse_json_words(text) or [], expander)
            case "CMD":
                stage.command = tuple(parse_json_words(text) or text.split())
            case "ENTRYPOINT":
                stage.entrypoint = tuple(parse_json_words(text) or text.split())

    def _get_variables(self) -> dict[str, Setting]:
        """ENV outranks an ARG of the same name, but an ARG outranks what the base image sets."""
        own = {name: setting for name, setting in self.stage.variables.items() if setting.location}
        return self.stage.variables | self.arguments | own

    def _choose_shell(self, words: list[str], expander: Expander) -> None:
        """Follow `SHELL ["conda", "run", "-n", "NAME", ...]`, which runs every command in that environment."""
        for option, name in pairwise(words):
            if "run" in words and option in ("-n", "--name", "-p", "--prefix"):
                self.stage.shell_environment = conda.name_folder(expander.expand_word(name), self.stage.folder)

    def _copy(self, instruction: Instruction, expander: Expander) -> None:
        """Follow COPY or ADD, from heredocs, the context or another stage. URLs are left out."""
        stage = self.stage
        *sources, target = [expander.expand_word(word) for word in _split_paths(instruction)] or [""]
        destination = join_path(stage.folder, target)
        for heredoc in instruction.heredocs:
            body = heredoc.body
            text = make_source(expander.expand_text(body.text), body.file, body.line) if heredoc.expands else body
            stage.files.put(destination, text)
            stage.files.put(join_path(destination, heredoc.name), text)
        origin = expander.expand_word("".join(instruction.list_flag_values("from")[:1]))
        for source in sources:
            parents = source.rpartition("/")[0] if instruction.list_flag_values("parents") else ""
            if "://" not in source and not source.startswith("<<"):
                self._take(origin, source, join_path(destination, parents), instruction.location)

    def _take(self, origin: str, source: str, destination: str, where: Location) -> None:
        """Bring a path of another stage, or of the context if none is named, into this stage."""
        if origin:
            other = self._build.find_source_stage(origin, where)
            folder = source.rpartition("/")[0] if "*" in source.rpartition("/")[2] else source
            self.stage.copy_from(other, join_path("/", folder), destination)
        else:
            self.stage.files.copy_from_context(self._build.context, source, destination)

    def _run(self, instruction: Instruction, expander: Expander) -> None:
        """Follow RUN. Its bind mounts exist only for this instruction."""
        stage = self.stage
        entries_before = list(stage.files.entries)
        for mount in instruction.list_flag_values("mount"):
            self._mount(expander.expand_word(mount), instruction.location)
        mounted = stage.files.entries[len(entries_before) :]

        shell = Shell(stage, self._get_variables(), stage.folder)
        if stage.shell_environment:
            shell.activate(stage.shell_environment)
        words = parse_json_words(instruction.arguments.text)
        if words is not None:
            shell.run_words(words, instruction.location)
        elif script := _assemble_script(instruction):
            shell.run_source(script)
        if mounted:
            stage.files = ImageFiles([entry for entry in stage.files.entries if not any(entry is m for m in mounted)])

    def _mount(self, mount: str, where: Location) -> None:
        settings = {key: value for key, _, value in (part.partition("=") for part in mount.split(","))}
        target = settings.get("target") or settings.get("dst") or settings.get("destination")
        if target and settings.get("type", "bind") == "bind":
            source = settings.get("source") or settings.get("src") or "."
            self._take(settings.get("from", ""), source, join_path(self.stage.folder, target), where)


def _make_expander(variables: Mapping[str, Setting]) -> Expander:
    return Expander(lambda name: variables[name].value if name in variables else None)


def _make_platform_arguments(arch: str) -> dict[str, Setting]:
    """Return the arguments that Docker itself defines, for a build on the target's own architecture."""
    docker_arch = DOCKER_ARCHES.get(arch, arch)
    values = {"PLATFORM": f"linux/{docker_arch}", "OS": "linux", "ARCH": docker_arch}
    names = [(side + name, value) for side in ("TARGET", "BUILD") for name, value in values.items()]
    return {name: Setting(name, value) for name, value in names}


def _select_platform_arguments(request: BuildRequest) -> dict[str, Setting]:
    """Return the given values of Docker's own arguments for the target, which need no global ARG."""
    own_names = ["TARGET" + name for name in ("PLATFORM", "OS", "OSVERSION", "ARCH", "VARIANT", "STAGE")]
    return {name: setting for name, setting in request.arguments.items() if name in own_names}


def _parse_stage_name(instruction: Instruction) -> str | None:
    words = instruction.arguments.text.lower().split()
    return words[2] if len(words) > 2 and words[1] == "as" else None


def _list_argument_words(instructions: list[Instruction]) -> list[str]:
    return [word for each in instructions if each.keyword == "ARG" for word in split_words(each.arguments.text)]


def _split_paths(instruction: Instruction) -> list[str]:
    return parse_json_words(instruction.arguments.text) or split_words(instruction.arguments.text)


def _list_copied_paths(instructions: list[Instruction]) -> list[str]:
    """Return the paths that are copied or mounted from the context, as they are written."""
    paths = []
    for instruction in instructions:
        if instruction.keyword in ("COPY", "ADD") and not instruction.list_flag_values("from"):
            paths += _split_paths(instruction)[:-1]
        for mount in instruction.list_flag_values("mount"):
            paths += re.findall(r"(?:source|src)=([^,]+)", mount)
    return [path for path in dict.fromkeys(paths) if "\0" not in path]


def _parse_variables(instruction: Instruction, expander: Expander) -> dict[str, Setting]:
    """Parse ENV, as `A=1 B=2` or in its older form `A 1`. All of its values see the variables from before it."""
    text = instruction.arguments.text
    words = split_words(text)
    if words and "=" not in words[0]:
        words = [f"{words[0]}={text.removeprefix(words[0]).strip()}"]
    settings = {}
    offset = 0
    for word in words:
        name, _, value = word.partition("=")
        offset = max(text.find(name, offset), offset)
        settings[name] = Setting(name, expander.expand_word(value), instruction.arguments.locate(offset))
    return settings


def _assemble_script(instruction: Instruction) -> Source | None:
    """Return the shell commands of a RUN, with its heredocs. None if they are in another language."""
    arguments = instruction.arguments
    if not instruction.heredocs:
        return arguments
    first = instruction.heredocs[0].body
    if _ONLY_HEREDOC.fullmatch(arguments.text):
        interpreter = first.text.partition("\n")[0]
        return None if interpreter.startswith("#!") and not re.search(r"sh\b", interpreter) else first
    bodies = "".join(f"{heredoc.body.text}{heredoc.name}\n" for heredoc in instruction.heredocs)
    rest = make_source(f"\n{bodies}", arguments.file)
    breaks = tuple(len(arguments.text) + offset for offset in rest.breaks)
    return replace(arguments, text=arguments.text + rest.text, breaks=arguments.breaks + breaks)
