"""Follow the training steps, and end the script when enough of them have been seen."""

from __future__ import annotations

import gc
import importlib
import weakref
from typing import Any

import torch

from . import failures, journal, leaks, ledger, values
from .functions import FunctionMode
from .ledger import progress

_STEPS = 6  # two to settle, since optimizers make their state lazily, and then enough to see growth
_MOST_STEPS = 24  # to wait for another optimizer, as that of a GAN's generator
_FEWEST_STEPS = 2  # where each takes many backward passes
_STEPS_IN_A_PATTERN = 4
_ENOUGH_BACKWARD_PASSES = 64
_MOST_BACKWARD_PASSES_WITHOUT_STEP = 1024
_TRAINS_ON_CPU = "the script trains on the CPU; give it the option that makes it use CUDA"


class _Training:
    backward_passes = 0
    leader: weakref.ref[Any] | None = None  # the optimizer whose steps are counted
    steps_by_optimizer: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
    optimizer_depth = 0  # the `step` of one optimizer may call that of another
    patterns: list[int] = []  # for each step, a hash of the sizes that it allocated


_training = _Training()


def install() -> None:
    optimizers = importlib.import_module("torch.optim.optimizer")
    optimizers.register_optimizer_step_pre_hook(_before_optimizer)
    optimizers.register_optimizer_step_post_hook(_after_optimizer)
    _watch_new_optimizers()
    _watch_modules()
    _watch_backward()


def _watch_new_optimizers() -> None:
    add_group = torch.optim.Optimizer.add_param_group

    def add_param_group(self: Any, param_group: Any) -> None:
        _refuse_unsupported(self)
        _training.steps_by_optimizer.setdefault(self, 0)
        add_group(self, param_group)

    torch.optim.Optimizer.add_param_group = add_param_group


def _watch_modules() -> None:
    """Look at each module as it is made. A global forward hook would change how every module is called."""
    construct = torch.nn.Module.__init__

    def construct_if_supported(self: Any, *args: Any, **kwargs: Any) -> None:
        _refuse_unsupported(self)
        construct(self, *args, **kwargs)

    torch.nn.Module.__init__ = construct_if_supported


def _refuse_unsupported(instance: Any) -> None:
    package = type(instance).__module__.partition(".")[0]
    if package in journal.settings["unsupported"]:
        journal.give_up(failures.describe_unsupported(package))


def _watch_backward() -> None:
    """Wrap autograd's engine to follow each backward pass, and to give up on a script that trains on the CPU."""
    run_engine = torch.autograd._engine_run_backward

    def run_backward(outputs: Any, *args: Any, **kwargs: Any) -> Any:
        tensors = ledger.list_tensors(outputs)
        is_outermost = not progress.backward_depth
        if is_outermost and tensors and not any(map(ledger.is_on_gpu, tensors)) and not progress.has_run_model:
            journal.give_up(_TRAINS_ON_CPU)
        older_blocks = ledger.take_number()
        category = progress.category
        progress.category = "activations"
        progress.backward_depth += 1
        try:
            with FunctionMode():  # checkpointing and hooks run the script's code in here
                result = run_engine(outputs, *args, **kwargs)
        finally:
            progress.backward_depth -= 1
            progress.category = category
        if is_outermost and kwargs.get("accumulate_grad"):
            _end_backward_pass(older_blocks)
        return result

    torch.autograd._engine_run_backward = run_backward


def _end_backward_pass(older_blocks: int) -> None:
    """Count what the pass has left behind as gradients. In a script without an optimizer, this ends a step."""
    for block in list(ledger.blocks.values()):
        if block.number > older_blocks and block.category == "activations":
            ledger.set_category(block, "gradients")
    if _training.optimizer_depth:  # the pass ran in a closure, and the optimizer's own work comes now
        progress.category = "optimizer"
    _training.backward_passes += 1
    if not _training.steps_by_optimizer:
        _end_step()
    elif _training.backward_passes > _MOST_BACKWARD_PASSES_WITHOUT_STEP and not progress.step:
        journal.give_up(f"the optimizer took no step in {_MOST_BACKWARD_PASSES_WITHOUT_STEP} backward passes")


def _before_optimizer(optimizer: Any, args: Any, kwargs: Any) -> None:
    has_closure = any(map(callable, [*args[1:], *kwargs.values()]))
    progress.category = "activations" if has_closure else "optimizer"
    _training.optimizer_depth += 1


def _after_optimizer(optimizer: Any, args: Any, kwargs: Any) -> None:
    """Count an optimizer's step, unless it ran inside another's. Only the leading optimizer ends a training step."""
    _training.optimizer_depth -= 1
    if _training.optimizer_depth:
        return
    progress.category = "activations"
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    if not progress.peak and not any(map(ledger.is_on_gpu, weights)):
        journal.give_up(_TRAINS_ON_CPU)
    _training.steps_by_optimizer[optimizer] = _training.steps_by_optimizer.get(optimizer, 0) + 1
    if _training.leader is None or _training.leader() is None:
        _training.leader = weakref.ref(optimizer)
    if _training.leader() is optimizer:
        _end_step()


def _end_step() -> None:
    """Record what stays on the GPU between steps, and end the script if that was the last step needed."""
    steps = journal.summary["steps"]
    if progress.step >= _FEWEST_STEPS and progress.allocated > steps[-1]["size"]:
        gc.collect()  # what only a cycle holds is freed sooner or later, and is no leak
    progress.is_growing = bool(steps) and progress.allocated > steps[-1]["size"]
    steps.append({"size": progress.allocated, "blocks": len(ledger.blocks)})
    _training.patterns.append(hash(tuple(progress.sizes_in_step)))
    progress.sizes_in_step.clear()
    progress.step += 1
    journal.write()
    if not _has_seen_enough() or _test_guesses():
        return
    if not _training.steps_by_optimizer:
        journal.add_remark("the script has no optimizer of PyTorch's, so each backward pass was taken for a step")
    if not all(_training.steps_by_optimizer.values()):
        journal.add_remark("one of the script's optimizers never took a step, so its state is not counted")
    if progress.is_growing:
        journal.summary["keeper"] = leaks.find_keeper()
    journal.finish()


def _has_seen_enough() -> bool:
    if progress.step >= _MOST_STEPS:
        return True
    if any(count < _FEWEST_STEPS for count in _training.steps_by_optimizer.values()):
        return False
    is_slow = _training.backward_passes >= _ENOUGH_BACKWARD_PASSES
    return progress.step >= (_FEWEST_STEPS if is_slow else _STEPS)


def _test_guesses() -> bool:
    """Give up if made-up values decide the sizes of tensors. Return whether more steps are needed to tell.

    The values alternate from step to step. If the allocations do so too, the values are held still for a while, since
    the script may alternate by itself.
    """
    held_from = values.counters.held_from_step
    if held_from is None:
        has_guessed = values.counters.last_guess_step >= progress.step - 2
        if progress.step >= _STEPS and has_guessed and _do_allocations_alternate():
            values.counters.held_from_step = progress.step
        return values.counters.held_from_step is not None
    if progress.step <= held_from + _STEPS_IN_A_PATTERN:
        return True
    if not _do_allocations_alternate():
        reason = "a tensor's shape depends on values that the GPU would compute (a number that is read from it)"
        journal.give_up(reason, values.counters.last_guess_place)
    return False


def _do_allocations_alternate() -> bool:
    first, second, third, fourth = _training.patterns[-_STEPS_IN_A_PATTERN:]
    return first == third and second == fourth and first != second
