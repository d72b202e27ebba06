"""List what a machine has, as labelled rows. Facts that are unknown are left out."""

from collections import Counter
from collections.abc import Iterator, Sequence

from envcheck.catalog.frameworks import get_title
from envcheck.catalog.hostlist import format_ranges
from envcheck.catalog.loaded_libraries import find_loaded_copy
from envcheck.catalog.wording import OS_NAMES, describe_accelerator, format_count
from envcheck.model.environment import Environment
from envcheck.model.machine import UNKNOWN_JETSON_RELEASE, Driver, Gpu, Machine, System
from envcheck.model.packages import Build, Packages
from envcheck.model.report import LOCAL, UNNAMED_TARGET, Report
from envcheck.model.sizes import GIB, format_size
from envcheck.model.snapshot import Snapshot
from envcheck.model.versions import is_prefix_equal
from envcheck.reports.layout import TableRow
from envcheck.reports.observed import list_observation_rows
from envcheck.reports.style import clip_text
from envcheck.reports.wording import format_if_present, join_present

TitledTable = tuple[str, list[TableRow]]

_MOST_GPUS_APART = 4  # of more than these, equal ones share a row
_MOST_GPU_ROWS = 8
_LONGEST_GPU_LABEL = 18
_DRIVER_FAILURES = {"hang": "does not answer", "crash": "crashes", "error": "fails to start"}


def list_tables(report: Report, verbose: bool = False) -> list[TitledTable]:
    """Return a table for each machine, with a title if there are several. Targets with the same packages share one."""
    snapshots = report.snapshots
    if len(snapshots) == 1:
        return [("", _list_rows(snapshot, verbose, name)) for name, snapshot in snapshots.items()]
    software = {(*_list_python_rows(each.packages), *_list_build_rows(each.packages)) for each in snapshots.values()}
    are_targets = all(snapshot.machine.is_target for snapshot in snapshots.values())
    if are_targets and len(software) == 1 and not verbose:
        targets = [_make_target_row(name, snapshot.machine) for name, snapshot in snapshots.items()]
        return [("", [*software.pop(), *targets])]
    return [(name, _list_rows(snapshot, verbose)) for name, snapshot in snapshots.items()]


def describe_built_for(build: Build) -> str:
    """Return "built for CUDA 12.4 and cuDNN 9.1.0", or "" if nothing of the kind is known."""
    accelerator = build.accelerator.value
    if accelerator == "cpu":
        return "built for the CPU only"
    if accelerator not in (None, "cuda"):
        return f"built for {describe_accelerator(accelerator)}"
    parts = []
    if accelerator or build.cuda.value:
        parts.append(join_present("CUDA", build.cuda.value, by=" "))
    if build.cudnn.value:
        parts.append(f"cuDNN {build.cudnn.value}")
    return format_if_present("built for {}", " and ".join(parts))


def describe_gpu_models(gpus: Sequence[Gpu]) -> str:
    """Return "2 x Tesla T4, Tesla V100"."""
    models = [gpu.name.value or _describe_capability(gpu) or "unknown GPU" for gpu in gpus]
    return ", ".join(_format_multiple(number, model) for model, number in sorted(Counter(models).items()))


def _list_rows(snapshot: Snapshot, verbose: bool, name: str = LOCAL) -> list[TableRow]:
    """Return the rows of one machine's table, without the empty ones. `name` is shown only for a target."""
    machine = snapshot.machine
    rows = [
        *_list_python_rows(snapshot.packages),
        TableRow("Image", snapshot.container.base.reference if snapshot.container else ""),
        TableRow("Target", name if machine.is_target and name not in (LOCAL, UNNAMED_TARGET) else ""),
        TableRow("System", _describe_system(machine.system)),
        TableRow("Driver", _describe_driver(machine.driver)),
        *_list_gpu_rows(machine, verbose),
        TableRow("Toolkit", _describe_toolkit(snapshot.environment)),
        *_list_build_rows(snapshot.packages),
        *list_observation_rows(snapshot.observations),
    ]
    return [row for row in rows if row.text]


def _list_python_rows(packages: Packages) -> Iterator[TableRow]:
    if python := packages.interpreter.value:
        reason = format_if_present("({})", python.reason)
        yield TableRow("Python", join_present(python.version, python.path, reason, by=" "))
    if packages.lock:
        yield TableRow("Pins", f"{packages.lock} {packages.choice}".strip())


def _list_build_rows(packages: Packages) -> Iterator[TableRow]:
    for build in packages.builds:
        text = join_present(build.version, describe_built_for(build), _describe_loaded_cudnn(build))
        yield TableRow(get_title(build.name), text)
    if packages.extensions:
        yield TableRow("Add-ons", ", ".join(f"{build.distribution} {build.version}" for build in packages.extensions))
    shown = {build.distribution for build in (*packages.builds, *packages.extensions)}
    stack = packages.stack.value.packages if packages.stack.value else ()
    if titles := [package.title for package in stack if package.main and package.name not in shown]:
        yield TableRow("Stack", ", ".join(titles))


def _make_target_row(name: str, machine: Machine) -> TableRow:
    """Describe a whole machine in one row."""
    gpus = describe_gpu_models(machine.gpus.value or ())
    driver = format_if_present("driver {}", machine.driver.version.value)
    facts = join_present(gpus, driver, _describe_system(machine.system), by="; ")
    return TableRow("Target", facts if name == UNNAMED_TARGET else join_present(name, facts, by=": "))


def _describe_loaded_cudnn(build: Build) -> str:
    """Return "loads cuDNN 9.0.0", or "" if that is unknown or is the version that the build was made for."""
    copy = find_loaded_copy(build)
    loaded = copy.version.value if copy else None
    built_for = build.cudnn.value
    if not loaded or (built_for and is_prefix_equal(loaded, built_for)):
        return ""
    return f"loads cuDNN {loaded}"


def _describe_system(system: System) -> str:
    """Describe the system in one line. The RAM is the smaller of the machine's and its limit."""
    os = system.os.value or ""
    memory_sizes = [size for size in (system.ram.value, system.ram_limit.value) if size]
    jetson = system.jetson.value
    return join_present(
        system.name.value or OS_NAMES.get(os, os),
        (system.arch.value or "").replace("_", "-"),
        format_if_present("glibc {}", system.glibc.value),
        f"{format_size(min(memory_sizes))} RAM" if memory_sizes else "",
        "Jetson" if jetson == UNKNOWN_JETSON_RELEASE else format_if_present("Jetson Linux {}", jetson),
        format_if_present("WSL {}", system.wsl.value),
        format_if_present("container ({})", system.container.value),
    )


def _describe_driver(driver: Driver) -> str:
    """Return the driver's versions; or if none is known, why not."""
    parts = [describe_driver_version(driver), format_if_present("for CUDA up to {}", driver.cuda_level.value)]
    if driver.forward_compatible:
        parts.append("through forward compatibility")
    if any(parts):
        return join_present(*parts)
    for answer in (driver.nvml, driver.cuda):
        if answer.outcome in _DRIVER_FAILURES:
            return _DRIVER_FAILURES[answer.outcome]
    if driver.version.absent or driver.nvml.outcome == "not-found":
        return "no NVIDIA driver"
    return ""


def describe_driver_version(driver: Driver) -> str:
    """Return the driver's version, and that of its kernel module where it is another. Return "" if neither is known."""
    version = driver.version.value
    module = driver.kernel_module.value
    if module and module != version:
        return join_present(version, f"kernel module {module}")
    return version or ""


def _describe_toolkit(environment: Environment) -> str:
    toolkit = environment.toolkit.value
    if not toolkit:
        return ""
    text = join_present("CUDA", toolkit.version, format_if_present("in {}", toolkit.root), by=" ")
    compiler = environment.compiler.value
    return f"{text}, {compiler.kind} {compiler.version}" if compiler else text


def _list_gpu_rows(machine: Machine, verbose: bool) -> list[TableRow]:
    """Return a row for each GPU. Of many, unless `verbose`, equal ones share a row and the last may be left out."""
    gpus = machine.gpus.value
    if not gpus:
        return [] if machine.gpus.unknown else [TableRow("GPU", "no NVIDIA GPU found")]
    are_listed_apart = verbose or len(gpus) <= _MOST_GPUS_APART
    groups = [[gpu] for gpu in gpus] if are_listed_apart else _group_equal_gpus(gpus)
    rows = [_make_gpu_row(group, machine.is_target) for group in groups]
    if len(rows) > _MOST_GPU_ROWS and not verbose:
        shown = _MOST_GPU_ROWS - 1
        left_out = sum(len(group) for group in groups[shown:])
        rows = [*rows[:shown], TableRow("", f"and {format_count(left_out, 'more GPU')} (-v lists them)")]
    if (machine.gpu_count.value or 0) > len(gpus):
        rows.append(TableRow("", f"{machine.gpu_count.value} GPUs in all"))
    return rows


def _group_equal_gpus(gpus: Sequence[Gpu]) -> list[list[Gpu]]:
    groups: dict[object, list[Gpu]] = {}
    for gpu in gpus:
        key = (_describe_gpu(gpu), gpu.memory.value, _classify_memory_use(gpu))
        groups.setdefault(key, []).append(gpu)
    return list(groups.values())


def _classify_memory_use(gpu: Gpu) -> str:
    """Return a rough class for how full a GPU is, so that GPUs which differ a little can share a row."""
    if not gpu.memory.value or gpu.memory_free.value is None:
        return "unknown"
    used = 1 - gpu.memory_free.value / gpu.memory.value
    if used >= 0.9:
        return "nearly full"
    return "in use" if used >= 0.1 else "idle"


def _make_gpu_row(group: list[Gpu], is_target: bool) -> TableRow:
    """Make one row for equal GPUs. Its bar shows the fullest. A target's GPUs have no numbers."""
    label = "GPU"
    if not is_target:
        label = clip_text(f"GPU {format_ranges(str(gpu.index) for gpu in group)}", _LONGEST_GPU_LABEL)
    text = _format_multiple(len(group), _describe_gpu(group[0]))
    total = group[0].memory.value
    if not total:
        return TableRow(label, text)
    free = [gpu.memory_free.value for gpu in group if gpu.memory_free.value is not None]
    if not free:
        return TableRow(label, f"{text}, {format_size(total)}")
    least = f"{min(free) / GIB:.1f}"
    most = f"{max(free) / GIB:.1f}"
    amount = least if least == most else f"{least} to {most}"
    return TableRow(label, text, used=1 - min(free) / total, memory=f"{amount} of {total / GIB:.1f} GiB free")


def _describe_gpu(gpu: Gpu) -> str:
    """Return a GPU's model, and whatever is unusual about its state."""
    parts = [gpu.name.value, _describe_capability(gpu)]
    if gpu.nvml_error is not None:
        parts.append(f"NVML error {gpu.nvml_error}")
    if gpu.mig_slices.value is not None:
        several = len(gpu.visible_slices) > 1
        parts.append(f"MIG, the first of {len(gpu.visible_slices)} visible slices" if several else "MIG")
    if gpu.unified_memory:
        parts.append("unified memory")
    if gpu.compute_mode.value not in (None, "default"):
        parts.append(f"{gpu.compute_mode.value} mode")
    if gpu.ordinal.absent:
        parts.append("not visible")
    return join_present(*parts) or "unknown model"


def _describe_capability(gpu: Gpu) -> str:
    return format_if_present("capability {}", gpu.capability.value)


def _format_multiple(number: int, text: str) -> str:
    return f"{number} x {text}" if number > 1 else text
