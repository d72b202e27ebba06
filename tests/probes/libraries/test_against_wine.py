"""The Windows model against Wine's loader: the winner is taken away, again and again, until no copy is reached."""

import os
import shutil
import subprocess

import pytest

from envcheck.model.facts import known
from envcheck.model.machine import System
from envcheck.model.packages import Interpreter
from envcheck.probes.file_cache import FileCache
from envcheck.probes.frameworks.plan import Load, LoadPlan, Open
from envcheck.probes.libraries import Loader
from tests.support.binaries import MINGW, compile_dll, needs_mingw

pytestmark = [pytest.mark.slow, needs_mingw, pytest.mark.skipif(not shutil.which("wine"), reason="needs Wine")]

CUDNN = "cudnn64_7.dll"
PROGRAM = r"""
#define _WIN32_WINNT 0x0602
#include <windows.h>
#include <stdio.h>
int wmain(int count, wchar_t **words) {
    for (int i = 3; i < count; i++) AddDllDirectory(words[i]);
    if (!LoadLibraryExW(words[1], NULL, wcstol(words[2], NULL, 10))) return 1;
    return printf("%d", (int)GetProcAddress(GetModuleHandleA("cudnn64_7.dll"), "cudnnGetVersion")()) < 0;
}
"""
ALTERED_SEARCH_PATH, DLL_LOAD_DIR, DEFAULT_DIRS = 0x8, 0x100, 0x1000
FOLDERS = [
    "package",
    "python",
    "added1",
    "added2",
    "windows/system32",
    "windows/system",
    "windows",
    "work",
    "path1",
    "path2",
]


def wine(drive, *command):
    environ = os.environ | {"WINEPREFIX": str(drive.parent), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": "mscoree,mshtml="}
    environ["WINEPATH"] = r"C:\path1;C:\path2"
    return subprocess.run(command, env=environ, input="", capture_output=True, text=True, timeout=600)


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    top = tmp_path_factory.mktemp("wine")
    drive = top / "prefix" / "drive_c"
    wine(drive, "wine", "wineboot", "--init")
    for number, folder in enumerate(FOLDERS):
        (drive / folder).mkdir(exist_ok=True)
        cudnn = compile_dll(top / str(number) / CUDNN, f"int cudnnGetVersion(void) {{ return {7000 + number}; }}")
    # One step removed, since the flags of the first call must hold for what its imports import.
    middle = compile_dll(
        drive / "package/middle.dll", "int cudnnGetVersion(); int f() { return cudnnGetVersion(); }", cudnn
    )
    compile_dll(drive / "package/core.pyd", "int f(); int g() { return f(); }", middle)
    subprocess.run(
        [MINGW, "-municode", "-o", drive / "python/python.exe", "-xc", "-"], input=PROGRAM.encode(), check=True
    )
    yield drive
    wine(drive, "wineserver", "--kill")  # of this prefix alone
    shutil.rmtree(drive.parent, ignore_errors=True)


@pytest.mark.parametrize(
    ("python", "caller", "flags", "copies"),
    [
        ("3.7.9", "import", ALTERED_SEARCH_PATH, 7),
        ("3.11.7", "import", DEFAULT_DIRS | DLL_LOAD_DIR, 5),
        ("3.11.7", "ctypes", DEFAULT_DIRS, 4),
        ("3.11.7", "native", 0, 7),
    ],
)
def test_the_same_copy_wins(drive, monkeypatch, python, caller, flags, copies):
    monkeypatch.chdir(drive / "work")
    for number, folder in enumerate(FOLDERS):
        shutil.copy(drive.parents[1] / str(number) / CUDNN, drive / folder)
    core = f"{drive}/package/core.pyd"
    step = Load(core) if caller == "import" else Open((CUDNN,), core if caller == "native" else "")
    plan = LoadPlan((step,), dll_directories=(f"{drive}/added1", f"{drive}/added2"))
    environ = {"SYSTEMROOT": f"{drive}/windows", "PATH": f"{drive}/path1;{drive}/path2"}
    interpreter = Interpreter(python, f"{drive}/python/python.exe")
    with FileCache(ignore_case=True) as files:
        loader = Loader(files, interpreter, System(os=known("windows", "")), environ, (), 0)
        (library,) = loader.load(plan).libraries

    def really_loaded():
        target = r"C:\package\core.pyd" if caller == "import" else CUDNN
        return wine(drive, "wine", r"C:\python\python.exe", target, str(flags), r"C:\added1", r"C:\added2").stdout

    reached = [copy for copy in library.copies if copy.route != "unreached"]
    assert len(reached) == copies
    for copy in reached:
        assert really_loaded().replace("700", "7.0.") == copy.version.value, copy.path
        os.unlink(copy.path)
    assert really_loaded() == ""
