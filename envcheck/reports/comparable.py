"""Flatten a snapshot into the facts that are worth comparing. UUIDs, process ids and job ids are not among them."""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import Any

from msgspec import Struct

from envcheck.catalog import frameworks
from envcheck.catalog.codes import Topic
from envcheck.catalog.loaded_libraries import find_loaded_copy
from envcheck.catalog.stack import list_main_packages
from envcheck.catalog.variables import NETWORK_VARIABLES
from envcheck.catalog.wording import format_count
from envcheck.model.distributed import JobResources
from envcheck.model.environment import Environment
from envcheck.model.facts import Fact
from envcheck.model.machine import Driver, Gpu, System
from envcheck.model.packages import Build, Packages
from envcheck.model.sizes import GIB, format_size
from envcheck.model.snapshot import Snapshot
from envcheck.reports.inventory import describe_built_for, describe_driver_version, describe_gpu_models
from envcheck.reports.wording import join_present


class Aspect(Struct, frozen=True):
    """One thing in which machines can differ."""

    label: str
    topic: Topic | None = None  # it may bear on the findings whose codes have this topic
    matters: bool = False  # the nodes of one job should agree on it
    subject: str = ""  # it may also bear on any finding about this package or variable
    if_absent: str | None = "none"  # its value on a machine that lacks it; None leaves such machines out


AspectValues = dict[Aspect, str | None]  # None: unknown

# The libraries on which the nodes of one job should agree.
_MAIN_LIBRARY_TITLES = {"cudnn": "cuDNN", "cudart": "CUDA runtime", "cublas": "cuBLAS", "nccl": "NCCL"}
_VARIABLES_OF_ONE_JOB = ("SLURM_JOB_ID", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "CUDA_MPS_PIPE_DIRECTORY")
_VARIABLES_BY_TOPIC: dict[Topic, tuple[str, ...]] = {
    "libraries": ("LD_LIBRARY_PATH", "LD_PRELOAD", "CUDA_PATH"),
    "packages": ("PYTHONPATH", "PYTHONHOME", "PYTHONNOUSERSITE", "PYTHONUSERBASE"),
    "toolkit": ("CUDA_HOME", "CUDA_ROOT", "CC", "CXX", "CUDAHOSTCXX", "CUDACXX", "NVCC_CCBIN"),
    "visibility": ("NVIDIA_DRIVER_CAPABILITIES",),
    "network": (*NETWORK_VARIABLES, "NCCL_IB_DISABLE"),
}
_PASSING_INTERFACES = ("veth", "cali", "lxc", "br-")


def _format_fact(fact: Fact[Any], format_value: Callable[[Any], str] = str) -> str | None:
    """Return a fact's value as text, "none" if it is absent, and None if it is unknown."""
    if fact.absent:
        return "none"
    return None if fact.value is None else format_value(fact.value)


def _format_rough_size(size: int) -> str:
    """Return a size to two digits, since equal machines report slightly different totals."""
    if size < GIB:
        return format_size(size)
    rounded = float(f"{size / GIB:.2g}")
    return f"{rounded:g} GiB"


def _join_distinct(values: Iterable[str | None]) -> str | None:
    known = {value for value in values if value}
    return ", ".join(sorted(known)) or None


def _count_gpus(answers: list[bool]) -> str | None:
    """Say for how many GPUs the answer is yes. Return None if there is no answer for any."""
    return format_count(sum(answers), "GPU") if answers else None


def _flatten_driver(driver: Driver) -> AspectValues:
    return {
        Aspect("driver", "driver", matters=True): describe_driver_version(driver) or _format_fact(driver.version),
        Aspect("driver's CUDA", "driver", matters=True): _format_fact(driver.cuda_level),
    }


def _flatten_gpus(fact: Fact[tuple[Gpu, ...]]) -> AspectValues:
    gpus = fact.value or ()
    sizes = [_format_fact(gpu.memory, _format_rough_size) for gpu in gpus]
    modes = [gpu.compute_mode.value for gpu in gpus]
    are_hidden = [gpu.ordinal.absent for gpu in gpus if not gpu.ordinal.unknown]
    have_mig = [not gpu.mig_slices.absent for gpu in gpus if not gpu.mig_slices.unknown]
    are_half_full = [_is_over_half_full(gpu) for gpu in gpus if not gpu.memory_free.unknown]
    return {
        Aspect("GPUs", "gpus", matters=True): describe_gpu_models(gpus) or _format_fact(fact, lambda _: "none"),
        Aspect("GPU memory", "memory", matters=True): _join_distinct(sizes),
        Aspect("hidden from CUDA", "visibility", matters=True): _count_gpus(are_hidden),
        Aspect("MIG on", "gpus", matters=True): _count_gpus(have_mig),
        Aspect("compute mode", "visibility", matters=True): _join_distinct(modes),
        Aspect("over half full", "memory"): _count_gpus(are_half_full),
    }


def _is_over_half_full(gpu: Gpu) -> bool:
    return 2 * (gpu.memory_free.value or 0) < (gpu.memory.value or 0)


def _flatten_system(system: System) -> AspectValues:
    return {
        Aspect("system", "system"): _format_fact(system.name) or _format_fact(system.os),
        Aspect("kernel"): _format_fact(system.kernel),
        Aspect("architecture", "system", matters=True): _format_fact(system.arch),
        Aspect("glibc", "glibc"): _format_fact(system.glibc),
        Aspect("libstdc++", "libstdcxx"): _format_fact(system.libstdcxx),
        Aspect("MSVC runtime", "msvc"): _format_fact(system.msvc_runtime),
        Aspect("CPU features", "cpu-features"): _format_fact(system.cpu_flags, " ".join),
        Aspect("RAM", "host"): _format_fact(system.ram, _format_rough_size),
        Aspect("RAM limit", "host"): _format_fact(system.ram_limit, _format_rough_size),
        Aspect("/dev/shm", "host"): _format_fact(system.shm, _format_rough_size),
        Aspect("container", "visibility"): _format_fact(system.container),
        Aspect("WSL", "system"): _format_fact(system.wsl),
    }


def _flatten_builds(packages: Packages) -> AspectValues:
    """Return the Python, and each framework's version with what it was built for and the libraries that it loads."""
    python = packages.interpreter.value
    values: AspectValues = {
        Aspect("Python", "python", matters=True): python.version if python else None,
        Aspect("interpreter"): python.path if python and python.path else None,
    }
    for build in packages.builds:
        aspect = Aspect(frameworks.get_title(build.name), "build", matters=True, if_absent="not installed")
        values[aspect] = join_present(build.version, describe_built_for(build))
        values |= _flatten_libraries(build)
    return values


def _flatten_libraries(build: Build) -> AspectValues:
    """Return the version and the origin of each NVIDIA library that a build loads."""
    values: AspectValues = {}
    for component in dict.fromkeys(library.component for library in build.libraries.value or ()):
        if component in ("", "driver"):
            continue
        label = f"{frameworks.get_title(build.name)}'s {_MAIN_LIBRARY_TITLES.get(component, component)}"
        topic = _choose_library_topic(component)
        version = Aspect(label, topic, matters=component in _MAIN_LIBRARY_TITLES, if_absent=None)
        copy = find_loaded_copy(build, component)
        if not copy:
            values[version] = "not found"
            continue
        values[version] = copy.version.value
        origin = Aspect(f"{label} from", topic, if_absent=None)
        values[origin] = "its package" if copy.distribution else copy.folder or copy.path
    return values


def _choose_library_topic(component: str) -> Topic:
    own_topics: dict[str, Topic] = {"cudnn": "cudnn", "msvc": "msvc"}
    return own_topics.get(component, "cuda-libraries")


def _flatten_distributions(packages: Packages, *, main: bool) -> AspectValues:
    """Return the versions of the stack's main packages, or of all others. `_flatten_builds` has the frameworks."""
    versions: dict[str, str] = {}
    for distribution in packages.distributions.value or ():
        versions.setdefault(distribution.name, distribution.version)  # the first of a name is the one imported
    names = versions.keys() - {build.distribution for build in packages.builds}
    names = names & list_main_packages() if main else names - list_main_packages()
    return {_make_package_aspect(name): versions[name] or None for name in sorted(names)}


@lru_cache(maxsize=8192)
def _make_package_aspect(name: str) -> Aspect:
    if frameworks.is_in_built_in_stack(name) or name in list_main_packages():
        return Aspect(name, "packages", matters=True, subject=name, if_absent="not installed")
    return Aspect(name, subject=name, if_absent="not installed")


def _flatten_environment(environment: Environment) -> AspectValues:
    """Return the toolkit, the compiler and the variables, except those of one job. UUIDs of GPUs become a count."""
    toolkit = _format_fact(environment.toolkit, lambda toolkit: toolkit.version or toolkit.root)
    compiler = _format_fact(environment.compiler, lambda compiler: f"{compiler.kind} {compiler.version}")
    values = {Aspect("CUDA toolkit", "toolkit"): toolkit, Aspect("compiler", "toolkit"): compiler}
    for name, value in (environment.variables.value or {}).items():
        if name in _VARIABLES_OF_ONE_JOB:
            continue
        if name.endswith("VISIBLE_DEVICES") and value.startswith(("GPU-", "MIG-")):
            value = format_count(len(value.split(",")), "UUID")
        aspect = Aspect(name, _choose_variable_topic(name), subject=name, if_absent="not set")
        values[aspect] = value or "(empty)"
    return values


@lru_cache(maxsize=1024)
def _choose_variable_topic(name: str) -> Topic | None:
    if name.endswith("VISIBLE_DEVICES"):
        return "visibility"
    for topic, names in _VARIABLES_BY_TOPIC.items():
        if name in names:
            return topic
    if any(name in framework.variables for framework in frameworks.FRAMEWORKS.values()):
        return "framework-settings"
    return None


def _flatten_resources(resources: JobResources | None) -> AspectValues:
    """Return the network, the limits and the full folders. Interfaces that come and go with containers are left out."""
    if resources is None:
        return {}
    usable = [each.name for each in resources.interfaces.value or () if each.has_address and each.is_running]
    interfaces = [name for name in usable if not name.startswith(_PASSING_INTERFACES)]
    active_ports = [f"{port.device}:{port.number}" for port in resources.infiniband.value or () if port.is_active]
    nearly_full = [folder.purpose for folder in resources.folders if folder.free < GIB or not folder.can_add_files]
    return {
        Aspect("interfaces", "network"): _format_fact(resources.interfaces, lambda _: " ".join(interfaces)),
        Aspect("active InfiniBand ports", "network", matters=True): _format_fact(
            resources.infiniband, lambda _: " ".join(active_ports) or "none"
        ),
        Aspect("limit on open files", "limits"): _format_fact(resources.open_files),
        Aspect("limit on locked memory", "limits"): _format_fact(resources.locked_memory, format_size),
        Aspect("under 1 GiB free for", "disk"): ", ".join(nearly_full) or "nothing",
    }


def _lists_every_package(packages: Packages) -> bool:
    return packages.has_files and packages.distributions.value is not None


def _lists_every_variable(environment: Environment) -> bool:
    return not environment.variables.unknown


class SnapshotPart(Struct, frozen=True):
    """A part of a snapshot that machines often share, and that is then flattened once."""

    select: Callable[[Snapshot], Any]
    flatten: Callable[[Any], AspectValues]
    is_complete: Callable[[Any], bool] = lambda _: True  # whether what it does not list is absent, not just unknown


PARTS = (
    SnapshotPart(lambda snapshot: snapshot.machine.driver, _flatten_driver),
    SnapshotPart(lambda snapshot: snapshot.machine.gpus, _flatten_gpus),
    SnapshotPart(lambda snapshot: snapshot.packages, _flatten_builds, _lists_every_package),
    SnapshotPart(lambda snapshot: snapshot.machine.system, _flatten_system),
    SnapshotPart(lambda snapshot: snapshot.resources, _flatten_resources, lambda resources: resources is not None),
    SnapshotPart(lambda snapshot: snapshot.environment, _flatten_environment, _lists_every_variable),
    SnapshotPart(lambda snapshot: snapshot.packages, partial(_flatten_distributions, main=True), _lists_every_package),
    SnapshotPart(lambda snapshot: snapshot.packages, partial(_flatten_distributions, main=False), _lists_every_package),
)
