"""What each framework is built for, opens and takes.

A framework is a line in `stack.FRAMEWORKS`, a matrix, and a module of the same name that fits `Reader`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Protocol, cast

from envcheck.frameworks.stack import FRAMEWORKS, name_of

if TYPE_CHECKING:
    from envcheck.frameworks.installed import Package
    from envcheck.frameworks.memory import Preallocation, Situation
    from envcheck.frameworks.plan import LoadPlan
    from envcheck.model.environment import Environment
    from envcheck.model.machine import Gpu, System
    from envcheck.model.matrices import Matrices
    from envcheck.model.packages import Build

__all__ = ["NAMES", "Reader", "name_of", "preallocation", "reader", "title"]

NAMES = tuple(FRAMEWORKS)


class Reader(Protocol):
    def read(self, package: "Package") -> "Build":
        """What its files say. What they do not say stays unknown, for the matrices to fill."""

    def plan(self, package: "Package", build: "Build") -> "LoadPlan":
        """How it opens its libraries on Linux or Windows."""

    def preallocation(self, situation: "Situation") -> "Preallocation | None":
        """What it takes of a GPU's memory at the start. Pure."""


def reader(name: str) -> Reader:
    return cast(Reader, import_module(f"{__name__}.{name}"))


def title(name: str) -> str:
    """The name as its makers write it; an extension's is its distribution's."""
    return FRAMEWORKS[name].title if name in FRAMEWORKS else name


def preallocation(
    build: "Build", gpu: "Gpu", environment: "Environment", system: "System", matrices: "Matrices"
) -> "Preallocation | None":
    """None when the facts do not tell."""
    from envcheck.frameworks.memory import Situation

    if build.name not in FRAMEWORKS:
        return None
    return reader(build.name).preallocation(Situation(build, gpu, environment, system, matrices))
