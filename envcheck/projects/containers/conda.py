"""Follow conda, mamba, micromamba and conda-lock."""

import re

from envcheck.model.choice import Choice
from envcheck.model.packages import normalize_name
from envcheck.projects.choices import select_pins
from envcheck.projects.containers import installing, project_tools
from envcheck.projects.containers.command import Argument, Invocation, Options
from envcheck.projects.containers.expansion import UNKNOWN
from envcheck.projects.containers.files import join_path
from envcheck.projects.containers.source import Source
from envcheck.projects.containers.stage import SYSTEM, PythonEnvironment, make_python, name_environment
from envcheck.projects.containers.system_packages import add_cuda_parts
from envcheck.projects.pin import InstallStep, Pin
from envcheck.projects.readers.conda_list import find_pinned_python, parse_spec
from envcheck.projects.readers.requirements import split_lines

OPTIONS_WITH_VALUE = (
    *("-n", "--name", "-p", "--prefix", "-c", "--channel", "-f", "--file", "--solver", "-r", "--root-prefix"),
    *("--clone", "--cwd"),
)

_NAME_IN_FILE = re.compile(r"""(?m)^name:[ \t]*["']?([\w.-]+)""")


def name_folder(name: str, working_folder: str) -> str:
    """Return the folder of a conda environment, which is given by its name or its path."""
    if name in ("base", "root"):
        return SYSTEM
    return name_environment(join_path(working_folder, name) if "/" in name else f"/envs/{name}")


def find_environment(command: Invocation, options: Options, default_name: str = "") -> str:
    """Return the folder of the environment that a command names, or else of the active one."""
    if prefix := options.get("-p", "--prefix"):
        return name_environment(command.make_path(prefix))
    name = options.get("-n", "--name") or default_name
    return name_folder(name, command.folder) if name else command.find_environment("python")


def run_conda(command: Invocation) -> None:
    """Follow a command that creates an environment, or installs or removes packages. Ignore any other."""
    options = command.parse_options(OPTIONS_WITH_VALUE)
    operands = [word for word in options.operands if word.text != "env"]
    if not operands:
        return
    action, *specs = operands
    files = options.list_arguments("-f", "--file")
    if command.program == "conda-lock":
        files = specs[:1] or [Argument("conda-lock.yml", action.location)]
        specs = []
    elif "env" in command.texts and not files and not specs:
        files = [Argument("environment.yml", action.location)]
    if action.text in ("create", "install") or (action.text == "update" and files):
        _install(command, options, specs, files, is_new=action.text == "create")
    elif action.text in ("remove", "uninstall") and command.is_certain:
        names = [normalize_name(spec.text) for spec in specs]
        installing.remove_packages(command, find_environment(command, options), names)


def _install(command: Invocation, options: Options, specs: list[Argument], files: list[Argument], is_new: bool) -> None:
    """Put the packages of the specs and files into the environment, with the Python and CUDA parts among them."""
    stage = command.stage
    sources = [source for file in files if (source := _read_file(command, file))]
    named_in_file = _NAME_IN_FILE.search(sources[0].text) if sources else None
    folder = find_environment(command, options, named_in_file[1] if named_in_file else "")
    if is_new:
        clone = options.get("--clone")
        start = stage.get_environment(name_folder(clone, command.folder)) if clone else PythonEnvironment()
        stage.set_environment(folder, start)

    if any(UNKNOWN in spec.text for spec in specs):
        stage.add_gap(command.location, "a package of this step depends on a value that only the build knows")
    pins = [parse_spec(spec.text, spec.location) for spec in specs if UNKNOWN not in spec.text]
    for source in sources:
        pins += _read_pins(command, source)
    if python := find_pinned_python(pins):
        stage.set_python(folder, make_python(python, command.location))
    for pin in pins:
        if pin.is_from_conda:
            add_cuda_parts(stage, pin.name, pin.version, pin.location or command.location)
    installing.install_pins(command, folder, InstallStep(tuple(pins)))
    for source in sources:
        installing.record_manifest(command, folder, source, Choice())


def _read_file(command: Invocation, file: Argument) -> Source | None:
    source = command.stage.files.read_file(command.make_path(file.text))
    if source is None:
        what = f"{file.text} is not in the project as the build sees it, so its packages were not read"
        command.stage.add_gap(file.location, what)
    return source


def _read_pins(command: Invocation, source: Source) -> list[Pin]:
    """Return the pins of an environment file, a lock file, or a plain list of conda's packages."""
    if source.file.endswith(".txt"):
        return [parse_spec(line, where) for where, line in split_lines(source.file, source.text) if line != "@EXPLICIT"]
    lock = project_tools.open_source(command, source)
    platform = command.stage.recipe.make_platform(make_python(lock.python, command.location))
    pins = list(installing.take_pins(command, select_pins(lock, platform, Choice())))
    return [*pins, Pin("python", lock.python, None, conda_build="")]
