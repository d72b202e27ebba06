"""The rows of drivers.toml: Jetson's drivers, the folders where a driver may lie, and GPUs that are NUMA nodes."""

import re

from envcheck.catalog.matrices import Matrices
from envcheck.catalog.matrices.rows import Row
from envcheck.model.versions import parse_version

_FILE = "drivers"


class JetsonDriver(Row, frozen=True, kw_only=True):
    driver: str  # its first two numbers
    cuda: str  # the newest that it offers


class DriverFolder(Row, frozen=True, kw_only=True):
    folder: str


class NumaGpu(Row, frozen=True, kw_only=True):
    model: str  # one word of the GPU's name


def find_jetson_driver(version: str, matrices: Matrices) -> JetsonDriver | None:
    """Return the row of a driver whose number only a Jetson has."""
    rows = matrices.load_table(_FILE, "jetson-drivers", JetsonDriver)
    return next((row for row in rows if parse_version(row.driver) == parse_version(version)[:2]), None)


def list_driver_folders(matrices: Matrices) -> list[str]:
    return [row.folder for row in matrices.load_table(_FILE, "driver-folders", DriverFolder)]


def is_numa_gpu(name: str, matrices: Matrices) -> bool:
    """Tell whether a GPU with this name is a NUMA node, so that the OS accounts for its memory."""
    words = re.split(r"\W+", name)
    return any(row.model in words for row in matrices.load_table(_FILE, "numa-gpus", NumaGpu))
