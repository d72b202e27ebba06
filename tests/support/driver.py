"""The simulated driver, for tests. `tests/simdriver/simdriver.py --help` lists the arguments."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.simdriver import simdriver

H100 = "NVIDIA H100 80GB HBM3,9.0,81559,81000"

_compiled: dict[tuple[str, ...], bytes] = {}


def build_driver(folder, *arguments):
    """Call it again on the same folder to change memory and processes under a running program."""
    args = simdriver.parse([str(folder), *map(str, arguments)])
    if sys.platform != "linux":
        pytest.skip("the simulated driver is built on Linux")
    simdriver.build(args, _compile_once)
    return Path(folder)


def driver_environ(folder, **variables):
    """This process's variables, with the driver in `folder` ahead of any other."""
    search = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    return {**os.environ, "LD_LIBRARY_PATH": search, **variables}


def _compile_once(command, library):
    key = tuple(command)
    if key not in _compiled:
        if not shutil.which(command[0]):
            pytest.fail(f"the simulated driver needs a C compiler, and `{command[0]}` is not on PATH")
        simdriver.compile_library(command, library)
        _compiled[key] = library.read_bytes()
    library.write_bytes(_compiled[key])
