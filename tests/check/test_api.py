import json
import subprocess
import sys

import pytest

import envcheck
from tests.support.driver import build_driver, driver_environ

# The simulated driver reads its file again at each call, so the script can make itself the holder of the memory.
HOLDING = """
import os, sys, envcheck
with open(sys.argv[1], "a") as conf:
    conf.write(f"process 0 {os.getpid() + int(sys.argv[2])} 80000\\n")
print(envcheck.require(min_free_vram="8GiB").render("json"))
"""


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_public_names():
    assert dir(envcheck) == [
        "CheckFailed",
        "EnvcheckError",
        "InputError",
        "Result",
        "__version__",
        "diagnose",
        "require",
    ]


def test_it_inspects_the_calling_interpreter_and_renders():
    result = envcheck.diagnose(gpu="none", redact=False)
    assert (
        json.loads(result.render("json"))["snapshots"]["local"]["packages"]["interpreter"]["value"]["path"]
        == sys.executable
    )
    assert sys.executable in repr(result)
    assert "<table" in result._repr_html_()


def test_require_raises_with_the_findings():
    with pytest.raises(envcheck.CheckFailed, match="Theano") as raised:
        envcheck.require(frameworks=["theano"], gpu="none")
    assert [(found.code, found.severity) for found in raised.value.findings] == [("package-missing", "error")]


@pytest.mark.parametrize("arguments", [{"min_vran": "8GB"}, {"gpu": "yes"}, {"timeout": 0}, {"config": "no.toml"}])
def test_bad_arguments(arguments):
    with pytest.raises(envcheck.InputError):
        envcheck.diagnose(**arguments)


@pytest.mark.parametrize(("other", "status"), [(0, 0), (1, 1)])
def test_only_the_memory_of_others_is_held(tmp_path, other, status):
    folder = build_driver(tmp_path / "driver", "--gpu", "NVIDIA H100 80GB HBM3,9.0,81559,300")
    command = [sys.executable, "-c", HOLDING, str(folder / "driver.conf"), str(other)]
    done = subprocess.run(command, env=driver_environ(folder), capture_output=True, text=True, timeout=60)
    assert (done.returncode, "gpu-memory-held" in done.stderr) == (status, bool(status)), done.stderr
