"""Can the processes of a job reach each other, and do they have the limits and the space that they need?

What is found before the start is a warning, since the job may never use the back end or the folder in question.
"""

from collections.abc import Sequence

from envcheck.catalog.distributed import load_limits
from envcheck.catalog.wording import format_list
from envcheck.model.distributed import InfinibandPort, Interface, JobLayout, JobResources
from envcheck.model.findings import Finding
from envcheck.model.sizes import format_size, parse_size
from envcheck.rules.context import RuleContext
from envcheck.rules.results import Passed, Results, Subject, finding_for, skip_for, skip_unknown

NCCL_INTERFACE = "NCCL_SOCKET_IFNAME"
GLOO_INTERFACE = "GLOO_SOCKET_IFNAME"
NCCL_INFINIBAND = "NCCL_IB_HCA"

ALL_REDUCE = Subject("all-reduce")
PORT = Subject("port")
OPEN_FILES = Subject("open files")
LOCKED_MEMORY = Subject("locked memory")


def check_job_resources(context: RuleContext) -> Results:
    """Check the network, the limits and the space, where the probes found a reason to read them."""
    resources = context.snapshot.resources
    if resources is None or context.machine.is_target:
        return
    yield from _check_interfaces(context, resources)
    yield from _check_infiniband(context, resources)
    yield from _check_port(resources)
    yield from _check_open_files(context, resources)
    yield from _check_locked_memory(context, resources)
    yield from _check_free_space(context, resources)


def check_all_reduce(context: RuleContext) -> Results:
    """Pass an all-reduce that gave the right sum. One that failed arrives as a symptom."""
    result = context.snapshot.observations.all_reduce
    if result and result.outcome == "ok":
        yield Passed("interconnect-failure")
    elif result and result.outcome == "not-run":
        yield skip_for(ALL_REDUCE, "interconnect-failure", result.detail)


def is_selected_by_nccl(value: str, name: str, port: int | None = None) -> bool:
    """Tell whether a value of NCCL_SOCKET_IFNAME or NCCL_IB_HCA selects an interface, or a port of a device.

    The entries are prefixes, or whole names after a leading `=`. A leading `^` selects all but those. See `matchIfList`
    in https://github.com/NVIDIA/nccl/blob/master/src/misc/utils.cc.
    """
    is_inverted = value.startswith("^")
    value = value.removeprefix("^")
    is_exact = value.startswith("=")
    entries = [entry for entry in value.removeprefix("=").split(",") if entry]
    is_listed = not entries
    for entry in entries:
        wanted_name, wanted_port, *_ = f"{entry}:".split(":")
        has_name = name == wanted_name if is_exact else name.startswith(wanted_name)
        has_port = port is None or wanted_port in ("", str(port))
        is_listed = is_listed or (has_name and has_port)
    return is_listed != is_inverted


def _check_interfaces(context: RuleContext, resources: JobResources) -> Results:
    """Check that NCCL's setting selects some usable interface, and that each one in gloo's has an address."""
    interfaces = resources.interfaces.value
    for variable in (NCCL_INTERFACE, GLOO_INTERFACE):
        value = context.environment.variable(variable)
        if not value or (variable == NCCL_INTERFACE and len(value) == 1):  # NCCL takes a single character for no value
            continue
        subject = Subject(variable, "variable")
        if interfaces is None:
            yield skip_unknown(subject, "interconnect-failure", "the list of interfaces", resources.interfaces)
            continue
        describe_fault = _describe_nccl_fault if variable == NCCL_INTERFACE else _describe_gloo_fault
        fault = describe_fault(value, interfaces)
        if not fault:
            yield Passed("interconnect-failure")
            continue
        usable = format_list(interface.name for interface in interfaces if _is_usable(interface))
        evidence = [f"the interfaces that are up and have an address: {usable or 'none'}"]
        yield finding_for(subject, "interconnect-failure", "warning", f"{variable}={value} {fault}", evidence)


def _is_usable(interface: Interface) -> bool:
    return interface.has_address and interface.is_running


def _describe_nccl_fault(value: str, interfaces: Sequence[Interface]) -> str:
    selected = [interface for interface in interfaces if is_selected_by_nccl(value, interface.name)]
    if not selected:
        return "selects no network interface of this machine, so NCCL cannot start"
    if not any(map(_is_usable, selected)):
        return "selects only interfaces that are down or have no address, so NCCL cannot start"
    return ""


def _describe_gloo_fault(value: str, interfaces: Sequence[Interface]) -> str:
    """Say what is wrong with the first bad name. gloo takes whole names only, and needs every one of them."""
    by_name = {interface.name: interface for interface in interfaces}
    for name in filter(None, value.split(",")):
        if name not in by_name:
            return f"names the network interface {name}, which this machine lacks, so gloo cannot start"
        if not by_name[name].has_address:
            return f"names the network interface {name}, which has no address, so gloo cannot start"
    return ""


def _check_infiniband(context: RuleContext, resources: JobResources) -> Results:
    """Check that NCCL_IB_HCA selects an active port. Without one NCCL goes on over sockets, far more slowly."""
    value = context.environment.variable(NCCL_INFINIBAND)
    ports = resources.infiniband.value
    if not value or ports is None or _is_infiniband_disabled(context):
        return
    if value.startswith("^") and not ports:  # it only rules devices out, and so asks for none
        return
    if _list_used_ports(context, ports):
        yield Passed("interconnect-failure")
        return
    message = f"{NCCL_INFINIBAND}={value} selects no active InfiniBand port, so NCCL will use slower sockets"
    active = format_list(f"{port.device}:{port.number}" for port in ports if port.is_active)
    evidence = [f"the active ports of this machine: {active or 'none'}"]
    yield finding_for(Subject(NCCL_INFINIBAND, "variable"), "interconnect-failure", "warning", message, evidence)


def _is_infiniband_disabled(context: RuleContext) -> bool:
    return context.environment.variable("NCCL_IB_DISABLE") not in (None, "", "0")


def _list_used_ports(context: RuleContext, ports: Sequence[InfinibandPort]) -> list[InfinibandPort]:
    """List the InfiniBand ports that NCCL will use."""
    if _is_infiniband_disabled(context):
        return []
    value = context.environment.variable(NCCL_INFINIBAND) or ""
    return [port for port in ports if port.is_active and is_selected_by_nccl(value, port.device, port.number)]


def _check_port(resources: JobResources) -> Results:
    """Check that the port on which the job's processes meet is free."""
    layout = resources.layout
    if layout is None or layout.port is None:
        return
    if resources.port_in_use.value is None:
        yield skip_unknown(PORT, "interconnect-failure", f"whether port {layout.port} is free", resources.port_in_use)
    elif resources.port_in_use.value:
        message = f"the job's processes are to meet on port {layout.port}, but another program has that port open"
        yield finding_for(PORT, "interconnect-failure", "warning", message, [f"{layout.port_setting} chooses the port"])
    else:
        yield Passed("interconnect-failure")


def _check_open_files(context: RuleContext, resources: JobResources) -> Results:
    """Check that the limit on open files is high enough for the job's number of processes."""
    if resources.open_files.unknown:
        return
    limits = load_limits(context.matrices)
    processes = (resources.layout or JobLayout()).processes or 0
    needed = max(limits.open_files, processes + limits.open_files_beside_peers)
    limit = resources.open_files.value
    if limit is None or limit >= needed:
        yield Passed("ulimit-too-low")
        return
    message = f"a process may have only {limit} files open, and this job should have at least {needed}"
    evidence = ["each connection to another process, and each batch from a data worker, takes one"]
    yield finding_for(OPEN_FILES, "ulimit-too-low", "warning", message, evidence)


def _check_locked_memory(context: RuleContext, resources: JobResources) -> Results:
    """Check the limit on locked memory, which matters only where NCCL uses InfiniBand between nodes."""
    is_on_one_node = resources.layout is not None and resources.layout.nodes == 1
    if is_on_one_node or not _list_used_ports(context, resources.infiniband.value or ()):
        return
    limit = resources.locked_memory.value
    if limit is not None and limit < parse_size(load_limits(context.matrices).locked_memory):
        message = f"a process may lock only {format_size(limit)} of memory, and InfiniBand locks all of NCCL's buffers"
        yield finding_for(LOCKED_MEMORY, "ulimit-too-low", "warning", message)
    elif not resources.locked_memory.unknown:
        yield Passed("ulimit-too-low")


def _check_free_space(context: RuleContext, resources: JobResources) -> Results:
    """Check each folder. Those with the same free space are taken to be on one disk, and share a finding."""
    needed = parse_size(load_limits(context.matrices).free_space)
    full_disks: dict[int, Finding] = {}
    for folder in resources.folders:
        if folder.free >= needed and folder.can_add_files:
            yield Passed("disk-full")
            continue
        room = f"only {format_size(folder.free)} free" if folder.can_add_files else "no inodes left"
        message = f"{folder.path}, the folder for {folder.purpose}, has {room}"
        finding = finding_for(Subject(folder.variable, "variable"), "disk-full", "warning", message)
        full_disks.setdefault(folder.free, finding)
    yield from full_disks.values()
