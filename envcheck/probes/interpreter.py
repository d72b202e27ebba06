"""Ask an interpreter about itself, and find out what installs packages into it."""

import os
from collections.abc import Iterable, Mapping

from msgspec import DecodeError, Struct, toml

from envcheck.host import children, paths, peek
from envcheck.model.packages import Interpreter
from envcheck.probes import conda_meta, interpreter_script
from envcheck.probes.script_output import parse_script_output

_SCRIPT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "interpreter_script.py")
# PYTHONPATH often holds the working folder, whose sitecustomize.py or json.py start-up would then run.
_WITHHELD_VARIABLES = ("PYTHONPATH", "PYTHONINSPECT", "PYTHONVERBOSE", "PYTHONEXECUTABLE", "__PYVENV_LAUNCHER__")


class InterpreterReply(Struct, frozen=True):
    """What `interpreter_script` reports."""

    values: dict[str, str]
    sys_path: list[str]


def start_query(python: str, environ: Mapping[str, str]) -> children.Child:
    """Start the interpreter on the script that makes it describe itself."""
    variables = {name: value for name, value in environ.items() if name not in _WITHHELD_VARIABLES}
    return children.Child([python, "-B", _SCRIPT], variables, read_later=True)


def parse_reply(result: children.ChildResult, environ: Mapping[str, str]) -> InterpreterReply | None:
    """Parse the child's output; None if it is incomplete. PYTHONPATH, which it was not given, is put first again."""
    reply = _make_reply([(key, "".join(values)) for key, values in parse_script_output(result.stdout)])
    if "done" not in reply.values:
        return None
    python_path = environ.get("PYTHONPATH")
    if python_path and "isolated" not in reply.values:
        return InterpreterReply(reply.values, python_path.split(os.pathsep) + reply.sys_path)
    return reply


def query_own_interpreter() -> InterpreterReply:
    """Get the same reply from the interpreter that runs this code, as it is now."""
    lines = interpreter_script.list_facts()  # type: ignore[attr-defined, no-untyped-call, unused-ignore]
    return _make_reply(list(lines))


def read_interpreter(
    reply: InterpreterReply, python: str, reason: str, environ: Mapping[str, str], working_folder: str
) -> Interpreter:
    """Complete a reply with what the files of the interpreter's environment say."""
    prefix = os.path.normpath(reply.values["prefix"])
    base_prefix = os.path.normpath(reply.values["base_prefix"])
    sys_path = _normalize_sys_path(reply.sys_path, working_folder)
    has_pip = any(os.path.isfile(os.path.join(entry, "pip", "__main__.py")) for entry in sys_path)
    venv_settings = peek.parse_settings(peek.read_text(os.path.join(prefix, "pyvenv.cfg")))
    if venv_settings or os.path.normcase(prefix) != os.path.normcase(base_prefix):
        kind = "venv"
        manager = _find_venv_manager(prefix, "uv" in venv_settings, has_pip, environ, working_folder)
    elif os.path.isdir(os.path.join(prefix, conda_meta.FOLDER)):
        kind = "conda"
        manager = "conda"
    else:
        kind = "system"
        manager = "pip"
    is_marked_as_managed = os.path.isfile(os.path.join(reply.values["stdlib"], "EXTERNALLY-MANAGED"))
    return Interpreter(
        version=reply.values["version"],
        path=reply.values["executable"] or python,  # differs behind a shim, such as pyenv's
        reason=reason,
        prefix=prefix,
        base_prefix=base_prefix,
        kind=kind,
        manager=manager,
        bits=int(reply.values["bits"]),
        sys_path=sys_path,
        user_base=reply.values["user_base"],
        has_pip=has_pip,
        externally_managed=kind == "system" and is_marked_as_managed,
        conda_program=_find_conda_program(environ) if kind == "conda" else "",
        index_names=read_index_names(prefix, working_folder) if manager == "uv-project" else (),
    )


def read_index_names(prefix: str, working_folder: str) -> tuple[str, ...]:
    """Read the names of a uv project's indexes, so that a fix does not define one of them again."""
    parent, environment_name = os.path.split(prefix)
    text = peek.read_text(os.path.join(parent if environment_name == ".venv" else working_folder, "pyproject.toml"))
    try:
        indexes = toml.decode(text)["tool"]["uv"]["index"]
        return tuple(str(index["name"]) for index in indexes if "name" in index)
    except (DecodeError, LookupError, TypeError, RecursionError):
        return ()


def _find_conda_program(environ: Mapping[str, str]) -> str:
    programs = ("conda", "mamba", "micromamba")
    return next((name for name in programs if paths.find_program(name, environ)), "")


def _make_reply(lines: list[tuple[str, str]]) -> InterpreterReply:
    return InterpreterReply(dict(lines), [value for key, value in lines if key == "path"])


def _normalize_sys_path(entries: Iterable[str], working_folder: str) -> tuple[str, ...]:
    """Make each entry absolute, and keep the first of equal ones. Without a working folder, relative ones go."""
    folders: dict[str, str] = {}
    for entry in entries:
        folder = os.path.normpath(os.path.join(working_folder, entry))
        if os.path.isabs(folder):
            folders.setdefault(os.path.normcase(folder), folder)
    return tuple(folders.values())


def _find_venv_manager(
    prefix: str, made_by_uv: bool, has_pip: bool, environ: Mapping[str, str], working_folder: str
) -> str:
    """Name the tool that installs into a virtual environment.

    `uv add` and `poetry add` act on the project's own environment, so a lock file beside any other does not count.
    """
    moved_to = environ.get("UV_PROJECT_ENVIRONMENT")
    is_moved_uv_environment = moved_to and paths.is_same_path(os.path.join(working_folder, moved_to), prefix)
    if is_moved_uv_environment and _is_locked_project(working_folder, "uv.lock"):
        return "uv-project"
    project, name = os.path.split(prefix)
    has_uv_lock = name == ".venv" and _is_locked_project(project, "uv.lock")
    has_poetry_lock = name == ".venv" and _is_locked_project(project, "poetry.lock")
    if has_uv_lock and (made_by_uv or not has_poetry_lock):
        return "uv-project"
    is_in_poetry_cache = "pypoetry" in prefix.split(os.sep)[-4:-1]
    if has_poetry_lock or is_in_poetry_cache:
        return "poetry"
    if made_by_uv or (not has_pip and paths.find_program("uv", environ)):
        return "uv"
    return "pip"


def _is_locked_project(folder: str, lock_file: str) -> bool:
    return all(os.path.isfile(os.path.join(folder, name)) for name in (lock_file, "pyproject.toml"))
