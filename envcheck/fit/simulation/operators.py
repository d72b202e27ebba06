"""See every operator, below autograd, and enter the tensors that it makes on the GPU in the ledger."""

from __future__ import annotations

import contextlib
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from . import failures, host_weights, journal, ledger, shapes, values
from .ledger import CPU, META, progress, thread
from .places import find_user_place

_MATRIX_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "dot")
_WITHOUT_EFFECT = ("_assert_async", "_assert_tensor_metadata")
# GradScaler's operators leave their flag and scale alone here, as in a step without overflow.
_KEEPING_VALUES = ("_amp_foreach_non_finite_check_and_unscale_", "_amp_update_scale_")

_threads_with_workspace: set[str] = set()


class OperatorMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled here, and the wrapper would slow every operator

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Pass an operator on plain tensors to `_run_operator`. While it runs, tensors tell their real device."""
        kwargs = kwargs or {}
        if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE):  # PyTorch is working out shapes itself
            return operator(*args, **kwargs)
        if not all(map(ledger.is_plain_type, types)):
            return NotImplemented  # a subclass such as DTensor goes first, and comes back with its plain parts
        was_truthful = thread.is_truthful
        thread.is_truthful = True
        try:
            with torch._C.DisableTorchFunction():
                return _run_operator(operator, args, kwargs)
        finally:
            thread.is_truthful = was_truthful


def _run_operator(operator: Any, args: Any, kwargs: Any) -> Any:
    """Simulate an operator that reads or makes a GPU tensor. Run any other on the host, lazily if possible."""
    device = kwargs.get("device")
    is_for_gpu = device is not None and (device.type == "cuda" or (device == META and not thread.wants_meta))
    if is_for_gpu:
        kwargs = {**kwargs, "device": META}
    if kwargs.get("pin_memory"):
        kwargs = {**kwargs, "pin_memory": False}
    inputs = ledger.list_tensors([*args, *kwargs.values()])
    if operator._opname == "lift_fresh" and ledger.is_meta(args[0]) and not thread.wants_meta:
        ledger.track(args[0])  # PyTorch has made it from Python's numbers, out of this mode's sight
    has_gpu_input = _note_uses(inputs)
    if is_for_gpu or has_gpu_input:
        return _simulate_on_gpu(operator, args, kwargs, inputs)
    result = host_weights.run_lazily(operator, args, kwargs, inputs)
    return operator(*args, **kwargs) if result is host_weights.NOT_HANDLED else result


def _note_uses(tensors: list[torch.Tensor]) -> bool:
    """Note the use of the GPU tensors among these, and return whether there are any.

    Parameters are marked as weights, and lose their real values. While memory grows from step to step, a tensor
    that the forward pass uses also gets the script's current line, which helps to find a leak.
    """
    used = []
    for tensor in tensors:
        if block := ledger.find_block(tensor):
            used.append(block)
            if isinstance(tensor, torch.nn.Parameter):
                ledger.set_category(block, "weights")
                block.copy = None
    is_in_forward = not progress.backward_depth and progress.category == "activations"
    if used and is_in_forward and progress.is_growing:
        place = find_user_place()
        for block in used:
            block.place = place
    return bool(used)


def _simulate_on_gpu(operator: Any, args: Any, kwargs: Any, inputs: list[torch.Tensor]) -> Any:
    """Return an operator's result as meta tensors, and enter them in the ledger. Give up if that is impossible.

    Real values are computed too, where they are known and cheap. An operator that reads values from the GPU
    returns them on the host, made up if they are not known.
    """
    name = operator._opname
    if operator.namespace in journal.settings["unsupported"]:
        journal.give_up(failures.describe_unsupported(operator.namespace))
    if name in _WITHOUT_EFFECT:
        return None
    if name in ("_local_scalar_dense", "equal", "allclose") or _copies_to_host(name, args, kwargs):
        return _read_values(operator, args, kwargs)
    if any(tensor.layout != torch.strided for tensor in inputs) or "sparse" in name:
        journal.give_up("sparse tensors cannot be simulated, since their size depends on their values")

    is_known = all(map(values.is_known, inputs))
    try:
        result = shapes.compute_result(operator, args, kwargs, is_known)
    except NotImplementedError:
        journal.give_up(f"PyTorch cannot tell the shape of what {operator.name()} returns without running it")
    outputs = [tensor for tensor in ledger.list_tensors([result]) if ledger.is_meta(tensor)]
    is_new = [ledger.find_block(tensor) is None for tensor in outputs]
    for tensor in outputs:
        ledger.track(tensor)
    _note_uses(outputs)
    _allocate_workspace(name)
    if operator._schema.is_mutable:
        _update_values(operator, args, kwargs, inputs)
    elif outputs and all(is_new):
        _compute_values(operator, args, kwargs, outputs, is_known)
    return result


def _copies_to_host(name: str, args: Any, kwargs: Any) -> bool:
    if name == "copy_":
        return not ledger.is_meta(args[0])
    return name == "_to_copy" and kwargs.get("device") == CPU


def _read_values(operator: Any, args: Any, kwargs: Any) -> Any:
    """Run an operator that brings values from the GPU to the host."""
    name = operator._opname
    if name == "_local_scalar_dense":
        return values.read_number(args[0])
    if name == "_to_copy":
        return values.read_all(args[0], kwargs.get("dtype") or args[0].dtype)
    if name == "copy_":
        source = values.read_all(args[1], args[1].dtype)
        return args[0] if host_weights.is_blank(source) else args[0].copy_(source)
    if all(map(values.is_known, args[:2])):
        return values.run_for_real(operator, args, kwargs)
    journal.add_guess()
    return args[0] is args[1]


def _allocate_workspace(name: str) -> None:
    """Give cuBLAS its workspace at the first product. Backward runs in a thread of its own, which gets another.

    A product or a convolution also records that the model has run. A convolution adds the remark that cuDNN's
    workspaces are not counted.
    """
    if name in _MATRIX_PRODUCTS or name == "convolution":
        progress.has_run_model = True
    if name == "convolution":
        journal.add_remark("cuDNN's workspaces for convolutions are not counted; they are left to the margin")
    user = "backward" if progress.backward_depth else "forward"
    if name in _MATRIX_PRODUCTS and user not in _threads_with_workspace:
        _threads_with_workspace.add(user)
        ledger.allocate(journal.settings["workspace"], "workspace")


def _compute_values(operator: Any, args: Any, kwargs: Any, outputs: list[torch.Tensor], is_known: bool) -> None:
    """Give new tensors their real values, where the inputs have theirs and that is cheap."""
    name = operator._opname
    is_upload = name == "_to_copy" and not ledger.is_meta(args[0])
    if is_known and "empty" not in name and all(values.is_worth_keeping(each, is_upload) for each in outputs):
        with contextlib.suppress(RuntimeError):  # the host has no kernel for it, or none for this type
            real = ledger.list_tensors([values.run_for_real(operator, args, kwargs)])
            for output, real_output in zip(outputs, real):
                values.keep(output, real_output)
    elif outputs[0].dtype == torch.bool:
        values.guess_truth(operator, args, kwargs, outputs[0])


def _update_values(operator: Any, args: Any, kwargs: Any, inputs: list[torch.Tensor]) -> None:
    """Repeat a change in place on the real values, or forget those that it makes unknown."""
    name = operator._opname
    if name in _KEEPING_VALUES or operator.namespace == "c10d" or torch.Tag.inplace_view in operator.tags:
        return
    if name in ("copy_", "fill_", "zero_") and _overwrite_whole(operator, args):
        return
    if all(map(values.is_known, inputs)):
        with contextlib.suppress(RuntimeError):
            values.run_for_real(operator, args, kwargs)
            return
    given = {**dict(zip((each.name for each in operator._schema.arguments), args)), **kwargs}
    for argument in operator._schema.arguments:
        if argument.alias_info and argument.alias_info.is_write:
            for tensor in ledger.list_tensors([given.get(argument.name)]):
                values.forget(tensor)


def _overwrite_whole(operator: Any, args: Any) -> bool:
    """Make a tensor known if known values replace all of it, as after `torch.empty`. Return whether they did."""
    target = args[0]
    block = ledger.find_block(target)
    if block is None or block.copy is not None or block.size != target.nbytes or block.category == "weights":
        return False
    if not all(map(values.is_known, ledger.list_tensors(args[1:]))) or not values.is_worth_keeping(target, False):
        return False
    real = torch.empty(target.shape, dtype=target.dtype, device=CPU)
    values.keep(target, operator(real, *map(values.get_real, args[1:])))
    return True
