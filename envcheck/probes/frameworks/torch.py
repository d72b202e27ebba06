"""PyTorch: it links to its CUDA libraries, so a missing one breaks the import."""

import os
import re

from msgspec.structs import replace

from envcheck.model.facts import UNKNOWN, Fact, known
from envcheck.model.packages import Build, Kernels
from envcheck.probes.frameworks import reading
from envcheck.probes.frameworks.installed import FileText, InstalledPackage
from envcheck.probes.frameworks.plan import Load, LoadPlan, LoadStep, Preload, make_loads
from envcheck.probes.frameworks.reading import fact_or_unknown, first_known
from envcheck.probes.frameworks.source_text import parse_assignment, parse_macro, parse_stated_version

_MODULE = "_C.*"
# A wheel's folder and a pattern of a library in it, as the start-up code pairs them: "cublas": "libcublas.so.*[0-9]".
_PRELOADED_LIBRARY = r"""["'](\w+)["'][,:] ["'](lib[-\w]+\.so[.*\d]*)"""
_CALL_WITHOUT_LITERAL = r"""_preload_cuda_deps\((?!["'])"""  # it names no one library, so it preloads them all


def read_build(package: InstalledPackage) -> Build:
    """Read its version and what it was built for, from version.py, its headers and its binaries."""
    version_file = package.read_file("version.py")
    module = package.find_binary(_MODULE)
    bindings = _find_library(package, "torch_python")
    main_library = _find_library(package, "torch_cuda", "torch")
    version = parse_assignment(version_file.text, "__version__")
    build = replace(
        reading.read_base_build(
            package, version, module, [bindings, main_library, _find_library(package, "torch_cpu")]
        ),
        numpy_abi=reading.read_numpy_abi(package, bindings or module),
        cxx11_abi=reading.read_cxx11_abi(package, _find_library(package, "c10")),
    )
    build = reading.mark_if_binary_missing(build, package, module, "_C module")
    if version_file.text:
        stated_cuda = parse_stated_version(parse_assignment(version_file.text, "cuda"), parts=2)
        if stated_cuda is None:
            return _mark_other_accelerator(build, package, version_file)
        return _add_cuda_facts(build, package, known(stated_cuda, version_file.source), main_library)

    if package.distribution and not build.damage:
        build = replace(build, damage=f"has lost its version.py in {package.folder}", damage_kind="incomplete")
    linked_cuda = reading.read_linked_cuda(package, main_library)
    return build if linked_cuda.unknown else _add_cuda_facts(build, package, linked_cuda, main_library)


def _mark_other_accelerator(build: Build, package: InstalledPackage, version_file: FileText) -> Build:
    """Give a build without CUDA the accelerator that its version file, a plugin or the system shows."""
    text = version_file.text
    if parse_assignment(text, "hip"):
        return reading.mark_without_cuda(build, "rocm", version_file.source)
    if parse_assignment(text, "xpu") or "+xpu" in (parse_assignment(text, "__version__") or ""):
        return reading.mark_without_cuda(build, "xpu", version_file.source)
    if plugin := reading.find_plugin_accelerator(package):
        return reading.mark_without_cuda(build, *plugin)
    return reading.mark_without_cuda(build, "metal" if package.site.os == "macos" else "cpu", version_file.source)


def _add_cuda_facts(build: Build, package: InstalledPackage, cuda: Fact[str], main_library: str | None) -> Build:
    """Return the build with this CUDA, and with the cuDNN and the kernels that its files state."""
    # Its pin of the cuDNN wheel is for Linux only.
    pinned_cudnn = UNKNOWN if package.site.is_windows else reading.parse_required_cudnn(package.distribution, "==")
    return replace(
        build,
        accelerator=known("cuda", cuda.source),
        cuda=cuda,
        cudnn=_read_cudnn(package, pinned_cudnn, main_library),
        pinned_cudnn=pinned_cudnn,
        kernels=first_known(
            lambda: _read_configured_kernels(package),
            lambda: reading.read_kernels(package, main_library),
        ),
    )


def _find_library(package: InstalledPackage, *stems: str) -> str | None:
    """Return the first of its C++ libraries that exists. conda-forge keeps them in the prefix, in a package apart."""
    site = package.site
    names = [f"{stem}.dll" if site.is_windows else f"lib{stem}.so" for stem in stems]
    return site.find_binary(package.make_path("lib"), *names) or site.find_binary(site.conda_libraries, *names)


def _read_header(package: InstalledPackage, relative: str) -> FileText:
    """Read one of its headers, which conda may keep in the prefix."""
    paths = [f"include/{relative}"]
    if package.conda_build:
        paths.append(os.path.join(os.path.dirname(package.site.conda_libraries), "include", relative))
    return package.read_file(*paths)


def _read_cudnn(package: InstalledPackage, pinned: Fact[str], main_library: str | None) -> Fact[str]:
    """Return the cuDNN that it was built against, from the most exact source that states it."""
    macros = _read_header(package, "caffe2/core/macros.h")
    option = re.search(r'\{"CUDNN_VERSION", *"([^"]*)"', macros.text)
    in_header = parse_stated_version(option[1]) if option else None
    in_conda_build = parse_stated_version(package.conda_build.partition("cudnn")[2])
    return first_known(
        lambda: fact_or_unknown(in_header, macros.source),
        lambda: fact_or_unknown(parse_stated_version(pinned.value), pinned.source),
        lambda: fact_or_unknown(in_conda_build, f"conda build {package.conda_build}"),
        lambda: reading.read_conda_cudnn(package, package.distribution),
        # A link gives only the major. The matrices know more of the official wheels, but nothing of conda's builds.
        lambda: reading.read_linked_cudnn(package, main_library) if package.conda_build else UNKNOWN,
    )


def _read_configured_kernels(package: InstalledPackage) -> Fact[Kernels]:
    """Return the targets in the options that it gave nvcc: `-gencode;arch=compute_90,code=sm_90`."""
    config = _read_header(package, "ATen/cuda/CUDAConfig.h")
    options = parse_macro(config.text, "NVCC_FLAGS_EXTRA") or ""
    outputs = re.sub(r"arch=compute_\w+", "", options)  # only `code=` says what was kept
    kernels = Kernels(sass=reading.parse_targets(outputs, "sm"), ptx=reading.parse_targets(outputs, "compute"))
    return known(kernels, config.source) if kernels.sass or kernels.ptx else UNKNOWN


def make_load_plan(package: InstalledPackage, build: Build) -> LoadPlan:
    """Return its loads at import: its global dependencies, the wheels that it preloads, and its module."""
    if package.site.is_windows:
        return _make_windows_plan(package, build)
    steps: list[LoadStep] = [*_find_global_dependencies(package)]
    if cuda := build.cuda.value:
        if _does_first_load_fail(package):
            steps = [*_find_preloads(package, cuda, after_failure=True), *steps]
        else:
            steps += _find_preloads(package, cuda, after_failure=False)
    steps += make_loads(package.find_binary(_MODULE))
    steps += make_loads(_find_library(package, "torch_cuda_linalg"), need="optional")
    return LoadPlan(tuple(steps))


def _find_global_dependencies(package: InstalledPackage) -> list[Load]:
    """Return the load of libtorch_global_deps, even if that is lost. It comes first, and links to CUDA's libraries."""
    if library := _find_library(package, "torch_global_deps"):
        return [Load(library)]
    if package.distribution is None:
        return []
    lost = package.site.find_lost_binary(package.distribution.name, "torch/lib/libtorch_global_deps.")
    return [lost] if lost else []


def _does_first_load_fail(package: InstalledPackage) -> bool:
    """Tell whether the CUDA runtime's wheel is only in another entry of sys.path, which its RPATH does not reach.

    It then preloads the wheels' libraries and tries again.
    """
    runtimes = list(package.site.find_on_sys_path("nvidia/*/lib/libcudart.so.*"))
    beside_torch = package.make_path("../nvidia")
    return bool(runtimes) and not any(path.startswith(beside_torch) for path in runtimes)


def _find_preloads(package: InstalledPackage, cuda: str, *, after_failure: bool) -> list[Preload]:
    """Return the files of NVIDIA's wheels that it loads by their paths."""
    linked = package.site.files.read_linked_names(_find_library(package, "torch_cuda"))
    linked_by_stem = {name.partition(".")[0]: name for name in linked}
    shared_folder = f"nvidia/cu{cuda.partition('.')[0]}"
    preloads = []
    for folder, pattern in _parse_preload_patterns(package.read_file("__init__.py").text, after_failure):
        # The pattern also matches what another CUDA's wheels left there, which loads but is never called.
        name = linked_by_stem.get(pattern.partition(".")[0], pattern)
        folders = (f"nvidia/{folder}", shared_folder, folder)
        if path := package.site.find_first(*(f"{each}/lib/{name}" for each in folders)):
            preloads.append(Preload(path))
    return preloads


def _parse_preload_patterns(init_text: str, after_failure: bool) -> list[tuple[str, str]]:
    """Return the wheels' folders and library patterns that its start-up code preloads; that differs by release."""
    start_up_code = init_text.partition("def _preload_cuda_deps")[2].partition("torch._C import")[0]
    patterns = list(dict.fromkeys(re.findall(_PRELOADED_LIBRARY, start_up_code)))
    on_success = start_up_code.partition("def _load_global_deps")[2].partition("except OSError")[0]
    if after_failure or re.search(_CALL_WITHOUT_LITERAL, on_success):
        return patterns
    return [(folder, pattern) for folder, pattern in patterns if f'"{folder}", "{pattern}' in on_success]


def _make_windows_plan(package: InstalledPackage, build: Build) -> LoadPlan:
    """Return a load of every DLL in torch/lib, and then of its module. It turns to PATH only for one that fails."""
    directories = _find_dll_directories(package, build.cuda.value)
    loads = make_loads(*package.site.find_in_folder(package.folder, "lib/*.dll"), package.find_binary(_MODULE))
    return LoadPlan(loads, dll_directories=directories, path_prefix=directories)


def _find_dll_directories(package: InstalledPackage, cuda: str | None) -> tuple[str, ...]:
    """Return the folders that it adds to the DLL search. The toolkit's is one only if no other has a CUDA runtime."""
    site = package.site
    interpreter = site.interpreter
    folders = [package.make_path("lib")]
    for root in (interpreter.prefix, interpreter.base_prefix, interpreter.user_base):
        if root:
            folders.append(os.path.join(root, "Library", "bin"))
    folders.append(os.path.join(interpreter.prefix, "bin"))
    if cuda and not any(site.find_in_folder(folder, "cudart64*.dll") for folder in folders):
        programs = site.get_variable("ProgramFiles") or r"C:\Program Files"
        usual_root = os.path.join(programs, "NVIDIA GPU Computing Toolkit", "CUDA", f"v{cuda}")
        toolkit = site.get_variable(f"CUDA_PATH_V{cuda.replace('.', '_')}") or usual_root
        folders.append(os.path.join(toolkit, "bin"))
    return tuple(filter(os.path.isdir, dict.fromkeys(folders)))
