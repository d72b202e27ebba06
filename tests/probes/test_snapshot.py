"""All the probes together, on real interpreters."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import venv
from pathlib import Path

import psutil
import pytest

from envcheck.catalog.matrices import Matrices
from envcheck.host import children
from envcheck.model.errors import InputError
from envcheck.probes import take_snapshot, toolkit
from tests.support.driver import H100, build_driver, driver_environ
from tests.support.processes import is_gone
from tests.support.trees import write_tree

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses the simulated driver and shell scripts")

SITE = f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"
TRAP = "open(__file__ + '.ran', 'w')\n"


@pytest.fixture
def prefix(tmp_path):
    venv.create(tmp_path / ".venv", symlinks=True)
    return tmp_path / ".venv"


def snapshot(python, timeout=30, **variables):
    environ = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    return take_snapshot(python and str(python), Matrices(), environ=environ, with_driver=False, timeout=timeout)


def test_the_search_path_is_the_real_one(prefix, tmp_path):
    odd = os.fsdecode(b"caf\xe9")
    write_tree(tmp_path, {"added/": "", f"{odd}/six-1.0.dist-info/": "", f"user/{SITE}/": ""})
    write_tree(
        prefix / SITE, {"extra.pth": f"{tmp_path}/added\nimport sys; sys.stdout.write('noise'); sys.stdout.flush()\n"}
    )
    config = prefix / "pyvenv.cfg"
    config.write_text(config.read_text().replace("site-packages = false", "site-packages = true"))
    variables = {"PYTHONPATH": f"{tmp_path}/{odd}:{prefix}/{SITE}", "PYTHONUSERBASE": str(tmp_path / "user")}
    script = "import os, sys; os.write(2, os.fsencode(':'.join(sys.path[1:])))"
    real = subprocess.run([prefix / "bin/python", "-c", script], env=os.environ | variables, capture_output=True)
    found = take_snapshot(
        str(prefix), Matrices(), environ=os.environ | variables, with_driver=False, with_packages=False
    ).packages.interpreter.value
    assert found.sys_path == tuple(os.fsdecode(real.stderr).split(":"))
    assert {str(tmp_path / "added"), str(tmp_path / "user" / SITE)} < set(found.sys_path)
    assert (found.path, found.prefix, found.kind) == (str(prefix / "bin/python"), str(prefix), "venv")
    assert (found.base_prefix, found.reason) == (sys.base_prefix, "--python")


@pytest.mark.parametrize("version", ["2.7", "3.6"])
def test_old_interpreters(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    python = next(pyenv.glob(f"versions/{version}.*/bin/python"), None) or shutil.which(f"python{version}")
    if not python or subprocess.run([python, "-V"], capture_output=True).returncode:
        pytest.skip(f"there is no Python {version}")
    found = snapshot(python).packages.interpreter.value
    assert found.version.startswith(version) and found.bits == 64
    assert any(Path(entry, "os.py").exists() for entry in found.sys_path)


def test_nothing_in_the_working_folder_is_run(prefix, tmp_path, monkeypatch):
    write_tree(tmp_path, {f"{name}.py": TRAP for name in ("json", "torch", "sitecustomize", "os", "re", "encodings")})
    write_tree(prefix / SITE, {"imports.pth": "import json\n"})
    monkeypatch.chdir(tmp_path)
    found = snapshot(None, PYTHONPATH=":.")
    assert found.packages.interpreter.value.reason == "the project's .venv" and not found.failed_probes
    assert not list(tmp_path.glob("*.ran"))


@pytest.mark.parametrize(
    ("files", "made_by_uv", "manager"),
    [
        ({}, False, "pip"),
        ({"tools/uv": "#!"}, False, "uv"),
        ({"tools/uv": "#!", f".venv/{SITE}/pip/__main__.py": ""}, False, "pip"),
        ({}, True, "uv"),
        ({"uv.lock": "", "pyproject.toml": ""}, True, "uv-project"),
        ({"poetry.lock": "", "pyproject.toml": ""}, False, "poetry"),
    ],
)
def test_the_manager(prefix, tmp_path, files, made_by_uv, manager):
    write_tree(tmp_path, files)
    with open(prefix / "pyvenv.cfg", "a") as config:
        config.write("uv = 0.5.0\n" * made_by_uv)
    found = snapshot(prefix, PATH=tmp_path / "tools").packages.interpreter.value
    assert (found.manager, found.has_pip) == (manager, any("pip" in name for name in files))


def test_an_interpreter_that_hangs_costs_only_the_packages(tmp_path):
    write_tree(tmp_path, {"python": f"#!/bin/sh\nsleep 600 &\necho $! > {tmp_path}/pid\nwait\n"})
    found = snapshot(tmp_path / "python", timeout=0.5)
    assert found.packages.interpreter.unknown and found.packages.distributions.unknown
    assert any("no answer in time" in failure for failure in found.failed_probes)
    assert found.machine.system.ram.value
    assert is_gone(int((tmp_path / "pid").read_text()))


def test_a_broken_interpreter_is_bad_input_only_if_it_was_named(tmp_path):
    write_tree(tmp_path, {"bin/python": "#!/bin/sh\necho 'Fatal Python error: no encodings' >&2\nexit 1\n"})
    with pytest.raises(InputError, match="not a working Python interpreter: Fatal Python error"):
        snapshot(tmp_path)
    (failure,) = snapshot(None, VIRTUAL_ENV=tmp_path).failed_probes
    assert "VIRTUAL_ENV" in failure and "no encodings" in failure


@pytest.mark.parametrize("blocks", [True, False])
def test_a_probe_that_blocks_or_breaks_costs_only_its_own_facts(prefix, monkeypatch, blocks):
    released = threading.Event()

    def dead_mount(*_):
        released.wait(60 * blocks)
        raise OSError("stale file handle")

    monkeypatch.setattr(toolkit, "find_toolkits", dead_mount)
    found = snapshot(prefix, timeout=1.5 if blocks else 30)
    released.set()
    (failure,) = found.failed_probes
    assert "toolkit" in failure and ("in time" if blocks else "stale file handle") in failure
    assert found.environment.toolkit.unknown and found.environment.variable("PATH")
    assert found.packages.distributions.value == ()


def test_a_deleted_working_folder(prefix, tmp_path, monkeypatch):
    environ = driver_environ(build_driver(tmp_path / "driver", "--gpu", H100))
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    found = take_snapshot(str(prefix), Matrices(), environ=environ)
    assert not found.failed_probes and found.machine.driver.nvml.outcome == "ok"


def test_a_limit_on_threads_costs_only_the_children(prefix, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    found = snapshot(None, VIRTUAL_ENV=prefix)
    assert found.machine.system.ram.value and "can't start new thread" in found.failed_probes[0]


def test_the_calling_process(tmp_path, monkeypatch):
    folder = build_driver(tmp_path / "driver", "--gpu", H100, "--process", f"0,{os.getpid()},900", "--process", "0,1,5")
    monkeypatch.syspath_prepend(tmp_path)
    found = take_snapshot(None, Matrices(), environ=driver_environ(folder), own_process=True, with_packages=False)
    assert found.packages.interpreter.value.sys_path[0] == str(tmp_path)
    assert [holder.own for holder in found.machine.gpus.value[0].processes] == [True, False]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_no_child_outlives_an_interrupted_run(tmp_path, number):
    folder = build_driver(tmp_path / "driver", "--nvml-init", "hang", "--cuda-init", "hang")
    write_tree(tmp_path, {"python": "#!/bin/sh\nexec sleep 600\n"})
    script = (
        "import signal, sys; from envcheck.probes import take_snapshot\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler); take_snapshot(sys.argv[1], None, timeout=600)"
    )
    command = [sys.executable, "-c", script, tmp_path / "python"]
    with subprocess.Popen(command, env=driver_environ(folder), stderr=subprocess.DEVNULL) as run:
        started = []
        while len(started) < 3 and run.poll() is None:  # the interpreter, libcuda and NVML
            time.sleep(0.01)
            started = psutil.Process(run.pid).children()
        run.send_signal(number)
    assert len(started) >= 3 and all(is_gone(child.pid) for child in started)


SIGNALLED_AT_THE_FORK = """
import os, signal, subprocess, sys, threading, time
from envcheck.host import children

class Popen(subprocess.Popen):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        print(self.pid, flush=True)
        signal.pthread_kill(threading.main_thread().ident, int(sys.argv[1]))
        time.sleep(0.02)

subprocess.Popen = Popen
signal.signal(signal.SIGINT, signal.default_int_handler)
with children.supervise():
    starter = threading.Thread(target=children.Child, args=(["sleep", "600"],), daemon=True)
    getattr(starter, sys.argv[2])()
    for _ in range(3000):
        time.sleep(0.01)
"""


@pytest.mark.parametrize("how", ["run", "start"], ids=["main thread", "another thread"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_no_child_outlives_a_signal_that_comes_as_it_starts(number, how):
    command = [sys.executable, "-c", SIGNALLED_AT_THE_FORK, str(int(number)), how]
    done = subprocess.run(command, capture_output=True, check=False)
    assert done.returncode == -number and is_gone(int(done.stdout))


def test_a_child_that_cannot_be_killed_is_not_waited_for(monkeypatch):
    kill, spared = children._kill_tree, []
    monkeypatch.setattr(children, "_kill_tree", spared.append)
    result = children.run(["sleep", "600"], time.monotonic())
    assert result.outcome == "timeout" and spared[0].returncode is None
    kill(spared[0])


def test_a_grandchild_that_holds_the_pipe_is_not_waited_for():
    result = children.run(["sh", "-c", "sleep 600 & echo $!; exit 3"], time.monotonic() + 600)
    assert (result.outcome, result.status) == ("exited", 3)
    assert is_gone(int(result.stdout))


def test_endless_output_is_cut_to_its_end():
    result = children.run(["sh", "-c", "head -c 20000000 /dev/zero; echo end"], time.monotonic() + 60)
    assert len(result.stdout) == children.OUTPUT_LIMIT and result.stdout.endswith(b"end\n")


def test_a_program_that_cannot_start():
    result = children.run(["/no/such/program"], time.monotonic() + 60)
    assert (result.outcome, result.error_summary) == ("not-started", "No such file or directory")


@pytest.mark.parametrize(("size", "damage"), [(0, "empty"), (5000, "cut short")])
def test_a_damaged_libcuda_is_named(tmp_path, size, damage):
    folder = build_driver(tmp_path / "driver", "--gpu", H100)
    whole = (folder / "libcuda.so.1").read_bytes()
    (folder / "libcuda.so.1").unlink()
    (folder / "libcuda.so.1").write_bytes(whole[:size])
    taken = take_snapshot(sys.executable, Matrices(), environ=driver_environ(folder), with_packages=False)
    answer = taken.machine.driver.cuda
    assert (answer.outcome, answer.path) == ("damaged", str(folder / "libcuda.so.1"))
    assert damage in answer.detail


def test_a_relative_interpreter_in_a_deleted_folder(tmp_path, monkeypatch):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    with pytest.raises(InputError, match="no longer exists"):
        snapshot("../.venv")


def test_a_framework_that_could_not_be_read_is_a_failed_probe(prefix, monkeypatch):
    def too_slow(*_):
        raise TimeoutError

    write_tree(prefix / SITE, {"torch/__init__.py": "#", "torch/version.py": "#"})
    monkeypatch.setattr("envcheck.probes.frameworks.torch.read_build", too_slow)
    assert snapshot(prefix).failed_probes == ("torch could not be read in full: the time ran out",)
