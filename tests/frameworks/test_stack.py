import pytest

from envcheck import frameworks
from envcheck.frameworks.stack import in_stack
from tests.support.sites import MATRICES


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("PyTorch", "torch"),
        (" tf ", "tensorflow"),
        ("tensorflow_gpu", "tensorflow"),
        ("PaddlePaddle-GPU", "paddle"),
        ("ONNX Runtime", "onnxruntime"),
        ("cupy-cuda12x", "cupy"),
        ("mxnet-cu101mkl", "mxnet"),
        ("jaxlib", "jax"),
        ("torchvision", None),
        ("tensorflow-estimator", None),
        ("onnx", None),
        ("", None),
    ],
)
def test_names(text, name):
    assert frameworks.name_of(text) == name


def test_the_stack_is_frameworks_extensions_and_what_they_stand_on():
    assert all(map(in_stack, ["torch", "flash-attn", "nvidia-cudnn-cu12", "jax-cuda13-pjrt", "numpy", "pygpu"]))
    assert not any(map(in_stack, ["requests", "torchmetrics", "tensorboard", "jaxtyping"]))


@pytest.mark.parametrize("name", frameworks.NAMES)
def test_every_framework_has_its_module_and_its_matrix(name):
    reader = frameworks.reader(name)
    assert all(callable(getattr(reader, function)) for function in ("read", "plan", "preallocation"))
    assert MATRICES.releases(name)
    assert frameworks.name_of(frameworks.title(name)) == name
