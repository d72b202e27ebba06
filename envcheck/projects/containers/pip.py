"""Follow pip, `uv pip` and pip-tools."""

import os
import posixpath
import re

from msgspec.structs import replace

from envcheck.catalog.frameworks import FRAMEWORKS
from envcheck.model.choice import Choice
from envcheck.model.container import PipCommand, Setting
from envcheck.model.errors import InputError
from envcheck.model.findings import Location
from envcheck.model.packages import normalize_name, parse_requirement_name
from envcheck.projects.choices import select_pins
from envcheck.projects.containers import installing, project_tools
from envcheck.projects.containers.command import Argument, Invocation, Options
from envcheck.projects.containers.expansion import UNKNOWN
from envcheck.projects.containers.source import Source
from envcheck.projects.containers.stage import SYSTEM, PythonEnvironment, make_python, name_environment
from envcheck.projects.pin import Installer, InstallStep, Pin, PlatformPins
from envcheck.projects.readers import MANIFEST_NAMES
from envcheck.projects.readers.requirements import RequirementCollector, split_lines

_FILE_OPTIONS = ("-r", "--requirement", "--requirements")
_CONSTRAINT_OPTIONS = ("-c", "--constraint", "--constraints")
_INDEX_OPTIONS = ("-i", "--index-url", "--default-index", "--pypi-url")
_EXTRA_INDEX_OPTIONS = ("--extra-index-url", "--index")
_LINK_OPTIONS = ("-f", "--find-links")
_FOLDER_OPTIONS = ("-t", "--target", "--prefix", "--root", "-w", "--wheel-dir", "-d", "--dest")
_OPTIONS_WITH_VALUE = (
    *(*_FILE_OPTIONS, *_CONSTRAINT_OPTIONS, *_INDEX_OPTIONS, *_EXTRA_INDEX_OPTIONS, *_LINK_OPTIONS, *_FOLDER_OPTIONS),
    *("-e", "--editable", "-C", "--config-settings", "--config-setting", "--global-option", "--build-option"),
    *("--install-option", "--no-binary", "--only-binary", "--trusted-host", "--timeout", "--default-timeout"),
    *("--retries", "--proxy", "--cache-dir", "--src", "--log", "--progress-bar", "--root-user-action", "--cert"),
    *("--upgrade-strategy", "--use-feature", "--use-deprecated", "--exists-action", "--platform", "--abi"),
    *("--python-version", "--implementation", "-p", "--python", "--group", "--extra", "--index-strategy"),
    *("--torch-backend", "--prerelease", "--link-mode", "--override", "--overrides", "--exclude-newer", "-o"),
    *("--output-file", "--resolution", "--python-platform", "--reinstall-package", "--upgrade-package", "-P"),
    *("--no-build-isolation-package", "--build-constraint", "--excludes", "--refresh-package", "--resume-retries"),
    "--uploaded-prior-to",
)
_NO_DEPS_FLAGS = ("--no-deps", "--no-dependencies")
_UPGRADE_FLAGS = ("-U", "--upgrade", "--force-reinstall", "--reinstall", "-I", "--ignore-installed")
_ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz")


def choose_environment(command: Invocation) -> str:
    """Return the folder that a command installs into. `python3.11 -m pip` and `pip3.11` also tell its Python."""
    folder = command.find_environment()
    environment = command.stage.get_environment(folder)
    named = make_python(command.program, command.location)
    if named is None or folder != SYSTEM:
        return folder
    if not environment.pins or environment.python is None or environment.python.is_assumed:
        command.stage.set_python(SYSTEM, named)
    elif environment.python.version.split(".")[:2] != named.version.split("."):
        folder = f"/usr/lib/python{named.version}"
        command.stage.set_python(folder, named)
    return folder


def run_pip(command: Invocation) -> None:
    options = command.parse_options(_OPTIONS_WITH_VALUE)
    _Run(command, options, choose_environment(command), "pip").follow()


def run_uv_pip(command: Invocation) -> None:
    """Follow `uv pip` in the environment that uv would choose: a named one, the active one, .venv, or that on PATH."""
    options = command.parse_options(_OPTIONS_WITH_VALUE, start=2)
    python = options.get("-p", "--python") or command.get_variable("UV_PYTHON")
    own_folder = command.make_path(".venv")
    if "/" in python:
        folder = command.find_environment(python)
    elif options.has("--system") or command.is_switched_on("UV_SYSTEM_PYTHON"):
        folder = command.find_environment("python")
    elif active := command.get_variable("VIRTUAL_ENV"):
        folder = name_environment(command.make_path(active))
    else:
        folder = own_folder if own_folder in command.stage.environments else command.find_environment("python")
    _Run(command, options, folder, "uv").follow()


def run_pip_sync(command: Invocation) -> None:
    words = command.words
    if command.program == "pip-sync":
        words = (words[0], Argument("sync", command.location), *words[1:])
    run_pip(command.with_words(words))


def run_setup_script(command: Invocation, script: str) -> None:
    """Follow `python setup.py install`. Its requirements are left out: they are nearly always installed before."""
    project = posixpath.dirname(command.make_path(script))
    installing.note_own_build(command, choose_environment(command), project, command.location)


class _Run:
    """One run of the installer."""

    def __init__(self, command: Invocation, options: Options, folder: str, installer: Installer) -> None:
        self._command = command
        self._stage = command.stage
        self._options = options
        self._folder = folder
        self._installer = installer
        python = self._stage.get_environment(folder).python
        self._platform = self._stage.recipe.make_platform(python)
        self._collector = RequirementCollector(self._platform, installer)
        # The files of the project that it reads, each manifest with the argument that names its folder.
        self._sources: list[tuple[Source, Choice, Setting | None]] = []
        self._built: list[tuple[str, Location]] = []  # the folder of each project that is built; "" if it is remote
        self._project_cutoff = ""  # that the settings of such a project give uv

    def follow(self) -> None:
        """Apply the subcommand to the stage. `wheel` and `download` count as installs into a folder of their own."""
        if not self._options.operands or self._options.has("--dry-run"):
            return
        action, *operands = self._options.operands
        if action.text in ("install", "wheel", "download"):
            self._install(operands, [], replaces_all=False)
        elif action.text == "sync":
            self._install([], operands or [Argument("requirements.txt", action.location)], replaces_all=True)
        elif action.text == "compile":
            output = self._options.get("-o", "--output-file")
            path = self._command.make_path(output) if output else self._command.output
            self._stage.files.put(path, PlatformPins(self._collect_pins([], operands)))
        elif action.text == "uninstall" and self._command.is_certain:
            installing.remove_packages(self._command, self._folder, [normalize_name(each.text) for each in operands])
        elif action.text == "config" and len(operands) == 3 and operands[0].text == "set":
            self._stage.pip_settings |= {operands[1].text.partition(".")[2]: operands[2].text}

    def _install(self, requirements: list[Argument], files: list[Argument], replaces_all: bool) -> None:
        """Install into the environment or a folder, and record what is built and the lines that a fix may change."""
        options = self._options
        pins = self._collect_pins(requirements, files)
        own_folder = options.get(*_FOLDER_OPTIONS)
        if own_folder and UNKNOWN not in own_folder:  # one that a program prints is nearly always sys.prefix
            self._use_folder(self._command.make_path(own_folder))
        elif options.operands[0].text in ("wheel", "download"):
            self._use_folder(self._command.folder)
        no_deps = replaces_all or options.has(*_NO_DEPS_FLAGS)
        cutoff = project_tools.describe_own_cutoff(self._command, options) or self._project_cutoff
        step = InstallStep(pins, self._installer, upgrade=options.has(*_UPGRADE_FLAGS), no_deps=no_deps, cutoff=cutoff)
        installing.install_pins(self._command, self._folder, step, replaces_all=replaces_all)
        for project, where in self._built:
            installing.note_own_build(self._command, self._folder, project, where)
        for source, choice, argument in self._sources:
            installing.record_manifest(self._command, self._folder, source, choice, argument)
        self._record_command(requirements)

    def _record_command(self, requirements: list[Argument]) -> None:
        """Keep the places of the packages and indexes that the command names."""
        environment = self._stage.get_environment(self._folder)
        places = {parse_requirement_name(each.text): each.location for each in requirements if "/" not in each.text}
        packages = {name: where for name, where in places.items() if name in environment.pins}
        indexes = self._options.list_arguments(*_INDEX_OPTIONS, *_EXTRA_INDEX_OPTIONS, *_LINK_OPTIONS)
        if packages:
            command = PipCommand(packages, tuple(dict.fromkeys(index.location for index in indexes)))
            self._stage.environments[self._folder] = replace(
                environment, pip_commands=(*environment.pip_commands, command)
            )

    def _use_folder(self, folder: str) -> None:
        """Put the packages into a folder of their own, and not into the environment."""
        if folder not in self._stage.environments:
            self._stage.environments[folder] = PythonEnvironment(self._stage.get_environment(self._folder).python)
        self._folder = folder

    def _collect_pins(self, requirements: list[Argument], files: list[Argument]) -> tuple[Pin, ...]:
        """Return the pins of the whole command. An index that a file names comes last, and so wins, as in pip."""
        options = self._options
        self._add_indexes()
        for requirement in requirements:
            self._add_requirement(requirement)
        for project in options.list_arguments("-e", "--editable"):
            is_path = "/" in project.text or project.text.startswith(".")
            self._add_requirement(project if is_path else replace(project, text=f"./{project.text}"))
        for file in (*files, *options.list_arguments(*_FILE_OPTIONS)):
            self._add_file(file, constraint=False)
        for file in options.list_arguments(*_CONSTRAINT_OPTIONS):
            self._add_file(file, constraint=True)
        return installing.take_pins(self._command, self._collector.read_all_pins())

    def _add_indexes(self) -> None:
        """Hand the indexes to the collector. An option outranks a variable."""
        command = self._command
        if self._installer == "uv":
            index = command.get_variable("UV_DEFAULT_INDEX", "UV_INDEX_URL")
            extras = command.get_variable("UV_INDEX", "UV_EXTRA_INDEX_URL").split()
        else:
            settings = self._stage.pip_settings
            index = command.get_variable("PIP_INDEX_URL") or settings.get("index-url", "")
            extras = (command.get_variable("PIP_EXTRA_INDEX_URL") or settings.get("extra-index-url", "")).split()
        index = self._options.get(*_INDEX_OPTIONS) or index
        extras += [argument.text for argument in self._options.list_arguments(*_EXTRA_INDEX_OPTIONS)]
        if backend := self._options.get("--torch-backend") or command.get_variable("UV_TORCH_BACKEND"):
            extras.insert(0, self._find_backend_index(backend))
        links = command.get_variable(f"{self._installer.upper()}_FIND_LINKS").split()
        links += [argument.text for argument in self._options.list_arguments(*_LINK_OPTIONS)]
        if any(UNKNOWN in url.rpartition("@")[2] for url in (index, *extras, *links)):  # a password does not matter
            self._command = replace(command, is_certain=False)
        options = [("--index-url", index), *(("--extra-index-url", url) for url in extras)]
        options += [("--find-links", url) for url in links]
        self._collector.add_lines([(command.location, f"{name} {url}") for name, url in options if url.strip()], ())

    def _find_backend_index(self, backend: str) -> str:
        """Return the index that uv takes for a backend. What `auto` gives depends on the machine that builds."""
        matrices = self._stage.recipe.matrices
        rows = (row for framework in FRAMEWORKS for row in matrices.load_releases(framework))
        return next((row.index for row in rows if row.index and row.variant == backend), UNKNOWN)

    def _add_requirement(self, argument: Argument) -> None:
        """Take in one argument: a requirement, a URL, a pattern of wheels or the folder of a project."""
        text = argument.text.strip()
        place, _, extras = text.partition("[")
        is_remote = "://" in text or "git@" in text
        if UNKNOWN in text:
            self._add_unknown_requirement(argument)
        elif "*" in text and "/" in text and not is_remote:
            self._add_wheel_folder(argument)
        elif not is_remote and not place.endswith(_ARCHIVES) and (place.startswith((".", "~")) or "/" in place):
            self._add_project(self._command.make_path(place), re.findall(r"[\w.-]+", extras), argument)
        elif text:
            self._add_line(argument)
            if "git+" in text:
                self._built.append(("", argument.location))

    def _add_line(self, argument: Argument) -> None:
        try:
            self._collector.add_lines([(argument.location, argument.text)], ())
        except InputError as error:
            self._stage.add_gap(None, f"{error}; so this was left out")

    def _add_unknown_requirement(self, argument: Argument) -> None:
        """Take in a requirement that has an unknown part. It matters unless it is plainly of another package."""
        name = "" if "/" in argument.text else parse_requirement_name(argument.text)
        if name and not self._stage.recipe.matrices.is_in_stack(name):
            return
        self._stage.add_gap(argument.location, "a requirement depends on a value that only the build knows")
        if name:
            self._collector.pins.append(installing.make_unknown_pin(name, argument.location))

    def _add_wheel_folder(self, argument: Argument) -> None:
        """Take in `wheels/*.whl`. Other wheels that a build makes are those of its own project."""
        folder = posixpath.dirname(self._command.make_path(argument.text))
        self._collector.pins += self._stage.get_environment(folder).pins.values()

    def _add_project(self, folder: str, extras: list[str], argument: Argument) -> None:
        """Note that the project in a folder is built, and take in its requirements unless --no-deps is given."""
        options = self._options
        where = argument.location
        self._built.append((folder, where))
        if options.has(*_NO_DEPS_FLAGS):
            return
        choice = Choice(
            extras=tuple(map(normalize_name, [*extras, *(each.text for each in options.list_arguments("--extra"))])),
            all_extras=options.has("--all-extras"),
            default_groups=False,
            tool_sources=self._installer == "uv",
        )
        source = project_tools.read_first(self._command, folder, MANIFEST_NAMES)
        if source is None:
            what = f"{folder} has no pyproject.toml or setup.py from the project, so its requirements were not read"
            self._stage.add_gap(where, what, decides=not self._stage.files.is_from_context(folder))
            return
        lock = project_tools.open_source(self._command, source)
        if self._installer == "uv":
            self._project_cutoff = self._project_cutoff or lock.cutoff
        found = select_pins(lock, self._platform, choice)
        self._collector.pins += installing.take_pins(self._command, found)
        self._sources.append((source, choice, Setting("project", argument.text, where)))

    def _add_file(self, argument: Argument, constraint: bool) -> None:
        """Take in a requirements file, a manifest, or the pins that an earlier step wrote. A missing file is a gap."""
        path = self._command.make_path(argument.text)
        origin = self._stage.files.find_origin(path)
        if isinstance(origin, PlatformPins):
            self._collector.pins += [replace(pin, constraint=pin.constraint or constraint) for pin in origin.pins]
        elif posixpath.basename(path) in MANIFEST_NAMES:
            self._add_project(posixpath.dirname(path), [], argument)
            self._built.pop()
        elif source := self._stage.files.read_file(path):
            shift = source.line - 1  # a text that the recipe writes starts at some line of the recipe
            lines = split_lines(source.file, source.text)
            moved = [(Location(where.file, (where.line or 1) + shift), line) for where, line in lines]
            self._collector.add_lines(moved, (os.path.realpath(source.file),), constraint)
            self._sources.append((source, Choice(), None))
        else:
            what = f"{argument.text} is not in the project as the build sees it, so its requirements were not read"
            self._stage.add_gap(argument.location, what)
