"""What the registry and the Win32 API say of a Windows system."""

# ruff: noqa: E402
import sys

assert sys.platform == "win32"  # also tells mypy to read no further on other systems

import ctypes
import os
import winreg
from collections.abc import Mapping

from envcheck import binaries
from envcheck.binaries.pe import Pe
from envcheck.model.facts import Fact, absent, known, unknown
from envcheck.model.machine import System
from envcheck.model.sizes import MIB

_VERSION_KEY = r"SOFTWARE\Microsoft\Windows NT\CurrentVersion"
_MEMORY_KEY = r"SYSTEM\CurrentControlSet\Control\Session Manager\Memory Management"
_FIRST_WINDOWS_11_BUILD = 22000
# IsProcessorFeaturePresent
_FEATURES = {"sse": 6, "sse2": 10, "ssse3": 36, "sse4_1": 37, "sse4_2": 38, "avx": 39, "avx2": 40, "avx512f": 41}
_XSTATE_AVX = 4
_BY_ENUMERATOR, _PRESENT = 0x1, 0x100

_kernel32 = ctypes.WinDLL("kernel32")


def describe(environ: Mapping[str, str]) -> System:
    version = sys.getwindowsversion()
    name = str(_registry(_VERSION_KEY, "ProductName") or "Windows").removeprefix("Microsoft ")
    if version.build >= _FIRST_WINDOWS_11_BUILD:  # the registry goes on saying 10
        name = name.replace("Windows 10", "Windows 11")
    ram, available, page_file = _memory()
    contained = _registry(r"SYSTEM\CurrentControlSet\Control", "ContainerType") is not None
    return System(
        name=known(name, "the registry"),
        kernel=known(f"{version.major}.{version.minor}.{version.build}", "GetVersionEx"),
        msvc_runtime=_msvc_runtime(environ),
        cpu_flags=_cpu_flags(),
        ram=ram,
        ram_available=available,
        page_file=page_file,
        container=known("windows", "the registry") if contained else absent("the registry"),
        nvidia_hardware=_hardware(),
    )


def _registry(key: str, name: str) -> object:
    try:
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, key) as opened:
            return winreg.QueryValueEx(opened, name)[0]
    except OSError:
        return None


def _memory() -> tuple[Fact[int], Fact[int], Fact[int]]:
    source = "GlobalMemoryStatusEx"
    status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX, which starts with its own size
    if not _kernel32.GlobalMemoryStatusEx(status):
        return (unknown(f"{source} failed"),) * 3
    ram, available, commit_limit = status[1:4]
    if commit_limit > ram + MIB:
        page_file = known(commit_limit - ram, source)
    else:
        files = _registry(_MEMORY_KEY, "PagingFiles")
        turned_off = isinstance(files, list) and not any(files)
        page_file = absent("the registry") if turned_off else unknown("none is in use, but it is not turned off")
    return known(ram, source), known(available, source), page_file


def _cpu_flags() -> Fact[tuple[str, ...]]:
    flags = tuple(sorted(flag for flag, number in _FEATURES.items() if _kernel32.IsProcessorFeaturePresent(number)))
    # Before Windows 10 2004 everything after SSE2 is denied, whatever the processor has.
    if "avx" not in flags and _kernel32.GetEnabledXStateFeatures() & _XSTATE_AVX:
        return unknown("the processor has AVX, but this Windows is too old to list its extensions")
    return known(flags, "IsProcessorFeaturePresent")


def _msvc_runtime(environ: Mapping[str, str]) -> Fact[str]:
    path = os.path.join(environ.get("SYSTEMROOT", r"C:\Windows"), "System32", "msvcp140.dll")
    if not os.path.isfile(path):
        return absent(path)
    try:
        with binaries.open_binary(path) as library:
            version = library.version_resource.get("FileVersion") if isinstance(library, Pe) else None
    except binaries.BinaryError as error:
        return unknown(str(error))
    return known(version, path) if version else unknown(f"{path} states no version")


def _hardware() -> Fact[tuple[str, ...]]:
    """The registry alone would also list cards that were taken out long ago."""
    api, size = ctypes.WinDLL("cfgmgr32"), ctypes.c_ulong()
    if not api.CM_Get_Device_ID_List_SizeW(ctypes.byref(size), "PCI", _BY_ENUMERATOR | _PRESENT):
        listing = ctypes.create_unicode_buffer(size.value + 1)
        if not api.CM_Get_Device_ID_ListW("PCI", listing, len(listing), _BY_ENUMERATOR | _PRESENT):
            devices = [device for device in "".join(listing).upper().split("\0") if "VEN_10DE" in device]
            return known(tuple(device.split("\\")[1] for device in devices if _is_display(device)), "the PCI bus")
    return unknown("the PCI bus cannot be listed")


def _is_display(device: str) -> bool:
    """By its PCI class: one with no driver yet belongs to no Windows class."""
    return "CC_03" in str(_registry(rf"SYSTEM\CurrentControlSet\Enum\{device}", "CompatibleIDs")).upper()
