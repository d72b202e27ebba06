"""The names of the GPU stack: the frameworks, what is built on them, and what they stand on."""

import re

from msgspec import Struct

from envcheck.model.packages import canonical


class Framework(Struct, frozen=True):
    title: str
    package: str  # what is imported
    distributions: str  # a pattern of the canonical names that install that package
    aliases: tuple[str, ...] = ()
    parts: str = ""  # a pattern of the distributions that complete it
    links: tuple[str, ...] = ()  # the libraries, without "lib" and suffix, that its extensions link to
    symbols: tuple[str, ...] = ()  # what marks a C or mangled C++ symbol as its own


FRAMEWORKS = {
    "torch": Framework(
        "PyTorch",
        "torch",
        r"torch|torch-nightly|pytorch",
        aliases=("pytorch-gpu", "pytorch-cpu"),
        parts=r"libtorch|pytorch-(cuda|mutex)",
        links=("c10", "torch", "torch_cpu", "torch_python"),
        symbols=("3c10", "N2at", "NK2at", "5torch", "6caffe2", "aoti_torch_", "torch_", "THP", "@c10@@", "@at@@"),
    ),
    "tensorflow": Framework(
        "TensorFlow",
        "tensorflow",
        r"(intel-)?(tensorflow|tf-nightly)(-(gpu|cpu|cpu-aws|aarch64|intel|macos|rocm|directml|base))?",
        aliases=("tf",),
        parts=r"tensorflow-(metal|directml-plugin)",
        links=("tensorflow_framework",),
        symbols=("10tensorflow", "N3tsl", "NK3tsl"),
    ),
    "paddle": Framework("Paddle", "paddle", r"paddlepaddle(-(gpu|rocm|dcu|xpu))?", aliases=("paddle-gpu",)),
    "jax": Framework("JAX", "jax", r"jax", aliases=("jaxlib",), parts=r"jaxlib|jax-(cuda|rocm)\d+-(plugin|pjrt)"),
    "onnxruntime": Framework(
        "ONNX Runtime",
        "onnxruntime",
        r"(onnxruntime|ort-nightly)(-(gpu|directml|openvino|rocm|migraphx|qnn|cann|silicon|training(-cpu)?))?",
        aliases=("ort", "onnx-runtime"),
    ),
    "cupy": Framework("CuPy", "cupy", r"cupy(-cuda\d+x?|-rocm-[-\d]+)?|amd-cupy", parts=r"cupy-core"),
    "mxnet": Framework("MXNet", "mxnet", r"mxnet(-cu\d+(mkl)?|-?mkl|-native)?"),
    "theano": Framework("Theano", "theano", r"theano", parts=r"pygpu|libgpuarray"),
}


class Extension(Struct, frozen=True):
    """Where a well-known package keeps its compiled code. Any other is found by what its binaries link to."""

    package: str
    binaries: tuple[str, ...]  # patterns, relative to its entry of sys.path; the first that matches counts
    framework: str = "torch"
    needs_kernels: bool = False  # it has no other way to run on a GPU that its kernels do not cover


_TRITON = Extension("triton", ("triton/_C/libtriton.*",), framework="")
_MMCV = Extension("mmcv", ("mmcv/_ext.*",), needs_kernels=True)

EXTENSIONS = {
    "torchvision": Extension("torchvision", ("torchvision/_C*",), needs_kernels=True),
    "torchaudio": Extension("torchaudio", ("torchaudio/lib/libtorchaudio.*", "torchaudio/_torchaudio.*")),
    "triton": _TRITON,
    "pytorch-triton": _TRITON,
    "triton-windows": _TRITON,
    "xformers": Extension("xformers", ("xformers/_C.*",)),
    "flash-attn": Extension("flash_attn", ("flash_attn_2_cuda.*", "flash_attn_cuda.*"), needs_kernels=True),
    "bitsandbytes": Extension("bitsandbytes", ()),
    "vllm": Extension("vllm", ("vllm/_C.*", "vllm/_C_stable_libtorch.*")),
    "deepspeed": Extension("deepspeed", ("deepspeed/ops/*/*_op.*", "deepspeed/ops/*_op.*")),
    "mmcv": _MMCV,
    "mmcv-full": _MMCV,
    "mmcv-lite": _MMCV,
}

_FOUNDATION_PREFIXES = ("nvidia-", "cuda-", "tensorrt", "libcu", "libnv")
_FOUNDATIONS = frozenset({"numpy", "ml-dtypes", "cudatoolkit", "cudnn", "nccl"})


def name_of(text: str) -> str | None:
    """The framework that a person or a distribution means: "PyTorch", "tf", "paddlepaddle-gpu"."""
    name = canonical("-".join(text.split()))
    for key, framework in FRAMEWORKS.items():
        if name == key or name in framework.aliases:
            return key
    return installs(name)


def installs(distribution: str) -> str | None:
    """The framework whose package this canonical name installs."""
    return next((key for key, each in FRAMEWORKS.items() if _matches(each.distributions, distribution)), None)


def is_part(distribution: str) -> bool:
    return any(_matches(framework.parts, distribution) for framework in FRAMEWORKS.values())


def is_foundation(distribution: str) -> bool:
    return distribution in _FOUNDATIONS or distribution.startswith(_FOUNDATION_PREFIXES)


def in_stack(distribution_name: str) -> bool:
    name = distribution_name
    return name in EXTENSIONS or is_foundation(name) or installs(name) is not None or is_part(name)


def _matches(pattern: str, name: str) -> bool:
    return re.fullmatch(pattern, name) is not None
