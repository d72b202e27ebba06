"""Follow the tools that install a whole project from its lock file: uv, Poetry, PDM, Pipenv and pixi."""

import posixpath
import re
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from envcheck.catalog.frameworks import find_installed_framework
from envcheck.model.choice import Choice
from envcheck.model.container import Setting
from envcheck.model.errors import InputError
from envcheck.model.packages import Interpreter, normalize_name, parse_requirement_name
from envcheck.model.snapshot import Snapshot
from envcheck.projects.choices import select_pins
from envcheck.projects.containers import installing
from envcheck.projects.containers.command import Argument, Invocation, Options
from envcheck.projects.containers.expansion import UNKNOWN
from envcheck.projects.containers.source import Source
from envcheck.projects.containers.stage import SYSTEM, PythonEnvironment, make_python, name_environment
from envcheck.projects.cutoffs import describe_cutoff
from envcheck.projects.formats import open_project_file
from envcheck.projects.pin import InstallStep, LockFile, Pin, PlatformPins
from envcheck.projects.python_version import choose_interpreter
from envcheck.projects.readers import ProjectFile


class _Tool(Struct, frozen=True):
    files: tuple[str, ...]  # its lock file, and then what it resolves if there is none
    extra_options: tuple[str, ...] = ()
    group_options: tuple[str, ...] = ()


_TOOLS = {
    "uv": _Tool(("uv.lock", "pyproject.toml"), ("--extra",), ("--group", "--only-group")),
    "poetry": _Tool(("poetry.lock", "pyproject.toml"), ("-E", "--extras"), ("--with", "--only")),
    "pdm": _Tool(("pdm.lock", "pyproject.toml"), (), ("-G", "--group", "--with")),
    "pipenv": _Tool(("Pipfile.lock",), (), ("--categories",)),
    "pixi": _Tool(("pixi.lock", "pixi.toml", "pyproject.toml"), (), ("-e", "--environment")),
}
_OPTIONS_WITH_VALUE = (
    *("-p", "--python", "-o", "--output", "--output-file", "-f", "--format", "--without", "-C", "--directory"),
    *("--project", "--no-install-package", "--no-emit-package", "--package", "--no-group", "--no-extra"),
    *("--link-mode", "--index", "--index-url", "--index-strategy", "--cache-dir", "--prompt"),
    *("--exclude-newer", "--resolution"),
)
_MOST_EXTRAS = 30  # that are tried for a fix
_NO_DEFAULT_GROUPS = ("--no-dev", "--no-default-groups", "--only", "--only-group", "--without", "--prod")


def find_environment(command: Invocation, project: str) -> str:
    """Return the folder that a tool installs a project into."""
    own_folder = posixpath.join(project, ".venv")
    if command.program == "uv":
        active = command.get_variable("VIRTUAL_ENV") if "--active" in command.texts else ""
        chosen = active or command.get_variable("UV_PROJECT_ENVIRONMENT")
        folder = name_environment(command.make_path(chosen)) if chosen else own_folder
        return SYSTEM if folder in ("/usr/local", "/opt/conda") else folder
    if command.program == "pixi":
        names = _TOOLS["pixi"].group_options
        return posixpath.join(project, ".pixi", "envs", command.parse_options(names).get(*names) or "default")
    creates = command.get_variable("POETRY_VIRTUALENVS_CREATE") or command.stage.pip_settings.get("virtualenvs.create")
    if command.get_variable("VIRTUAL_ENV") or creates in ("false", "0") or "--system" in command.texts:
        return command.find_environment("python")
    return own_folder


def run_uv(command: Invocation) -> None:
    """Follow a command of uv other than `uv pip`."""
    options = command.parse_options(_OPTIONS_WITH_VALUE, start=2)
    operands = [word.text for word in options.operands]
    if command.texts[1] == "venv":
        folder = name_environment(command.make_path(operands[0] if operands else ".venv"))
        python = _find_stated_python(command, options, command.folder) or _get_present_python(command)
        start = command.stage.get_environment(SYSTEM) if options.has("--system-site-packages") else PythonEnvironment()
        command.stage.set_environment(folder, start.with_python(python))
    elif command.texts[1] == "python" and operands[1:] and _get_present_python(command) is None:
        command.stage.set_python(SYSTEM, make_python(operands[1], command.location))
    else:
        run_tool(command)


def run_tool(command: Invocation) -> None:
    """Follow a command that configures the tool, or installs or exports the project.

    One that adds a package of the GPU stack by name is not followed, and is noted as a gap.
    """
    tool = _TOOLS[command.program]
    options = command.parse_options((*_OPTIONS_WITH_VALUE, *tool.extra_options, *tool.group_options))
    action, *operands = [word.text for word in options.operands] or [""]
    names = map(parse_requirement_name, operands)
    if action == "config" and len(operands) == 2:
        command.stage.pip_settings |= {operands[0]: operands[1]}
    elif action in ("add", "install") and any(command.stage.recipe.matrices.is_in_stack(name) for name in names):
        command.stage.add_gap(command.location, f"what `{command.program} {action}` adds was not followed")
    elif action in ("sync", "install", "export", "requirements"):
        _install_project(command, tool, options, is_export=action in ("export", "requirements"))


def install_before_running(command: Invocation) -> None:
    """Follow `uv run` and `pixi run`, which first install the project if its environment does not exist yet."""
    if command.program not in ("uv", "pixi") or command.texts[1:2] != ["run"]:
        return
    tool = _TOOLS[command.program]
    with_value = (*_OPTIONS_WITH_VALUE, *tool.extra_options, *tool.group_options, "--with")
    options = command.parse_options(with_value, start=2, stops_at_operand=True)
    if options.has("--no-sync", "--no-project", "--no-install", "--as-is") or command.is_switched_on("UV_NO_SYNC"):
        return
    project = command.make_path(options.get("--project", "--directory"))
    is_new = not command.stage.get_environment(find_environment(command, project)).pins
    try:
        if is_new and read_first(command, project, tool.files):
            _install_project(command, tool, options, is_export=False)
    except InputError as error:  # in a file of the project
        command.stage.add_gap(command.location, f"this step was not followed: {error}")


def _install_project(command: Invocation, tool: _Tool, options: Options, is_export: bool) -> None:
    """Install the pins of the project's lock file or manifest. With `is_export`, only write them to a file."""
    stage = command.stage
    project = command.make_path(options.get("--project", "--directory", "-C"))
    source = read_first(command, project, tool.files)
    choice = _make_choice(tool, options)
    if source is None or UNKNOWN in " ".join(command.texts):
        lack = "its options are not known" if source else f"{tool.files[0]} is not in the project as the build sees it"
        stage.add_gap(command.location, f"{command.program} was not followed, since {lack}")
        return
    folder = find_environment(command, project)
    lock = open_source(command, source)
    python = _choose_python(command, options, project, folder, lock)
    found = select_pins(lock, stage.recipe.make_platform(python), choice)
    left_out = _list_names(options, "--no-install-package", "--no-emit-package")
    pins = tuple(pin for pin in installing.take_pins(command, found) if pin.name not in left_out)
    if is_export:
        output = options.get("-o", "--output", "--output-file")
        stage.files.put(command.make_path(output) if output else command.output, PlatformPins(pins))
        return
    stage.set_python(folder, python)
    step = InstallStep(pins, lock.installer, cutoff=describe_own_cutoff(command, options) or lock.cutoff)
    is_exact = command.program == "uv" and not options.has("--inexact")
    installing.install_pins(command, folder, step, replaces_all=is_exact and command.is_certain)
    installing.record_manifest(command, folder, source, choice)
    _record_other_extras(command, folder, lock, choice, options.list_arguments(*tool.extra_options))
    if not options.has("--no-install-project", "--no-install-workspace", "--no-root", "--no-self"):
        installing.note_own_build(command, folder, project, command.location)


def describe_own_cutoff(command: Invocation, options: Options) -> str:
    """Say which option or variable of a command keeps the newest releases out, or return "" if none does."""
    date = options.get("--exclude-newer", "--uploaded-prior-to")
    resolution = options.get("--resolution")
    if command.program == "uv":
        date = date or command.get_variable("UV_EXCLUDE_NEWER")
        resolution = resolution or command.get_variable("UV_RESOLUTION")
    return describe_cutoff(date, resolution, command.stage.recipe.matrices)


def _record_other_extras(
    command: Invocation, folder: str, lock: LockFile, choice: Choice, given: list[Argument]
) -> None:
    """Keep what the project's other extras would install, where one that the command names chooses a framework."""
    recipe = command.stage.recipe
    environment = command.stage.get_environment(folder)

    def select(extras: Iterable[str]) -> tuple[Pin, ...]:
        return select_pins(lock, recipe.make_platform(environment.python), replace(choice, extras=tuple(extras))).pins

    def list_frameworks(pins: Iterable[Pin]) -> set[Pin]:
        return {replace(pin, location=None) for pin in pins if find_installed_framework(pin.name)}

    for argument in given[:_MOST_EXTRAS]:
        rest = set(choice.extras) - {normalize_name(argument.text)}
        without = list_frameworks(select(rest))
        if without == list_frameworks(select(choice.extras)):
            continue
        offers = {name: select((*rest, name)) for name in lock.extras[:_MOST_EXTRAS] if name not in choice.extras}
        resolver = recipe.make_resolver(environment.python)
        others = {
            name: resolver.install(lock.make_step(pins))
            for name, pins in offers.items()
            if list_frameworks(pins) != without
        }
        stated = Setting("extra", argument.text, argument.location)
        setting = next((each for each in command.variables.values() if each.value == argument.text), stated)
        command.stage.environments[folder] = replace(environment, extra=setting, other_extras=others)
        return


def _make_choice(tool: _Tool, options: Options) -> Choice:
    chosen = [argument.text for argument in options.list_arguments(*tool.group_options)]  # ":all" is PDM's
    return Choice(
        extras=_list_names(options, *tool.extra_options),
        groups=_list_names(options, *tool.group_options),
        all_extras=options.has("--all-extras") or ":all" in chosen,
        all_groups=options.has("--all-groups") or ":all" in chosen,
        default_groups=not options.has(*_NO_DEFAULT_GROUPS),
    )


def _list_names(options: Options, *names: str) -> tuple[str, ...]:
    """Return the canonical names in the values of some options, each of which may be a list."""
    text = " ".join(argument.text for argument in options.list_arguments(*names))
    return tuple(map(normalize_name, re.findall(r"[\w.-]+", text)))


def _choose_python(
    command: Invocation, options: Options, project: str, folder: str, lock: LockFile
) -> Interpreter | None:
    """Return the Python that a tool takes: one that is named, else one that is there if the project allows it."""
    if lock.python:
        return make_python(lock.python, command.location)
    stated = _find_stated_python(command, options, project) if command.program == "uv" else None
    python = stated or command.stage.get_environment(folder).python or _get_present_python(command)
    if stated or not lock.requires_python:
        return python
    present = command.stage.recipe.make_platform(python).python
    allowed = choose_interpreter(replace(lock, made_for_python=""), "the project", Snapshot(), present).value
    return python if python and allowed and allowed.version == python.version else allowed


def _find_stated_python(command: Invocation, options: Options, project: str) -> Interpreter | None:
    version_file = command.stage.files.read_file(posixpath.join(project, ".python-version"))
    stated = options.get("-p", "--python") or command.get_variable("UV_PYTHON")
    if stated or version_file is None:
        return make_python(stated, command.location)
    return make_python(version_file.text.strip(), version_file.locate(0))


def _get_present_python(command: Invocation) -> Interpreter | None:
    return command.stage.get_environment(command.find_environment("python")).python


def read_first(command: Invocation, folder: str, names: Iterable[str]) -> Source | None:
    sources = (command.stage.files.read_file(posixpath.join(folder, name)) for name in names)
    return next(filter(None, sources), None)


def open_source(command: Invocation, source: Source) -> LockFile:
    """Read a file of the project with the reader of its format."""
    recipe = command.stage.recipe
    text = "\n" * (source.line - 1) + source.text  # a text that the recipe writes keeps its line numbers
    return open_project_file(ProjectFile(source.file, text), recipe.platform, recipe.matrices)
