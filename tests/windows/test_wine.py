"""envcheck on Windows CPython under Wine, with real wheels and the simulated driver.

    pytest -m slow tests/windows

It needs wine, mingw-w64 and micromamba. The first run downloads into $XDG_CACHE_HOME/envcheck-tests/windows.
"""

import shutil

import pytest

from tests.windows import rig

pytestmark = pytest.mark.slow

M40 = ("--driver", "385.54", "--cuda", "9.0", "--gpu", "Tesla M40,5.2,11448,10627")
RTX_4090 = ("--driver", "581.15", "--gpu", "NVIDIA GeForce RTX 4090,8.9,24564,23000", "--process", "0,4000,-1")
OLD_CUDNN, NEW_CUDNN = r"C:\work\NVIDIA GPU Computing Toolkit\CUDA\v9.0\bin", r"C:\work\tools (x64)\cudnn\bin"
ASK_THE_LOADER = (
    r'''C:\work\py37\python.exe -c "import ctypes; print(ctypes.CDLL('cudnn64_7.dll').cudnnGetVersion())"'''
)


@pytest.fixture(scope="module", autouse=True)
def drive():
    if missing := [tool for tool in rig.TOOLS if not shutil.which(tool)]:
        pytest.skip(f"these tests need {', '.join(missing)}")
    rig.lay_out()
    toolkit = "NVIDIA GPU Computing Toolkit/CUDA/v9.0/bin"
    for folder, version in ((toolkit, 7005), ("tools (x64)/cudnn/bin", 7605)):
        rig.stand_in(f"{folder}/cudnn64_7.dll", f"unsigned long long cudnnGetVersion(void) {{ return {version}; }}")
    for component in ("cudart", "cublas", "curand", "cusolver", "cusparse", "cufft"):
        rig.stand_in(f"{toolkit}/{component}64_90.dll")


def on_path(*folders):
    return [f'set "PATH={";".join(folders)};%PATH%"']


def alarms(report):
    return {finding["code"]: finding for finding in report["findings"] if finding["severity"] != "info"}


def test_paddle_loads_an_older_cudnn_and_the_fix_works_in_cmd():
    rig.install_driver(*M40)
    broken = on_path(r"C:\work\py37", OLD_CUDNN, NEW_CUDNN)
    assert rig.cmd(*broken, ASK_THE_LOADER)[1].strip() == "7005"
    status, report = rig.check(broken)
    assert (status, list(alarms(report))) == (1, ["cudnn-version-mismatch"])
    finding = alarms(report)["cudnn-version-mismatch"]
    assert "7.3" in finding["message"] and "7.0.5" in finding["message"]
    assert any(OLD_CUDNN + r"\cudnn64_7.dll" in note and "PATH" in note for note in finding["evidence"])

    fixed = broken + finding["fixes"][0]["commands"]
    assert rig.cmd(*fixed, ASK_THE_LOADER)[1].strip() == "7605"
    status, report = rig.check(fixed)
    assert (status, alarms(report)) == (0, {})
    assert "cudnn-version-mismatch" in report["passed"]


def test_the_default_torch_is_cpu_only():
    rig.install_driver(*RTX_4090)
    status, report = rig.check([r"cd C:\work\project"], "--require-gpu")
    assert (status, list(alarms(report))) == (1, ["cpu-only-build"])
    interpreter = report["snapshots"]["local"]["packages"]["interpreter"]["value"]
    assert (interpreter["path"], interpreter["kind"]) == (r"C:\work\project\.venv\Scripts\python.exe", "venv")


def test_the_machine_is_described():
    rig.install_driver(*M40, "--old-api")
    _, report = rig.check([], r"--python C:\work\py37")
    snapshot = report["snapshots"]["local"]
    assert not snapshot.get("failed_probes")
    system, driver = snapshot["machine"]["system"], snapshot["machine"]["driver"]
    assert (system["os"]["value"], system["arch"]["value"]) == ("windows", "x86_64")
    assert system["name"]["value"].startswith("Windows") and system["msvc_runtime"]["value"].startswith("14.")
    assert system["ram"]["value"] >= system["ram_available"]["value"] > 0
    assert (driver["version"]["value"], driver["cuda_level"]["value"]) == ("385.54", "9.0")
    assert driver["cuda"]["path"].lower() == r"c:\windows\system32\nvcuda.dll"
    (gpu,) = snapshot["machine"]["gpus"]["value"]
    assert (gpu["name"]["value"], gpu["capability"]["value"], gpu["ordinal"]["value"]) == ("Tesla M40", "5.2", 0)
    interpreter = snapshot["packages"]["interpreter"]["value"]
    assert interpreter["version"].startswith("3.7.") and interpreter["kind"] == "conda"
    assert snapshot["environment"]["shell"] == "cmd"


@pytest.mark.parametrize("fault", ["hang", "crash"])
def test_a_driver_that_does_not_answer(fault):
    rig.install_driver(*M40, "--nvml-init", fault, "--cuda-init", fault)
    status, report = rig.check([r"cd C:\work\project"], "--timeout 15")
    assert status == 1 and "driver-unresponsive" in alarms(report)
    driver = report["snapshots"]["local"]["machine"]["driver"]
    assert driver["nvml"]["outcome"] == driver["cuda"]["outcome"] == fault


def test_the_text_report_survives_a_legacy_code_page():
    rig.install_driver(*M40)
    status, output, errors = rig.cmd(*on_path(r"C:\work\py37", OLD_CUDNN), f"{rig.ENVCHECK} run")
    assert status == 1 and "Traceback" not in errors
    assert "Tesla M40" in output and "error[cudnn-version-mismatch]" in output
