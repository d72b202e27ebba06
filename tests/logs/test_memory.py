"""The arithmetic of a failed allocation."""

import pytest

from tests.support.logs import causes, commands, explained, only

PADDLE = "Out of memory error on GPU 0. Cannot allocate 64.000000MB memory on GPU 0, available memory is only 8.0MB."


def torch(asked, free, process, allocated, cached):
    return (
        f"CUDA out of memory. Tried to allocate {asked} GiB. GPU 0 has a total capacity of 24.00 GiB of which {free}"
        f" GiB is free. Including non-PyTorch memory, this process has {process} GiB memory in use. Of the allocated"
        f" memory {allocated} GiB is allocated by PyTorch, and {cached} GiB is reserved by PyTorch but unallocated."
    )


def test_a_full_card():
    finding = only(torch(asked=3, free=1, process=23, allocated=22, cached=0.25))
    assert finding.message == "PyTorch ran out of GPU memory asking for 3.0 GiB with 1.0 GiB free of 24.0 GiB"
    assert finding.evidence[1:] == (
        "3.0 GiB asked - 1.0 GiB free = 2.0 GiB short",
        "24.0 GiB total = 23.0 GiB this process + 0 bytes other processes + 1.0 GiB free",
        "this process has 22.0 GiB in tensors and 256 MiB cached",
    )


def test_other_processes_hold_the_card():
    ran_out, held = explained(torch(asked=2, free=1, process=3, allocated=2, cached=0.5)).findings
    assert ran_out.message.endswith("other processes hold about 20.0 GiB of it")
    assert (held.code, held.severity) == ("gpu-memory-held", "warning")


def test_fragmentation():
    finding = only(torch(asked=2, free=1, process=23, allocated=15, cached=7))
    assert "7.0 GiB is reserved but unused" in finding.message
    assert commands(finding) == ["export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"]


def test_one_tensor_larger_than_the_card_blames_neither_others_nor_the_length_of_the_run():
    finding = only("step 9000\n" + torch(asked=90, free=3, process=2, allocated=1, cached=0.5))
    assert finding.message.endswith("larger than the whole card, so look at the shape of the tensor")


def test_the_cuda_context_is_not_taken_for_another_process():
    log = "CUDA out of memory. Tried to allocate 20.00 MiB (GPU 0; 2.00 GiB total capacity; 1.05 GiB already allocated;"
    assert causes(log + " 4.00 MiB free; 1.10 GiB reserved in total by PyTorch)") == ["gpu-out-of-memory"]


@pytest.mark.parametrize(
    ("before", "said"),
    [
        ("batch 20100 loss 3.1\nbatch 20200 loss 2.9", "until batch 20,200"),
        (" 41%|####   | 4100/10000 [1:02:03<1:30:00]", "until step 4,100"),
        ("Epoch 7/50", "until epoch 7"),
        ("batch 3 loss 9.0", None),
        ("--batch-size 4096 max_step=90000 batch_size: 2048", None),
    ],
)
def test_a_long_run_points_at_growth(before, said):
    message = only(f"{before}\n{PADDLE}").message
    assert said in message if said else "suspect" not in message


def test_theano_s_inputs_on_the_gpu_are_added_up():
    report = explained("""RuntimeError: CudaNdarray_ZEROS: allocation failed.
Inputs types: [TensorType(int64, vector), CudaNdarrayType(float32, 3D), CudaNdarrayType(float32, (False, True))]
Inputs shapes: [(900000000,), (256L, 1024L, 1024L), (134217728, 1)]""")
    ran_out, end_of_life = report.findings
    assert ran_out.evidence[1] == "inputs, from their shapes: 1.0 GiB + 512 MiB = 1.5 GiB"
    assert end_of_life.code == "end-of-life"


def test_vllm_is_given_a_share_that_fits():
    finding = only(
        "Free memory on device (12.0/24.0 GiB) on startup is less than desired GPU memory utilization (0.9, 21.6 GiB)"
    )
    assert finding.fixes[1].summary.endswith("--gpu-memory-utilization 0.45")
