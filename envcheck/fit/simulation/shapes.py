"""Work out the result of an operator on GPU tensors: tensors of the right shapes and types, without data."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch.utils._pytree import tree_map

from . import ledger, values
from .ledger import META

# In place, and with no change of shape. PyTorch's meta kernels for these are slow, and have nothing to tell.
_PLAIN_UPDATES = ("copy_", "fill_", "zero_", "normal_", "uniform_", "index_put_", "_amp_update_scale_")
# On a GPU, the scalar that these return is a view of the loss of every element.
_LOSSES_THAT_KEEP_ELEMENTS = ("mse_loss", "smooth_l1_loss")

_layouts: dict[Any, Any] = {}  # results by arguments. Most meta kernels are in Python, and layers repeat


def compute_result(operator: Any, args: Any, kwargs: Any, is_known: bool) -> Any:
    """Return what an operator gives, as tensors without data. `is_known`: all its inputs have their real values."""
    name = operator._opname
    if operator._schema.is_mutable:
        return _update_in_place(operator, args, kwargs)
    if torch.Tag.dynamic_output_shape in operator.tags:
        return _compute_from_values(operator, args, kwargs, is_known)
    if not _returns_new_tensors(operator):
        return operator(*args, **kwargs)
    result = _compute_with_cache(operator, args, kwargs)
    if name in _LOSSES_THAT_KEEP_ELEMENTS and result.dim() == 0:
        count = torch.broadcast_shapes(args[0].shape, args[1].shape).numel()
        return torch.empty(max(count, 1), dtype=result.dtype, device=META).resize_(())
    return result


def _update_in_place(operator: Any, args: Any, kwargs: Any) -> Any:
    name = operator._opname
    if name.startswith(("_foreach_", "_fused_", "_amp_foreach_")) and not operator._schema.returns:
        return None
    if name in _PLAIN_UPDATES or (name.endswith("_") and torch.Tag.pointwise in operator.tags):
        return args[0]
    return operator(*args, **kwargs)


def _compute_from_values(operator: Any, args: Any, kwargs: Any, is_known: bool) -> Any:
    """Run an operator whose result can have a shape that depends on values, or give up if these are not known."""
    name = operator._opname
    if name == "index":
        return operator(args[0], [part for index in args[1] for part in _expand_mask(index)])
    if is_known:
        real = values.run_for_real(operator, args, kwargs)
        return tree_map(lambda tensor: torch.empty_like(tensor, device=META), real)
    if "unique" in name and values.is_checked_by_metric(args[0]):
        real = operator(values.read_all(args[0], args[0].dtype), *args[1:], **kwargs)
        return tree_map(lambda tensor: torch.empty_like(tensor, device=META), real)
    if name == "bincount" and len(args) > 2:  # classes are counted, and their number is given
        dtype = torch.long if args[1] is None else args[1].dtype
        return torch.empty(args[2], dtype=dtype, device=META)
    if name != "one_hot" and kwargs.get("output_size") is None:
        values.give_up_on_shape(name)
    return operator(*args, **kwargs)


def _expand_mask(index: torch.Tensor | None) -> list[torch.Tensor | None]:
    """Return an index as it is, or a mask as the positions that it selects."""
    if index is None or index.dtype not in (torch.bool, torch.uint8):
        return [index]
    if ledger.is_meta(index) and not values.is_known(index):
        values.give_up_on_shape("indexing by a mask")
    return list(values.get_real(index).nonzero().unbind(1))


@cache
def _returns_new_tensors(operator: Any) -> bool:
    is_alias = operator._opname == "_unsafe_view" or any(each.alias_info for each in operator._schema.returns)
    return operator.namespace == "aten" and not is_alias


def _compute_with_cache(operator: Any, args: Any, kwargs: Any) -> Any:
    """Run an operator's meta kernel, or make new tensors like those that it gave for such arguments before."""
    key = (operator, _describe(args), _describe(list(kwargs.items())), torch.get_default_dtype())
    try:
        layout = _layouts.get(key)
    except TypeError:  # an argument has no hash
        return operator(*args, **kwargs)
    if layout is not None:
        return _build(layout)
    result = operator(*args, **kwargs)
    parts = result if isinstance(result, (tuple, list)) else [result]
    if all(part is None or _is_new_and_whole(part) for part in parts):
        _layouts[key] = tree_map(_Layout.of, result)
    return result


class _Layout:
    """All that is needed to make a meta tensor again."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.shape = tensor.shape
        self.strides = tensor.stride()
        self.dtype = tensor.dtype

    @classmethod
    def of(cls, tensor: torch.Tensor | None) -> _Layout | None:
        return None if tensor is None else cls(tensor)


def _build(layout: Any) -> Any:
    if isinstance(layout, _Layout):
        return torch.empty_strided(layout.shape, layout.strides, dtype=layout.dtype, device=META)
    return None if layout is None else type(layout)(map(_build, layout))


def _is_new_and_whole(value: Any) -> bool:
    if not isinstance(value, torch.Tensor) or not ledger.is_meta(value) or value.layout != torch.strided:
        return False
    return ledger.find_block(value) is None and ledger.get_storage(value).nbytes() == value.nbytes


def _describe(value: Any) -> Any:
    """Return all of an argument that can decide the shape of a result."""
    if isinstance(value, torch.Tensor):
        return value.size(), value.stride(), value.dtype, ledger.is_meta(value)
    if isinstance(value, (list, tuple)):
        return tuple(map(_describe, value))
    return type(value), value
