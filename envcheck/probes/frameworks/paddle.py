"""PaddlePaddle: it opens CUDA libraries when it first needs them, on Linux by unversioned names until 3.0."""

import os
import re

from msgspec.structs import replace

from envcheck.catalog.frameworks import FRAMEWORKS
from envcheck.catalog.labels import parse_cuda_digits
from envcheck.model.facts import UNKNOWN, Fact, known
from envcheck.model.packages import Build
from envcheck.model.versions import is_older
from envcheck.probes.frameworks import reading
from envcheck.probes.frameworks.installed import FileText, InstalledPackage, Site
from envcheck.probes.frameworks.plan import Load, LoadPlan, LoadStep, Open
from envcheck.probes.frameworks.reading import fact_or_unknown, first_known
from envcheck.probes.frameworks.source_text import parse_assignment, parse_stated_version

_VERSION_FILES = ("version/__init__.py", "version.py")
_MODULES = ("base/libpaddle.*", "fluid/libpaddle.*", "fluid/core_avx.*", "fluid/core_noavx.*", "fluid/core.*")
_KERNEL_LIBRARIES = ("libs/libphi_gpu.so", "libs/phi_gpu.dll", "libs/libphi.so", "libs/phi.dll")
_OPENERS = ("libs/libphi_core.so", "libs/libphi.so", "libs/phi.dll")
# A DLL's name, or several alternatives: "cublas64_118.dll;cublas64_11.dll".
_DLL_NAMES = rb"cu[a-z]{3,6}64_\d+\.dll(?:;cu[a-z]{3,6}64_\d+\.dll){0,4}(?=\0)"
_TRIES_TOOLKIT_SINCE = "2"  # when the loader finds nothing, it tries the toolkit's usual folder
_LINUX_TOOLKIT = "/usr/local/cuda/lib64"


def read_build(package: InstalledPackage) -> Build:
    """Read its version and what it was built for, from its version file or, for an old release, its binaries."""
    version_file = package.read_file(*_VERSION_FILES)
    module = package.find_binary(*_MODULES)
    kernel_library = package.find_binary(*_KERNEL_LIBRARIES)
    build = reading.read_base_build(package, _parse_own_version(package, version_file), module, [kernel_library])
    build = reading.mark_if_binary_missing(build, package, module, "libpaddle or core module")
    protobuf_limit = reading.read_protobuf_limit(package, "fluid/proto/framework_pb2.py")
    build = replace(
        build,
        numpy_abi=reading.read_numpy_abi(package, module),
        cpu_flags=_read_cpu_flags(package, module),
        needs_packages=_find_undeclared_requirements(package) + protobuf_limit,
    )
    accelerator = _read_accelerator(package, version_file, module)
    if accelerator.value is None:
        return build
    if accelerator.value != "cuda":
        return reading.mark_without_cuda(build, accelerator.value, accelerator.source)
    return replace(
        build,
        accelerator=accelerator,
        cuda=first_known(
            lambda: _parse_version_of(version_file, "cuda_version", parts=2),
            lambda: _read_cuda_in_dll_names(package, module),
        ),
        cudnn=_parse_version_of(version_file, "cudnn_version"),
        pinned_cudnn=reading.parse_required_cudnn(package.distribution, "=="),
        kernels=first_known(
            lambda: reading.read_kernels(package, kernel_library),
            lambda: reading.read_kernels(package, module),
        ),
    )


def _parse_version_of(version_file: FileText, name: str, parts: int = 3) -> Fact[str]:
    """Return the version that Paddle's version file gives to a variable."""
    version = parse_stated_version(parse_assignment(version_file.text, name), parts)
    return fact_or_unknown(version, version_file.source)


def _parse_own_version(package: InstalledPackage, version_file: FileText) -> str | None:
    """Return the version in its files if the metadata differs. Only that has the `.post97` that names a build."""
    stated = parse_assignment(version_file.text, "full_version")
    release = parse_stated_version(stated)
    listed_release = parse_stated_version(package.distribution.version) if package.distribution else None
    return stated if release and release != listed_release else None


def _find_undeclared_requirements(package: InstalledPackage) -> tuple[str, ...]:
    """Return setuptools if Paddle imports it and it is missing. Neither uv nor the venv of Python 3.12 installs it."""
    if package.site.find_package("setuptools"):
        return ()
    text = package.read_file("utils/cpp_extension/cpp_extension.py").text
    return ("setuptools",) if re.search("^import setuptools$", text, re.MULTILINE) else ()


def _read_compiled_with(site: Site, module: str | None, feature: str) -> int | None:
    """Return what a function such as `paddle::pybind::IsCompiledWithCUDA` would, from its machine code."""
    name = f"IsCompiledWith{feature}"
    symbol = f"_ZN6paddle6pybind{len(name)}{name}Ev"
    return site.files.query_binary(module, lambda binary: binary.read_returned_constant(symbol))


def _read_accelerator(package: InstalledPackage, version_file: FileText, module: str | None) -> Fact[str]:
    """Return the accelerator from the version file, or for an old release from its module."""
    text = version_file.text
    if parse_stated_version(parse_assignment(text, "hip_version")) or _read_compiled_with(package.site, module, "ROCM"):
        return known("rocm", version_file.source)
    if parse_stated_version(parse_assignment(text, "xpu_version") or parse_assignment(text, "xpu_xre_version")):
        return known("xpu", version_file.source)
    cuda = parse_assignment(text, "cuda_version")
    if cuda is not None:
        return known("cuda" if parse_stated_version(cuda) else "cpu", version_file.source)
    has_cuda = _read_compiled_with(package.site, module, "CUDA")
    if has_cuda is None:
        has_cuda = package.site.files.query_binary(module, lambda binary: binary.find_section(".nv_fatbin") is not None)
    if has_cuda is None:
        return UNKNOWN
    return known("cuda" if has_cuda else "cpu", package.format_path(module))


def _read_cpu_flags(package: InstalledPackage, module: str | None) -> Fact[tuple[str, ...]]:
    """Return whether it needs AVX. A build with both cores picks the one that the CPU can run."""
    if fallback := package.find_binary("fluid/core_noavx.*"):
        return known((), package.format_path(fallback))
    needs_avx = "core_avx" in os.path.basename(module or "") or _read_compiled_with(package.site, module, "AVX")
    if needs_avx is None:
        return UNKNOWN
    return known(("avx",) if needs_avx else (), package.format_path(module))


def _read_cuda_in_dll_names(package: InstalledPackage, module: str | None) -> Fact[str]:
    """Return the CUDA in the name of the cuBLAS that it opens. Before 2.2 a Windows build tells it nowhere else."""
    names = _read_dll_names(package.site, module).get("cublas") if package.site.is_windows else None
    digits = re.search(r"_(\d\d+)\.", names[0]) if names else None
    if not names or digits is None:
        return UNKNOWN
    return known(parse_cuda_digits(digits[1]), f"{package.format_path(module)}, which opens {names[0]}")


def _read_dll_names(site: Site, path: str | None) -> dict[str, tuple[str, ...]]:
    """Return the names under which a binary tries each of NVIDIA's DLLs, by component."""
    strings = site.files.query_binary(path, lambda binary: list(binary.search(_DLL_NAMES, ".rodata"))) or []
    names: dict[str, tuple[str, ...]] = {}
    for text in map(bytes.decode, strings):
        names.setdefault(text.partition("64_")[0], tuple(text.split(";")))
    return names


def make_load_plan(package: InstalledPackage, build: Build) -> LoadPlan:
    """Return the load of its module, and its opens of NVIDIA's libraries by name."""
    module = package.find_binary(*_MODULES)
    if module is None:
        return LoadPlan()
    opener = package.find_binary(*_OPENERS) or module
    if package.site.is_windows:
        return _make_windows_plan(package, build, module, opener)
    opens = _list_linux_opens(package, build, opener) if build.accelerator.value == "cuda" else []
    return LoadPlan((Load(module), *opens))


def _uses_nvidia_wheels(package: InstalledPackage) -> bool:
    return parse_assignment(package.read_file(*_VERSION_FILES).text, "with_pip_cuda_libraries") == "ON"


def _list_linux_opens(package: InstalledPackage, build: Build, opener: str) -> list[Open]:
    """Return an open of each library: in NVIDIA's wheels by its versioned name, or else by its unversioned one."""
    uses_wheels = _uses_nvidia_wheels(package)
    shared_folder = f"cu{parse_stated_version(build.cuda.value, parts=1)}"  # of all the wheels of CUDA 13
    opens = []
    for component, need in FRAMEWORKS["paddle"].opens.items():
        name: str | None = f"lib{component}.so"
        before: tuple[str, ...] = ()
        if uses_wheels:
            name = _find_versioned_name(package.site, build, component)
            before = tuple(package.make_path(f"../nvidia/{folder}/lib") for folder in (component, shared_folder))
        tries_toolkit = component == "cudnn" and not is_older(build.version, _TRIES_TOOLKIT_SINCE)
        after = (_LINUX_TOOLKIT,) if tries_toolkit else ()
        if name:
            opens.append(Open((name,), opener, need, before, after, lazy=True))
    return opens


def _make_windows_plan(package: InstalledPackage, build: Build, module: str, opener: str) -> LoadPlan:
    """Return the load of its module and, for a CUDA build, its loads of the wheels' DLLs and its opens by name."""
    site = package.site
    steps: list[LoadStep] = [Load(module)]
    wheel_folders = []
    if build.accelerator.value == "cuda":
        if _uses_nvidia_wheels(package):
            wheel_folders = site.find_in_folder(package.make_path("../nvidia"), "*/bin")
        # A build that uses the wheels loads all their 64-bit DLLs at import, which settles those names.
        for folder in wheel_folders:
            steps += [Load(dll) for dll in site.find_in_folder(folder, "*.dll") if "32_" not in dll]
        steps += _list_windows_opens(site, build, opener)
    own_folder = package.make_path("libs")
    return LoadPlan(tuple(steps), dll_directories=(own_folder, *wheel_folders), path_prefix=(own_folder,))


def _list_windows_opens(site: Site, build: Build, opener: str) -> list[Open]:
    """Return an open of each library, by the names in the binary or else by the toolkit's."""
    after: tuple[str, ...] = ()
    if build.cuda.value and not is_older(build.version, _TRIES_TOOLKIT_SINCE):
        # The folder of the toolkit that it was built with is compiled in.
        after = (rf"C:\Program Files\NVIDIA GPU Computing Toolkit\CUDA\v{build.cuda.value}\bin",)
    names_in_binary = _read_dll_names(site, opener)
    opens = []
    for component, need in FRAMEWORKS["paddle"].opens.items():
        usual_name = _find_versioned_name(site, build, component)
        names = list(names_in_binary.get(component, ()))
        if usual_name and not names:
            names = [usual_name]
        # It first tries names that no toolkit has, such as cublas64_118.dll; a report should give the real one.
        names.sort(key=lambda name: name != usual_name)
        if names:
            opens.append(Open(tuple(names), opener, need, after=after))
    return opens


def _find_versioned_name(site: Site, build: Build, component: str) -> str | None:
    """Return a library's file name for the CUDA or cuDNN that this build is for."""
    if component != "cudnn":
        return site.find_library_name(component, build.cuda.value)
    major = parse_stated_version(build.cudnn.value, parts=1)
    return site.make_cudnn_name(major) if major else None
