"""What the programs of a build step do to a stage. `run_program` chooses among them; installers have their modules."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase

from msgspec.structs import replace

from envcheck.model.container import Setting
from envcheck.model.errors import InputError
from envcheck.projects.containers import conda, conditions, pip, project_tools, system_packages
from envcheck.projects.containers.base_image import CudaFacts
from envcheck.projects.containers.command import Argument, Invocation
from envcheck.projects.containers.expansion import MAX_VALUE_LENGTH, UNKNOWN
from envcheck.projects.containers.source import Source, make_source
from envcheck.projects.containers.stage import SYSTEM, PythonEnvironment, make_python, name_environment

# Programs that run the rest of their line, each with its options that take a value.
_WRAPPERS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("exec", "time", "nohup"), ()),
    "sudo": ("-u", "-g"),
    "env": ("-u",),
    "nice": ("-n",),
}
_CONDA_PROGRAMS = ("conda", "mamba", "micromamba")
_PROJECT_TOOLS = ("uv", "poetry", "pdm", "pipenv", "pixi")
_PYTHON = re.compile(r"python[0-9.]*")
_ACTIVATION = re.compile(r"activate +([\w./-]+)|(\S+)/bin/activate\b")


def unwrap_command(command: Invocation) -> Invocation:
    """Return the command that `sudo`, `env`, `conda run` and their like would run."""
    while True:
        if command.program in _WRAPPERS:
            words = list(command.parse_options(_WRAPPERS[command.program], stops_at_operand=True).operands)
            variables = dict(command.variables)
            while words and "=" in words[0].text:
                name, _, value = words[0].text.partition("=")
                variables[name] = Setting(name, value, words.pop(0).location)
            inner = replace(command, words=tuple(words), variables=variables)
        elif command.program in (*_CONDA_PROGRAMS, *_PROJECT_TOOLS) and command.texts[1:2] == ["run"]:
            project_tools.install_before_running(command)
            with_value = (*conda.OPTIONS_WITH_VALUE, "--with", "--extra", "--group", "-e", "--environment")
            options = command.parse_options(with_value, start=2, stops_at_operand=True)
            if command.program in _CONDA_PROGRAMS:
                environment = conda.find_environment(command, options)
            else:
                environment = project_tools.find_environment(command, command.folder)
            inner = replace(command, words=options.operands, environment=environment)
        else:
            return command
        if not inner.words:
            return command
        command = inner


def run_program(command: Invocation) -> bool:
    """Follow a program. Return False if it is not one that installs or moves anything."""
    name = re.sub(r"(?<=pip)[0-9.]+$|(?<=python)[0-9.]+$", "", command.program)
    follow = _PROGRAMS.get(name)
    if follow is None:
        _note_hidden_install(command)
        return False
    try:
        follow(command)
    except InputError as error:  # in a file that the step reads
        command.stage.add_gap(command.location, f"this step was not followed: {error}")
    return name != "python" or "install" in command.texts


def _note_hidden_install(command: Invocation) -> None:
    """Name a command that installs packages in a way which cannot be followed."""
    text = " ".join(command.texts)
    if UNKNOWN in command.program and "install" in command.texts:
        command.stage.add_gap(command.location, "the program of this step depends on a variable that is not known")
    elif command.program not in ("printf", "grep") and re.search(r"\bpip[0-9.]* install\b", text):
        command.stage.add_gap(command.location, f"pip is run through {command.program}, so it was not followed")
    elif command.program == "make" and re.search(r"\b(deps|requirements|setup|env|venv)\b", text):
        command.stage.add_gap(command.location, "what make installs was not followed")


def _run_python(command: Invocation) -> None:
    """Follow `python` where it sets up pip, or runs an installer, `venv` or setup.py. Ignore any other use."""
    options = command.parse_options(("-m", "-c", "-W", "-X"), stops_at_operand=True)
    module = options.get("-m")
    script = options.operands[0].text if options.operands else ""
    if module == "ensurepip" or script.endswith("get-pip.py"):
        _set_system_python(command, command.program)
    elif module in ("pip", "uv", "venv", "virtualenv", "poetry", "pdm", "pipenv", "piptools"):
        start = next(position for position, text in enumerate(command.texts) if text in (module, f"-m{module}"))
        words = (Argument(module, command.location), *command.words[start + 1 :])
        _PROGRAMS[module](replace(command, words=words, environment=pip.choose_environment(command)))
    elif script.endswith("setup.py") and {"install", "develop", "build_ext", "bdist_wheel"} & set(command.texts):
        pip.run_setup_script(command, script)


def _make_virtual_environment(command: Invocation) -> None:
    options = command.parse_options(("-p", "--python", "--prompt"))
    if not options.operands:
        return
    parent = command.stage.get_environment(command.find_environment())
    python = make_python(options.get("-p", "--python"), command.location) or parent.python
    start = parent if options.has("--system-site-packages") else PythonEnvironment()
    folder = name_environment(command.make_path(options.operands[0].text))
    command.stage.set_environment(folder, start.with_python(python))


def _run_uv(command: Invocation) -> None:
    options = command.parse_options(("--directory", "--project", "--cache-dir"), stops_at_operand=True)
    if not options.operands:
        return
    folder = command.make_path(options.get("--directory", "--project"))
    command = replace(command, words=(command.words[0], *options.operands), folder=folder)
    if command.texts[1] == "pip":
        pip.run_uv_pip(command)
    else:
        project_tools.run_uv(command)


def _set_system_python(command: Invocation, name: str) -> None:
    """Make a Python the image's own, unless that one has packages already."""
    python = make_python(name, command.location)
    if python and not command.stage.get_environment(SYSTEM).pins:
        command.stage.set_python(SYSTEM, python)


def _link_python(command: Invocation) -> None:
    """Follow `ln` and `update-alternatives`, where they make a Python the default."""
    names = [text.rpartition("/")[2] for text in command.texts[1:]]
    if "python" in names or "python3" in names:
        _set_system_python(command, next((name for name in names if _PYTHON.fullmatch(name) and "." in name), ""))


def _run_pyenv(command: Invocation) -> None:
    if command.texts[1:2] in (["global"], ["local"]):
        _set_system_python(command, command.texts[-1])


def _copy_files(command: Invocation) -> None:
    *sources, destination = [command.make_path(word.text) for word in command.parse_options(()).operands] or [""]
    for source in sources:
        command.stage.files.copy_from(command.stage.files, source, destination)
    _lift_constraints(command)


def _edit_files(command: Invocation) -> None:
    """Forget the content of each file that `sed -i` changes."""
    options = command.parse_options(("-e", "-f"))
    if options.has("-i", "--in-place"):
        for path in (command.make_path(word.text) for word in options.operands):
            if command.stage.files.find_origin(path):
                command.stage.files.put(path, None)
    _lift_constraints(command)


def _lift_constraints(command: Invocation) -> None:
    """Take it that a command which names the image's file of constraints removes those that are in the way."""
    path = command.get_variable("PIP_CONSTRAINT")
    if path and path in (*command.texts, command.output) and not command.stage.files.find_origin(path):
        command.stage.files.put(path, make_source("", command.location.file))


def write_output(command: Invocation, heredoc: Source | None, appends: bool) -> None:
    """Put what a command prints into the file that it is sent to."""
    stage = command.stage
    text = conditions.predict_output(command, heredoc.text if heredoc else UNKNOWN)
    if command.output.endswith(("bashrc", "profile")):
        if activation := _ACTIVATION.search(text):
            name = activation[1] or activation[0]
            stage.shell_environment = find_activated_environment(command, name)
        return
    earlier = stage.files.find_origin(command.output) if appends else None
    if isinstance(earlier, Source):
        text = f"{earlier.text}\n{text}"
    where = heredoc.locate(0) if heredoc else command.location
    is_known = command.is_certain and UNKNOWN not in text and len(text) <= MAX_VALUE_LENGTH
    if is_known and (earlier is None or isinstance(earlier, Source)):
        stage.files.put(command.output, make_source(text, where.file, where.line or 1))
    elif command.output != "/dev/null":
        stage.files.put(command.output, None)
    _lift_constraints(command)


def find_activated_environment(command: Invocation, name: str) -> str:
    """Return the folder of the environment that `source .../bin/activate` or `conda activate NAME` names."""
    if name.endswith("activate"):
        return command.find_environment(name)
    return conda.name_folder(name, command.folder)


def run_fetched_installer(command: Invocation) -> bool:
    """Follow the installer of conda or of a CUDA toolkit. Return False if the script is neither."""
    stage = command.stage
    if fnmatchcase(command.program, "cuda*.run"):
        stage.cuda = replace(CudaFacts(), cudnn=stage.cuda.cudnn)
        return True
    if not any(re.fullmatch("-b[a-z]*|-[a-z]b[a-z]?", text) for text in command.texts):
        return False
    if not stage.get_environment(SYSTEM).pins:
        stated = re.search(r"py3([0-9]{1,2})_", command.program)
        stage.set_python(SYSTEM, make_python(f"3.{stated[1]}", command.location) if stated else None)
    return True


_PROGRAMS: dict[str, Callable[[Invocation], None]] = {
    "python": _run_python,
    "pip": pip.run_pip,
    "uv": _run_uv,
    "pyenv": _run_pyenv,
    "sed": _edit_files,
    **dict.fromkeys(("rm", "truncate"), _lift_constraints),
    **dict.fromkeys(("venv", "virtualenv"), _make_virtual_environment),
    **dict.fromkeys(("pip-sync", "piptools"), pip.run_pip_sync),
    **dict.fromkeys(("poetry", "pdm", "pipenv", "pixi"), project_tools.run_tool),
    **dict.fromkeys((*_CONDA_PROGRAMS, "conda-lock"), conda.run_conda),
    **dict.fromkeys(("apt-get", "apt", "dnf", "yum", "microdnf"), system_packages.run_package_manager),
    **dict.fromkeys(("ln", "update-alternatives", "alternatives"), _link_python),
    **dict.fromkeys(("cp", "mv"), _copy_files),
}
