"""The frameworks that envcheck knows, from frameworks.toml, and the names that belong to them.

A site cannot add a framework, since that takes a reader too. It can add extensions, so ask `Matrices` for those.
"""

import re

from envcheck.catalog.matrices import Matrices, registry
from envcheck.model.packages import normalize_name

FRAMEWORKS = registry.FRAMEWORKS
NAMES = tuple(FRAMEWORKS)

_BUILT_IN = Matrices()


def get_title(name: str) -> str:
    """Return the name as its makers write it. An extension's title is the name of its distribution."""
    return FRAMEWORKS[name].title if name in FRAMEWORKS else name


def find_framework(text: str) -> str | None:
    """Return the framework that a person or a distribution's name means: "PyTorch", "tf", "paddlepaddle-gpu"."""
    wanted = normalize_name("-".join(text.split()))
    for name, framework in FRAMEWORKS.items():
        if wanted == name or wanted in framework.aliases:
            return name
    return find_installed_framework(wanted)


def find_installed_framework(distribution: str) -> str | None:
    """Return the framework whose package is installed by the distribution with this canonical name."""
    for row in registry.list_possible_frameworks(distribution):
        if re.fullmatch(row.distributions, distribution):
            return row.name
    return None


def is_in_built_in_stack(distribution: str) -> bool:
    """Tell whether a distribution is in the GPU stack, without a site's rows. Prefer `Matrices.is_in_stack`."""
    return _BUILT_IN.is_in_stack(distribution)
