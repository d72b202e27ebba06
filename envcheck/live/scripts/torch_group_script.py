# mypy: ignore-errors
"""One rank of an all-reduce through torch.distributed. Its one argument is a JSON object; see `live.all_reduce`.

It writes each step that it begins to a file, as a line of JSON, and at last its outcome.
"""

import sys

# This folder must not shadow anything that the framework imports.
if sys.path and sys.path[0].rstrip("/\\").endswith("scripts"):
    del sys.path[0]

import json
import os
import threading
import time
import traceback

ELEMENTS = 2**20  # 8 MiB, so that the data takes many packets, and a wrong MTU shows


def write_event(task, **event):
    with open(task["events"], "a") as file:
        file.write(json.dumps(dict(event, time=time.time())) + "\n")


def finish(task, step, outcome, detail=""):
    """Write the outcome and end the process at once. A back end that is stuck would block an ordinary exit."""
    write_event(task, step=step, outcome=outcome, detail=detail[:2000])
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)


def sum_across_ranks(task, begin_step):
    """Join the group and add up a tensor of every rank. Say what is wrong with the sum, if anything."""
    import torch
    import torch.distributed as distributed

    begin_step("waiting for the other processes")
    device = "cpu"
    if task["gpu"] is not None:
        torch.cuda.set_device(task["gpu"])
        device = "cuda:%d" % task["gpu"]
    host = "[%s]" % task["address"] if ":" in task["address"] else task["address"]
    address = "tcp://%s:%d" % (host, task["port"])
    distributed.init_process_group(task["backend"], init_method=address, rank=task["rank"], world_size=task["size"])

    begin_step("summing")
    # Whole numbers that differ by position and by rank, so that lost, repeated and moved data all change the sum.
    pattern = torch.arange(ELEMENTS, dtype=torch.int64, device=device) % 251 + 1
    values = pattern * (task["rank"] + 1)
    distributed.all_reduce(values)
    expected = pattern * (task["size"] * (task["size"] + 1) // 2)
    wrong = int((values != expected).sum())

    # No rank may leave while another still reads from it, or asks the store that rank 0 holds.
    begin_step("waiting for the others to finish")
    last = torch.ones(1, device=device)
    distributed.all_reduce(last)
    last.cpu()
    distributed.destroy_process_group()
    return "%d of the sum's %d values are wrong" % (wrong, ELEMENTS) if wrong else ""


def turn_off_core_files():
    """Keep a crash from leaving a file of several GiB for each rank."""
    if os.name != "nt":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def main():
    """Take part in the all-reduce and write its outcome. `patience` seconds after the import, it counts as a hang."""
    turn_off_core_files()
    task = json.loads(sys.argv[1])
    steps = []
    timer = threading.Timer(task["patience"], lambda: finish(task, steps[-1], "hang"))
    timer.daemon = True

    def begin_step(step):
        steps.append(step)
        write_event(task, step=step)
        if len(steps) == 2:  # the import may take long on a network file system, and is no wait for the others
            timer.start()

    begin_step("importing")
    try:
        fault = sum_across_ranks(task, begin_step)
    except BaseException as error:
        traceback.print_exc()
        finish(task, steps[-1], "failed", "".join(traceback.format_exception_only(type(error), error)))
    finish(task, "summing" if fault else "done", "wrong-result" if fault else "ok", fault)


if __name__ == "__main__":
    main()
