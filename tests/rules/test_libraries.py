import pytest

from tests.support.snapshots import alarms, build, copy, cudnn, finding, laptop, library, skipped, snapshot

FOREIGN = {"route": "LD_LIBRARY_PATH", "folder": "/opt/old"}


@pytest.mark.parametrize(
    ("built", "loaded", "fits"),
    [
        ("7.1", "7.0.5", False),
        ("7.1", "7.6.5", True),
        ("9.1.1", "9.1.0", True),
        ("9.10.0", "9.9.0", False),
        ("8.9.2", "9.1.0", False),
        ("9", "9.0.0", True),
        ("5.0", "5.1.10", False),
    ],
)
def test_cudnn_needs_the_builds_major_and_no_lower_minor(built, loaded, fits):
    subject = laptop(build(cudnn=built, libraries=(cudnn(copy(loaded)),)))
    assert alarms(subject) == ([] if fits else ["error cudnn-version-mismatch"])
    assert alarms(subject, gpu="none") == []


def test_the_cudnn_that_the_wheel_pins_is_never_wrong():
    assert alarms(snapshot(build(cudnn="9.9.0", pinned_cudnn="9.5.1.17", libraries=(cudnn(copy("9.5.1")),)))) == []


def test_the_core_gives_the_version_and_the_evidence_says_why_it_wins():
    core = cudnn(copy("9.0.0", **FOREIGN), copy("9.24.0", "RUNPATH"), role="core")
    subject = snapshot(build(libraries=(cudnn(copy("9.24.0")), core)))
    assert alarms(subject) == ["error cudnn-version-mismatch"]
    assert finding(subject, "cudnn-version-mismatch").evidence[:2] == (
        "/opt/old/file wins because its folder is on LD_LIBRARY_PATH, which outranks the package's RUNPATH",
        "version 9.24.0 is also installed, as /site/nvidia/lib/file",
    )


def test_foreign_engines_conflict_though_the_version_reads_right():
    libraries = (cudnn(copy("9.24.0"), role="core"), cudnn(copy("9.0.0", **FOREIGN), role="part"))
    assert alarms(snapshot(build(libraries=libraries))) == ["error cuda-library-conflict"]


def test_a_foreign_copy_that_loses_is_no_finding():
    loser = copy("9.0.0", **FOREIGN, missing_symbols=("f",), damage="cut")
    assert alarms(snapshot(build(libraries=(cudnn(copy("9.24.0"), loser),)))) == []


def test_an_unknown_version_is_skipped():
    subject = snapshot(build(libraries=(cudnn(copy()),)))
    assert (alarms(subject), skipped(subject)) == ([], {"cudnn-version-mismatch"})


@pytest.mark.parametrize(
    ("copies", "code"),
    [
        ((), "cuda-library-missing"),
        ((copy(route="unreached"),), "cuda-library-missing"),
        ((copy(damage="it is cut short"),), "library-damaged"),
        ((copy(missing_symbols=("f",)),), "cuda-library-conflict"),
    ],
)
def test_what_breaks_the_import_is_an_error_even_for_a_cpu_run(copies, code):
    broken = build(libraries=(library("libcublas.so.13", "cublas", *copies),))
    assert alarms(laptop(broken), gpu="none") == [f"error {code}"]


def test_having_none_of_the_gpu_libraries_may_be_deliberate():
    lost = library("libcublas.so.13", "cublas", need="gpu")
    none, some = build(libraries=(lost, cudnn(need="gpu"))), build(libraries=(lost, cudnn(copy("9.24.0"), need="gpu")))
    assert alarms(laptop(none)) == alarms(laptop(some)) == alarms(snapshot(none), gpu="none") == []
    assert alarms(snapshot(none)) == ["warning cuda-library-missing"]
    assert alarms(snapshot(none), gpu="required") == alarms(snapshot(some)) == ["error cuda-library-missing"]


def test_an_optional_library_may_be_missing():
    assert alarms(snapshot(build(libraries=(library("libnccl.so", "nccl", need="optional"),)))) == []


@pytest.mark.parametrize(("version", "expected"), [("11.11.3", []), ("13.1.1", ["error cuda-library-conflict"])])
def test_an_unversioned_name_can_bring_another_cudas_library(version, expected):
    paddle = build(cuda="11.8", libraries=(library("libcublas.so", "cublas", copy(version), need="gpu"),))
    assert alarms(snapshot(paddle)) == expected


def test_the_visual_cpp_runtime_has_its_own_code():
    subject = laptop(build(libraries=(library("msvcp140_1.dll", "msvc"),)), system={"os": "windows"})
    assert alarms(subject) == ["error msvc-runtime-missing"]


def test_a_part_of_cudnn_comes_with_the_file_that_ld_preload_names():
    beside = copy("9.0.0", "LD_PRELOAD", "/opt/old/libcudnn.so.9")
    core = library("libcudnn_graph.so.9", "cudnn", beside, role="core")
    evidence = finding(snapshot(build(libraries=(core,))), "cudnn-version-mismatch").evidence
    assert "it is beside /opt/old/libcudnn.so.9, which LD_PRELOAD names" in evidence[0]


@pytest.mark.parametrize(("owner", "severity"), [("", "warning"), ("nvidia-cudnn-cu13", "error")])
def test_a_file_that_was_installed_is_not_left_out_on_purpose(owner, severity):
    subject = snapshot(build(libraries=(cudnn(need="gpu", distribution=owner),)))
    assert alarms(subject) == [f"{severity} cuda-library-missing"]
