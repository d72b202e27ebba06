"""Read a requirement as the inspected interpreter would. `packaging` is imported only where it is needed."""

import re

from envcheck.model.packages import canonical
from envcheck.model.versions import numbers, shorten
from envcheck.rules.case import Case


def name_in(requirement: str) -> str:
    found = re.match(r"\s*([A-Za-z0-9][A-Za-z0-9._-]*)", requirement)
    return canonical(found[1]) if found else ""


def specifier_in(requirement: str) -> str:
    """ ">=2.1,<3" of "numpy[extra] (>=2.1,<3) ; marker"; empty for a URL."""
    found = re.search(r"[<>=!~][^)]*", requirement.partition(";")[0].partition("@")[0])
    return found[0].replace(" ", "") if found else ""


def allows(specifier: str, version: str) -> bool:
    """Labels are left out on both sides: a vendor's 2.5.0a0+nv24.10 stands in for 2.5.0. Nonsense allows anything."""
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    if not numbers(version):
        return True
    unlabelled = re.sub(r"(?<=[0-9])(?:\.?(?:a|b|rc|dev|post)[0-9]|\+)[^,]*", "", specifier)
    try:
        clauses = SpecifierSet(re.sub("={3,}", "==", unlabelled))
    except InvalidSpecifier:
        return True
    return clauses.contains(".".join(map(str, numbers(version))), prereleases=True)


def applies(requirement: str, case: Case) -> bool:
    """Whether its marker holds with no extra asked for. One that cannot be settled does not apply."""
    marker = requirement.partition(";")[2].strip()
    if not marker:
        return True
    interpreter, os, arch = case.packages.interpreter.value, case.system.os.value, case.system.arch.value
    platforms = {"linux": ("linux", "Linux"), "windows": ("win32", "Windows"), "macos": ("darwin", "Darwin")}
    if interpreter is None or os not in platforms or arch is None:
        return False
    from packaging.markers import Marker

    machines = {("windows", "x86_64"): "AMD64", ("windows", "aarch64"): "ARM64", ("macos", "aarch64"): "arm64"}
    environment = {
        "extra": "",
        "os_name": "nt" if os == "windows" else "posix",
        "sys_platform": platforms[os][0],
        "platform_system": platforms[os][1],
        "platform_machine": machines.get((os, arch), arch),
        "python_version": shorten(interpreter.version),
        "python_full_version": shorten(interpreter.version, 3),
    }
    try:
        return Marker(marker).evaluate(environment)
    except (ValueError, KeyError):
        return False
