"""Read the facts that every package states in the same way: in its metadata, or in its binaries."""

import os
import re
from collections.abc import Callable, Iterable
from typing import TypeVar

from msgspec.structs import replace

from envcheck.binaries import Binary, fatbin
from envcheck.catalog import nvidia
from envcheck.catalog.cuda import find_line
from envcheck.catalog.frameworks import FRAMEWORKS
from envcheck.catalog.labels import parse_cuda_digits, parse_label
from envcheck.model.facts import UNKNOWN, Fact, absent, known
from envcheck.model.packages import Build, Distribution, Kernels, parse_requirement_name
from envcheck.model.versions import parse_version
from envcheck.probes import conda_meta
from envcheck.probes.frameworks.installed import InstalledPackage
from envcheck.probes.frameworks.source_text import parse_stated_version

T = TypeVar("T")

_REQUIRES_NUMPY_2 = r"numpy\W*(<[\d.]+,)?>=[2-9][^;]*$"
_CXX11_STRING_SYMBOLS = ("_ZNSt7__cxx1112basic_string", "_ZNKSt7__cxx1112basic_string")
_OLD_STRING_SYMBOLS = ("_ZNSs", "_ZNKSs")


def fact_or_unknown(value: T | None, source: str) -> Fact[T]:
    """Make a fact of a value, or an unknown one of None."""
    return UNKNOWN if value is None else known(value, source)


def first_known(*readers: Callable[[], Fact[T]]) -> Fact[T]:
    """Return the first fact that is not unknown. The readers after it, which may be slow, are not run."""
    for read in readers:
        fact = read()
        if not fact.unknown:
            return fact
    return UNKNOWN


def read_base_build(
    package: InstalledPackage,
    version: str | None = None,
    module: str | None = None,
    libraries: Iterable[str | None] = (),
) -> Build:
    """Return a build with the facts that all builds share.

    `version` is what its own files state, `module` the binary that Python imports, and `libraries` its other binaries.
    """
    distribution = package.distribution
    if not (version and parse_version(version)):
        version = distribution.version if distribution else ""
    return Build(
        name=package.name,
        distribution=distribution.name if distribution else package.name,
        version=version,
        folder=package.folder,
        python=_read_python_specifier(package, module),
        glibc=_read_oldest_glibc(package, [path for path in (module, *libraries) if path]),
    )


def _read_python_specifier(package: InstalledPackage, module: str | None) -> Fact[str]:
    """Return the Python in a module's name if it is not this interpreter's, and otherwise Requires-Python."""
    tag = re.search(r"\.(?:cpython-|cp)(\d)(\d+)", os.path.basename(module or ""))
    running = parse_version(package.site.interpreter.version)[:2]
    if tag and running != (int(tag[1]), int(tag[2])):
        return known(f"=={tag[1]}.{tag[2]}.*", package.format_path(module))
    if package.distribution and package.distribution.requires_python:
        return known(package.distribution.requires_python, "Requires-Python")
    return UNKNOWN


def _read_oldest_glibc(package: InstalledPackage, paths: list[str]) -> Fact[str]:
    """Return the oldest glibc that these binaries run on: the newest version that any of them asks for."""
    if package.site.os != "linux":
        return UNKNOWN
    needs = []
    for path in paths:
        versions = package.site.files.query_binary(path, _list_glibc_needs) or ()
        needs += [(parse_version(version), path) for version in versions]
    if not needs:
        return UNKNOWN
    newest, path = max(needs)
    return known(".".join(map(str, newest)), package.format_path(path))


def _list_glibc_needs(binary: Binary) -> list[str]:
    versions = (version for of_library in binary.version_needs.values() for version in of_library)
    return [version for version in versions if version.startswith("GLIBC_2")]


def mark_if_binary_missing(build: Build, package: InstalledPackage, binary: str | None, what: str) -> Build:
    """Mark a build as incomplete if a binary that it needs was not found. macOS's layouts are not known."""
    if binary is not None or package.site.os == "macos":
        return build
    return replace(build, damage=f"lacks its compiled code: {package.folder} has no {what}", damage_kind="incomplete")


def mark_without_cuda(build: Build, accelerator: str, source: str) -> Build:
    """Give a build an accelerator other than CUDA, and mark CUDA, cuDNN and kernels as absent."""
    none = absent(source)
    return replace(build, accelerator=known(accelerator, source), cuda=none, cudnn=none, kernels=none)


def find_plugin_accelerator(package: InstalledPackage) -> tuple[str, str] | None:
    """Return the accelerator that an installed plugin gives a framework's CPU build, and the source of that fact."""
    for distribution, accelerator in FRAMEWORKS[package.name].plugins.items():
        if package.site.get_distribution(distribution):
            return accelerator, f"the {distribution} distribution"
    return None


def read_kernels(package: InstalledPackage, path: str | None) -> Fact[Kernels]:
    """Read the GPU targets that a binary has code for."""
    kernels = package.site.files.query_binary(path, fatbin.read_kernels)
    return fact_or_unknown(kernels, f"the fatbins of {package.format_path(path)}")


def sort_targets(targets: Iterable[str]) -> tuple[str, ...]:
    """Return GPU targets such as "90a" and "120", oldest first and each once."""
    return tuple(sorted(set(targets), key=lambda target: (parse_version(target), target)))


def parse_targets(text: str, kind: str) -> tuple[str, ...]:
    """Return the GPU targets that nvcc's options name after `sm_` or `compute_`, whichever `kind` says."""
    return sort_targets(re.findall(rf"\b{kind}_(\d+[af]?)", text))


def read_numpy_abi(package: InstalledPackage, path: str | None) -> Fact[int]:
    """Return which NumPy's headers gave a binary its `import_array()`. That matters only under NumPy 2."""
    numpy = package.site.get_distribution("numpy")
    if path is None or numpy is None or parse_version(numpy.version) < (2,):
        return UNKNOWN
    if requires_numpy_2(_get_requirements(package.distribution)):
        return known(2, "Requires-Dist")
    source = package.format_path(path)
    return package.site.files.query_binary(path, lambda binary: search_numpy_abi(binary, source)) or UNKNOWN


def requires_numpy_2(requirements: Iterable[str]) -> bool:
    return any(re.match(_REQUIRES_NUMPY_2, line) for line in requirements)


def search_numpy_abi(binary: Binary, source: str) -> Fact[int]:
    """Tell by the messages of `import_array()` which NumPy's headers a binary was compiled with."""
    # A bare "numpy._core" would not do: pybind11 names that whichever headers the module itself used.
    if binary.contains(b"numpy._core._multiarray_umath", ".rodata"):
        return known(2, source)
    if binary.contains(b"_ARRAY_API is not PyCapsule object", ".rodata"):
        return known(1, source)
    return absent(f"{source} does not call import_array()")


def read_cxx11_abi(package: InstalledPackage, path: str | None) -> Fact[bool]:
    """Return whether a Linux binary was compiled for libstdc++'s C++11 layout of strings, or for the older one."""
    if package.site.os != "linux":
        return UNKNOWN
    return fact_or_unknown(package.site.files.query_binary(path, _uses_cxx11_strings), package.format_path(path))


def _uses_cxx11_strings(binary: Binary) -> bool | None:
    if any(binary.read_imports(_CXX11_STRING_SYMBOLS)):
        return True
    if any(binary.read_imports(_OLD_STRING_SYMBOLS)):
        return False
    return None


def read_protobuf_limit(package: InstalledPackage, generated_module: str) -> tuple[str, ...]:
    """Return "protobuf<4" if an old protoc wrote a module. protobuf 4 refuses those, unless it runs as pure Python."""
    site = package.site
    if not site.get_distribution("protobuf") or site.get_variable("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION") == "python":
        return ()
    is_old = "_descriptor.FieldDescriptor(" in package.read_file(generated_module).text
    return ("protobuf<4",) if is_old else ()


def read_linked_cuda(package: InstalledPackage, path: str | None) -> Fact[str]:
    """Return the CUDA in the name of the runtime that a binary links to. Since CUDA 11 that gives only the major."""
    for name in package.site.files.read_linked_names(path):
        if found := re.fullmatch(r"libcudart[-.\w]*?\.so\.([\d.]+)|cudart64_(\d+)\.dll", name, re.IGNORECASE):
            version = found[1] or parse_cuda_digits(found[2])
            line = find_line(version, package.site.matrices)
            return known(line, f"{package.format_path(path)}, which links to {name}")
    return UNKNOWN


def read_linked_cudnn(package: InstalledPackage, path: str | None) -> Fact[str]:
    """Return the major version in the name of the cuDNN that a binary links to."""
    for name in package.site.files.read_linked_names(path):
        if found := re.fullmatch(r"libcudnn\.so\.(\d+)|cudnn64_(\d+)\.dll", name, re.IGNORECASE):
            return known(found[1] or found[2], f"{package.format_path(path)}, which links to {name}")
    return UNKNOWN


def parse_labelled_cuda(label: str, source: str) -> Fact[str]:
    """Return the CUDA that a label names: "cu124", "cupy-cuda12x", "py3.10_cuda12.1_0"."""
    return fact_or_unknown(parse_label(label).cuda, source)


def parse_distribution_cuda(build: Build) -> Fact[str]:
    """Return the CUDA that a build's distribution is named after."""
    return parse_labelled_cuda(build.distribution, f"the {build.distribution} distribution")


def parse_conda_cuda(distribution: Distribution | None) -> Fact[str]:
    """Return the CUDA in a conda package's build string."""
    if distribution is None:
        return UNKNOWN
    return parse_labelled_cuda(distribution.conda_build, f"conda build {distribution.conda_build}")


def read_conda_cudnn(package: InstalledPackage, distribution: Distribution | None) -> Fact[str]:
    """Return the cuDNN that a conda package was built against, which conda makes the floor of its dependency."""
    if distribution is None or not distribution.conda_build:
        return UNKNOWN
    interpreter = package.site.interpreter
    for prefix in dict.fromkeys((interpreter.prefix, interpreter.base_prefix)):
        for conda_package in conda_meta.list_packages(prefix):
            if conda_package.build == distribution.conda_build and (floor := _read_cudnn_floor(conda_package.record)):
                return known(floor, f"conda-meta/{os.path.basename(conda_package.record)}")
    return UNKNOWN


def _read_cudnn_floor(record: str) -> str | None:
    for dependency in conda_meta.read_dependencies(record):
        if found := re.match(r"(?:lib)?cudnn >=([0-9.]+)", dependency):
            return parse_stated_version(found[1])
    return None


def parse_required_cudnn(distribution: Distribution | None, operator: str) -> Fact[str]:
    """Return the version of the cuDNN wheel that Requires-Dist gives after an operator such as "=="."""
    for line in _get_requirements(distribution):
        requirement = line.partition(";")[0]
        if operator in requirement and nvidia.is_cudnn_wheel(parse_requirement_name(requirement)):
            version = parse_stated_version(requirement.partition(operator)[2], parts=4)
            return fact_or_unknown(version, "Requires-Dist")
    return UNKNOWN


def _get_requirements(distribution: Distribution | None) -> tuple[str, ...]:
    return distribution.requires if distribution else ()
