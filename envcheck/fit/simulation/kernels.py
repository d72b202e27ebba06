"""What PyTorch does on CUDA and not on the meta device, where it changes memory: autocast, dropout and attention."""

from __future__ import annotations

import functools
import os
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import journal, ledger

Kernel = Callable[..., Any]

aten = torch.ops.aten
_KEYS = torch._C.DispatchKey
_HALF_TYPES = (torch.float16, torch.bfloat16)
_POLICIES = ("LOWER_PRECISION_FP", "FP32", "FP32_SET_OPT_DTYPE", "PROMOTE")
_RECURRENT_LAYERS = (aten.lstm, aten.gru, aten.rnn_tanh, aten.rnn_relu)
_LARGEST_FLASH_HEAD = 256

_library = torch.library.Library("aten", "IMPL")  # its kernels last as long as it does
_cast_weights: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # the weight is kept so that its id stays its own


def install() -> None:
    """Register kernels for the meta device that use memory as CUDA's do, and treat inference mode as `no_grad`."""
    kernels: dict[Any, Kernel] = {
        aten.dropout.default: _drop_out,
        aten.scaled_dot_product_attention.default: _attend,
        aten.softmax.int: functools.partial(_normalise, aten.softmax.int, aten._softmax),
        aten.log_softmax.int: functools.partial(_normalise, aten.log_softmax.int, aten._log_softmax),
    }
    for layer in _RECURRENT_LAYERS:
        kernels[layer.input] = kernels[layer.data] = _refuse_recurrent_layer
    for operator, policy in _read_autocast_policies():
        kernels[operator] = _add_autocast(kernels.get(operator) or _get_usual_kernel(operator), policy)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch warns when a kernel is replaced
        for operator, kernel in kernels.items():
            _library.impl(operator, kernel, "AutogradMeta")
    torch.clear_autocast_cache = _cast_weights.clear
    # Inference mode skips autograd's level, and so these kernels. For memory, it is the same as `no_grad`.
    torch._C._InferenceMode = lambda is_on: torch.no_grad() if is_on else torch.enable_grad()


def _read_autocast_policies() -> Iterator[tuple[Any, str]]:
    """List the operators that autocast changes, from the header that comes with this release of PyTorch."""
    path = os.path.join(os.path.dirname(torch.__file__), "include", "ATen", "autocast_mode.h")
    with open(path, encoding="utf-8") as file:
        header = file.read().replace("\\\n", " ")
    for policy in _POLICIES:
        (entries,) = re.findall(rf"#define AT_FORALL_{policy}\(_\)(.*)", header)
        for name, overload in re.findall(r"_\((\w+)(?:, *(\w+))?\)", entries):
            yield getattr(getattr(aten, name), overload or "default"), policy


@functools.cache
def _get_usual_kernel(operator: Any) -> Kernel:
    is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), "CompositeImplicitAutograd")
    return functools.partial(operator._op_dk, _KEYS.CompositeImplicitAutograd if is_composite else _KEYS.Autograd)


def _add_autocast(kernel: Kernel, policy: str) -> Kernel:
    """Wrap a kernel so that, while CUDA's autocast is on, it runs in the data type that `policy` chooses."""

    def run(*args: Any, **kwargs: Any) -> Any:
        if not torch.is_autocast_enabled("cuda"):
            return kernel(*args, **kwargs)
        torch.set_autocast_enabled("cuda", False)  # the operators inside this one are not cast again
        try:
            if policy == "FP32_SET_OPT_DTYPE":
                has_type = any(isinstance(value, torch.dtype) for value in (*args, *kwargs.values()))
                if _can_cast(args[0]) and not has_type:
                    kwargs["dtype"] = torch.float32
                return kernel(*args, **kwargs)
            dtype = _choose_type(policy, args)
            return kernel(*(_cast(value, dtype) for value in args), **kwargs)
        finally:
            torch.set_autocast_enabled("cuda", True)

    return run


def _choose_type(policy: str, args: Any) -> torch.dtype:
    has_full_input = any(_can_cast(each) and each.dtype == torch.float32 for each in ledger.list_tensors(args))
    if policy == "FP32" or (policy == "PROMOTE" and has_full_input):
        return torch.float32
    return torch.get_autocast_dtype("cuda")


def _can_cast(value: Any) -> bool:
    if not isinstance(value, torch.Tensor) or not ledger.is_meta(value):
        return False
    return bool(value.is_floating_point() and value.dtype != torch.float64)


def _cast(value: Any, dtype: torch.dtype) -> Any:
    """Cast an argument. The half-precision copy of a trainable weight is kept until autocast ends."""
    if isinstance(value, (list, tuple)):
        return [_cast(item, dtype) for item in value]
    if not _can_cast(value) or value.dtype == dtype:
        return value
    is_weight = value.dtype == torch.float32 and value.requires_grad and value.is_leaf and not value._is_view()
    if not is_weight or not torch.is_autocast_cache_enabled():
        return value.to(dtype)
    if id(value) not in _cast_weights:
        with torch.enable_grad():
            _cast_weights[id(value)] = (value, value.to(dtype))
    return _cast_weights[id(value)][1]


def _normalise(operator: Any, fused: Any, scores: torch.Tensor, dim: int, dtype: Any = None) -> torch.Tensor:
    """Run a softmax. CUDA goes from fp16 to fp32 without a converted copy of the input."""
    if scores.dtype == torch.float16 and dtype == torch.float32:
        return fused(scores, dim, True)
    return _get_usual_kernel(operator)(scores, dim, dtype)


def _drop_out(tensor: torch.Tensor, share: float, is_training: bool) -> torch.Tensor:
    """Run dropout. CUDA keeps a mask of one byte for each value, where other devices keep a float."""
    if is_training and 0 < share < 1 and tensor.numel():
        return aten.native_dropout(tensor, share, True)[0]
    return _get_usual_kernel(aten.dropout.default)(tensor, share, is_training)


def _refuse_recurrent_layer(*args: Any) -> None:
    journal.give_up("cuDNN runs LSTM, GRU and RNN layers in memory of its own, whose size only a GPU can tell")


def _attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """Run attention with the kernel that CUDA would choose. The fused ones never hold the matrix of scores."""
    if mask is None and _suits_flash_attention(query, value):
        return aten._scaled_dot_product_flash_attention(query, key, value, dropout, is_causal, scale=scale)[0]
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.zeros_like(mask, dtype=query.dtype).masked_fill_(mask.logical_not(), float("-inf"))
    if not _suits_efficient_attention(query, key, value):
        attend = aten._scaled_dot_product_attention_math
        return attend(query, key, value, mask, dropout, is_causal, scale=scale, enable_gqa=enable_gqa)[0]
    if mask is not None:
        mask = mask.expand(*query.shape[:3], key.shape[2])
    needs_backward = torch.is_grad_enabled() and any(each.requires_grad for each in (query, key, value))
    attend = aten._scaled_dot_product_efficient_attention
    return attend(query, key, value, mask, needs_backward, dropout, is_causal, scale=scale)[0]


def _is_ampere_or_later() -> bool:
    return bool(journal.settings["capability"][0] >= 8)


def _suits_flash_attention(query: torch.Tensor, value: torch.Tensor) -> bool:
    if not (torch.backends.cuda.flash_sdp_enabled() and journal.settings["has_flash_attention"]):
        return False
    has_shape = query.dim() == 4 and query.shape[-1] == value.shape[-1] <= _LARGEST_FLASH_HEAD
    return has_shape and query.dtype in _HALF_TYPES and _is_ampere_or_later()


def _suits_efficient_attention(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> bool:
    if not torch.backends.cuda.mem_efficient_sdp_enabled() or query.dim() != 4 or query.shape[:2] != key.shape[:2]:
        return False
    if query.dtype == torch.float64 or (query.dtype == torch.bfloat16 and not _is_ampere_or_later()):
        return False
    alignment = 8 if query.dtype in _HALF_TYPES else 4
    return bool(query.shape[-1] % alignment == 0 and value.shape[-1] % alignment == 0)
