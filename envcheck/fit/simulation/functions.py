"""See every call of a PyTorch function, above autograd, and send what is meant for CUDA to the meta device."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import torch
import torch.utils._device
from torch.overrides import TorchFunctionMode

from . import devices, ledger, values
from .ledger import CPU, META, thread
from .operators import OperatorMode

_BASE = torch._C.TensorBase
_PARSING_DEVICES = ("_parse_to", "device")
_LEFT_ALONE = ("__get__", *_PARSING_DEVICES)
_FROM_PYTHON_DATA = ("tensor", "as_tensor", "asarray")


def install() -> None:
    """Enter both modes for good, in this thread and in each that starts later."""
    _enter_modes()
    start_thread = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def start_in_modes(self: threading.Thread) -> None:
        _enter_modes()
        try:
            start_thread(self)
        finally:
            torch._C._pop_torch_dispatch_stack(None)
            torch._C._pop_torch_function_stack()

    threading.Thread._bootstrap_inner = start_in_modes  # type: ignore[attr-defined]
    torch.utils._device.DeviceContext.__torch_function__ = _apply_default_device


def _enter_modes() -> None:
    torch._C._push_on_torch_function_stack(_FUNCTION_MODE)
    torch._C._push_on_torch_dispatch_stack(_OPERATOR_MODE)


class FunctionMode(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _call(function, args, kwargs or {})


# These must outlive their place on a stack: PyTorch 2.5 crashes later if popping a mode drops its last reference.
_FUNCTION_MODE = FunctionMode()
_OPERATOR_MODE = OperatorMode()


def _apply_default_device(self: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """Stand in for the mode behind `set_default_device` and `with torch.device(...)`, which may come after ours."""
    kwargs = kwargs or {}
    if function in torch.utils._device._device_constructors() and kwargs.get("device") is None:
        return _call(function, args, {**kwargs, "device": self.device})
    return function(*args, **kwargs)


def _call(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a PyTorch function with the meta device in place of CUDA, and without pinned memory.

    During the call, `thread` holds the function's name and whether the script itself asked for meta tensors.
    """
    name = getattr(function, "__name__", "")
    if name in _PARSING_DEVICES and args and type(args[0]) is int:  # PyTorch would ask for the real accelerator
        args = (f"cuda:{args[0]}", *args[1:])
    if name in _PARSING_DEVICES and type(kwargs.get("device")) is int:
        kwargs = {**kwargs, "device": f"cuda:{kwargs['device']}"}
    if name in _LEFT_ALONE or thread.is_truthful:
        return function(*args, **kwargs)
    earlier = (thread.function, thread.wants_meta)
    thread.function = name
    thread.wants_meta = _asks_for_meta(name, args, kwargs)
    try:
        if devices.is_cuda(kwargs.get("device")):
            devices.select(kwargs["device"])
            kwargs = {**kwargs, "device": META}
            if name in _FROM_PYTHON_DATA:
                return _upload_data(function, args, kwargs)
        if kwargs.get("pin_memory"):
            kwargs = {**kwargs, "pin_memory": False}
        if name in _SPECIAL_CASES and args and isinstance(args[0], torch.Tensor):
            return _SPECIAL_CASES[name](function, *args, **kwargs)
        return function(*args, **kwargs)
    finally:
        thread.function, thread.wants_meta = earlier


def _asks_for_meta(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    """Tell whether a call is about real meta tensors, as when a model is built empty before its weights are read."""
    named = [kwargs.get("device"), *(args[1:2] if name == "to" else ())]
    if name == "cuda" or any(devices.is_cuda(each) or each is META for each in named):
        return False  # that very object is what this module puts in place of CUDA
    first = args[0] if args and ledger.is_plain(args[0]) else None
    if first is not None and ledger.is_meta(first):
        return not ledger.is_on_gpu(first)
    return any(map(devices.is_meta, named)) or (thread.wants_meta and named[0] is None)


def _upload_data(function: Any, args: Any, kwargs: dict[str, Any]) -> torch.Tensor:
    """Make a tensor from Python's data on the host and then move it, so that its values are known."""
    data = args[0] if args else kwargs.get("data")
    if isinstance(data, torch.Tensor) and ledger.is_on_gpu(data):
        return function(*args, **kwargs)
    requires_grad = kwargs.pop("requires_grad", False)
    tensor = function(*args, **{**kwargs, "device": CPU}).to(META)
    return tensor.requires_grad_() if requires_grad else tensor


def _move(function: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    if args and devices.is_cuda(args[0]):
        devices.select(args[0])
        args = (META, *args[1:])
    return function(tensor, *args, **kwargs)


def _move_to_gpu(function: Any, tensor: torch.Tensor, device: Any = None, *args: Any, **kwargs: Any) -> torch.Tensor:
    if devices.is_cuda(device):
        devices.select(device)
    return tensor.to(META, memory_format=kwargs.get("memory_format", torch.preserve_format))


def _make_tensor_beside(function: Any, tensor: torch.Tensor, data: Any, **kwargs: Any) -> torch.Tensor:
    if not ledger.is_on_gpu(tensor) or kwargs.get("device", META) != META:
        return function(tensor, data, **kwargs)
    return _upload_data(torch.tensor, (data,), {"dtype": tensor.dtype, **kwargs})


def _read_on_host(function: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    return function(tensor.detach().cpu() if ledger.find_block(tensor) else tensor, *args, **kwargs)


def _index(function: Any, tensor: torch.Tensor, index: Any, *value: Any) -> Any:
    """Get or set items. PyTorch would put lists and numbers on the meta device, where their values are lost."""
    if not ledger.find_block(tensor):
        return function(tensor, index, *value)
    index = tuple(map(_prepare_index, index)) if isinstance(index, tuple) else _prepare_index(index)
    if value and isinstance(value[0], (bool, int, float)):
        value = (torch.tensor(value[0], dtype=tensor.dtype, device=CPU),)
    return function(tensor, index, *value)


def _prepare_index(index: Any) -> Any:
    if isinstance(index, slice):
        bounds = ledger.list_tensors([index.start, index.stop, index.step])
        if any(ledger.is_meta(bound) and not values.is_known(bound) for bound in bounds):
            values.give_up_on_shape("the end of a slice")
    is_flat_list = isinstance(index, list) and index and all(isinstance(item, int) for item in index)
    if is_flat_list or type(index).__name__ == "ndarray":
        return torch.as_tensor(index, device=CPU)
    return index


def _set_attribute(function: Any, tensor: torch.Tensor, value: Any) -> None:
    """Let `parameter.data = ...` cross between the host and the GPU, so that tied weights and optimizers follow."""
    if function.__self__ is not _BASE.data or ledger.is_meta(tensor) == ledger.is_meta(value):
        function(tensor, value)
        return
    replacement = torch.Tensor._make_subclass(torch.Tensor, value.detach(), tensor.requires_grad)
    torch._C._swap_tensor_impl(tensor, replacement)
    block = ledger.find_block(tensor)
    if block and isinstance(tensor, torch.nn.Parameter):
        ledger.set_category(block, "weights")
        block.copy = None


def _can_share_data(function: Any, tensor: torch.Tensor, other: torch.Tensor) -> bool:
    """Answer as for CUDA, so that `Module.to` keeps each parameter and sets its `data`."""
    sides = [each for each in (tensor, other) if ledger.is_plain(each)]
    hold_memory = [ledger.is_on_gpu(each) or not ledger.is_meta(each) for each in sides]
    if len(sides) == 2 and any(map(ledger.is_on_gpu, sides)):
        return all(hold_memory)
    return bool(function(tensor, other))


def _call_truthfully(function: Any, tensor: torch.Tensor, *args: Any) -> Any:
    """Copy or pickle a GPU tensor as the meta tensor that it is. PyTorch would reach for its bytes otherwise."""
    thread.is_truthful = True
    try:
        return function(tensor, *args)
    finally:
        thread.is_truthful = False


_SPECIAL_CASES: dict[str, Callable[..., Any]] = {
    "to": _move,
    "cuda": _move_to_gpu,
    "pin_memory": lambda function, tensor, *args, **kwargs: tensor,
    "new_tensor": _make_tensor_beside,
    "tolist": _read_on_host,
    "__repr__": _read_on_host,
    "__format__": _read_on_host,
    "__getitem__": _index,
    "__setitem__": _index,
    "__set__": _set_attribute,
    "_has_compatible_shallow_copy_type": _can_share_data,
    "__deepcopy__": _call_truthfully,
}
