"""TensorFlow: it opens its CUDA libraries by name, and runs on the CPU unless every one of them loads."""

import os
import re

from msgspec.structs import replace

from envcheck.catalog.frameworks import FRAMEWORKS
from envcheck.catalog.labels import parse_cuda_digits
from envcheck.model.facts import UNKNOWN, Fact, known
from envcheck.model.packages import Build, Kernels
from envcheck.model.versions import is_older, parse_version
from envcheck.probes.frameworks import reading
from envcheck.probes.frameworks.installed import FileText, InstalledPackage, Site
from envcheck.probes.frameworks.plan import Load, LoadPlan, LoadStep, Open
from envcheck.probes.frameworks.reading import fact_or_unknown, first_known
from envcheck.probes.frameworks.source_text import (
    parse_assignment,
    parse_cudnn_header,
    parse_macro,
    parse_stated_version,
    parse_version_macros,
)

_MODULES = ("python/_pywrap_tensorflow_internal.*", "python/_pywrap_tensorflow.*")
_BINDINGS = ("python/lib_pywrap_tensorflow_common.*", "python/_pywrap_tensorflow_common.*")
_FRAMEWORK_LIBRARY = "libtensorflow_framework.so*"
_BUILD_INFO = "python/platform/build_info.py"
_CUDA_CONFIGS = (
    "include/external/local_config_cuda/cuda/cuda/cuda_config.h",
    "include/third_party/gpus/cuda/cuda_config.h",
)
_CUDNN_HEADERS = (
    "include/third_party/gpus/cudnn/include/cudnn_version.h",
    "include/external/cuda_cudnn/include/cudnn_version.h",
    "include/third_party/gpus/cudnn/cudnn_version.h",
)


def read_build(package: InstalledPackage) -> Build:
    """Read its version and what it was built for, from build_info.py, its headers and its links."""
    package = _find_implementation(package)
    module = package.find_binary(*_MODULES)
    framework_library = package.find_binary(_FRAMEWORK_LIBRARY)
    build = reading.read_base_build(package, _read_own_version(package), module, [framework_library])
    build = reading.mark_if_binary_missing(build, package, module, "python/_pywrap_tensorflow_internal module")
    build = replace(
        build,
        numpy_abi=reading.read_numpy_abi(package, package.find_binary(*_BINDINGS) or module),
        needs_packages=reading.read_protobuf_limit(package, "core/framework/tensor_shape_pb2.py"),
    )
    info = package.read_file(_BUILD_INFO)
    is_cuda_build = _parse_build_info(info.text, "is_cuda_build")
    linked_cuda = reading.read_linked_cuda(package, framework_library or module)
    if is_cuda_build == "True" or not linked_cuda.unknown:
        return _add_cuda_facts(build, package, info, linked_cuda)
    if plugin := reading.find_plugin_accelerator(package):
        return reading.mark_without_cuda(build, *plugin)
    if is_cuda_build is None:
        return build
    is_rocm_build = _parse_build_info(info.text, "is_rocm_build") == "True"
    return reading.mark_without_cuda(build, "rocm" if is_rocm_build else "cpu", info.source)


def _add_cuda_facts(build: Build, package: InstalledPackage, info: FileText, linked_cuda: Fact[str]) -> Build:
    """Return the build with its CUDA, cuDNN and kernels, each from the first source that states it."""
    config = package.read_file(*_CUDA_CONFIGS)
    cudnn_header = package.read_file(*_CUDNN_HEADERS)
    return replace(
        build,
        accelerator=known("cuda", info.source or linked_cuda.source),
        cuda=first_known(
            lambda: _parse_cuda(_parse_build_info(info.text, "cuda_version"), info.source),
            lambda: _parse_cuda(parse_macro(config.text, "TF_CUDA_VERSION"), config.source),
            lambda: _parse_cuda(_parse_build_info(info.text, "cuda_version_number"), info.source),
            lambda: linked_cuda,
        ),
        # The other files give only the major, which would hide the minor that the matrices know.
        cudnn=first_known(
            lambda: fact_or_unknown(parse_cudnn_header(cudnn_header.text), cudnn_header.source),
            lambda: reading.read_conda_cudnn(package, package.distribution),
        ),
        pinned_cudnn=reading.parse_required_cudnn(package.distribution, "=="),
        kernels=first_known(
            lambda: _parse_listed_kernels(info),
            lambda: _parse_configured_kernels(config, build.version),
        ),
    )


def _find_implementation(package: InstalledPackage) -> InstalledPackage:
    """Return the package that has the code. From 1.15 to 2.1, `tensorflow` only forwards to `tensorflow_core`."""
    if os.path.isdir(package.make_path("python")):
        return package
    core = package.site.find_package("tensorflow_core")
    return replace(package, folder=core) if core else package


def _read_own_version(package: InstalledPackage) -> str | None:
    """Read the version of a tree that has no metadata. Metadata is better, since it tells a nightly from a release."""
    if package.distribution:
        return None
    in_setup = parse_assignment(package.read_file("tools/pip_package/setup.py").text, "_VERSION")
    if in_setup and parse_version(in_setup):
        return in_setup
    header = package.read_file("include/tensorflow/core/public/version.h").text
    return parse_version_macros(header, "TF_MAJOR_VERSION", "TF_MINOR_VERSION", "TF_PATCH_VERSION")


def _parse_build_info(text: str, key_pattern: str) -> str | None:
    """Return a value of build_info.py, which over the years has held variables, a dict and a list of pairs."""
    found = re.search(rf"""\b{key_pattern}['"]?\s*[=:,]\s*['"]?([\w.]+)""", text)
    return found[1] if found else None


def _parse_cuda(value: str | None, source: str) -> Fact[str]:
    """Return the CUDA in a value. Windows builds spell 11.2 as the end of a DLL's name: "64_112"."""
    if dll_ending := re.fullmatch(r"64_([0-9]{2,3})", value or ""):
        return known(parse_cuda_digits(dll_ending[1]), source)
    return fact_or_unknown(parse_stated_version(value, parts=2), source)


def _parse_listed_kernels(info: FileText) -> Fact[Kernels]:
    """Return the targets in build_info.py, where `compute_80` stands for both the machine code and the PTX."""
    ptx = reading.parse_targets(info.text, "compute")
    sass = reading.sort_targets(reading.parse_targets(info.text, "sm") + ptx)
    return known(Kernels(sass, ptx), info.source) if sass else UNKNOWN


def _parse_configured_kernels(config: FileText, version: str) -> Fact[Kernels]:
    """Return the targets in cuda_config.h. It does not say which have PTX: all did in 1.x, and the newest has since."""
    listed = parse_macro(config.text, "TF_CUDA_COMPUTE_CAPABILITIES") or parse_macro(
        config.text, "TF_CUDA_CAPABILITIES"
    )
    sass = reading.sort_targets(re.findall(r"\d+", (listed or "").replace(".", "")))
    if not sass:
        return UNKNOWN
    ptx = sass if is_older(version, "2") else sass[-1:]
    return known(Kernels(sass, ptx), config.source)


def make_load_plan(package: InstalledPackage, build: Build) -> LoadPlan:
    """Return the load of its module, and its opens of NVIDIA's libraries by name."""
    package = _find_implementation(package)
    module = package.find_binary(*_MODULES)
    if module is None:
        return LoadPlan()
    opener = package.find_binary(_FRAMEWORK_LIBRARY) or module
    steps: list[LoadStep] = [Load(module)]
    # Until 1.13 it linked to the libraries, and so had none to open.
    if build.accelerator.value == "cuda" and reading.read_linked_cuda(package, opener).unknown:
        steps += _list_opens(package, build, opener)
    return LoadPlan(tuple(steps))


def _list_opens(package: InstalledPackage, build: Build, opener: str) -> list[Open]:
    """Return an open of each library that it checks for before it uses a GPU."""
    site = package.site
    config = package.read_file(*_CUDA_CONFIGS).text
    opens = []
    for component, need in FRAMEWORKS[build.name].opens.items():
        name = _find_library_name(site, config, component, build.cuda.value)
        if name and _is_checked_for(component, build):
            opens.append(Open((name,), opener, need))
    cudnn = (
        parse_macro(config, "TF_CUDNN_VERSION")
        or _parse_build_info(package.read_file(_BUILD_INFO).text, "cudnn_version(?:_number)?")
        or build.cudnn.value
        or ""
    )
    if major := parse_stated_version(cudnn.removeprefix("64_"), parts=1):
        opens.append(Open((site.make_cudnn_name(major),), opener))
    return opens


def _is_checked_for(component: str, build: Build) -> bool:
    """Tell whether this build checks for a library that only some do."""
    row = FRAMEWORKS[build.name]
    first_cuda = row.opens_from_cuda.get(component)
    if first_cuda and (not build.cuda.value or is_older(build.cuda.value, first_cuda)):
        return False
    return component not in row.opens_before or is_older(build.version, row.opens_before[component])


def _find_library_name(site: Site, config: str, component: str, cuda: str | None) -> str | None:
    """Return a library's file name with the number that cuda_config.h gives it, or else the toolkit's usual name."""
    number = parse_macro(config, f"TF_{component.removesuffix('Lt').upper()}_VERSION")
    if not number and component != "cudart":
        number = parse_macro(config, "TF_CUDA_LIB_VERSION")
    if not number:
        return site.find_library_name(component, cuda)
    return f"{component}{number}.dll" if site.is_windows else f"lib{component}.so.{number}"
