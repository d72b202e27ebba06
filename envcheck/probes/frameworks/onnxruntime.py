"""ONNX Runtime: a session whose CUDA provider does not load goes on with the CPU."""

import os
import re

from msgspec.structs import replace

from envcheck.catalog.frameworks import FRAMEWORKS
from envcheck.model.facts import Fact, known
from envcheck.model.packages import Build
from envcheck.probes.frameworks import reading
from envcheck.probes.frameworks.installed import FileText, InstalledPackage
from envcheck.probes.frameworks.plan import Load, LoadPlan, LoadStep, Open, Preload, make_loads
from envcheck.probes.frameworks.reading import fact_or_unknown, first_known
from envcheck.probes.frameworks.source_text import parse_assignment, parse_stated_version

_MODULE = "capi/onnxruntime_pybind11_state.*"
_LINUX_PROVIDER = "capi/libonnxruntime_providers_cuda.so"
_WINDOWS_PROVIDER = "capi/onnxruntime_providers_cuda.dll"
_TOOLKIT_LIBRARY = r"(lib)?(cu(?!da\.)|nvrtc)"  # any of NVIDIA's but the driver


def read_build(package: InstalledPackage) -> Build:
    """Read its version and which provider it has; for the CUDA provider, what that was built against."""
    module = package.find_binary(_MODULE)
    version = parse_assignment(package.read_file("__init__.py").text, "__version__")
    build = reading.read_base_build(package, version, module)
    build = reading.mark_if_binary_missing(build, package, module, "capi/onnxruntime_pybind11_state module")
    build = replace(build, numpy_abi=reading.read_numpy_abi(package, module))

    info = package.read_file("capi/build_and_package_info.py")
    provider = package.find_binary(_LINUX_PROVIDER, _WINDOWS_PROVIDER)
    last_word = (parse_assignment(info.text, "package_name") or build.distribution).rpartition("-")[2]
    # A CPU wheel installed over a GPU one leaves the provider behind, so the provider alone proves nothing.
    is_cpu_wheel = last_word == "onnxruntime" and package.distribution is not None and not package.conda_build
    if provider and not is_cpu_wheel:
        return _add_cuda_facts(build, package, provider, info)
    source = info.source or f"the {build.distribution} distribution"
    if last_word == "gpu":  # it has lost its provider, which the load plan will show
        return replace(build, accelerator=known("cuda", source))
    return reading.mark_without_cuda(build, FRAMEWORKS[package.name].name_endings.get(last_word, "cpu"), source)


def _add_cuda_facts(build: Build, package: InstalledPackage, provider: str, info: FileText) -> Build:
    """Return the build with its CUDA, cuDNN and kernels. `provider` is the path of the CUDA provider's library."""
    stated_cuda = parse_stated_version(parse_assignment(info.text, "cuda_version"), parts=2)
    return replace(
        build,
        accelerator=known("cuda", package.format_path(provider)),
        cuda=first_known(
            lambda: fact_or_unknown(stated_cuda, info.source),
            lambda: reading.parse_conda_cuda(package.distribution),
            lambda: reading.read_linked_cuda(package, provider),
        ),
        cudnn=first_known(
            lambda: reading.read_linked_cudnn(package, provider),
            lambda: _parse_required_cudnn_major(package),
        ),
        kernels=reading.read_kernels(package, provider),
    )


def _parse_required_cudnn_major(package: InstalledPackage) -> Fact[str]:
    """Return the major of the cuDNN wheel that it requires. Any release of that major will do."""
    required = reading.parse_required_cudnn(package.distribution, "~=")
    return fact_or_unknown(parse_stated_version(required.value, parts=1), required.source)


def make_load_plan(package: InstalledPackage, build: Build) -> LoadPlan:
    """Return the load of its module, and of the CUDA provider as a session would load it."""
    site = package.site
    steps: list[LoadStep] = [*make_loads(package.find_binary(_MODULE))]
    if build.accelerator.value != "cuda":
        return LoadPlan(tuple(steps))
    provider = package.find_binary(_LINUX_PROVIDER, _WINDOWS_PROVIDER)
    if provider is None:
        lost = package.make_path(_WINDOWS_PROVIDER if site.is_windows else _LINUX_PROVIDER)
        return LoadPlan((*steps, Load(lost, "gpu", lost_from=build.distribution)))

    linked = [name for name in site.files.read_linked_names(provider) if re.match(_TOOLKIT_LIBRARY, name)]
    # The newest releases open cuDNN themselves, and only the operators that use it fail without it.
    opened = []
    cudnn_major = parse_stated_version(build.cudnn.value, parts=1)
    if cudnn_major and site.make_cudnn_name(cudnn_major) not in linked:
        opened.append(site.make_cudnn_name(cudnn_major))
    steps += _find_preloads(package, [*linked, *opened])
    steps += make_loads(package.find_binary("capi/*onnxruntime_providers_shared.*"), provider, need="gpu")
    steps += [Open((name,), provider, "optional") for name in opened]
    # The provider is loaded by native code, for which Windows still searches PATH.
    path_prefix = (package.make_path("capi"),) if site.is_windows else ()
    return LoadPlan(tuple(steps), path_prefix=path_prefix)


def _find_preloads(package: InstalledPackage, names: list[str]) -> list[Preload]:
    """Return the wheels' copies of these libraries, if the program has a way to load them before the provider.

    The provider cannot reach the wheels by itself. No file can tell whether the program does it, hence the note.
    """
    site = package.site
    ways = _list_ways_to_preload(package)
    if not ways:
        return []
    note = f"found only if the program {' or '.join(ways)} before it opens a session"
    folders = ("torch/lib", "nvidia/*/bin", "nvidia/*/bin/*") if site.is_windows else ("nvidia/*/lib", "torch/lib")
    preloads = []
    for name in dict.fromkeys(names):
        path = site.find_first(*(f"{folder}/{name}" for folder in folders))
        if path and os.path.isfile(path):
            preloads.append(Preload(path, note=note))
    return preloads


def _list_ways_to_preload(package: InstalledPackage) -> list[str]:
    """Say what a program could do in this environment to load NVIDIA's libraries from wheels."""
    ways = []
    if "def preload_dlls" in package.read_file("__init__.py").text:
        ways.append("calls onnxruntime.preload_dlls()")
    torch = package.site.find_package("torch")
    if torch and package.site.find_in_folder(torch, "lib/*torch_cuda.*"):
        ways.append("imports torch")
    return ways
