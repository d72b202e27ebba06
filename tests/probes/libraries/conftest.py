import contextlib
import os
import time

import pytest

from envcheck.model.facts import known
from envcheck.model.machine import System
from envcheck.model.packages import Interpreter
from envcheck.probes.file_cache import FileCache
from envcheck.probes.frameworks.plan import LoadPlan
from envcheck.probes.libraries import Loader
from tests.support.binaries import write_elf


@pytest.fixture
def play(tmp_path):
    """Play steps on Linux, in an environment at tmp_path whose packages are in `site`."""
    loaders = []
    cleanup = contextlib.ExitStack()

    def run(*steps, python=None, distributions=(), after=None, **environ):
        python = python or write_elf(tmp_path / "bin" / "python")
        interpreter = Interpreter("3.11.7", python, prefix=str(tmp_path), sys_path=(str(tmp_path / "site"),))
        variables = {name: os.fspath(value) for name, value in environ.items()}
        if not after:
            system = System(os=known("linux", "test"))
            files = cleanup.enter_context(FileCache())
            loaders.append(Loader(files, interpreter, system, variables, distributions, deadline=time.monotonic() + 60))
        return loaders[-1].load(LoadPlan(steps), after)

    with cleanup:
        yield run
