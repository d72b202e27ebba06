"""Tell from its name which of NVIDIA's libraries a file or a symbol belongs to.

Beside the components of the catalog there are two more: "driver", and "msvc" for Microsoft's C and C++ runtime.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from envcheck.catalog.nvidia import COMPONENTS

Role = Literal["main", "core", "part"]

_DRIVER_STEMS = ("cuda", "nvcuda")
_MSVC_STEMS = ("vcruntime", "msvcp", "msvcr", "vcomp", "concrt")
_MSVC_PACKAGES = ("vc14_runtime", "vs2015_runtime")
_CUDNN_CORES = ("cudnn_graph", "cudnn_ops_infer")
_COMPONENT_BY_STEM = {stem: name for name, row in COMPONENTS.items() for stem in (name.lower(), *row.file_stems)}
_COMPONENT_BY_SYMBOL_PREFIX = {prefix: name for name, row in COMPONENTS.items() for prefix in row.symbols}

_FILE_NAME = re.compile(
    r"""
    (?:lib)?
    ([a-z_]+?(?:-builtins)?)                    # the stem
    (?:
        (?:[-.][0-9a-f]{8,})*\.so(?:\.[0-9.]*)?  # libcudart.so.12; as wheels bundle it, libcudart-1b201d85.so.10.1
      | (?:_?[0-9].*)?\.dll                      # cudnn_ops_infer64_8.dll, nvJitLink_120_0.dll
    )
    """,
    re.VERBOSE,
)


@lru_cache(maxsize=256)
def parse_stem(file_name: str) -> str:
    """Return what stays the same from one release to the next: "cudnn_graph" of "libcudnn_graph.so.9"."""
    found = _FILE_NAME.fullmatch(file_name.lower())
    return found[1] if found else ""


@lru_cache(maxsize=256)
def parse_component(file_name: str) -> str:
    """Return the component that a library file belongs to, or "" for any other library."""
    stem = parse_stem(file_name)
    if stem.startswith("cudnn_"):
        return "cudnn"
    if stem in _DRIVER_STEMS:
        return "driver"
    if stem in _MSVC_STEMS and re.match(rf"{stem}[0-9]", file_name.lower()):
        return "msvc"
    return _COMPONENT_BY_STEM.get(stem, "")


def parse_role(file_name: str) -> Role:
    """Return which of cuDNN's files this is. Any other library is its own main file."""
    stem = parse_stem(file_name)
    if stem in _CUDNN_CORES:
        return "core"
    return "part" if stem.startswith("cudnn_") else "main"


def is_package_of(package: str, file_name: str) -> bool:
    """Tell whether a wheel or a conda package is named after a library: nvidia-cuda-runtime-cu12, cuda-cudart."""
    component = parse_component(file_name)
    if not component:
        return False
    words: tuple[str, ...] = (component.lower(),)
    if component == "msvc":
        words = _MSVC_PACKAGES
    elif component in COMPONENTS and COMPONENTS[component].package_words:
        words = COMPONENTS[component].package_words
    return any(word in package for word in words)


def list_symbol_prefixes(components: Iterable[str]) -> tuple[str, ...]:
    """Return how the names in these components' C APIs start."""
    return tuple(prefix for name in components if name in COMPONENTS for prefix in COMPONENTS[name].symbols)


def find_component_of_symbol(symbol: str) -> str:
    """Return the component with the longest prefix of a symbol, or "": cublasLtCreate is not cuBLAS's."""
    longest = max(filter(symbol.startswith, _COMPONENT_BY_SYMBOL_PREFIX), key=len, default="")
    return _COMPONENT_BY_SYMBOL_PREFIX.get(longest, "")
