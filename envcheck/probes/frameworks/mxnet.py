"""MXNet: one library that links to all of CUDA, and to the driver, so that any missing piece breaks the import."""

import os

from msgspec.structs import replace

from envcheck.model.facts import absent, known
from envcheck.model.packages import Build
from envcheck.probes.frameworks import reading
from envcheck.probes.frameworks.installed import InstalledPackage
from envcheck.probes.frameworks.plan import Load, LoadPlan, make_loads
from envcheck.probes.frameworks.source_text import parse_assignment


def read_build(package: InstalledPackage) -> Build:
    """Read its version, and its CUDA from its name or from what libmxnet links to."""
    library = _find_library(package)
    version = parse_assignment(package.read_file("libinfo.py").text, "__version__")
    build = reading.read_base_build(package, version, library)
    build = reading.mark_if_binary_missing(build, package, library, "libmxnet")
    build = replace(build, numpy_abi=absent("MXNet reaches its library through ctypes"))
    cuda = reading.parse_distribution_cuda(build)
    if cuda.unknown:
        cuda = reading.read_linked_cuda(package, library)
    if not cuda.unknown:
        return replace(
            build,
            accelerator=known("cuda", cuda.source),
            cuda=cuda,
            cudnn=reading.read_conda_cudnn(package, package.distribution),
            kernels=reading.read_kernels(package, library),
        )
    if package.site.files.is_intact_binary(library):
        return reading.mark_without_cuda(build, "cpu", f"{package.format_path(library)}, which uses no CUDA")
    return build


def make_load_plan(package: InstalledPackage, build: Build) -> LoadPlan:
    """Return the load of libmxnet, which brings in everything else."""
    library = _find_library(package)
    if library and package.site.is_windows:
        # It asks for the search order that has PATH in it, with its own folder in front.
        return LoadPlan((Load(library),), path_prefix=(os.path.dirname(library),))
    return LoadPlan(make_loads(library))


def _find_library(package: InstalledPackage) -> str | None:
    """Find libmxnet in the order of `mxnet.libinfo.find_lib_path`."""
    site = package.site
    chosen = site.get_variable("MXNET_LIBRARY_PATH")
    if chosen and os.path.isabs(chosen) and os.path.isfile(chosen):
        return chosen
    folders: list[str] = []
    if not site.is_windows:
        folders += filter(os.path.isabs, (site.get_variable("LD_LIBRARY_PATH") or "").split(":"))
    folders += [package.folder, package.make_path("../../lib"), package.make_path("../../build"), site.conda_libraries]
    for folder in folders:
        if library := site.find_binary(folder, "libmxnet.so", "libmxnet.dll"):
            return library
    return None
