"""The fixes that the watcher and the cluster check give with their symptoms. `hearsay` knows them in a saved report."""

from envcheck.model.findings import Fix

BY_TREND = {
    "growth": Fix(
        "look for what accumulates before lowering the batch size: tensors kept from step to step (a loss summed "
        "without .item(), outputs kept in a list), or inputs that get longer"
    ),
    "spike": Fix(
        "look at what the job did at that moment: an unusually large batch, evaluation with gradients on, or "
        "saving a checkpoint"
    ),
    "other-process": Fix("keep the two apart: wait for the other process, or give the job another GPU"),
}
RAISE_LIMIT = Fix(
    "raise the limit (--mem in Slurm, --memory in Docker, limits.memory in Kubernetes), or use fewer loader workers"
)
HOLD_LESS = Fix("hold less in host memory: fewer loader workers, less prefetching, data read as it is needed")
INSTALL_ON_NODES = Fix("install envcheck-gpu on these nodes, or run it from a folder that they share")
INSPECT_NODES = Fix("leave these nodes out of the job, and run `envcheck run` on one of them to see more")

ALL = (*BY_TREND.values(), RAISE_LIMIT, HOLD_LESS, INSTALL_ON_NODES, INSPECT_NODES)
