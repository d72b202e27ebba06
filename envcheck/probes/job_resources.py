"""Read the network, the limits and the free space that a job of several processes needs. No packet is sent."""

import errno
import os
import socket
import sys
import time
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from envcheck.catalog.distributed import Folder, load_folders
from envcheck.catalog.matrices import Matrices
from envcheck.catalog.variables import NETWORK_VARIABLES
from envcheck.host import peek
from envcheck.model.distributed import FolderSpace, InfinibandPort, Interface, JobLayout, JobResources
from envcheck.model.facts import UNKNOWN, Fact, absent, known, unknown
from envcheck.model.snapshot import Snapshot
from envcheck.probes.job_layout import find_job_layout
from envcheck.probes.tasks import ProbeRun

_INFINIBAND_FOLDER = "/sys/class/infiniband"
_DEVICE_FILES = "/dev/infiniband"
_PORT_IS_ACTIVE = "4:"  # how the file `state` starts for IB_PORT_ACTIVE
_CAP_IPC_LOCK = 14  # linux/capability.h; with it the limit on locked memory does not apply
_SECONDS = 5  # for all of it; a cache folder may be on a network file system that does not answer


def add_job_resources(
    snapshot: Snapshot,
    environ: Mapping[str, str],
    matrices: Matrices,
    command: Sequence[str] = (),
    expected: JobLayout | None = None,
) -> Snapshot:
    """Add the resources to a snapshot of this machine, if the job has several processes or sets up a network.

    `command` is the job that is about to start, and `expected` the layout to assume if nothing here shows one.
    """
    layout = find_job_layout(command, environ, snapshot, matrices) or expected
    if layout is None and not any(environ.get(name) for name in NETWORK_VARIABLES):
        return snapshot
    run = ProbeRun(environ, time.monotonic() + _SECONDS)
    system = run.start("the network and the limits", lambda: _read_system_resources(layout))
    folders = run.start("the free space", lambda: _measure_folders(load_folders(matrices), environ))
    resources = replace(system.collect() or JobResources(layout), folders=folders.collect() or ())
    return replace(snapshot, resources=resources, failed_probes=(*snapshot.failed_probes, *run.failures))


def read_infiniband_ports(
    root: str = _INFINIBAND_FOLDER, device_files: str = _DEVICE_FILES
) -> Fact[tuple[InfinibandPort, ...]]:
    """List the ports of the InfiniBand and RoCE devices. Without the kernel's modules for them, there are none.

    A container's /sys shows all the host's devices, so those whose files it was not given are left out.
    """
    ports = []
    for device in peek.list_folder(root):
        names = peek.list_folder(os.path.join(root, device, "device", "infiniband_verbs"))
        if names and not any(os.path.exists(os.path.join(device_files, name)) for name in names):
            continue
        for number in peek.list_folder(os.path.join(root, device, "ports")):
            state = peek.read_text(os.path.join(root, device, "ports", number, "state"))
            if number.isdigit():
                ports.append(InfinibandPort(device, int(number), state.startswith(_PORT_IS_ACTIVE)))
    return known(tuple(ports), root)


def _read_system_resources(layout: JobLayout | None) -> JobResources:
    """Read the interfaces and whether the job's port is in use; on Linux, also InfiniBand and the process's limits."""
    port_in_use = _check_port(layout.port) if layout and layout.port else UNKNOWN
    resources = JobResources(layout, interfaces=_read_interfaces(), port_in_use=port_in_use)
    if sys.platform != "linux":
        return resources
    import resource

    locked_memory = _describe_limit(resource.getrlimit(resource.RLIMIT_MEMLOCK)[0], "ulimit -l")
    return replace(
        resources,
        infiniband=read_infiniband_ports(),
        open_files=_describe_limit(resource.getrlimit(resource.RLIMIT_NOFILE)[0], "ulimit -n"),
        locked_memory=absent("CAP_IPC_LOCK") if _may_lock_any_amount() else locked_memory,
    )


def _read_interfaces() -> Fact[tuple[Interface, ...]]:
    """List the interfaces as NCCL and gloo see them. /sys/class/net may show those of another network namespace."""
    import psutil

    states = psutil.net_if_stats()
    interfaces = []
    for name, addresses in sorted(psutil.net_if_addrs().items()):
        has_address = any(address.family in (socket.AF_INET, socket.AF_INET6) for address in addresses)
        interfaces.append(Interface(name, has_address, name not in states or states[name].isup))
    return known(tuple(interfaces), "getifaddrs")


def _check_port(port: int) -> Fact[bool]:
    """Tell whether a port is taken, by binding it for a moment without listening."""
    with socket.socket() as probe:
        if sys.platform != "win32":  # there, the option would allow binding a port that is in use
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # as the launcher does
        try:
            probe.bind(("", port))
        except OSError as error:
            return known(True, "bind") if error.errno == errno.EADDRINUSE else unknown(str(error))
    return known(False, "bind")


def _describe_limit(limit: int, source: str) -> Fact[int]:
    """Return a resource limit as a fact. RLIM_INFINITY is negative in Python, and gives an absent fact."""
    return absent(source) if limit < 0 else known(limit, source)


def _may_lock_any_amount() -> bool:
    capabilities = peek.parse_settings(peek.read_text("/proc/self/status"), ":").get("CapEff", "0")
    return bool(int(capabilities, 16) >> _CAP_IPC_LOCK & 1)


def _measure_folders(rows: Sequence[Folder], environ: Mapping[str, str]) -> tuple[FolderSpace, ...]:
    """Return the room for each folder, or for the nearest one above it that exists. Read-only ones are left out."""
    if sys.platform == "win32":
        return ()
    spaces = []
    for row in rows:
        path = environ.get(row.variable) or row.default
        if path.startswith("~/"):
            path = os.path.join(environ.get("HOME") or os.path.expanduser("~"), path[2:])
        if not path:
            continue
        existing = os.path.abspath(path)
        while not os.path.exists(existing):
            existing = os.path.dirname(existing)
        status = os.statvfs(existing)
        # Some network and virtual file systems give no sizes, or no count of inodes. CephFS has -1 free ones.
        if status.f_blocks and not status.f_flag & os.ST_RDONLY:
            can_add_files = not status.f_files or status.f_favail != 0
            free = status.f_bavail * status.f_frsize
            spaces.append(FolderSpace(row.purpose, row.variable, path, free, can_add_files))
    return tuple(spaces)
