"""Run a command once under the simulation, confined, and return the measurement."""

import json
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from envcheck.catalog import fit_rows, frameworks
from envcheck.catalog.fit import choose_gpu, get_capacity
from envcheck.catalog.matrices import Matrices
from envcheck.fit import replay
from envcheck.fit.confinement import run_confined
from envcheck.fit.confinement.orders import CONFINING_METHODS, Order, Outcome
from envcheck.fit.obstacles import find_obstacle, locate
from envcheck.fit.trace import Trace, read_main_trace
from envcheck.model.errors import InputError
from envcheck.model.fit import Measurement, Obstacle
from envcheck.model.machine import Gpu, Machine
from envcheck.model.sizes import GIB
from envcheck.model.versions import parse_version

RISK_FLAG = "--risk-overwriting-files"

_STARTUP_FOLDER = Path(__file__).with_name("startup")
_FOLDER_VARIABLE = "ENVCHECK_SIMULATION"  # `simulation/journal.py` reads it
_TORCH_LIBRARY = "libtorch_python"
_ALLOCATOR_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
# What the script is told where the GPU is not known.
_ASSUMED_CAPABILITY = "8.0"
_ASSUMED_MEMORY = 80 * GIB


class Simulator(Struct, frozen=True):
    """Measures commands for one machine."""

    job: str  # what the report calls them
    machine: Machine
    matrices: Matrices
    seconds: float
    memory: int
    may_run_unconfined: bool = False
    show_output: Callable[[str], None] | None = None  # gets the end of what each command printed

    def measure(self, command: Sequence[str]) -> Measurement:
        """Run the command once, confined, and return its use of GPU memory. Raise InputError if it cannot start."""
        try:
            scratch = tempfile.TemporaryDirectory(prefix="envcheck-", ignore_cleanup_errors=True)
        except OSError as error:
            raise InputError(f"fit needs a temporary folder that can be written to: {error}") from error
        with scratch as folder:
            Path(folder, "settings.json").write_text(json.dumps(self._make_settings()), encoding="utf-8")
            order = self._make_order(command, folder)
            outcome, output = run_confined(order)
            trace = read_main_trace(Path(folder))
        _check_started(outcome, command)
        if self.show_output:
            self.show_output(output)
        return self._make_measurement(trace, outcome, order, find_obstacle(trace, outcome, order, output))

    def _make_settings(self) -> dict[str, Any]:
        """Return what the simulation needs to know of the GPU and from the matrices."""
        gpu = choose_gpu(self.machine) or Gpu(0)
        major, minor = (*parse_version(gpu.capability.value or _ASSUMED_CAPABILITY), 0)[:2]
        unsupported = fit_rows.load_unsupported(self.matrices)
        other_frameworks = [name for name in frameworks.NAMES if name != "torch"]
        return {
            "gpu_name": gpu.name.value or "simulated GPU",
            "capability": [major, minor],
            "memory": gpu.memory.value or _ASSUMED_MEMORY,
            "has_flash_attention": self.machine.system.os.value != "windows",
            "workspace": fit_rows.find_workspace_size(major, self.matrices),
            "unsupported": [row.module for row in unsupported if not row.framework],
            "other_frameworks": other_frameworks + [row.module for row in unsupported if row.framework],
            "downloads": msgspec.to_builtins(fit_rows.load_downloads(self.matrices)),
        }

    def _make_order(self, command: Sequence[str], shared_folder: str) -> Order:
        """Return the order for the supervisor, with the variables that make Python load the simulation at its start."""
        search_path = filter(None, [str(_STARTUP_FOLDER), os.environ.get("PYTHONPATH")])
        environ = os.environ | fit_rows.load_variables(self.matrices)
        environ |= {
            "PYTHONPATH": os.pathsep.join(search_path),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONUNBUFFERED": "1",
            _FOLDER_VARIABLE: shared_folder,
        }
        return Order(
            command=tuple(command),
            environ=environ,
            folder=os.getcwd(),
            shared_folder=shared_folder,
            seconds=self.seconds,
            memory=self.memory,
            methods=(*CONFINING_METHODS, "none") if self.may_run_unconfined else CONFINING_METHODS,
            guarded_library=_TORCH_LIBRARY if sys.platform == "linux" else "",
        )

    def _make_measurement(self, trace: Trace, outcome: Outcome, order: Order, obstacle: Obstacle | None) -> Measurement:
        """Turn a run's trace into a measurement. The sizes come from replaying its events; without any, none is set."""
        summary = trace.summary
        measurement = Measurement(
            job=self.job,
            torch=summary.torch,
            confinement=outcome.method,
            steps=len(summary.steps),
            ranks=summary.ranks,
            growth_per_step=None if obstacle else replay.compute_growth(summary.steps),
            keeper=locate(summary.keeper, order.folder),
            obstacle=obstacle,
            guesses=tuple(filter(None, (locate(place, order.folder) for place in summary.guesses))),
            remarks=(*summary.remarks, *self._list_remarks(summary.ranks, outcome)),
        )
        if not trace.events:
            return measurement
        categories = replay.find_peak_of_tensors(trace)
        tensors = sum(astuple(categories))
        allocator = replay.replay_allocator(trace.events, self._find_limit(tensors, summary.ranks))
        return msgspec.structs.replace(
            measurement,
            tensors=tensors,
            allocated=allocator.peak_allocated,
            reserved=allocator.peak_reserved,
            categories=categories,
        )

    def _find_limit(self, tensors: int, ranks: int) -> int | None:
        """Return the memory that the allocator has. None for a job that is too large: then its whole need counts."""
        capacity = get_capacity(choose_gpu(self.machine, ranks)) or 0
        limit = capacity - fit_rows.find_context_size(ranks, self.matrices)
        return limit if tensors <= limit else None

    def _list_remarks(self, ranks: int, outcome: Outcome) -> list[str]:
        """Say where the confinement or the simulated machine differed from what the real job would have."""
        remarks = []
        if outcome.method == "landlock":
            remarks.append("this system allows no overlay, so the script's writes and sockets were denied")
        gpu = choose_gpu(self.machine)
        if gpu is None or not gpu.capability.value:
            remarks.append(f"attention kernels were chosen as for compute capability {_ASSUMED_CAPABILITY}")
        if ranks == 1 and len(self.machine.gpus.value or ()) > 1:
            remarks.append("the script was shown one GPU; start it with torchrun to simulate a job on several")
        for name in _ALLOCATOR_VARIABLES:
            if os.environ.get(name):
                remarks.append(f"{name} is set, but the allocator was modelled with its default settings")
        return remarks


def _check_started(outcome: Outcome, command: Sequence[str]) -> None:
    if outcome.ending == "not-started":
        raise InputError(f"{command[0]}: cannot be started: {outcome.problems[0]}")
    if outcome.ending == "refused":
        raise InputError(
            "the script was not started, since this system cannot keep it from changing files "
            f"({'; '.join(outcome.problems)}). It would believe that it is training, and could overwrite real "
            f"checkpoints with made-up weights. To run it anyway, with the network open too, pass {RISK_FLAG}"
        )
