"""Read what /proc, /sys and /etc say of a Linux system. Every path is taken under `root`."""

import os
import re
from collections.abc import Mapping

from envcheck.host import cgroup, peek
from envcheck.model.facts import Fact, absent, known, unknown
from envcheck.model.machine import UNKNOWN_JETSON_RELEASE, System
from envcheck.model.sizes import KIB

_VECTOR_FLAG_PREFIXES = ("sse", "ssse", "avx", "amx", "fma", "f16c", "asimd", "sve", "neon")
_PCI_DEVICES = "/sys/bus/pci/devices"
_NVIDIA_VENDOR = "0x10de"
_DISPLAY_CLASS = "0x03"

# What shows a container, and the name of its runtime. The first that is found counts.
_CONTAINER_VARIABLES = {
    "APPTAINER_CONTAINER": "apptainer",
    "SINGULARITY_CONTAINER": "apptainer",
    "KUBERNETES_SERVICE_HOST": "kubernetes",
}
_CONTAINER_FILES = {"/run/.containerenv": "podman", "/.dockerenv": "docker"}
_CONTAINER_FOLDERS = {
    "/kubepods": "kubernetes",
    "/libpod": "podman",
    "/docker": "docker",
    "/containerd": "containerd",
    "/lxc": "lxc",
}


def read_linux_system(environ: Mapping[str, str], root: str = "/") -> System:
    """Read everything but the OS, the architecture, the host name and libstdc++."""
    kernel = _read(root, "/proc/sys/kernel/osrelease").strip() or os.uname().release
    memory = peek.parse_settings(_read(root, "/proc/meminfo"), ":")
    return System(
        name=_read_distribution_name(root),
        kernel=known(kernel, "uname"),
        glibc=_read_glibc_version(root),
        cpu_flags=_read_cpu_flags(root),
        ram=_parse_meminfo_size(memory.get("MemTotal", "")),
        ram_available=_parse_meminfo_size(memory.get("MemAvailable", "")),
        ram_limit=_read_ram_limit(root),
        shm=_read_shm_size(root),
        container=_find_container(environ, root),
        wsl=_parse_wsl_version(kernel),
        jetson=_read_jetson_release(root),
        nvidia_hardware=_list_nvidia_hardware(root),
        device_nodes=_list_device_nodes(root),
    )


def _join_root(root: str, path: str) -> str:
    return os.path.join(root, path.lstrip("/"))


def _read(root: str, path: str, limit: int = 64 * KIB) -> str:
    return peek.read_text(_join_root(root, path), limit)


def _read_distribution_name(root: str) -> Fact[str]:
    """Read a name such as "Ubuntu 22.04"."""
    for path in ("/etc/os-release", "/usr/lib/os-release"):
        fields = {key: value.strip("\"'") for key, value in peek.parse_settings(_read(root, path)).items()}
        if "NAME" in fields:
            name = fields["NAME"].removesuffix(" GNU/Linux")
            return known(f"{name} {fields.get('VERSION_ID', '')}".strip(), path)
    # `distro` takes longer to import than all the probes take to run, so it is kept for systems without those files.
    import distro

    release = distro.LinuxDistribution(root_dir=root)
    name = f"{release.name()} {release.version()}".strip()
    return known(name, "the release file in /etc") if name else unknown("there is no /etc/os-release")


def _read_glibc_version(root: str) -> Fact[str]:
    """Return the glibc of this process; absent on a system with musl. `root` is used only to look for musl."""
    try:
        description = os.confstr("CS_GNU_LIBC_VERSION") or ""
    except (OSError, ValueError):
        description = ""
    library, _, version = description.partition(" ")
    if library == "glibc":
        return known(version, "confstr")
    if any(name.startswith("ld-musl-") for name in peek.list_folder(_join_root(root, "/lib"))):
        return absent("this system uses musl")
    return unknown("the C library does not name itself")


def _read_cpu_flags(root: str) -> Fact[tuple[str, ...]]:
    """Read the vector extensions of the first processor."""
    first_processor = _read(root, "/proc/cpuinfo", 8 * KIB).partition("\n\n")[0]
    fields = peek.parse_settings(first_processor, ":")
    flags = (fields.get("flags") or fields.get("Features") or "").split()
    if not flags:
        return unknown("/proc/cpuinfo lists no flags")
    return known(tuple(sorted(flag for flag in flags if flag.startswith(_VECTOR_FLAG_PREFIXES))), "/proc/cpuinfo")


def _parse_meminfo_size(text: str) -> Fact[int]:
    """Turn a value such as "16384 kB" into bytes."""
    kibibytes = peek.parse_number(text.partition(" ")[0])
    return unknown("not in /proc/meminfo") if kibibytes is None else known(kibibytes * KIB, "/proc/meminfo")


def _read_ram_limit(root: str) -> Fact[int]:
    if limit := cgroup.find_memory_limit(root):
        return known(limit.size, "/" + os.path.relpath(limit.group.limit_file, root))
    return absent("/sys/fs/cgroup") if _read(root, "/proc/self/cgroup") else unknown("no /proc/self/cgroup")


def _read_shm_size(root: str) -> Fact[int]:
    try:
        volume = os.statvfs(_join_root(root, "/dev/shm"))
    except FileNotFoundError:
        return absent("/dev/shm")
    except OSError as error:
        return unknown(f"/dev/shm: {error.strerror}")
    size = volume.f_blocks * volume.f_frsize
    return known(size, "/dev/shm") if size else unknown("/dev/shm has no size limit")


def _find_container(environ: Mapping[str, str], root: str) -> Fact[str]:
    """Name the container runtime that this process runs in; absent outside a container."""
    for variable, runtime in _CONTAINER_VARIABLES.items():
        if environ.get(variable):
            return known(runtime, variable)
    for path, runtime in _CONTAINER_FILES.items():
        if os.path.exists(_join_root(root, path)):
            return known(runtime, path)
    declared = _read(root, "/run/systemd/container").strip() or environ.get("container", "")
    if re.fullmatch(r"[a-z-]{2,20}", declared) and declared != "wsl":
        return known(declared, "the init system")
    # Only the first process and the root mount tell: on a host, other groups and mounts mention Docker too.
    text = _read(root, "/proc/1/cgroup") + _read_root_mounts(root)
    for folder, runtime in _CONTAINER_FOLDERS.items():
        if folder in text:
            return known(runtime, "/proc")
    return absent("/proc, /.dockerenv, /run/.containerenv")


def _read_root_mounts(root: str) -> str:
    """Read the lines of mountinfo whose fifth field, the mount point, is "/"."""
    lines = _read(root, "/proc/self/mountinfo").splitlines()
    return "\n".join(line for line in lines if line.split(" ")[4:5] == ["/"])


def _parse_wsl_version(kernel: str) -> Fact[int]:
    if "microsoft" not in kernel.lower() and "WSL2" not in kernel:
        return absent("the kernel's name")
    return known(1 if kernel.endswith("-Microsoft") else 2, "the kernel's name")


def _read_jetson_release(root: str) -> Fact[str]:
    text = _read(root, "/etc/nv_tegra_release")
    if text and (found := re.search(r"R([0-9]+) \(release\), REVISION: ([0-9.]+)", text)):
        return known(f"{found[1]}.{found[2]}", "/etc/nv_tegra_release")
    if "nvidia,tegra" in _read(root, "/proc/device-tree/compatible"):
        return known(UNKNOWN_JETSON_RELEASE, "/proc/device-tree/compatible")
    return absent("/etc/nv_tegra_release")


def _list_nvidia_hardware(root: str) -> Fact[tuple[str, ...]]:
    """List each GPU on the PCI bus as "0000:01:00.0 [10de:2330] nvidia": its address, ids and kernel driver, if any."""
    if not os.path.isdir(_join_root(root, _PCI_DEVICES)):
        return unknown(f"there is no {_PCI_DEVICES}")
    gpus = []
    for address in peek.list_folder(_join_root(root, _PCI_DEVICES)):
        folder = f"{_PCI_DEVICES}/{address}"
        is_nvidia = _read(root, f"{folder}/vendor").startswith(_NVIDIA_VENDOR)
        if is_nvidia and _read(root, f"{folder}/class").startswith(_DISPLAY_CLASS):
            device_id = _read(root, f"{folder}/device").strip().removeprefix("0x")
            driver = peek.parse_settings(_read(root, f"{folder}/uevent")).get("DRIVER", "")
            gpus.append(f"{address} [10de:{device_id}] {driver}".strip())
    return known(tuple(gpus), _PCI_DEVICES)


def _list_device_nodes(root: str) -> Fact[tuple[str, ...]]:
    """List the files in /dev through which a GPU is reached: NVIDIA's, a Jetson's, and WSL's."""
    names = peek.list_folder(_join_root(root, "/dev"))
    nodes = [f"/dev/{name}" for name in names if name.startswith(("nvidia", "nvgpu", "nvhost-gpu"))]
    if os.path.exists(_join_root(root, "/dev/dxg")):
        nodes.append("/dev/dxg")
    return known(tuple(nodes), "/dev")
