"""The child process that talks to Ray. It prints the lines that `node` describes, as srun would."""

import logging
import os
import re
import sys
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

from envcheck.cluster import node

# Ray may empty CUDA_VISIBLE_DEVICES for a task that asks for no GPU; asking for one would wait behind running jobs.
_KEEP_GPUS_VISIBLE = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}

_RayNode = dict[str, Any]  # an entry of `ray.nodes()`


def main() -> None:
    """Join the cluster, print the name of each node to check, then print each node's answer as it comes."""
    address, which_nodes, seconds, *arguments = sys.argv[1:]
    kind, *wanted = which_nodes.split()
    threading.Thread(target=_exit_when_parent_ends, daemon=True).start()
    try:
        import ray

        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
        nodes = [each for each in ray.nodes() if each["Alive"]]
        if kind == "gpu":
            nodes = [each for each in nodes if each["Resources"].get("GPU")]
    except Exception as error:
        sys.exit(" ".join(str(error).split()))
    if not nodes:
        sys.exit("no live node has a GPU")
    named = dict(zip(choose_node_names(nodes), nodes, strict=True))
    chosen = {name: each for name, each in named.items() if name in wanted or not wanted}
    for label, (name, each) in enumerate(chosen.items()):
        print(f"{label}: {node.NODE} {name}\n{label}: {node.ADDRESS} {each['NodeManagerAddress']}", flush=True)
    _run_tasks(chosen, arguments, float(seconds))


def choose_node_names(nodes: list[_RayNode]) -> list[str]:
    """Return the first kind of name that tells all the nodes apart; if none does, host names with Ray's ids added."""
    for key in ("NodeManagerHostname", "NodeName", "NodeManagerAddress"):
        names = [_get_name(each, key) for each in nodes]
        if all(names) and len(set(names)) == len(names):
            return names
    hosts = [_get_name(each, "NodeManagerHostname") or "node" for each in nodes]
    counts = Counter(hosts)
    names = []
    for host, each in zip(hosts, nodes, strict=True):
        names.append(host if counts[host] == 1 else f"{host}-{each['NodeID'][:8]}")
    return names


def _get_name(ray_node: _RayNode, key: str) -> str:
    """Return one of a node's names as a single word."""
    return re.sub(r"\s", "_", str(ray_node.get(key) or ""))


def _run_tasks(nodes: dict[str, _RayNode], arguments: list[str], seconds: float) -> None:
    """Run Python with `arguments` on each node, and print its output behind the node's label."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    task = ray.remote(num_cpus=0, max_retries=0, runtime_env=_KEEP_GPUS_VISIBLE)(_make_task_function())
    labels = {}  # of the tasks that have not ended
    for label, (name, each) in enumerate(nodes.items()):
        on_this_node = NodeAffinitySchedulingStrategy(each["NodeID"], soft=False)
        started = task.options(scheduling_strategy=on_this_node).remote(arguments, {node.NAME_VARIABLE: name}, seconds)
        labels[started] = label
    while labels:
        (ended,), _ = ray.wait(list(labels))
        label = labels.pop(ended)
        try:
            status, output = ray.get(ended)
            # The last line counts only if the output holds no whole answer.
            lines = [*output.splitlines(), f"{node.LOST} its task ended (status {status})"]
        except Exception as error:
            first_line = str(error).strip().partition("\n")[0]
            lines = [first_line, f"{node.LOST} Ray lost its task ({type(error).__name__})"]
        print("".join(f"{label}: {line}\n" for line in lines), end="", flush=True)


def _make_task_function() -> Callable[[list[str], dict[str, str], float], tuple[int, str]]:
    """Return the function that runs on a node, and gives back Python's exit status and output.

    Ray sends an inner function whole, so it also runs, and says what is wrong, on a node that lacks envcheck.
    """

    def check_node(arguments: list[str], variables: dict[str, str], seconds: float) -> tuple[int, str]:
        """Run this node's Python. The last argument names the interpreter to check; if empty, it is this one."""
        import os
        import subprocess
        import sys

        *first_arguments, python_to_check = arguments
        command = [sys.executable, *first_arguments, python_to_check or sys.executable]
        done = subprocess.run(
            command,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=seconds + 5,
            check=False,
        )
        output = done.stdout + b"\n" + done.stderr[-4096:]
        return done.returncode, output.decode("utf-8", "replace")

    return check_node


def _exit_when_parent_ends() -> None:
    """Wait for standard input to close, which it does when the parent ends, and then exit."""
    if sys.platform != "win32":  # there, a pending read of standard input blocks a DLL from loading
        os.read(0, 1)
        os._exit(1)
