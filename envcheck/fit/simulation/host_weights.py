"""Keep large weights from filling the host's memory on their way to the GPU. Pages that nobody touches cost nothing.

A "blank" tensor is one that was never written. It comes from a random initialisation that was skipped, or from
converting a checkpoint's data type, which is put off until something on the host reads the result.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import ledger

_FEWEST_VALUES = 2**16
_INITIALISERS = (
    *("uniform_", "normal_", "trunc_normal_", "orthogonal_"),
    *("xavier_uniform_", "xavier_normal_", "kaiming_uniform_", "kaiming_normal_"),
)
_RANDOM_FILLS = ("uniform_", "normal_")
_ADJUSTMENTS = (*_RANDOM_FILLS, "erfinv_", "mul_", "div_", "add_", "clamp_", "fill_", "zero_")

NOT_HANDLED = object()

_blank: weakref.WeakSet[Any] = weakref.WeakSet()
_mapped_from_files: weakref.WeakSet[Any] = weakref.WeakSet()
_sources: weakref.WeakKeyDictionary[Any, torch.Tensor] = weakref.WeakKeyDictionary()  # of conversions that are put off


def install() -> None:
    """Make the initialisers of `torch.nn.init` skip large weights, and remember the storages that map a file."""
    for name in _INITIALISERS:
        setattr(torch.nn.init, name, _skip_when_large(getattr(torch.nn.init, name)))
    map_file = torch.UntypedStorage.from_file

    def map_and_remember(*args: Any, **kwargs: Any) -> torch.UntypedStorage:
        storage = map_file(*args, **kwargs)
        _mapped_from_files.add(storage)
        return storage

    torch.UntypedStorage.from_file = staticmethod(map_and_remember)


def is_large(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_floating_point() and tensor.numel() > _FEWEST_VALUES and tensor.layout == torch.strided)


def is_blank(tensor: torch.Tensor) -> bool:
    return is_large(tensor) and ledger.get_storage(tensor) in _blank


def make_blank(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    tensor = torch.empty(shape, dtype=dtype, device=ledger.CPU)
    _blank.add(ledger.get_storage(tensor))
    return tensor


def run_lazily(operator: Any, args: Any, kwargs: Any, inputs: list[torch.Tensor]) -> Any:
    """Return the result of an operator on the host without doing its work, or else NOT_HANDLED."""
    if not inputs or operator.is_view or ledger.is_meta(inputs[0]):
        return NOT_HANDLED
    first = inputs[0]
    name = operator._opname
    if is_large(first):
        storage = ledger.get_storage(first)
        is_skipped_weight = storage in _blank and storage not in _sources
        is_random_weight = name in _RANDOM_FILLS and isinstance(first, torch.nn.Parameter)
        if is_random_weight or (is_skipped_weight and name in _ADJUSTMENTS):
            _blank.add(storage)
            return first
        dtype = kwargs.get("dtype") or first.dtype
        if name in ("_to_copy", "clone") and is_skipped_weight:
            return make_blank(first.shape, dtype)
        if name in ("_to_copy", "clone") and storage in _mapped_from_files and first.is_contiguous():
            result = make_blank(first.shape, dtype)
            _sources[ledger.get_storage(result)] = first
            return result
    for tensor in inputs:
        if is_blank(tensor):
            _fill_in(tensor)
    if name == "copy_" and is_blank(first):
        _blank.discard(ledger.get_storage(first))
    return NOT_HANDLED


def _fill_in(tensor: torch.Tensor) -> None:
    """Do the conversion that was put off, if there is one."""
    storage = ledger.get_storage(tensor)
    if storage in _sources:
        source = _sources.pop(storage)
        torch.empty(0, dtype=tensor.dtype, device=ledger.CPU).set_(storage, 0, source.shape).copy_(source)
        _blank.discard(storage)


def _skip_when_large(initialise: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """Wrap an initialiser so that it leaves a large host tensor blank, and only drops the values of a GPU tensor."""

    @functools.wraps(initialise)
    def initialise_if_small(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        if not ledger.is_plain(tensor):
            return initialise(tensor, *args, **kwargs)
        block = ledger.find_block(tensor)
        if block:
            block.copy = None
        elif is_large(tensor) and not ledger.is_meta(tensor):
            _blank.add(ledger.get_storage(tensor))
        else:
            initialise(tensor, *args, **kwargs)
        return tensor

    return initialise_if_small
