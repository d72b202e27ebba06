"""JAX: jaxlib runs on the CPU, and a plugin that fails to start is only logged."""

import os
import re

from msgspec.structs import replace

from envcheck.catalog.frameworks import FRAMEWORKS
from envcheck.host import peek
from envcheck.model.facts import UNKNOWN, Fact, known
from envcheck.model.packages import Build
from envcheck.model.versions import is_older
from envcheck.probes.frameworks import reading
from envcheck.probes.frameworks.installed import InstalledPackage, Site
from envcheck.probes.frameworks.plan import Load, LoadPlan, LoadStep, Open, Preload
from envcheck.probes.frameworks.reading import fact_or_unknown, first_known
from envcheck.probes.frameworks.source_text import parse_assignment, parse_stated_version

_PLATFORM_VARIABLES = ("JAX_PLATFORMS", "JAX_PLATFORM_NAME")
_REFUSES_NEWER_JAXLIB_SINCE = "0.3"


def read_build(package: InstalledPackage) -> Build:
    """Read its version, the jaxlib and plugin that it insists on, and what the plugin was built for."""
    site = package.site
    version_text = package.read_file("version.py").text
    jaxlib = site.find_package("jaxlib")
    module = _find_module(site)
    common_library = site.find_binary(jaxlib, "libjax_common.so", "jax_common.dll")
    build = reading.read_base_build(package, _parse_own_version(version_text), module, [common_library])
    build = replace(build, needs_packages=_list_start_up_requirements(site, build.version, version_text))
    if jaxlib:
        numpy_abi = reading.read_numpy_abi(package, common_library or module)
        build = replace(build, cpu_flags=_read_cpu_flags(package, jaxlib), numpy_abi=numpy_abi)
    elif not site.get_distribution("jaxlib"):
        return build

    backend = _find_cuda_backend(site)
    if backend is None:
        return _mark_other_accelerator(build, package)
    for name in _PLATFORM_VARIABLES:
        if (site.get_variable(name) or "").strip() == "cpu":
            return replace(reading.mark_without_cuda(build, "cpu", f"{name}=cpu"), gpu_variables={name: ""})
    return _add_cuda_facts(build, package, backend)


def _mark_other_accelerator(build: Build, package: InstalledPackage) -> Build:
    """Give a build without a CUDA plugin the accelerator of another plugin, or else the CPU."""
    for pattern, accelerator in FRAMEWORKS[package.name].plugin_files.items():
        if plugin := package.site.find_first(pattern):
            return reading.mark_without_cuda(build, accelerator, package.format_path(plugin))
    return reading.mark_without_cuda(build, "cpu", "jaxlib, which has no CUDA plugin beside it")


def _add_cuda_facts(build: Build, package: InstalledPackage, backend: str) -> Build:
    """Return the build with its CUDA, cuDNN and kernels. `backend` is the plugin's file, or an old jaxlib's module."""
    site = package.site
    major = _parse_plugin_major(backend)
    jaxlib = site.get_distribution("jaxlib")
    label = jaxlib.version.partition("+")[2] if jaxlib else ""
    return replace(
        build,
        accelerator=known("cuda", package.format_path(backend)),
        cuda=first_known(
            lambda: fact_or_unknown(major, package.format_path(backend)),
            lambda: reading.parse_labelled_cuda(label, "jaxlib's version"),
            lambda: reading.parse_conda_cuda(jaxlib),
        ),
        cudnn=first_known(
            lambda: reading.read_conda_cudnn(package, jaxlib),
            lambda: reading.parse_required_cudnn(site.get_distribution(f"jax-cuda{major}-plugin"), ">="),
            lambda: fact_or_unknown(_parse_labelled_cudnn(label), "jaxlib's version"),
        ),
        kernels=reading.read_kernels(package, backend),
    )


def _parse_own_version(text: str) -> str | None:
    """Return the version in version.py, whose variable has had three names."""
    for name in ("_release_version", "__version__", "_version"):
        if version := parse_assignment(text, name):
            return version
    return None


def _parse_labelled_cudnn(label: str) -> str | None:
    """Return "8.9" for the label "cuda12.cudnn89"."""
    found = re.search(r"cudnn(\d)(\d+)", label)
    return f"{found[1]}.{found[2]}" if found else None


def _find_module(site: Site) -> str | None:
    return site.find_binary(site.find_package("jaxlib"), "_jax.*", "xla_extension.*")


def _find_cuda_backend(site: Site) -> str | None:
    """Return the newest CUDA plugin, or the module of a jaxlib that has CUDA built in, as they had before plugins."""
    plugins = list(site.find_on_sys_path("jax_plugins/xla_cuda*/xla_cuda_plugin.so"))
    if plugins:
        return max(plugins, key=lambda path: _parse_plugin_major(path) or "")
    if site.find_binary(site.find_package("jaxlib"), "cuda/_linalg.*", "cuda/_cuda_linalg.*"):
        return _find_module(site)
    return None


def _parse_plugin_major(backend: str) -> str | None:
    """Return the CUDA major in the name of a plugin's folder, such as xla_cuda12."""
    folder_name = os.path.basename(os.path.dirname(backend))
    return parse_stated_version(folder_name.partition("xla_cuda")[2], parts=1)


def _list_start_up_requirements(site: Site, version: str, version_text: str) -> tuple[str, ...]:
    """Return what JAX checks as it starts: jaxlib is new enough but not newer than jax, and the plugin is its own."""
    jaxlib = site.get_distribution("jaxlib")
    if jaxlib is None and site.find_package("jaxlib"):
        return ()  # a source tree, whose version is not known
    jaxlib_range = _make_jaxlib_specifier(version, version_text)
    requirements = [f"jaxlib{jaxlib_range}"]
    jaxlib_version = parse_stated_version(jaxlib.version, parts=4) if jaxlib else None
    if jaxlib_version is None:
        return tuple(requirements)
    # Before jaxlib compared the two, JAX's own extra could install a plugin one patch ahead of it.
    compares_plugin = site.find_first("jaxlib/plugin_support.py") is not None
    plugin_range = f"=={jaxlib_version}.*" if compares_plugin else jaxlib_range
    for major in _list_plugin_majors(site):
        names = (f"jax-cuda{major}-plugin", f"jax-cuda{major}-pjrt")
        if any(map(site.get_distribution, names)):
            requirements += [name + plugin_range for name in names]
    return tuple(requirements)


def _make_jaxlib_specifier(version: str, version_text: str) -> str:
    """Return the releases of jaxlib that this JAX accepts, such as ">=0.4.30,<=0.4.31"."""
    oldest = parse_stated_version(parse_assignment(version_text, "_minimum_jaxlib_version"), parts=4)
    newest = parse_stated_version(version, parts=4)
    bounds = []
    if oldest:
        bounds.append(f">={oldest}")
    if newest and not is_older(newest, _REFUSES_NEWER_JAXLIB_SINCE):
        bounds.append(f"<={newest}")
    return ",".join(bounds)


def _list_plugin_majors(site: Site) -> list[str]:
    """Return the CUDA majors of the plugin that will start, and of every plugin that is listed as installed."""
    majors = set(re.findall(r"jax-cuda(\d+)-plugin", " ".join(site.distributions_by_name)))
    backend = _find_cuda_backend(site)
    if backend and (major := _parse_plugin_major(backend)):
        majors.add(major)
    return sorted(majors)


def _read_cpu_flags(package: InstalledPackage, jaxlib: str) -> Fact[tuple[str, ...]]:
    """Return AVX if jaxlib's own guard checks for it."""
    guard = package.site.find_binary(jaxlib, "cpu_feature_guard.*")
    checks_avx = package.site.files.query_binary(guard, lambda binary: binary.contains(b"AVX\0", ".rodata"))
    return known(("avx",), package.format_path(guard)) if checks_avx else UNKNOWN


def make_load_plan(package: InstalledPackage, build: Build) -> LoadPlan:
    """Return the load of jaxlib's module, and the start of the CUDA plugin."""
    site = package.site
    steps: list[LoadStep] = []
    if module := _find_module(site):
        steps.append(Load(module))
    elif lost := site.find_lost_binary("jaxlib", "jaxlib/_jax.", "jaxlib/xla_extension."):
        steps.append(lost)
    backend = _find_cuda_backend(site)
    if backend and build.accelerator.value == "cuda":
        steps += _list_cuda_steps(site, build, backend)
    return LoadPlan(tuple(steps))


def _list_cuda_steps(site: Site, build: Build, backend: str) -> list[LoadStep]:
    """Return what the plugin does as it starts: it preloads the wheels, loads, and asks libraries for versions."""
    major = _parse_plugin_major(backend)
    steps: list[LoadStep] = []
    versions_module = f"jax_cuda{major}_plugin/_versions."
    if not site.find_first(f"{versions_module}*"):
        lost = site.find_lost_binary(f"jax-cuda{major}-plugin", versions_module, need="gpu")
        if lost:
            steps.append(lost)
    start_up_code = peek.read_text(os.path.join(os.path.dirname(backend), "__init__.py"))
    steps += _find_preloads(site, start_up_code)
    steps.append(Load(backend, "gpu"))
    for component, need in FRAMEWORKS["jax"].opens.items():
        if name := site.find_library_name(component, build.cuda.value):
            steps.append(Open((name,), backend, need))
    if cudnn_major := parse_stated_version(build.cudnn.value, parts=1):
        steps.append(Open((site.make_cudnn_name(cudnn_major),), backend, "gpu"))
    if '"cuPTI"' in start_up_code:
        steps.append(Open((f"libcupti.so.{major}",), backend, "gpu"))
    return steps


def _find_preloads(site: Site, start_up_code: str) -> list[Preload]:
    """Return the wheels' files that the plugin names in calls such as `_load("cublas", ["libcublas.so.12"])`."""
    preloads = []
    for folder, quoted_names in re.findall(r'_load\("(\w+)", \[([^\]]*)\]', start_up_code):
        for name in re.findall(r'"([\w.]+)"', quoted_names):
            if path := site.find_first(f"nvidia/{folder}/lib/{name}"):
                preloads.append(Preload(path))
    return preloads
