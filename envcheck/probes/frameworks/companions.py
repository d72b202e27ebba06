"""Read the compiled packages that are built on a framework, or on CUDA alone.

A package with a row in the matrices is read by that row. Any other is read from a binary that links to a framework.
"""

import os
import re

from msgspec import Struct
from msgspec.structs import replace

from envcheck.catalog.frameworks import FRAMEWORKS
from envcheck.catalog.matrices.registry_rows import Extension, LibraryPackage
from envcheck.host import peek
from envcheck.model.facts import UNKNOWN, Fact, known
from envcheck.model.packages import Build, Kernels
from envcheck.probes.frameworks import reading
from envcheck.probes.frameworks.installed import InstalledPackage
from envcheck.probes.frameworks.plan import Load, LoadPlan, make_loads
from envcheck.probes.frameworks.reading import first_known
from envcheck.probes.frameworks.source_text import (
    parse_assignment,
    parse_stated_version,
)


class BuildAndPlan(Struct, frozen=True):
    """What a package's files say, and how it loads."""

    build: Build
    plan: LoadPlan = LoadPlan()


def read_listed(package: InstalledPackage, row: Extension, framework: Build | None) -> BuildAndPlan:
    """Read a package by its row. `framework` is the installed build of the framework that the row names."""
    site = package.site
    binary = site.find_binary(os.path.dirname(package.folder), *row.binaries)
    found = _read_binary(package, binary, row.framework, row)
    build = found.build
    if binary is None and package.distribution and (lost := site.find_lost_binary(package.name, *row.binaries)):
        build = reading.mark_if_binary_missing(build, package, None, os.path.basename(lost.path))
    if row.required_module and framework and framework.accelerator.value == "cuda":
        build = reading.mark_if_binary_missing(build, package, binary, row.required_module)
    if row.built_for_file and row.built_for_pattern and binary:
        build = replace(build, needs_packages=_read_required_framework(package, row))
    return BuildAndPlan(build, found.plan)


def read_unlisted(package: InstalledPackage, binary: str, framework: str) -> BuildAndPlan:
    """Read a package that has no row, from one of its binaries that links to this framework."""
    return _read_binary(package, binary, framework, None)


def read_library_package(package: InstalledPackage, row: LibraryPackage) -> BuildAndPlan:
    """Read a package, such as tensorrt-cu12-libs, that holds only libraries for the CUDA in its name."""
    library = package.site.find_binary(os.path.dirname(package.folder), *row.binaries)
    build = reading.read_base_build(package, module=library)
    cuda = reading.parse_distribution_cuda(build)
    build = replace(build, accelerator=known("cuda", cuda.source), cuda=cuda)
    return BuildAndPlan(build, LoadPlan(make_loads(library)))


def _read_binary(package: InstalledPackage, binary: str | None, framework: str, row: Extension | None) -> BuildAndPlan:
    """Read a package's version and what its main binary was built for. A damaged binary is left to the loader."""
    version_file = package.read_file("version.py")
    # In an unknown package, a file of that name may be about anything.
    version = parse_assignment(version_file.text, "__version__") if row else None
    build = replace(reading.read_base_build(package, version, binary), framework=framework)
    if binary is None or not package.site.files.is_intact_binary(binary):
        return BuildAndPlan(build, LoadPlan(make_loads(binary)))
    if framework:
        build = replace(
            build,
            numpy_abi=reading.read_numpy_abi(package, binary),
            cxx11_abi=reading.read_cxx11_abi(package, binary),
        )
    build = _add_accelerator_facts(build, package, binary, row, version_file.source or "its version")
    # Python itself adds the folder of a module on Windows, and these packages add their own.
    dll_directories = (os.path.dirname(binary),) if package.site.is_windows else ()
    return BuildAndPlan(build, LoadPlan((Load(binary),), dll_directories=dll_directories))


def _add_accelerator_facts(
    build: Build, package: InstalledPackage, binary: str, row: Extension | None, version_source: str
) -> Build:
    """Add the accelerator that a binary's links and kernels show, and for CUDA its version and the kernels."""
    source = package.format_path(binary)
    links = " ".join(package.site.files.read_linked_names(binary)).lower()
    if "torch_hip" in links or "amdhip" in links:
        return replace(build, accelerator=known("rocm", source))
    if not build.framework:
        return build
    kernels = reading.read_kernels(package, binary)
    if not (kernels.value or "cudart" in links or "_cuda." in links):
        is_cpu_build = row is not None and not row.compiles_on_use
        return replace(build, accelerator=known("cpu", f"{source}, which uses no CUDA")) if is_cpu_build else build
    needs_kernels = row.needs_kernels if row else _is_compiled_locally(package, kernels)
    cuda = first_known(
        lambda: reading.parse_labelled_cuda(build.version.partition("+")[2], version_source),
        lambda: reading.parse_conda_cuda(package.distribution),
        lambda: reading.read_linked_cuda(package, binary),
    )
    return replace(build, accelerator=known("cuda", source), cuda=cuda, kernels=kernels if needs_kernels else UNKNOWN)


def _is_compiled_locally(package: InstalledPackage, kernels: Fact[Kernels]) -> bool:
    """Tell whether a package was compiled by its user, and so has kernels only for the GPU that the compiler saw.

    A published wheel, or one with targets such as "90a", may serve only some GPUs on purpose.
    """
    distribution = package.distribution
    if distribution is None or kernels.value is None:
        return False
    wheel = peek.read_text(os.path.join(distribution.folder, distribution.metadata, "WHEEL"))
    return "-linux_" in wheel and all(target.isdigit() for target in kernels.value.sass)


def _read_required_framework(package: InstalledPackage, row: Extension) -> tuple[str, ...]:
    """Return a requirement such as "torch==2.5.*" for the release that the row's `built_for_file` names."""
    found = re.search(row.built_for_pattern, package.read_file(row.built_for_file).text)
    release = parse_stated_version(found[1], parts=2) if found else None
    return (f"{row.framework}=={release}.*",) if release else ()


def find_linked_framework(linked_names: tuple[str, ...]) -> str:
    """Return the framework whose libraries are among those that a binary links to, or ""."""
    stems = {name.lower().removeprefix("lib").partition(".")[0] for name in linked_names}
    for name, framework in FRAMEWORKS.items():
        if stems.intersection(framework.links):
            return name
    return ""
