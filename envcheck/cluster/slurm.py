"""One task on each node through srun, in the current allocation or in one that the user's options ask for."""

import math
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Sequence

from msgspec import Struct

from envcheck.catalog.hostlist import fold_names
from envcheck.cluster import node
from envcheck.cluster.engine_process import EngineProcess
from envcheck.cluster.hostnames import expand_names
from envcheck.cluster.results import NodeResults
from envcheck.cluster.slurm_gpus import query_gpus_by_node, restate_gpus_per_task
from envcheck.host import children
from envcheck.host.excerpts import cut_end
from envcheck.model.errors import InputError

# The shell names the node before anything else can go wrong. Where envcheck's own Python is missing, as in a
# container, it takes the one in the shebang of the `envcheck` there.
_TASK_SCRIPT = f"""echo "{node.NODE} $SLURMD_NODENAME $SLURM_STEP_NODELIST"
export {node.NAME_VARIABLE}="$SLURMD_NODENAME"
python=$1; shift
if [ ! -x "$python" ]; then
  script=$(command -v envcheck) || {{ echo "envcheck: not found"; exit 127; }}
  read -r python <"$script"; python=${{python#??}}; python=${{python%% *}}
  case $python in *python*) ;; *) python=$(dirname "$script")/python;; esac
fi
exec "$python" "$@"
"""
_FIXED_OPTIONS = ("--ntasks-per-node=1", "--kill-on-bad-exit=0", "--wait=0", "--label", "--input=none")
_MOST_ROUNDS = 3
_SECONDS_FOR_SINFO = 10

# These size the training's tasks, and would give this step too many tasks or only a share of a node's GPUs.
_PER_TASK_VARIABLE = re.compile(
    r"SLURM_(NTASKS\w*|NPROCS|GPUS|GPUS_PER_(TASK|SOCKET)|TRES_PER_TASK|GPU_BIND|TRES_BIND|STD(OUT|ERR)MODE)"
)
_OPTION_THAT_PICKS_NODES = re.compile(r"-[NwxFr]|--(nodes|nodelist|exclude|nodefile|relative|jobid)(=|$)")
_OPTION_THAT_TAKES_OUTPUT = re.compile(r"-[oe]|--(output|error|pty)(=|$)")

# What srun itself prints.
_NOT_LAUNCHED = re.compile(r"Task launch for \S+ failed on node (\S+): (.+)")
_NODE_FAILED = re.compile(r"Node failure on (\S+)")
_TASK_ENDED = re.compile(r"srun: error: (\S+): tasks? [0-9,-]+: (.+)")


class Step(Struct, frozen=True):
    """One request to srun, for one task on each of some nodes."""

    options: list[str]
    nodes: list[str] = []  # empty where Slurm or the user's options choose them


class _Round(Struct):
    """How one run of srun went."""

    was_aborted: bool = False  # a node failed or could not start its task, so srun gave up the whole step
    has_ended: bool = False  # srun ended by itself, before the deadline
    error: str = ""  # srun's first error or, until it prints one, its latest line


def gather_snapshots(
    options: Sequence[str], arguments: Sequence[str], seconds: float, results: NodeResults, say: Callable[[str], None]
) -> None:
    """Run Python with `arguments` on each node, and put the answers in `results`.

    `options` are the user's for srun. `say` shows the user that the job waits in the queue.
    """
    allocation = os.environ.get("SLURM_JOB_NODELIST", "")
    _validate_options(options, allocation)
    for step in plan_steps(options, allocation):
        results.expect_nodes(step.nodes)
        _run_step(step, arguments, seconds, results, say)


def run_on_nodes(
    options: Sequence[str], say: Callable[[str], None], names: Sequence[str], arguments: Sequence[str], seconds: float
) -> NodeResults:
    """Run Python with `arguments` on some of the nodes that `gather_snapshots` reached, all in one step."""
    allocation = os.environ.get("SLURM_JOB_NODELIST", "")
    node_options = [f"--nodelist={fold_names(names)}"]
    if allocation:
        gpus_by_node = query_gpus_by_node(options)
        others = set(expand_names(allocation)).difference(names)
        if others and not any(_OPTION_THAT_PICKS_NODES.match(option) for option in options):
            node_options = [f"--exclude={fold_names(others)}"]  # see `plan_steps`
        options = [*options, *_make_gpu_options(min(gpus_by_node.get(name, 0) for name in names))]
    else:
        options = restate_gpus_per_task(options)
    results = NodeResults()
    results.expect_nodes(names)
    _run_step(Step([*options, *node_options], list(names)), arguments, seconds, results, say, most_rounds=1)
    return results


def query_addresses(names: Sequence[str]) -> dict[str, str]:
    """Return the address at which Slurm itself reaches each node. It need not be the node's name."""
    command = ["sinfo", "--noheader", "--Node", "--all", f"--nodes={fold_names(names)}", "--format=%N %o"]
    listing = children.run(command, time.monotonic() + _SECONDS_FOR_SINFO).stdout.decode("utf-8", "replace")
    rows = [line.split() for line in listing.splitlines()]
    return {row[0]: row[1] for row in rows if len(row) == 2}


def plan_steps(options: Sequence[str], allocation: str) -> list[Step]:
    """Return the steps that reach every node. One does, unless the job has more GPUs on some nodes than on others."""
    if not allocation:
        return [Step(restate_gpus_per_task(options))]
    gpus_by_node = query_gpus_by_node(options)
    if any(_OPTION_THAT_PICKS_NODES.match(option) for option in options):
        return [Step([*options, *_make_gpu_options(min(gpus_by_node.values(), default=0))])]
    all_nodes = expand_names(allocation)
    steps = []
    for count in sorted({gpus_by_node.get(name, 0) for name in all_nodes}):
        nodes = [name for name in all_nodes if gpus_by_node.get(name, 0) == count]
        others = [name for name in all_nodes if gpus_by_node.get(name, 0) != count]
        # Not --nodelist: Slurm 22.05 refuses a count that any node which is not excluded falls short of.
        exclusion = [f"--exclude={fold_names(others)}"] if others else []
        steps.append(Step([*options, *exclusion, *_make_gpu_options(count)], nodes))
    return steps


def _run_step(
    step: Step,
    arguments: Sequence[str],
    seconds: float,
    results: NodeResults,
    say: Callable[[str], None],
    most_rounds: int = _MOST_ROUNDS,
) -> None:
    """Run the task on a step's nodes, and again on those that are left if srun gives up because of one."""
    task = ["/bin/sh", "-c", _TASK_SCRIPT, "sh", sys.executable, *arguments]
    earlier_nodes = set(results.expected).difference(step.nodes)
    node_options = _make_count_options(len(step.nodes)) if step.nodes else []
    for _ in range(most_rounds):
        command = ["srun", "--job-name=envcheck", *step.options, *node_options, *_FIXED_OPTIONS, *task]
        last_round = _run_round(command, seconds, results, say)
        pending = [name for name in results.pending if name not in earlier_nodes]
        if not (last_round.was_aborted and pending):
            break
        node_options = [f"--nodelist={fold_names(pending)}", *_make_count_options(len(pending))]
    _account_for_silent_nodes(last_round, pending, seconds, results)


def _validate_options(options: Sequence[str], allocation: str) -> None:
    """Raise InputError if srun is missing, or if the options cannot give a step whose output envcheck can read."""
    if not shutil.which("srun"):
        raise InputError("srun is not on PATH; --engine slurm needs Slurm's commands")
    if not allocation and not options:
        raise InputError(
            "not inside a Slurm allocation; give srun's options after --, such as: -- -N 4 --gpus-per-node 8"
        )
    if options and not options[0].startswith("-"):
        raise InputError(f"only srun's options go after --, not a command such as {options[0]!r}")
    for option in options:
        if _OPTION_THAT_TAKES_OUTPUT.match(option):
            raise InputError(
                f"srun's option {option} would take the nodes' answers away; envcheck's own -o goes before --"
            )


def _make_count_options(count: int) -> list[str]:
    return [f"--nodes={count}", f"--ntasks={count}"]


def _make_gpu_options(count: int) -> list[str]:
    return [f"--gpus-per-node={count}"] if count else []


def _make_environment() -> dict[str, str]:
    environ = {name: value for name, value in os.environ.items() if not _PER_TASK_VARIABLE.fullmatch(name)}
    environ["SLURM_OVERLAP"] = "1"  # beside a running step; a Slurm that is too old for the option ignores the variable
    return environ


def _run_round(command: list[str], seconds: float, results: NodeResults, say: Callable[[str], None]) -> _Round:
    """Run srun once, until every node is accounted for, srun ends or the deadline passes."""
    this_round = _Round()
    results.forget_labels()
    with EngineProcess(command, _make_environment()) as srun:
        deadline = time.monotonic() + seconds
        while not results.is_complete and (line := srun.read_line(deadline)) is not None:
            if results.feed_line(line):
                deadline = min(deadline, time.monotonic() + seconds)  # a task runs, so the wait in the queue is over
            elif "queued and waiting for resources" in line:  # time in the queue is no node's fault
                deadline = math.inf
                say(line)
            elif "has been allocated resources" in line:
                deadline = time.monotonic() + seconds
            else:
                _record_srun_message(line, this_round, results)
        if results.is_complete:  # a task's last output may follow the news of its end
            while (line := srun.read_line(min(deadline, time.monotonic() + 1))) is not None:
                results.feed_line(line)
    this_round.has_ended = srun.has_ended
    return this_round


def _record_srun_message(line: str, this_round: _Round, results: NodeResults) -> None:
    """Record what a line from srun itself says of a node, or keep it as srun's error."""
    if failed := _NOT_LAUNCHED.search(line):
        this_round.was_aborted = True
        results.mark_unreachable(failed[1], f"srun could not start a task there ({failed[2]})")
    elif failed := _NODE_FAILED.search(line):
        this_round.was_aborted = True
        for name in expand_names(failed[1]):
            results.mark_unreachable(name, "Slurm says that the node failed")
    elif (ended := _TASK_ENDED.match(line)) and not this_round.was_aborted:  # after that, srun kills the others itself
        name, how = ended.groups()
        results.mark_unreachable(name, f"its task ended ({how[:1].lower()}{how[1:]})")
    elif line.strip() and not this_round.error.startswith(("error", "fatal")):
        this_round.error = cut_end(line.removeprefix("srun: "), 300)


def _account_for_silent_nodes(last_round: _Round, pending: list[str], seconds: float, results: NodeResults) -> None:
    """Raise InputError if srun ran nothing at all. If it ended early, mark the nodes that had not answered."""
    error = last_round.error
    if not results.reported and not results.unreachable:
        if last_round.has_ended:
            raise InputError(f"srun ran no task: {error or 'it gave no reason'}")
        if not results.expected:
            detail = f": {error}" if error else ""
            raise InputError(f"srun started no task within {seconds:g} s{detail}")
    if last_round.has_ended:
        detail = f" ({error})" if error else ""
        for name in pending:
            results.mark_unreachable(name, f"srun ended before it answered{detail}")
