"""The system, the driver, the GPUs and the toolkit, as far as a log shows them."""

import re
from typing import Any

from msgspec.structs import replace

from envcheck.catalog.matrices import Matrices
from envcheck.logs.allocation import parse_logged_size
from envcheck.logs.pasted_tables import SmiGpu
from envcheck.logs.scanning import Scan
from envcheck.logs.statements import Statement, Statements
from envcheck.model.environment import Environment, Toolkit
from envcheck.model.facts import UNKNOWN, Fact, known
from envcheck.model.machine import Answer, Driver, Gpu, GpuProcess, Machine, System
from envcheck.model.sizes import GIB
from envcheck.model.versions import parse_version, truncate_version

# The words in nvidia-smi's column. It prints "E. Process" or "E. Thread" for the exclusive modes.
_COMPUTE_MODES = {"default": "default", "e. ": "exclusive", "prohibited": "prohibited"}
_VECTOR_FLAGS = ("sse", "ssse", "avx", "fma", "f16c")
_SIZE_IN_NAME = re.compile(r"(?<!\d)(\d{1,3}) ?GB", re.IGNORECASE)


def build_machine(statements: Statements, *, with_usage: bool) -> Machine:
    """Return the machine. `with_usage`: believe that nvidia-smi shows the memory as the program found it."""
    gpus = _collect_gpus(statements, with_usage)
    return Machine(
        system=_build_system(statements),
        driver=_build_driver(statements),
        gpus=known(gpus, "the log") if gpus else UNKNOWN,
    )


def build_environment(statements: Statements) -> Environment:
    """Return the environment, of which a log shows only the toolkit's version."""
    version = statements.find_fact("toolkit")
    if not version.value:
        return Environment()
    toolkit = Toolkit(version=truncate_version(version.value), nvcc="nvcc")
    return Environment(toolkit=known(toolkit, version.source))


def _build_system(statements: Statements) -> System:
    """Return the system that the logs state. Of the CPU's flags, only the vector extensions are kept."""
    system = System(
        os=statements.find_fact("os"),
        name=statements.find_fact("system"),
        arch=statements.find_fact("arch"),
        glibc=statements.find_fact("glibc"),
    )
    flags = statements.find_fact("cpu_flags")
    if not flags.value:
        return system
    vector_flags = tuple(flag for flag in flags.value.split() if flag.startswith(_VECTOR_FLAGS))
    return replace(system, cpu_flags=known(vector_flags, flags.source))


def _build_driver(statements: Statements) -> Driver:
    return Driver(
        version=statements.find_fact("driver"),
        kernel_module=statements.find_fact("kernel_module"),
        cuda_level=statements.find_fact("driver_cuda"),
        forward_compatible="forward-compatible" in statements.tags or _has_run_newer_cuda(statements),
        cuda=Answer("ok") if "gpu-worked" in statements.tags else Answer(),
    )


def _has_run_newer_cuda(statements: Statements) -> bool:
    """Tell whether CUDA of a later major than the driver's has started, which only a compatibility library allows."""
    driver = statements.find_fact("driver").value
    build_cuda = statements.find_fact("build_cuda").value
    if not driver or not build_cuda or "cuda-available" not in statements.tags:
        return False
    driver_cuda = statements.matrices.find_cuda_level(driver, "linux")
    return driver_cuda is not None and parse_version(driver_cuda)[:1] < parse_version(build_cuda)[:1]


def _collect_gpus(statements: Statements, with_usage: bool) -> tuple[Gpu, ...]:
    """Return the GPUs in nvidia-smi's tables, or else those that programs name, with all that is said of each."""
    gpus: dict[int, Gpu] = {}
    for scan in statements.scans:
        for index, row in scan.tables.gpus.items():
            place = statements.describe_place(scan, row.line)
            gpu = _convert_smi_row(index, row, place)
            gpus.setdefault(index, _add_usage(gpu, row, scan, place) if with_usage else gpu)
    has_table = bool(gpus)
    for statement in statements.all:
        _apply_statement(statement, gpus, may_add_gpu=not has_table)
    return tuple(_add_nominal_memory(gpus[index], statements.matrices) for index in sorted(gpus))


def _convert_smi_row(index: int, row: SmiGpu, place: str) -> Gpu:
    mode = next((name for word, name in _COMPUTE_MODES.items() if word in row.mode), None)
    is_name_cut = row.name.endswith("...")
    return Gpu(
        index,
        name=UNKNOWN if is_name_cut else known(row.name, place),
        memory=known(row.total, place) if row.total else UNKNOWN,
        compute_mode=known(mode, place) if mode else UNKNOWN,
    )


def _add_usage(gpu: Gpu, row: SmiGpu, scan: Scan, place: str) -> Gpu:
    """Return the GPU with the processes and the free memory that nvidia-smi shows for it."""
    listed = [each for each in scan.tables.processes.values() if each.gpu == gpu.index]
    gpu = replace(gpu, processes=tuple(GpuProcess(each.pid, each.name, each.memory) for each in listed))
    if not row.total:
        return gpu
    free = max(row.total - (row.used or 0), 0)
    return replace(gpu, memory_free=known(free, place))


def _apply_statement(statement: Statement, gpus: dict[int, Gpu], *, may_add_gpu: bool) -> None:
    """Give what a program says of a GPU to a new GPU, or to each known one that it may be and that lacks the fact."""
    stated = _select_gpu_facts(statement)
    if not stated:
        return
    index = int(statement.values.get("index", 0))
    is_new = index not in gpus and ("index" in statement.values or not gpus)
    if may_add_gpu and is_new:
        targets = [Gpu(index)]
    else:
        # A program numbers only the GPUs that it sees, so its numbers need not be nvidia-smi's.
        targets = [gpu for gpu in gpus.values() if _may_be_meant(gpu, statement, gpus)]
    for gpu in targets:
        missing = {name: fact for name, fact in stated.items() if getattr(gpu, name).unknown}
        gpus[gpu.index] = replace(gpu, **missing)


def _select_gpu_facts(statement: Statement) -> dict[str, Fact[Any]]:
    """Return the facts about a GPU in a statement, by the names of the fields of `Gpu`."""
    values = statement.values
    stated = {
        "name": values.get("gpu"),
        "capability": values.get("capability"),
        "memory": parse_logged_size(values.get("total", "")),
        "memory_free": parse_logged_size(values.get("free_at_start", "")),
    }
    return {name: known(value, statement.place) for name, value in stated.items() if value}


def _may_be_meant(gpu: Gpu, statement: Statement, gpus: dict[int, Gpu]) -> bool:
    """Tell whether a statement may be about this GPU: it names the same model, or all the GPUs are alike."""
    stated_name = statement.values.get("gpu")
    if stated_name and gpu.name.value:
        return _normalize_model(gpu.name.value) == _normalize_model(stated_name)
    kinds = {(other.name.value, other.memory.value) for other in gpus.values()}
    return len(kinds) == 1


def _normalize_model(name: str) -> str:
    return name.lower().removeprefix("nvidia ")


def _add_nominal_memory(gpu: Gpu, matrices: Matrices) -> Gpu:
    """Give a GPU whose memory is unknown the size in its name, or the only one in which it is sold."""
    name = gpu.name.value
    if not name or not gpu.memory.unknown:
        return gpu
    model = matrices.find_gpu_model(name)
    size = _SIZE_IN_NAME.search(f"{name} {model.memory}" if model else name)
    if not size:
        return gpu
    return replace(gpu, memory=known(int(size[1]) * GIB, f"the model's name, {gpu.name.source}"))
