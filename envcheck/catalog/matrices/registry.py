"""The matrices that users cannot change, and that are therefore loaded once: the frameworks and NVIDIA's libraries."""

import re

from envcheck.catalog.matrices.registry_rows import Component, Framework, NvidiaPackages
from envcheck.catalog.matrices.tables import convert_rows, load_built_in

STEMS = ("components", "frameworks")

_COMPONENTS_FILE = load_built_in("components")
COMPONENTS = {row.name: row for row in convert_rows(_COMPONENTS_FILE, "components", Component)}
NVIDIA_PACKAGES = convert_rows(_COMPONENTS_FILE, "nvidia-packages", NvidiaPackages)[0]
FRAMEWORKS = {row.name: row for row in convert_rows(load_built_in("frameworks"), "frameworks", Framework)}

_FRAMEWORK_BY_WORD = {word: row for row in FRAMEWORKS.values() for word in (row.name, *row.other_name_words)}
_NVIDIA_PREFIXES = NVIDIA_PACKAGES.wheels + NVIDIA_PACKAGES.cuda_parts + NVIDIA_PACKAGES.other_prefixes


def list_possible_frameworks(distribution: str) -> list[Framework]:
    """Return the frameworks whose name, or one of whose `other_name_words`, occurs in a distribution's name.

    Only their patterns can match it, so the others need not be compiled.
    """
    return [row for word, row in _FRAMEWORK_BY_WORD.items() if word in distribution]


def is_framework_or_cuda(distribution: str) -> bool:
    """Tell whether a distribution is a framework, a part of one, or NVIDIA's."""
    if distribution.startswith(_NVIDIA_PREFIXES) or distribution in NVIDIA_PACKAGES.other_names:
        return True
    for row in list_possible_frameworks(distribution):
        if re.fullmatch(row.distributions, distribution) or re.fullmatch(row.parts, distribution):
            return True
    return False
