"""Make GPU tensors say that they are on CUDA, and support the old typed tensors, saving and loading."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.utils._pytree import tree_map

from . import devices, ledger
from .ledger import CPU, thread

_BASE = torch._C.TensorBase
_TYPED_TENSORS = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")
_SPACE_PER_BLOCK = 2**40  # of made-up addresses


def install() -> None:
    """Patch PyTorch so that the meta tensors in the ledger behave as CUDA tensors."""
    _replace_property("device", lambda: devices.gpu.device)
    _replace_property("is_cuda", lambda: True)
    _replace_property("is_meta", lambda: False)
    torch.Tensor.get_device = _get_device
    torch.Tensor.data_ptr = _get_address
    torch.UntypedStorage.data_ptr = _get_storage_address
    torch.Tensor.record_stream = lambda tensor, stream: None
    torch.Tensor.type = _get_or_convert_type
    for name in _TYPED_TENSORS:
        setattr(torch.cuda, f"{name}Tensor", _CudaTensorType(f"{name}Tensor", (), {"is_cuda": True}))
    _replace_default_type()
    _replace_pickling()
    _replace_loading()
    _follow_resizes()


def _claims_gpu(tensor: torch.Tensor) -> bool:
    return not thread.is_truthful and ledger.is_on_gpu(tensor)


def _replace_property(name: str, get_claim: Any) -> None:
    get_truth = getattr(_BASE, name).__get__

    def get(tensor: torch.Tensor) -> Any:
        with torch._C.DisableTorchFunction():
            return get_claim() if _claims_gpu(tensor) else get_truth(tensor)

    setattr(torch.Tensor, name, property(get))


def _get_device(tensor: torch.Tensor) -> Any:
    return devices.gpu.device.index if _claims_gpu(tensor) else _BASE.get_device(tensor)


def _get_address(tensor: torch.Tensor) -> Any:
    """Give each storage an address of its own, since libraries find tied weights by comparing them."""
    block = ledger.find_block(tensor)
    if block is None:
        return _BASE.data_ptr(tensor)
    return block.number * _SPACE_PER_BLOCK + tensor.storage_offset() * tensor.element_size()


def _get_storage_address(storage: torch.UntypedStorage) -> Any:
    block = ledger.blocks.get(storage._cdata)
    return block.number * _SPACE_PER_BLOCK if block else torch._C.StorageBase.data_ptr(storage)


class _CudaTensorType(type):
    """The type of `torch.cuda.FloatTensor` and its kin."""

    @property
    def dtype(cls) -> torch.dtype:
        return getattr(torch, cls.__name__).dtype

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], torch.Tensor):
            return args[0].to("cuda", cls.dtype)
        if args and (isinstance(args[0], torch.Size) or type(args[0]) is int):
            return torch.empty(*args, dtype=cls.dtype, device="cuda")
        return getattr(torch, cls.__name__)(*args).cuda()

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.is_cuda and value.dtype == cls.dtype


def _find_cuda_type(kind: Any) -> _CudaTensorType | None:
    if isinstance(kind, str) and kind.startswith("torch.cuda."):
        kind = getattr(torch.cuda, kind.rpartition(".")[2])
    return kind if isinstance(kind, _CudaTensorType) else None


def _get_or_convert_type(tensor: torch.Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    if cuda_type := _find_cuda_type(dtype):
        return tensor.to("cuda", cuda_type.dtype)
    if dtype is None and _claims_gpu(tensor):
        return torch.empty(0, dtype=tensor.dtype, device=CPU).type().replace("torch.", "torch.cuda.")
    return _BASE.type(tensor, dtype, *args, **kwargs)


def _replace_default_type() -> None:
    """Make `set_default_tensor_type` take a CUDA type, by setting the default data type and device instead."""
    set_default = torch.set_default_tensor_type

    def set_default_tensor_type(kind: Any) -> None:
        if cuda_type := _find_cuda_type(kind):
            torch.set_default_dtype(cuda_type.dtype)
            torch.set_default_device("cuda")
        else:
            set_default(kind)

    torch.set_default_tensor_type = set_default_tensor_type


def _replace_pickling() -> None:
    """Save a GPU tensor as the meta tensor that it is, so that a checkpoint takes no room."""
    reduce = torch.Tensor.__reduce_ex__

    def reduce_truthfully(tensor: torch.Tensor, protocol: int) -> Any:
        was_truthful = thread.is_truthful
        thread.is_truthful = True
        try:
            return reduce(tensor, protocol)
        finally:
            thread.is_truthful = was_truthful

    torch.Tensor.__reduce_ex__ = reduce_truthfully


def _replace_loading() -> None:
    """Load a checkpoint on the host, and then move what was meant for the GPU."""
    load = torch.load

    @functools.wraps(load)
    def load_by_way_of_host(f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        if callable(map_location) or devices.is_meta(map_location):
            return load(f, map_location, *args, **kwargs)
        for_gpu = set()

        def stay_on_host(storage: Any, saved_on: str) -> Any:
            wanted = map_location.get(saved_on) if isinstance(map_location, dict) else map_location
            if devices.is_cuda(wanted or saved_on):
                for_gpu.add(storage._cdata)
            return storage

        def move(value: Any) -> Any:
            tensor = next(value.parameters(), None) if isinstance(value, torch.nn.Module) else value
            is_for_gpu = isinstance(tensor, torch.Tensor) and ledger.get_storage(tensor)._cdata in for_gpu
            return value.cuda() if is_for_gpu else value

        loaded = load(f, stay_on_host, *args, **kwargs)
        return tree_map(move, loaded) if for_gpu else loaded

    torch.load = load_by_way_of_host


def _follow_resizes() -> None:
    """Notice a storage that is resized directly, which is how FSDP frees and refills its weights."""
    resize = torch.UntypedStorage.resize_

    def resize_and_follow(storage: torch.UntypedStorage, size: int) -> Any:
        result = resize(storage, size)
        if storage._cdata in ledger.blocks:
            ledger.follow_resize(storage)
        return result

    torch.UntypedStorage.resize_ = resize_and_follow
