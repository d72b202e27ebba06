"""A real three-node Ray, in a private network: gpu1 is healthy, gpu2 has an old driver, and gpu3's driver hangs."""

import importlib.util
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import pytest

from tests.support.driver import H100, build_driver
from tests.support.namespace import Namespace
from tests.support.nodes import DRIVERS, ENVCHECK, errors, install_torch

pytestmark = pytest.mark.slow

HOST = "127.0.0.2"  # given 127.0.0.1, Ray looks for a public address instead
ADDRESS = f"{HOST}:6379"
CHECK = [*ENVCHECK, "cluster", "--engine", "ray", "--timeout", "6", "--format", "json"]
RAY = [sys.executable, "-c", "from ray.scripts.scripts import main; main()"]
SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": os.urandom(32).hex(),
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # hide the GPUs from tasks that ask for none, as older releases do
}


@pytest.fixture(scope="module")
def cluster():
    if importlib.util.find_spec("ray") is None:
        pytest.skip("Ray is not installed; its extra is `ray`")
    folder = Path(tempfile.mkdtemp(prefix="ray"))  # short, for the names of its sockets
    environ = os.environ | SETTINGS | {"PYTHONPATH": str(install_torch(folder / "site")), "RAY_TMPDIR": str(folder)}
    try:
        with Namespace() as namespace:
            for name in DRIVERS:
                driver = build_driver(folder / name, "--gpu", H100)  # Ray itself would hang on a sick one
                role = (
                    ["--head", "--port=6379", "--include-dashboard=false"] if name == "gpu1" else ["--address", ADDRESS]
                )
                sizes = ["--num-cpus=1", "--num-gpus=1", "--object-store-memory=80000000"]
                words = [
                    *RAY,
                    "start",
                    *role,
                    *sizes,
                    "--node-name",
                    name,
                    "--node-ip-address",
                    HOST,
                    "--disable-usage-stats",
                ]
                result = namespace.run(words, folder, environ | {"LD_LIBRARY_PATH": str(driver)})
                assert result.returncode == 0, result.stdout + result.stderr
            for name, faults in DRIVERS.items():
                build_driver(folder / name, "--gpu", H100, *faults)
            yield folder, lambda *words: namespace.run(words, folder, environ)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def test_the_right_nodes_are_named_and_no_gpu_is_hidden(cluster):
    _, run = cluster
    result = run(*CHECK, "--require-gpu", "--address", ADDRESS)
    assert (result.returncode, errors(result)) == (1, {"driver-too-old": ["gpu2"], "driver-unresponsive": ["gpu3"]})
    assert sorted(json.loads(result.stdout)["snapshots"]) == list(DRIVERS)


def test_a_node_that_hangs_whole_costs_only_itself(cluster):
    folder, run = cluster
    freeze = folder / "site/sitecustomize.py"
    freeze.write_text("import os, time\nif os.getenv('LD_LIBRARY_PATH', '').endswith('gpu3'): time.sleep(600)\n")
    try:
        started = time.monotonic()
        result = run(*CHECK, "--deadline", "20")
    finally:
        freeze.unlink()
    assert time.monotonic() - started < 50
    assert errors(result) == {"driver-too-old": ["gpu2"], "node-unreachable": ["gpu3"]}


def test_no_cluster_at_the_address_is_bad_input(cluster):
    _, run = cluster
    result = run(*CHECK, "--address", f"{HOST}:6380", "--deadline", "5")
    assert (result.returncode, result.stdout) == (2, "")
    assert f"{HOST}:6380" in result.stderr
