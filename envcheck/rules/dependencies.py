"""Are the packages of the GPU stack in versions that go together? Other packages are not judged."""

import re

from msgspec.structs import replace

from envcheck.catalog.frameworks import find_framework
from envcheck.catalog.nvidia import is_cuda_package
from envcheck.catalog.requirements import allows, parse_specifier
from envcheck.catalog.wording import describe_build
from envcheck.model.codes import Code
from envcheck.model.findings import Finding, Severity
from envcheck.model.packages import Build, Distribution, parse_requirement_name
from envcheck.model.versions import is_older, parse_version, truncate_version
from envcheck.rules.context import RuleContext, describe_shadowing
from envcheck.rules.results import Passed, Results, Subject, finding_for, skip_for, skip_unknown, soften_if_unconfirmed
from envcheck.rules.wording import describe_source

_MISMATCH: Code = "package-version-mismatch"
_NUMPY_ABI: Code = "numpy-abi-mismatch"
_NUMPY = "numpy"  # the package that `Build.numpy_abi` and the code above are about


def check_numpy_abi(context: RuleContext) -> Results:
    """Report each build that was compiled for NumPy 1 and will import NumPy 2."""
    numpy = context.distributions.get(_NUMPY)
    if numpy is None:
        return
    for build in context.builds_and_extensions:
        yield from _check_build_against_numpy(context, build, numpy.version)


def _check_build_against_numpy(context: RuleContext, build: Build, numpy_version: str) -> Results:
    """Report a build for NumPy 1 beside NumPy 2. An extension whose NumPy is not known gets no skipped check."""
    name = describe_build(build)
    abi = build.numpy_abi
    if not parse_version(numpy_version):
        if abi.value == 1:
            reason = f"{name} needs NumPy 1, and NumPy is not pinned to one version"
            yield skip_for(Subject(_NUMPY, "package"), _NUMPY_ABI, reason)
    elif parse_version(numpy_version) < (2,) or abi.absent or (abi.value or 0) >= 2:
        yield Passed(_NUMPY_ABI)
    elif abi.value == 1:
        message = f"{name} was compiled for NumPy 1, but NumPy is {numpy_version}"
        severity = soften_if_unconfirmed("error", abi)
        finding = finding_for(build, _NUMPY_ABI, severity, message, [describe_source("this", abi)])
        yield replace(finding, related=(_NUMPY,))
    elif build in context.builds:
        yield skip_unknown(build, _NUMPY_ABI, f"the NumPy that {name} was compiled for", abi)


def check_requirements(context: RuleContext) -> Results:
    """Check what the packages of the GPU stack declare that they need of each other.

    Each extension that needs another framework gets its own finding, since each must be replaced. Any other wrong
    package is one cause, however many packages need it.
    """
    findings_by_dependency: dict[str, list[Finding]] = {}
    for dependent in context.distributions.values():
        for requirement in _list_requirements_to_check(context, dependent):
            name = parse_requirement_name(requirement)
            for result in _check_requirement(context, dependent, requirement):
                if isinstance(result, Finding) and not find_framework(name):
                    findings_by_dependency.setdefault(name, []).append(result)
                else:
                    yield result
    for findings in findings_by_dependency.values():
        worst, *others = sorted(findings, key=lambda finding: (finding.severity != "error", finding.subject))
        yield replace(worst, evidence=(*worst.evidence, *(other.message for other in others)))


def _list_requirements_to_check(context: RuleContext, dependent: Distribution) -> list[str]:
    """Return a package's requirements within the GPU stack; none if an earlier finding covers the package."""
    if not dependent.requires or not context.matrices.is_in_stack(dependent.name):
        return []
    if _is_in_overlap(context, dependent) or _has_unmet_need_already(context, dependent):
        return []
    requirements = []
    for requirement in _list_base_requirements(dependent):
        name = parse_requirement_name(requirement)
        # NVIDIA's wheels are judged by the files that load: a pin that is off by a patch does no harm.
        if context.matrices.is_in_stack(name) and not is_cuda_package(name):
            requirements.append(requirement)
    return requirements


def _list_base_requirements(distribution: Distribution) -> list[str]:
    """Return the requirements that do not belong to an extra."""
    return [requirement for requirement in distribution.requires if "extra" not in requirement]


def _is_in_overlap(context: RuleContext, distribution: Distribution) -> bool:
    return any(distribution.name in overlap.names for overlap in context.packages.overlaps.value or ())


def _has_unmet_need_already(context: RuleContext, dependent: Distribution) -> bool:
    """Tell whether a need in the code of this package, or of the framework that it is a part of, was reported."""
    for build in context.builds_and_extensions:
        parts = [parse_requirement_name(requirement) for requirement in build.needs_packages]
        is_concerned = dependent.name == build.distribution or (dependent.name in parts and build in context.builds)
        if is_concerned and context.has_finding(_MISMATCH, "package-missing", subject=build.distribution):
            return True
    return False


def _check_requirement(context: RuleContext, dependent: Distribution, requirement: str) -> Results:
    """Report a required package in a wrong version. A missing one counts only if the import needs it."""
    name = parse_requirement_name(requirement)
    specifier = parse_specifier(requirement)
    found = context.distributions.get(name)
    if found is None:
        is_missed = context.packages.has_files and _is_needed_at_import(context, dependent, name)
        if is_missed and context.is_requirement_active(requirement):
            message = f"{dependent.name} {dependent.version} needs {name}{specifier}, which is not installed"
            yield finding_for(Subject(dependent.name, "package"), "package-missing", "error", message)
    elif not specifier or allows(specifier, found.version):
        yield Passed(_MISMATCH)
    elif context.is_requirement_active(requirement):
        is_reported = name == _NUMPY and context.has_finding(_NUMPY_ABI, subject=dependent.name)
        if not is_reported:
            yield _report_mismatch(context, dependent, found, specifier)


def _is_needed_at_import(context: RuleContext, dependent: Distribution, name: str) -> bool:
    """Tell whether the import of `dependent` fails without the distribution `name`."""
    framework = find_framework(name)
    if framework:
        is_own_part = framework == find_framework(dependent.name)
        is_installed_under_other_name = context.packages.find_build(framework) is not None
        return is_own_part or not is_installed_under_other_name
    is_compiled = any(build.distribution == dependent.name for build in context.builds_and_extensions)
    return is_compiled and context.matrices.get_package(name).imported_at_once


def _report_mismatch(context: RuleContext, dependent: Distribution, found: Distribution, specifier: str) -> Finding:
    state = "pinned" if context.packages.is_from_project else "installed"
    message = f"{dependent.name} {dependent.version} needs {found.name}{specifier}, but {found.version} is {state}"
    subject = Subject(dependent.name, "package", location=dependent.location or found.location)
    severity = _choose_mismatch_severity(context, dependent, found, specifier)
    shadowing = describe_shadowing(context, found.name)
    finding = finding_for(subject, _MISMATCH, severity, message, shadowing)
    return replace(finding, shadowed_package=found.name) if shadowing else finding


def _choose_mismatch_severity(
    context: RuleContext, dependent: Distribution, found: Distribution, specifier: str
) -> Severity:
    """Return "error" where something enforces the violated bound. Other bounds are often just caution."""
    if context.packages.is_from_project:
        return "error"  # the installer refuses it
    framework = find_framework(found.name)
    if framework and framework == find_framework(dependent.name):
        return "error"  # the framework checks its parts at its start
    if _is_below_strict_major(context, found, specifier) and _is_imported_with_framework(context, dependent):
        return "error"  # a framework that asks for the next major uses what is new in it at import
    extension = next((build for build in context.extensions if build.distribution == dependent.name), None)
    if framework and extension:
        is_same_series = specifier.startswith("==") and truncate_version(specifier) == truncate_version(found.version)
        if extension.unresolved_symbols.value or not is_same_series:
            return "error"  # compiled code breaks on another series of its framework
    return "warning"


def _is_below_strict_major(context: RuleContext, found: Distribution, specifier: str) -> bool:
    """Tell whether a package is of an earlier major than is asked for, and is one for which that is known to fail."""
    floor = re.search(r">=?([0-9]+)", specifier)
    if floor is None or not context.matrices.get_package(found.name).major_floor_is_strict:
        return False
    return is_older(found.version, floor[1])


def _is_imported_with_framework(context: RuleContext, distribution: Distribution) -> bool:
    """Tell whether importing one of the frameworks imports this distribution."""
    if find_framework(distribution.name):
        return True
    if not context.matrices.get_package(distribution.name).imported_at_once:
        return False
    for build in context.builds:
        installed = context.distributions.get(build.distribution)
        if installed and distribution.name in map(parse_requirement_name, _list_base_requirements(installed)):
            return True
    return False
