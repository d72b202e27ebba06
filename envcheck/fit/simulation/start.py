"""Prepare an interpreter that has just started. The simulation itself is installed when PyTorch is imported."""

from __future__ import annotations

import atexit
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import failures, files, journal
from .places import get_package, is_user_file, list_frames

_OLDEST_TORCH = (2, 5)


def prepare_interpreter() -> None:
    sys.meta_path.insert(0, _ImportWatcher())
    failures.watch_for_failures()
    files.allow_moves_across_overlays()


class _ImportWatcher:
    """A finder that finds nothing by itself. It acts on the import of a few modules."""

    def __init__(self) -> None:
        self._is_searching = False
        self._actions: dict[str, Callable[[ModuleType], None]] = {
            "torch": _install_simulation,
            "torch.distributed.launcher.api": _install_launcher,
        }

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Return the usual spec of a watched module, changed to run its action after loading; None for any other.

        The import of another framework may end the script here.
        """
        if name in journal.settings["other_frameworks"]:
            _refuse_other_framework(name)
        if name not in self._actions or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec and spec.loader:
            journal.announce_ready()
            _act_after_loading(spec, self._actions[name])
        return spec


def _act_after_loading(spec: ModuleSpec, action: Callable[[ModuleType], None]) -> None:
    loader: Any = spec.loader
    load = loader.exec_module

    def load_and_act(module: ModuleType) -> None:
        load(module)
        if module.__name__ == spec.name:
            action(module)

    loader.exec_module = load_and_act


def _refuse_other_framework(name: str) -> None:
    """Stop if the user's own code imports another framework, in a file that does not mention PyTorch."""
    importer = next(frame for frame in list_frames() if get_package(frame) not in ("importlib", __package__))
    path = importer.f_code.co_filename
    if "torch" in sys.modules or not is_user_file(path):
        return
    with open(path, "rb") as file:
        if b"torch" not in file.read():
            journal.give_up(f"the script uses {name}, and only PyTorch can be simulated")


def _install_simulation(torch: ModuleType) -> None:
    """Install every part of the simulation in a PyTorch that has just loaded. Give up if it is too old or one fails."""
    version = str(torch.__version__)
    journal.summary["torch"] = version
    if tuple(int(part) for part in version.split(".")[:2]) < _OLDEST_TORCH:
        journal.give_up(f"PyTorch {version} is too old to simulate; 2.5 or later is needed")
    try:
        # These look for a GPU as they load, and must not find one.
        importlib.import_module("torch._dynamo")
        for name in ("tensors", "cuda_api", "kernels", "host_weights", "distributed", "steps", "functions"):
            importlib.import_module(f".{name}", __package__).install()
    except Exception as error:
        journal.give_up(f"envcheck cannot simulate PyTorch {version}: {failures.describe_error(error)}")
    journal.write()
    atexit.register(journal.write)


def _install_launcher(module: ModuleType) -> None:
    importlib.import_module(".distributed", __package__).replace_launcher(module)
