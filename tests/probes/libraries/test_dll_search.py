"""The Windows model, on real DLLs in a tree laid out like a Windows drive."""

import shutil

import pytest

from envcheck.model.facts import known
from envcheck.model.machine import System
from envcheck.model.packages import Interpreter
from envcheck.probes.file_cache import FileCache
from envcheck.probes.frameworks.plan import Load, LoadPlan, Open
from envcheck.probes.libraries import Loader
from tests.support.binaries import compile_dll, needs_mingw

pytestmark = needs_mingw

CUDNN = "cudnn64_7.dll"
EVERYWHERE = ["package", "python", "added", "Windows/system32", "Windows", "work", "path"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dlls")
    cudnn = compile_dll(folder / CUDNN, "int cudnnGetVersion(void) { return 7005; }", version=(6, 14, 11, 9000))
    compile_dll(folder / "old" / "msvcp140.dll", "int _Old;", version=(14, 0, 24215, 1))
    msvcp = compile_dll(folder / "msvcp140.dll", "void _New(void) {}")
    source = "int cudnnGetVersion(void); void _New(void); int f(void) { _New(); return cudnnGetVersion(); }"
    compile_dll(folder / "core.pyd", source, cudnn, msvcp)
    compile_dll(
        folder / "cudart64_12.dll", "int f;", version=(6, 14, 11, 12040), description="Runtime, Version 12.4.127"
    )
    return folder


@pytest.fixture
def drive(tmp_path, built, monkeypatch):
    for folder in EVERYWHERE:
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        shutil.copy(built / CUDNN, tmp_path / folder / CUDNN.upper())
    shutil.copy(built / "core.pyd", tmp_path / "package")
    shutil.copy(built / "msvcp140.dll", tmp_path / "Windows" / "system32")
    shutil.copy(built / "cudart64_12.dll", tmp_path / "python" / "python.exe")
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path


def run(drive, version, *steps, **plan):
    """In a virtual environment, whose own folder is not the application's."""
    interpreter = Interpreter(
        version, f"{drive}/venv/python.exe", prefix=f"{drive}/venv", base_prefix=f"{drive}/python"
    )
    environ = {"SystemRoot": f"{drive}/Windows", "Path": f'{drive}/absent;;"{drive}/path"'}
    with FileCache(ignore_case=True) as files:
        loader = Loader(files, interpreter, System(os=known("windows", "test")), environ, (), deadline=0)
        process = loader.load(LoadPlan(steps, dll_directories=(f"{drive}/added",), **plan))
    return {library.name: library for library in process.libraries}


def folders(drive, library):
    return [copy.path[len(str(drive)) + 1 : -len(CUDNN) - 1].replace("\\", "/") for copy in library.copies]


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("3.7.9", ["package", "Windows/system32", "Windows", "work", "path"]),
        ("3.8.0", ["package", "python", "added", "Windows/system32"]),
    ],
)
def test_what_an_extension_links_to(drive, version, expected):
    libraries = run(drive, version, Load(f"{drive}/package/core.pyd"))
    assert set(libraries) == {CUDNN, "msvcp140.dll"}
    assert folders(drive, libraries[CUDNN]) == expected
    assert libraries[CUDNN].winner.version.value == "7.0.5"
    assert libraries[CUDNN].ignores_path is ("path" not in expected)


def test_native_code_searches_path_under_any_python(drive):
    library = run(drive, "3.11.7", Open((CUDNN,), f"{drive}/package/core.pyd"))[CUDNN]
    assert folders(drive, library) == ["python", "Windows/system32", "Windows", "work", "path"]
    assert (library.copies[-1].route, library.copies[-1].folder) == ("PATH", f'"{drive}/path"')


def test_ctypes_searches_added_folders(drive):
    assert folders(drive, run(drive, "3.11.7", Open((CUDNN,), ""))[CUDNN]) == ["python", "added", "Windows/system32"]


def test_a_package_that_sets_path_falls_back_on_it(drive):
    library = run(drive, "3.11.7", Load(f"{drive}/package/core.pyd"), path_prefix=(f"{drive}/work",))[CUDNN]
    assert folders(drive, library)[-3:] == ["Windows/system32", "work", "path"]


def test_the_msvc_runtime_when_old_and_when_missing(drive, built):
    shutil.copy(built / "old" / "msvcp140.dll", drive / "python")
    runtime = run(drive, "3.11.7", Load(f"{drive}/package/core.pyd"))["msvcp140.dll"]
    assert (runtime.component, runtime.winner.version.value) == ("msvc", "14.0.24215.1")
    assert [copy.missing_symbols for copy in runtime.copies] == [("_New",), ()]
    for folder in ("python", "Windows/system32"):
        (drive / folder / "msvcp140.dll").unlink()
    assert run(drive, "3.11.7", Load(f"{drive}/package/core.pyd"))["msvcp140.dll"].copies == ()


def test_the_runtimes_version_is_in_its_description(drive, built):
    assert run(drive, "3.11.7", Load(f"{built}/cudart64_12.dll"))["cudart64_12.dll"].winner.version.value == "12.4.127"
