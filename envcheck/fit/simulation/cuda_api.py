"""Answer for a GPU in `torch.cuda` and `torch.accelerator`, and replace the few other things that would need one."""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import types
from collections.abc import Callable
from typing import Any

import torch

from . import devices, journal
from .ledger import progress

_WITHOUT_EFFECT = (
    *("init", "_lazy_init", "_lazy_call", "synchronize", "set_stream", "ipc_collect"),
    *("manual_seed", "manual_seed_all", "seed", "seed_all", "set_rng_state", "set_rng_state_all"),
    *("reset_peak_memory_stats", "reset_max_memory_allocated", "reset_accumulated_memory_stats"),
    *("reset_max_memory_cached", "_record_memory_history", "_set_allocator_settings"),
)


def install() -> None:
    """Replace PyTorch's functions that need a real GPU with ones that answer for the simulated GPU."""
    answers = _list_answers()
    for module in (torch.cuda, torch.cuda.random, torch.cuda.memory, getattr(torch, "accelerator", None)):
        for name, answer in answers.items():
            if hasattr(module, name):
                setattr(module, name, answer)
    for name in ("range_push", "range_pop", "mark"):
        setattr(torch.cuda.nvtx, name, _make_constant(0))
    torch._C._cuda_clearCublasWorkspaces = _make_constant(None)
    torch._C._get_accelerator = _make_constant(torch.device("cuda"))
    torch.backends.cuda.is_built = _make_constant(True)
    torch.backends.cudnn.version = _make_constant(None)
    torch.backends.cudnn.is_acceptable = _make_constant(False)
    torch.Generator = _HostGenerator
    torch.compile = _compile
    _load_data_in_process()
    _run_data_parallel_directly()


def _list_answers() -> dict[str, Any]:
    """Return the replacement for each function or class of `torch.cuda` and `torch.accelerator`, by its name."""
    capability = tuple(journal.settings["capability"])
    memory = journal.settings["memory"]
    properties = types.SimpleNamespace(
        name=journal.settings["gpu_name"],
        major=capability[0],
        minor=capability[1],
        total_memory=memory,
        multi_processor_count=1,
        uuid="",
    )
    constants = {
        **dict.fromkeys(_WITHOUT_EFFECT),
        "is_available": True,
        "is_initialized": False,  # or PyTorch would save and restore the state of a real generator
        "current_accelerator": torch.device("cuda"),
        "get_device_name": properties.name,
        "get_device_capability": capability,
        "get_device_properties": properties,
        "is_current_stream_capturing": False,
        "current_stream": _Stream(),
        "default_stream": _Stream(),
        "initial_seed": 0,
        "get_rng_state": torch.zeros(16, dtype=torch.uint8),
        "get_rng_state_all": [],
        "memory_stats": collections.defaultdict(int),
        "memory_summary": "",
        "utilization": 0,
    }
    return {
        **{name: _make_constant(value) for name, value in constants.items()},
        **dict.fromkeys(("current_device", "current_device_index"), lambda: devices.gpu.device.index),
        **dict.fromkeys(("set_device", "set_device_index"), _set_device),
        **dict.fromkeys(("memory_allocated", "memory_reserved"), lambda device=None: progress.allocated),
        **dict.fromkeys(("max_memory_allocated", "max_memory_reserved"), lambda device=None: progress.peak),
        **dict.fromkeys(("stream", "StreamContext", "device", "device_of", "device_index"), _Context),
        "device_count": lambda: int(os.environ.get("LOCAL_WORLD_SIZE", 1)),
        "is_bf16_supported": lambda including_emulation=True: including_emulation or capability >= (8, 0),
        "mem_get_info": lambda device=None: (max(memory - progress.allocated, 0), memory),
        "empty_cache": lambda: journal.add_event(0, 0),
        "set_per_process_memory_fraction": _limit_memory,
        "Stream": _Stream,
        "Event": _Event,
        "CUDAGraph": _Graph,
    }


def _make_constant(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def _set_device(device: Any) -> None:
    devices.select(device)


def _limit_memory(fraction: float, device: Any = None) -> None:
    journal.add_remark(f"the script limits itself to {fraction:.0%} of the GPU's memory, which the verdict ignores")


class _Graph:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        journal.give_up("CUDA graphs have memory pools of their own, which cannot be simulated")


class _Context(contextlib.nullcontext):  # type: ignore[type-arg]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()


class _Event(_Context):
    """Work on the simulated GPU is done as soon as it is asked for."""

    record = wait = synchronize = _make_constant(None)
    query = _make_constant(True)
    elapsed_time = _make_constant(1.0)


class _Stream(_Event):
    cuda_stream = 0
    wait_event = wait_stream = _make_constant(None)
    record_event = _make_constant(_Event())
    is_capturing = _make_constant(False)

    @property
    def device(self) -> torch.device:
        return devices.gpu.device


_Generator: Any = torch.Generator


class _AnyGenerator(type(_Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, _Generator)


class _HostGenerator(_Generator, metaclass=_AnyGenerator):
    """Makes a generator on the host where one on the GPU is asked for."""

    def __new__(cls, device: Any = "cpu") -> Any:
        return _Generator("cpu" if devices.is_cuda(device) else device)


def _compile(model: Any = None, **options: Any) -> Any:
    """Give up when compiled code is called, and not before: libraries compile functions that they may never use."""
    if model is None:
        return functools.partial(_compile, **options)
    if options.get("disable") or "1" in (
        os.environ.get("TORCHDYNAMO_DISABLE"),
        os.environ.get("TORCH_COMPILE_DISABLE"),
    ):
        return model

    def give_up(*args: Any, **kwargs: Any) -> None:
        journal.give_up(
            "torch.compile changes which tensors are kept, and cannot be simulated; "
            "with TORCH_COMPILE_DISABLE=1, the job is measured without it"
        )

    if isinstance(model, torch.nn.Module):
        model.register_forward_pre_hook(give_up)
        return model
    return functools.wraps(model)(give_up)


def _load_data_in_process() -> None:
    """Load batches without workers and without pinned memory. Neither changes what is on the GPU."""

    def make_iterator(loader: Any) -> Any:
        loader.num_workers = 0
        loader.timeout = 0
        loader.pin_memory = False
        return torch.utils.data.dataloader._SingleProcessDataLoaderIter(loader)

    torch.utils.data.DataLoader.__iter__ = make_iterator


def _run_data_parallel_directly() -> None:
    """On one GPU, DataParallel only moves the inputs there and calls its module."""

    def forward(wrapper: Any, *args: Any, **kwargs: Any) -> Any:
        for index in wrapper.device_ids:
            devices.select(index)
        args, kwargs = torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.cuda, (args, kwargs))
        return wrapper.module(*args, **kwargs)

    torch.nn.DataParallel.forward = forward
