"""Which nodes were asked, which have answered, and why the others have not."""

import re
from collections.abc import Callable, Iterable

from msgspec import Struct

from envcheck.cluster import node
from envcheck.cluster.hostnames import expand_names
from envcheck.host.excerpts import cut_end
from envcheck.model.observations import Observations, Symptom
from envcheck.model.snapshot import Snapshot

_LABELLED_LINE = re.compile(r" *([0-9]+): ?(.*)", re.DOTALL)
_ENVCHECK_NOT_FOUND = re.compile(r"No module named '?envcheck|envcheck: (command )?not found")
_MOST_PIECES = 20_000
_LONGEST_OUTPUT = 300


class _Task(Struct):
    """The task on one node, with the pieces of its answer so far."""

    node_name: str
    pieces: list[str] = []


class NodeResults:
    """Collects the lines that `node` describes into a snapshot, or a reason for its lack, for each node."""

    def __init__(self, show_progress: Callable[[int, int], None] = lambda done, total: None) -> None:
        self.expected: dict[str, None] = {}  # an ordered set
        self.reported: dict[str, Snapshot] = {}
        self.unreachable: dict[str, str] = {}  # the reason, by node
        self.addresses: dict[str, str] = {}  # by node, where the engine gives them
        self._last_output: dict[str, str] = {}  # the last line that was no part of an answer, by node
        self._tasks: dict[str, _Task] = {}  # by label
        self._early_output: dict[str, str] = {}  # by label: standard error may overtake the line that names the node
        self._expanded_lists: set[str] = set()  # every node sends the same list, which may be long
        self._show_progress = show_progress

    @property
    def pending(self) -> list[str]:
        """The nodes that have not answered, and are not known to be unreachable."""
        return [name for name in self.expected if name not in self.reported and name not in self.unreachable]

    @property
    def is_complete(self) -> bool:
        return bool(self.expected) and len(self.reported) + len(self.unreachable) == len(self.expected)

    def expect_nodes(self, names: Iterable[str]) -> None:
        """Add nodes to those that were asked, and show the progress."""
        self.expected |= dict.fromkeys(names)
        self._show_progress(len(self.reported) + len(self.unreachable), len(self.expected))

    def mark_unreachable(self, name: str, reason: str) -> None:
        """Record why a node will not answer. The first reason is kept, and an answer that still comes replaces it."""
        if name not in self.reported:
            self.unreachable.setdefault(name, reason)
            self.expect_nodes([name])

    def forget_labels(self) -> None:
        """Prepare for a new run of the engine, which numbers its tasks from 0 again, on other nodes."""
        self._tasks.clear()
        self._early_output.clear()

    def feed_line(self, line: str) -> bool:
        """Take in a line of output. Return True if it came from a node, and False if from the engine itself."""
        labelled = _LABELLED_LINE.fullmatch(line)
        if not labelled:
            return False
        label, text = labelled.groups()
        keyword, _, rest = text.partition(" ")
        if keyword == node.NODE and rest.strip():
            self._start_task(label, *rest.split()[:2])
        elif label in self._tasks:
            self._feed_task(self._tasks[label], text)
        elif text.strip():
            self._early_output[label] = cut_end(text.strip(), _LONGEST_OUTPUT)
        return True

    def make_snapshots(self, default_reason: str) -> dict[str, Snapshot]:
        """Return a snapshot for every node. `default_reason` is given for those of which nothing is known."""
        snapshots = {}
        for name in self.expected:
            if name in self.reported:
                snapshots[name] = self.reported[name]
            else:
                reason = self.unreachable.get(name, default_reason)
                snapshots[name] = _make_unreachable_snapshot(reason, self._last_output.get(name, ""))
        return snapshots

    def _start_task(self, label: str, name: str, node_list: str = "") -> None:
        self._tasks[label] = _Task(name)
        self._last_output[name] = self._early_output.pop(label, "")
        if node_list not in self._expanded_lists:
            self._expanded_lists.add(node_list)
            self.expect_nodes(expand_names(node_list))
        self.expect_nodes([name])

    def _feed_task(self, task: _Task, text: str) -> None:
        """Act on one line of a task by its keyword. A line without one is kept as the node's last output."""
        keyword, _, rest = text.partition(" ")
        if keyword == node.DATA:
            if len(task.pieces) < _MOST_PIECES:
                task.pieces.append(rest)
        elif keyword == node.END:
            self._finish_task(task)
        elif keyword == node.ADDRESS:
            self.addresses[task.node_name] = rest.strip()
        elif keyword == node.LOST:
            self.mark_unreachable(task.node_name, rest)
        elif text.strip():
            self._last_output[task.node_name] = cut_end(text.strip(), _LONGEST_OUTPUT)

    def _finish_task(self, task: _Task) -> None:
        """Parse a task's pieces into its node's snapshot, or mark the node unreachable if they cannot be read."""
        name = task.node_name
        try:
            snapshot = node.parse_answer(task.pieces)
        except ValueError:
            self.mark_unreachable(name, "its answer could not be read")
        else:
            self.reported.setdefault(name, snapshot)
            self.unreachable.pop(name, None)
            self.expect_nodes([name])
        task.pieces.clear()


def _make_unreachable_snapshot(reason: str, last_output: str) -> Snapshot:
    """Return a snapshot that holds only the symptom `node-unreachable`."""
    advice = "inspect-nodes"
    if _ENVCHECK_NOT_FOUND.search(last_output):
        reason = "envcheck is not installed there"
        advice = "install-on-nodes"
    evidence = (f"its last output: {last_output}",) if last_output else ()
    symptom = Symptom("node-unreachable", f"no report: {reason}", "node", evidence=evidence, advice=(advice,))
    return Snapshot(observations=Observations(symptoms=(symptom,)))
