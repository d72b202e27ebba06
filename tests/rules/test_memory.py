import pytest

from envcheck.model.facts import Fact
from envcheck.model.machine import GpuProcess
from envcheck.model.sizes import MIB
from tests.support.snapshots import ABSENT, alarms, build, cpu_build, finding, gpu, laptop, skipped, snapshot


@pytest.mark.parametrize(
    ("mib", "need", "enough"),
    [
        (11019, "11GB", True),
        (11264, "12GB", False),
        (15109, "16GB", True),
        (24564, "24GiB", True),
        (81559, "80 gib", True),
        (6144, "11GB", False),
    ],
)
def test_a_card_meets_the_size_that_it_is_sold_as(mib, need, enough):
    assert alarms(snapshot(gpus=[gpu(total=mib)]), min_vram=need) == ([] if enough else ["error vram-too-small"])


def test_unknown_memory_is_not_zero():
    subject = snapshot(gpus=[gpu(memory=Fact(), memory_free=Fact())])
    assert alarms(subject, min_vram="1GB") == []
    assert "vram-too-small" in skipped(subject, min_vram="1GB")


def test_more_free_than_the_card_has_is_not_the_fault_of_others():
    assert alarms(snapshot(gpus=[gpu(total=6144)]), min_free_vram="8GiB") == ["error vram-too-small"]


def test_a_nearly_full_gpu():
    full = [gpu(free=300, processes=(GpuProcess(4242, "python", 80000 * MIB),))]
    assert alarms(snapshot(gpus=full)) == alarms(snapshot(gpus=full), gpu="none") == ["warning gpu-memory-held"]
    assert alarms(snapshot(cpu_build(), gpus=full), gpu="none") == []
    assert alarms(snapshot(gpus=full), min_free_vram="8GiB") == ["error gpu-memory-held"]
    assert finding(snapshot(gpus=full), "gpu-memory-held").evidence == ("process 4242 (python) holds 78.1 GiB",)


@pytest.mark.parametrize("memory", [80000 * MIB, None])
def test_the_caller_is_not_blamed_for_its_own_memory(memory):
    own = [gpu(free=300, processes=(GpuProcess(1, memory=memory, own=True),))]
    assert alarms(snapshot(gpus=own), min_free_vram="8GiB") == []


def test_preallocation_is_a_warning_where_the_framework_backs_off():
    jax, half = build("jax", "0.10.2"), [gpu(free=41000)]
    assert alarms(snapshot(jax, gpus=half)) == ["warning gpu-memory-preallocation"]
    assert alarms(snapshot(jax, gpus=half, variables={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})) == []


def test_preallocation_is_an_error_where_the_framework_aborts():
    paddle = build("paddle", "1.4.1")
    assert alarms(snapshot(paddle, gpus=[gpu(free=41000)])) == ["error gpu-memory-preallocation"]
    assert alarms(snapshot(paddle)) == []


def test_dockers_default_shared_memory():
    assert alarms(laptop(system={"container": "docker", "shm": 64 * MIB})) == ["warning shm-too-small"]
    assert alarms(laptop(system={"container": "docker", "shm": 8192 * MIB})) == []


def test_windows_without_a_page_file():
    assert alarms(snapshot(system={"os": "windows", "page_file": ABSENT})) == ["warning host-out-of-memory"]
