"""Which of NVIDIA's libraries a file or a symbol belongs to, from its name."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

Role = Literal["main", "core", "part"]

# Each with the prefixes of its C API.
_NVIDIA = {
    "cudart": ("cuda", "__cuda"),
    "cudnn": ("cudnn",),
    "cublas": ("cublas",),
    "cublasLt": ("cublasLt",),
    "cufft": ("cufft",),
    "cufile": ("cuFile",),
    "cupti": ("cupti",),
    "curand": ("curand",),
    "cusolver": ("cusolver",),
    "cusolverMg": ("cusolverMg",),
    "cusparse": ("cusparse",),
    "cusparseLt": ("cusparseLt",),
    "cutensor": ("cutensor",),
    "nccl": ("nccl",),
    "nvinfer": (),
    "nvJitLink": ("nvJitLink", "__nvJitLink"),
    "nvjpeg": ("nvjpeg",),
    "nvrtc": ("nvrtc",),
    "nvrtc-builtins": (),
    "nvshmem": ("nvshmem",),
    "nvToolsExt": ("nvtx",),
}

_PACKAGE_WORDS = {
    "cudart": ("cudart", "cuda-runtime"),
    "cublasLt": ("cublas",),
    "cusolverMg": ("cusolver",),
    "nvrtc-builtins": ("nvrtc",),
    "nvToolsExt": ("nvtx",),
    "msvc": ("vc14_runtime", "vs2015_runtime"),
}
_BY_STEM = {name.lower(): name for name in _NVIDIA} | {"nvshmem_host": "nvshmem", "cuda": "driver", "nvcuda": "driver"}
_MSVC = ("vcruntime", "msvcp", "msvcr", "vcomp", "concrt")
_CUDNN_CORES = ("cudnn_graph", "cudnn_ops_infer")

# libcudart.so.12, cudnn_ops_infer64_8.dll, nvJitLink_120_0.dll; and as wheels bundle them, libcudart-1b201d85.so.10.1
_NAME = re.compile(r"(?:lib)?([a-z_]+?(?:-builtins)?)(?:(?:[-.][0-9a-f]{8,})*\.so(?:\.[0-9.]*)?|(?:_?[0-9].*)?\.dll)")


@lru_cache(maxsize=256)
def stem(name: str) -> str:
    """What stays the same from one release to the next: "cudnn_graph" of "libcudnn_graph.so.9"."""
    found = _NAME.fullmatch(name.lower())
    return found[1] if found else ""


def component(name: str) -> str:
    """Empty for any other library."""
    found = stem(name)
    if found.startswith("cudnn_"):
        return "cudnn"
    if found in _MSVC and name.lower().rpartition(".")[0][len(found) :][:1].isdigit():
        return "msvc"
    return _BY_STEM.get(found, "")


def role(name: str) -> Role:
    found = stem(name)
    return "core" if found in _CUDNN_CORES else "part" if found.startswith("cudnn_") else "main"


def is_package_of(package: str, name: str) -> bool:
    """Whether a wheel or a conda package is named after the library: nvidia-cuda-runtime-cu12, cuda-cudart."""
    kind = component(name)
    return bool(kind) and any(word in package for word in _PACKAGE_WORDS.get(kind, (kind.lower(),)))


def symbol_prefixes(components: Iterable[str]) -> tuple[str, ...]:
    return tuple(prefix for name in components for prefix in _NVIDIA.get(name, ()))


def owner_of_symbol(symbol: str) -> str:
    matches = (
        (len(prefix), name) for name, prefixes in _NVIDIA.items() for prefix in prefixes if symbol.startswith(prefix)
    )
    return max(matches, default=(0, ""))[1]
