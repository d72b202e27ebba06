"""Parse the platform and the Python that a wheel's file name states."""

import re

_OS_WORDS = {"linux": "linux", "windows": "win_", "macos": "macosx"}
_ARCH_WORDS = {
    "x86_64": ("x86_64", "amd64", "intel", "universal"),
    "aarch64": ("aarch64", "arm64", "universal2"),
    "ppc64le": ("ppc64le",),
}


def parse_platform_tags(tags: str) -> list[str]:
    """Return the matrices' names for a wheel's platform tags: ["windows-x86_64"] for "win_amd64"."""
    systems = [system for system, word in _OS_WORDS.items() if word in tags]
    arches = [arch for arch, words in _ARCH_WORDS.items() if any(word in tags for word in words)]
    return [f"{system}-{arch}" for system in systems for arch in arches]


def is_wheel_for(wheel: str, platform: str) -> bool:
    """Tell whether the wheel with this file name installs on a platform such as "linux-x86_64"."""
    tags = wheel.removesuffix(".whl").rpartition("-")[2].lower()
    return tags == "any" or platform in parse_platform_tags(tags)


def parse_wheel_python(wheel: str) -> str | None:
    """Return the Pythons that a wheel's ABI tag allows, as a specifier, or None if it has no such tag."""
    found = re.search(r"-cp(\d)(\d{1,2})-(cp|abi3)[^-]*-[^-]+$", wheel)
    if not found:
        return None
    major, minor, abi = found.groups()
    return f">={major}.{minor}" if abi == "abi3" else f"=={major}.{minor}.*"
