"""The environment that `uv run`, `conda run` and their like will enter, found without running them."""

import contextlib
import os
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from envcheck.watch.launch import Launch, peek, split_options

CONDAS = ("conda", "mamba", "micromamba")
# Where each keeps a project's environment, when it keeps it in the project.
IN_PROJECT = {"poetry": ".venv", "pdm": ".venv", "pipenv": ".venv", "rye": ".venv", "pixi": ".pixi/envs/default"}

_UV_OWN_ENVIRONMENT = ("--with", "-w", "--with-editable", "--with-requirements", "--isolated")
_UV_VALUES = frozenset(
    """--with -w --with-editable --with-requirements --python -p --project --directory --package --extra --no-extra
    --group --no-group --only-group --env-file --index --default-index --index-url -i --extra-index-url --find-links -f
    --index-strategy --keyring-provider --upgrade-package -P --reinstall-package --refresh-package --resolution
    --prerelease --fork-strategy --exclude-newer --link-mode --config-setting -C --cache-dir --color --config-file
    --no-build-package --no-binary-package --no-build-isolation-package --python-platform --allow-insecure-host
    """.split()  # noqa: SIM905
)
_CONDA_VALUES = frozenset({"-n", "--name", "-p", "--prefix", "--cwd", "-r", "--root-prefix", "-e", "--env", "-a"})
_PROJECT_VALUES = frozenset({"-e", "--environment", "--manifest-path", "-C", "--directory", "-P", "--project", "-p"})


def enter_uv(words: list[str], launch: Launch) -> tuple[list[str], Launch]:
    """`words` follow `uv`. Returns the command that it runs."""
    options, rest = split_options(words, _UV_VALUES)
    if rest[:1] != ["run"]:
        return [], replace(launch, hidden="uv makes an environment of its own for this command")
    more, command = split_options(rest[1:], _UV_VALUES)
    options |= more
    launch = replace(launch, folder=launch.path(options.get("--directory", ".")))
    script = bool(command) and command[0].endswith((".py", ".pyw"))
    if options.keys() & _UV_OWN_ENVIRONMENT or (script and b"# /// script" in peek(launch.path(command[0]))):
        return command, replace(launch, hidden="uv makes an environment of its own for this command")
    if script or options.keys() & {"-m", "--module", "-s", "--script"}:
        command = ["python", *command]
    start = launch.path(options.get("--project", "."))
    projects = [] if "--no-project" in options else [up for up in _upwards(start) if _has(up, "pyproject.toml")]
    active = launch.environ.get("VIRTUAL_ENV", "")
    if projects and not (active and "--active" in options):  # the outer ones may be a workspace's root
        prefixes = [os.path.join(up, launch.environ.get("UV_PROJECT_ENVIRONMENT", ".venv")) for up in projects]
    else:
        prefixes = [active, *(os.path.join(up, ".venv") for up in _upwards(start))]
    prefix = next((prefix for prefix in prefixes if prefix and _is_environment(prefix)), None)
    if prefix is None:
        return command, replace(launch, hidden="uv has yet to make this project's environment") if projects else launch
    if options.keys() & {"--python", "-p"}:
        launch = replace(launch, doubt="uv may replace it to suit --python")
    elif projects and "--no-sync" not in options and not launch.environ.get("UV_NO_SYNC"):
        launch = replace(launch, doubt="uv may change its packages first")
    return command, launch.activated(prefix, "VIRTUAL_ENV", "uv run")


def enter_conda(tool: str, words: list[str], launch: Launch) -> tuple[list[str], Launch]:
    """`words` follow `conda run`."""
    options, command = split_options(words, _CONDA_VALUES)
    if root := options.get("-r") or options.get("--root-prefix"):
        launch = launch.setting(MAMBA_ROOT_PREFIX=launch.path(root))
    if prefix := options.get("-p") or options.get("--prefix"):
        launch = activate_conda(tool, launch.path(prefix), launch)
    elif name := options.get("-n") or options.get("--name"):
        launch = activate_conda(tool, name, launch)
    elif not launch.environ.get("CONDA_PREFIX"):
        launch = activate_conda(tool, "base", launch)
    return command, replace(launch, folder=launch.path(options.get("--cwd", ".")))


def activate_conda(tool: str, name: str, launch: Launch) -> Launch:
    """`name` may also be a folder."""
    candidates = [launch.path(name)] if os.path.dirname(name) else _named_prefixes(tool, name, launch)
    prefix = next((prefix for prefix in candidates if _has(prefix, "conda-meta")), None)
    if prefix is None:
        return replace(launch, hidden=f"the conda environment {name} was not found")
    launch = launch.activated(prefix, "CONDA_PREFIX", f"the conda environment {os.path.basename(prefix)}")
    with contextlib.suppress(ValueError, RecursionError):  # what `conda env config vars set` wrote
        state = msgspec.json.decode(peek(os.path.join(prefix, "conda-meta", "state")), type=dict[str, dict[str, str]])
        launch = replace(launch, environ=launch.environ | state.get("env_vars", {}))
    if prefix != os.environ.get("CONDA_PREFIX") and _activation_moves_libraries(prefix):
        return replace(launch, hidden=f"the activation scripts of {name} set LD_LIBRARY_PATH")
    return launch


def enter_project(tool: str, words: list[str], launch: Launch) -> tuple[list[str], Launch]:
    """`words` follow `poetry run` or the like."""
    options, command = split_options(words, _PROJECT_VALUES)
    if tool != "pixi" and launch.environ.get("VIRTUAL_ENV"):
        prefixes = [launch.environ["VIRTUAL_ENV"]]
    else:
        inside = IN_PROJECT[tool].replace("default", options.get("-e") or options.get("--environment") or "default")
        prefixes = [os.path.normpath(os.path.join(up, inside)) for up in _upwards(launch.folder)]
    prefix = next(filter(_is_environment, prefixes), None)
    if prefix is None:
        return command, replace(launch, hidden=f"{tool} keeps this project's environment elsewhere")
    variable = "CONDA_PREFIX" if tool == "pixi" else "VIRTUAL_ENV"
    return command, replace(launch.activated(prefix, variable, f"{tool} run"), doubt=f"{tool} may choose another")


def _named_prefixes(tool: str, name: str, launch: Launch) -> list[str]:
    variables = launch.environ
    home = variables.get("HOME") or variables.get("USERPROFILE") or "~"
    programs = filter(None, (launch.find(tool), variables.get("CONDA_EXE")))
    roots = [os.path.dirname(os.path.dirname(os.path.realpath(program))) for program in programs]
    mambas = [variables.get("MAMBA_ROOT_PREFIX", ""), f"{home}/micromamba", f"{home}/.local/share/mamba"]
    roots = list(filter(None, mambas + roots if tool == "micromamba" else roots + mambas))
    if name == "base":
        return roots
    listed = os.pathsep.join(variables.get(key, "") for key in ("CONDA_ENVS_PATH", "CONDA_ENVS_DIRS")).split(os.pathsep)
    folders = [*filter(None, listed), *(os.path.join(root, "envs") for root in (*roots, os.path.join(home, ".conda")))]
    registered = os.fsdecode(peek(os.path.join(home, ".conda", "environments.txt"))).splitlines()
    return [os.path.join(folder, name) for folder in folders] + [p for p in registered if os.path.basename(p) == name]


def _activation_moves_libraries(prefix: str) -> bool:
    folder = os.path.join(prefix, "etc", "conda", "activate.d")
    with contextlib.suppress(OSError):
        scripts = [name for name in os.listdir(folder) if name.endswith(".sh")]
        return any(b"export LD_LIBRARY_PATH" in peek(os.path.join(folder, name)) for name in scripts)
    return False


def _upwards(folder: str) -> Iterator[str]:
    yield folder
    while (parent := os.path.dirname(folder)) != folder:
        yield (folder := parent)


def _has(folder: str, name: str) -> bool:
    return os.path.exists(os.path.join(folder, name))


def _is_environment(prefix: str) -> bool:
    return _has(prefix, "pyvenv.cfg") or _has(prefix, "conda-meta")
