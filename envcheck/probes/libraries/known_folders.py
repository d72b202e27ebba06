"""The folders where NVIDIA's libraries are usually installed. A copy may lie there that the loader does not reach."""

import os
from collections.abc import Mapping

from envcheck.catalog.frameworks import FRAMEWORKS
from envcheck.model.packages import Interpreter
from envcheck.probes.file_cache import FileCache

_TOOLKIT_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDNN_HOME", "CUDNN_PATH", "CUDNN_ROOT", "CONDA_PREFIX")
_WHEELS_OUTSIDE_NVIDIA = ("cusparselt", "cutensor")  # they install beside the folder `nvidia`, not in it
_LINUX_SUBFOLDERS = ("lib64", "lib")
_WINDOWS_SUBFOLDERS = ("bin", "bin/x64", "bin/x86_64", "Library/bin", "lib")


def find_known_folders(
    files: FileCache, interpreter: Interpreter, environ: Mapping[str, str], *, windows: bool
) -> list[str]:
    """Return those that exist: the environment's first, then the system's, newest first."""
    roots = [*_list_wheel_roots(files, interpreter), interpreter.prefix]
    roots += [value for name, value in sorted(environ.items()) if name.upper().startswith(_TOOLKIT_VARIABLES)]
    if windows:
        folders = _list_windows_folders(files, roots, environ)
    else:
        roots += _list_newest_first(files, "/usr/local", prefix="cud")
        roots += _list_newest_first(files, "/opt", prefix="cud")
        folders = _join_subfolders(roots, _LINUX_SUBFOLDERS)
    return [folder for folder in dict.fromkeys(folders) if os.path.isdir(folder)]


def _list_wheel_roots(files: FileCache, interpreter: Interpreter) -> list[str]:
    """Return the folders of NVIDIA's wheels, and of the frameworks that carry NVIDIA's libraries themselves."""
    carriers = [framework.package for framework in FRAMEWORKS.values() if framework.library_folder]
    roots = []
    for site in interpreter.sys_path:
        roots += _list_newest_first(files, os.path.join(site, "nvidia"))
        roots += [os.path.join(site, package) for package in (*carriers, *_WHEELS_OUTSIDE_NVIDIA)]
    return roots


def _list_windows_folders(files: FileCache, roots: list[str], environ: Mapping[str, str]) -> list[str]:
    """Return the folders of libraries under these roots, and under what NVIDIA's installers put in Program Files."""
    variables = {name.upper(): value for name, value in environ.items()}
    programs = variables.get("PROGRAMFILES", r"C:\Program Files")
    toolkits = _list_newest_first(files, os.path.join(programs, "NVIDIA GPU Computing Toolkit", "CUDA"))
    cudnn_releases = _list_newest_first(files, os.path.join(programs, "NVIDIA", "CUDNN"))
    folders = _join_subfolders([*roots, *toolkits, *cudnn_releases], _WINDOWS_SUBFOLDERS)
    for release in cudnn_releases:
        folders += _list_newest_first(files, os.path.join(release, "bin"))  # cuDNN 9 has one for each CUDA
    return folders


def _join_subfolders(roots: list[str], subfolders: tuple[str, ...]) -> list[str]:
    absolute_roots = filter(os.path.isabs, roots)
    return [os.path.join(root, *subfolder.split("/")) for root in absolute_roots for subfolder in subfolders]


def _list_newest_first(files: FileCache, folder: str, prefix: str = "") -> list[str]:
    """Return the paths of a folder's entries in reverse order of their names."""
    return [os.path.join(folder, name) for name in reversed(files.list_names(folder)) if name.startswith(prefix)]
