"""Is a version known to be broken, or no longer maintained?"""

from msgspec.structs import replace

from envcheck.catalog.loaded_libraries import find_loaded_cudnn_version
from envcheck.catalog.matrices.rows import KnownBad
from envcheck.catalog.wording import describe_build
from envcheck.model.codes import Code
from envcheck.model.findings import Finding, KnownBadKey, Severity
from envcheck.model.packages import Build
from envcheck.model.versions import is_older, is_within, parse_version
from envcheck.rules.context import RuleContext
from envcheck.rules.results import Passed, Results, Subject, finding_for, soften_if_unconfirmed

_CODE: Code = "known-bad-version"


def check_known_bad_versions(context: RuleContext) -> Results:
    """Report each row of known-bad versions that fits a build, a package beside it or a library that it loads."""
    for build in context.builds:
        yield Passed(_CODE)
        for row in context.matrices.known_bad:
            version = _find_version(context, build, row.subject)
            if not version or not _is_certainly_within(version, row.first, row.last):
                continue
            is_package = row.subject in context.distributions  # a library or a driver matters only with a GPU
            if (is_package or context.gpu_rules_apply) and _meets_conditions(context, build, row):
                yield _report_known_bad(context, build, row, version)


def _report_known_bad(context: RuleContext, build: Build, row: KnownBad, version: str) -> Finding:
    """Make the finding for a row: about the package if the row names one, or else about the build that loads it."""
    package = context.distributions.get(row.subject)
    message = f"{row.subject} {version} is known to be bad: {row.why}"
    about: Subject | Build
    worst: Severity
    if package:
        about = Subject(row.subject, "package", location=package.location)
        worst = context.severity_if_gpu_unusable if row.capabilities else "error"
    else:
        about = build
        worst = context.severity_if_gpu_unusable
        message = f"{describe_build(build)} will load {message}"
    severities: dict[str, Severity] = {"error": worst, "warning": "warning"}
    severity = soften_if_unconfirmed(severities.get(row.severity, "info"), confirmed=row.confirmed)
    finding = finding_for(about, row.code, severity, message, [f"source: {row.source}"])
    return replace(finding, known_bad=KnownBadKey(row.subject, row.first, row.last, row.framework, row.os))


def _is_certainly_within(version: str, first: str, last: str) -> bool:
    """Tell whether a version is in a range. One that is too short to place, as "9.10" in 9.10.0 to 9.10.1, is not."""
    parts_of_range = max(len(parse_version(first)), len(parse_version(last)))
    if len(parse_version(version)) < parts_of_range:
        return is_older(first, version) and is_older(version, last)
    return is_within(version, first, last)


def _find_version(context: RuleContext, build: Build, subject: str) -> str | None:
    """Return the version of what a row names: the driver, the build, a library that it loads, or a package."""
    if subject == "cudnn":
        return find_loaded_cudnn_version(build)
    if subject == "driver":
        return context.driver.version.value
    if subject == build.distribution:
        return build.version
    for library in build.libraries.value or ():
        # libcublas does not state its version; libcublasLt, which ships with it, does.
        if library.component in (subject, f"{subject}Lt") and library.winner and library.winner.version.value:
            return library.winner.version.value
    package = context.distributions.get(subject)
    return package.version if package else None


def _meets_conditions(context: RuleContext, build: Build, row: KnownBad) -> bool:
    """Tell whether the row's conditions on the framework, the system, the GPUs and other versions all hold."""
    if row.framework not in (None, build.name) or row.os not in (None, context.system.os.value):
        return False
    if row.pinned_with_wheels and not _is_pinned_with_wheels(context, build):
        return False
    if row.unless_set and context.environment.variable(row.unless_set):
        return False
    gpu_count = context.machine.gpu_count.value or len(context.visible_gpus)
    if gpu_count < row.min_gpus:
        return False
    capabilities = [gpu.capability.value for gpu in context.visible_gpus if gpu.capability.value]
    if row.capabilities and build.accelerator.value not in ("cuda", None):
        return False
    if row.capabilities and not any(is_within(capability, *row.capabilities) for capability in capabilities):
        return False
    for other, (first, last) in row.beside.items():
        version = _find_version(context, build, other) or ""
        if not parse_version(version) or not is_within(version, first, last):
            return False
    return True


def _is_pinned_with_wheels(context: RuleContext, build: Build) -> bool:
    """Tell whether a project's build takes cuDNN from a wheel, on a machine that is not known to have its own."""
    if not context.packages.is_from_project or context.environment.cudnn.value:
        return False
    return find_loaded_cudnn_version(build) is not None


def check_end_of_life(context: RuleContext) -> Results:
    """Note each framework, or old series of one, that its makers no longer maintain."""
    for build in context.builds:
        facts = context.matrices.load_framework_facts(build.name)
        is_affected = not facts.end_of_life_before or is_older(build.version, facts.end_of_life_before)
        if facts.end_of_life and is_affected:
            message = f"{describe_build(build)} is at its end of life"
            yield finding_for(build, "end-of-life", "info", message, [facts.end_of_life])
