"""Run a distributed job as its rank 0 alone, in a process group whose collectives do nothing."""

from __future__ import annotations

import functools
import os
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist
import torch.multiprocessing

from . import journal
from .ledger import progress


def install() -> None:
    torch.multiprocessing.spawn = torch.multiprocessing.start_processes = _spawn_first_rank
    if not dist.is_available():
        return
    _replace_process_groups()
    _replace_object_collectives()
    _replace_data_parallel()
    torch.nn.modules.batchnorm.sync_batch_norm.apply = _normalise_locally


def replace_launcher(module: ModuleType) -> None:
    """Make torchrun become its first worker."""

    def launch_first_rank(launcher: Any, *args: Any) -> Any:
        """Set the variables of rank 0 and run the worker here. A worker that is a program replaces this process."""
        config = launcher._config
        ranks = config.nproc_per_node * config.max_nodes
        os.environ.update(dict.fromkeys(("RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK"), "0"))
        os.environ.update(dict.fromkeys(("WORLD_SIZE", "ROLE_WORLD_SIZE"), str(ranks)))
        os.environ.update(LOCAL_WORLD_SIZE=str(config.nproc_per_node), TORCHELASTIC_RUN_ID="none")
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")
        program = launcher._entrypoint
        if not callable(program):
            os.execvp(program, [program, *(str(word).replace("${local_rank}", "0") for word in args)])
        return {0: program(*args)}

    module.elastic_launch.__call__ = launch_first_rank


def _spawn_first_rank(fn: Any, args: Any = (), nprocs: int = 1, *more: Any, **options: Any) -> None:
    os.environ["LOCAL_WORLD_SIZE"] = str(nprocs)
    fn(0, *args)


def _replace_process_groups() -> None:
    """Make every process group use PyTorch's fake backend, as rank 0, and record the number of ranks."""
    start_group = dist.init_process_group
    make_group = dist.new_group

    @functools.wraps(start_group)
    def init_process_group(
        backend: Any = None, init_method: Any = None, timeout: Any = None, world_size: int = -1, *args: Any, **more: Any
    ) -> None:
        from torch.testing._internal.distributed.fake_pg import FakeStore  # this import registers the backend

        ranks = world_size if world_size > 0 else int(os.environ.get("WORLD_SIZE", 1))
        journal.summary["ranks"] = ranks
        start_group("fake", rank=0, world_size=ranks, store=FakeStore())

    @functools.wraps(make_group)
    def new_group(ranks: Any = None, *args: Any, **options: Any) -> Any:
        return make_group(ranks)

    for module in (dist, dist.distributed_c10d, dist.device_mesh):
        module.init_process_group = init_process_group
        module.new_group = new_group
    dist._verify_params_across_processes = lambda *args: None


def _replace_object_collectives() -> None:
    """Answer as if every rank had sent what this one did."""

    def all_gather_object(object_list: list[Any], obj: Any, *args: Any, **kwargs: Any) -> None:
        object_list[:] = [obj] * len(object_list)

    def gather_object(obj: Any, object_gather_list: list[Any] | None = None, *args: Any, **kwargs: Any) -> None:
        all_gather_object(object_gather_list or [], obj)

    dist.all_gather_object = all_gather_object
    dist.gather_object = gather_object
    dist.broadcast_object_list = dist.barrier = dist.monitored_barrier = lambda *args, **kwargs: None


def _replace_data_parallel() -> None:
    """Let DDP keep its buckets, which count as gradients, without reducing them."""
    wrapper = torch.nn.parallel.DistributedDataParallel
    construct = _count_as_gradients(wrapper.__init__)

    @functools.wraps(construct)
    def construct_without_reducing(self: Any, *args: Any, **kwargs: Any) -> None:
        from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook

        construct(self, *args, **kwargs)
        self.register_comm_hook(None, noop_hook)
        self.register_comm_hook = lambda state, hook: None  # only one can be registered
        self.device_ids = None  # DDP would move the inputs on a real stream, so `forward_on_gpu` does it

    wrapper.__init__ = construct_without_reducing
    wrapper._pre_forward = _count_as_gradients(wrapper._pre_forward)
    forward = wrapper.forward

    def forward_on_gpu(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self.device_type == "cuda":
            args, kwargs = torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.cuda, (args, kwargs))
        return forward(self, *args, **kwargs)

    wrapper.forward = forward_on_gpu


def _normalise_locally(
    batch: Any, weight: Any, bias: Any, mean: Any, variance: Any, eps: float, momentum: float, *group: Any
) -> Any:
    """Stand in for SyncBatchNorm, which has no meta kernels. Plain batch normalisation keeps the same tensors."""
    return torch.nn.functional.batch_norm(batch, mean, variance, weight, bias, True, momentum, eps)


def _count_as_gradients(function: Any) -> Any:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        earlier = progress.category
        progress.category = "gradients"
        try:
            return function(*args, **kwargs)
        finally:
            progress.category = earlier

    return call
