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


def main() -> None:
    address, which, seconds, *arguments = sys.argv[1:]
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    try:
        import ray

        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
        nodes = [one for one in ray.nodes() if one["Alive"] and (which == "all" or one["Resources"].get("GPU"))]
    except Exception as error:
        sys.exit(" ".join(str(error).split()))
    if not nodes:
        sys.exit("no live node has a GPU")
    for label, name in enumerate(names(nodes)):
        print(f"{label}: {node.NODE} {name}", flush=True)
    _ask(nodes, arguments, float(seconds))


def names(nodes: list[dict[str, Any]]) -> list[str]:
    """Host names, or else the first kind of name that tells the nodes apart."""
    for key in ("NodeManagerHostname", "NodeName", "NodeManagerAddress"):
        found = [re.sub(r"\s", "_", str(one.get(key) or "")) for one in nodes]
        if all(found) and len(set(found)) == len(found):
            return found
    hosts = [re.sub(r"\s", "_", one.get("NodeManagerHostname") or "node") for one in nodes]
    counts = Counter(hosts)
    return [f"{host}-{one['NodeID'][:8]}" if counts[host] > 1 else host for host, one in zip(hosts, nodes, strict=True)]


def _ask(nodes: list[dict[str, Any]], command: list[str], seconds: float) -> None:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    task = ray.remote(num_cpus=0, max_retries=0, runtime_env=_KEEP_GPUS_VISIBLE)(_portable_task())
    waiting = {}
    for label, one in enumerate(nodes):
        pinned = NodeAffinitySchedulingStrategy(one["NodeID"], soft=False)
        waiting[task.options(scheduling_strategy=pinned).remote(command, seconds)] = label
    while waiting:
        (ready,), _ = ray.wait(list(waiting))
        label = waiting.pop(ready)
        try:
            status, output = ray.get(ready)
            lines = [*output.splitlines(), f"{node.LOST} its task ended (status {status})"]
        except Exception as error:
            lines = [str(error).strip().partition("\n")[0], f"{node.LOST} Ray lost its task ({type(error).__name__})"]
        print("".join(f"{label}: {line}\n" for line in lines), end="", flush=True)


def _portable_task() -> Callable[[list[str], float], tuple[int, str]]:
    """An inner function travels whole, so it also runs, and says what is wrong, on a node that lacks envcheck."""

    def check_node(command: list[str], seconds: float) -> tuple[int, str]:
        import subprocess
        import sys

        command = [*command[:-1], command[-1] or sys.executable]  # the interpreter to check
        done = subprocess.run(
            [sys.executable, *command], stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds + 5, check=False
        )
        return done.returncode, (done.stdout + b"\n" + done.stderr[-4096:]).decode("utf-8", "replace")

    return check_node


def _leave_with_parent() -> None:
    if sys.platform != "win32":  # there, a pending read of standard input blocks a DLL from loading
        os.read(0, 1)
        os._exit(1)
