"""Decide whether a simulated run saw enough, and say why not."""

import os
import shlex

from envcheck.fit.confinement.orders import Order, Outcome
from envcheck.fit.trace import Place, Trace
from envcheck.host.excerpts import cut_end
from envcheck.model.findings import Location
from envcheck.model.fit import Obstacle
from envcheck.model.sizes import format_size

_LONGEST_QUOTE = 300
_DENIALS = {
    "overlay": "that may be a write which the overlay cannot hold",
    "landlock": "this system allows no overlay, so writes and sockets are denied",
}
_UNPREPARED = (
    "PyTorch was loaded without the simulation; the command must use Python 3.9 or later, "
    "without -I, -E or -S, and may add to PYTHONPATH but not replace it"
)


def find_obstacle(trace: Trace, outcome: Outcome, order: Order, output: str) -> Obstacle | None:
    """Return what kept the run from seeing the job's peak. `output` is the end of what the command printed."""
    failure = trace.summary.obstacle
    if failure and trace.summary.gave_up:
        return Obstacle(cut_end(failure.reason, _LONGEST_QUOTE), locate(failure.place, order.folder))
    if outcome.ending == "exited" and (outcome.exit_status or failure):
        return _explain_failure(trace, outcome, order, output)
    reasons = {
        "time-limit": f"the script did not get through its first steps in {order.seconds:g} s; --timeout allows more",
        "memory-limit": f"the script took over {format_size(order.memory)} of host memory; --max-memory allows more",
        "unprepared": _UNPREPARED,
        "abandoned": "the script was told to end",
    }
    if outcome.ending in reasons:
        return Obstacle(reasons[outcome.ending])
    if not trace.summary.torch:
        return Obstacle("the command ended without importing PyTorch, and nothing else can be simulated")
    if not trace.events:
        return Obstacle("the script put nothing on the GPU; give it the option that makes it use CUDA")
    if not trace.summary.steps:
        return Obstacle("the script ended before it took a training step")
    return None


def locate(place: Place | None, folder: str) -> Location | None:
    """Return a line of the script as a location, with a relative path if it is in the working folder."""
    if place is None:
        return None
    path, line = place
    return Location(path.removeprefix(folder + os.sep), line)


def _quote_word(word: str) -> str:
    """Quote a word for a POSIX shell. Python code reads better in double quotes, where those are safe."""
    return f'"{word}"' if "'" in word and set(word).isdisjoint('"$`!\\') else shlex.quote(word)


def _explain_failure(trace: Trace, outcome: Outcome, order: Order, output: str) -> Obstacle:
    """Say why the command failed: a missing download, or else its exception, or else its exit status."""
    failure = trace.summary.obstacle
    download = trace.summary.download
    if download and not trace.summary.steps:  # a script that got as far as training could do without it
        command = " ".join(map(_quote_word, download.command))
        reason = f"a model or a data set is missing, and fit downloads nothing; fetch it with: {command}"
        return Obstacle(reason, locate(download.place, order.folder))
    if failure is None:
        reason = f"the command exited with status {outcome.exit_status}"
        if lines := output.strip().splitlines():
            reason += f", after printing: {cut_end(lines[-1], _LONGEST_QUOTE)}"
        return Obstacle(reason)
    reason = cut_end(failure.reason, _LONGEST_QUOTE)
    if failure.is_denial and outcome.method in _DENIALS:
        reason += f"; {_DENIALS[outcome.method]}"
    return Obstacle(reason, locate(failure.place, order.folder))
