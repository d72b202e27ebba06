"""Are the packages of the GPU stack there, whole, and installed once each?"""

from msgspec.structs import replace

from envcheck.catalog import frameworks
from envcheck.catalog.nvidia import is_nvidia_wheel
from envcheck.catalog.requirements import allows, parse_specifier
from envcheck.catalog.wording import describe_build, format_list
from envcheck.model.findings import Finding, Severity, Skipped
from envcheck.model.packages import Build, Overlap, parse_requirement_name
from envcheck.rules.context import RuleContext
from envcheck.rules.results import Passed, Results, Subject, finding_for, skip_for, skip_unknown


def check_packages_present(context: RuleContext) -> Results:
    """Report damaged builds, frameworks that the project needs and lacks, and packages that a build's code needs."""
    for build in context.damaged_builds:
        yield finding_for(build, "package-missing", "error", f"{describe_build(build)} {build.damage}")
    if _lists_every_package(context) and context.builds:
        yield Passed("package-missing")
    for name in context.needs.frameworks:
        yield _check_framework_present(context, name)
    if _lists_every_package(context) and context.packages.has_files:
        for build in context.builds_and_extensions:
            for requirement in build.needs_packages:
                yield from _check_undeclared_requirement(context, build, requirement)


def _lists_every_package(context: RuleContext) -> bool:
    return not context.packages.is_from_log and context.packages.distributions.value is not None


def _check_framework_present(context: RuleContext, name: str) -> Finding | Passed | Skipped:
    """Check that a needed framework has a build. Skip if it is listed without one, or the list may be incomplete."""
    packages = context.packages
    if packages.find_build(name):
        return Passed("package-missing")
    subject = Subject(name, "package")
    title = frameworks.get_title(name)
    is_listed_without_build = any(frameworks.find_framework(other) == name for other in context.distributions)
    if is_listed_without_build or not _lists_every_package(context):
        return skip_for(subject, "package-missing", f"whether {title} is installed is not known")
    python = packages.interpreter.value.path if packages.interpreter.value else ""
    place = packages.lock or python or "this environment"
    state = "pinned in" if packages.is_from_project else "installed for"
    return finding_for(subject, "package-missing", "error", f"the project needs {title}, which is not {state} {place}")


def _check_undeclared_requirement(context: RuleContext, build: Build, requirement: str) -> Results:
    """Check a requirement that a package's code has, though its metadata does not state it."""
    name = parse_requirement_name(requirement)
    # Without a part of a framework or an ordinary package, the import fails. The rest is only the way to the GPU.
    breaks_import = bool(frameworks.find_framework(name)) or not context.matrices.is_in_stack(name)
    if not (breaks_import or context.gpu_rules_apply or context.needs.gpu == "required"):
        return
    severity = "error" if breaks_import else context.severity_if_gpu_unusable
    need = f"{describe_build(build)} needs {requirement}"
    found = context.distributions.get(name)
    if found is None:
        yield finding_for(build, "package-missing", severity, f"{need}, which is not installed")
    elif allows(parse_specifier(requirement), found.version):
        yield Passed("package-version-mismatch")
    else:
        yield finding_for(build, "package-version-mismatch", severity, f"{need}, but {found.version} is installed")


def check_overlaps(context: RuleContext) -> Results:
    """Report distributions that install the same files."""
    overlaps = context.packages.overlaps
    if overlaps.value is None:
        if context.builds and context.packages.has_files:
            yield skip_unknown(Subject("packages"), "package-conflict", "which distributions share files", overlaps)
        return
    if context.builds:
        yield Passed("package-conflict")
    among_nvidia_wheels = []
    for overlap in overlaps.value:
        finding = _report_overlap(context, overlap)
        if all(is_nvidia_wheel(name) for name in overlap.names):
            among_nvidia_wheels.append(finding)
        else:
            yield finding
    # The wheels of two CUDA lines arrive together and collide in several folders, which is one cause.
    if among_nvidia_wheels:
        first, *others = among_nvidia_wheels
        yield replace(first, evidence=(*first.evidence, *(f"likewise, {other.message}" for other in others)))


def _report_overlap(context: RuleContext, overlap: Overlap) -> Finding:
    """Make a warning, or an error if the overlap has left a CPU build where a GPU is there or is required."""
    message = f"{format_list(overlap.distributions)} install into the same folder, {overlap.folder}"
    evidence = [f"the files there now are those of {overlap.on_disk}"] if overlap.on_disk else []
    involved = {frameworks.find_framework(name) for name in overlap.names}
    build = next((build for build in context.builds if build.name in involved), None)
    if build is None:
        subject = Subject(overlap.names[0], "package") if overlap.names else Subject(overlap.folder)
        return finding_for(subject, "package-conflict", "warning", message, evidence)

    severity: Severity = "warning"
    if build.accelerator.value == "cpu" and context.is_folder_shared(build):
        evidence.append(f"so {describe_build(build)} is a CPU-only build")
        if context.needs.gpu == "required" or (context.needs.gpu == "auto" and context.nvidia_present):
            severity = "error"
    elif build.accelerator.value == "cuda" and _is_cpu_build_only_listed(context, overlap):
        severity = "info"
    elif context.packages.is_from_project:
        evidence.append("which of them works depends on the order of installation")
    return finding_for(build, "package-conflict", severity, message, evidence)


def _is_cpu_build_only_listed(context: RuleContext, overlap: Overlap) -> bool:
    """Tell whether the GPU build's files are there, and the others stay listed because some package requires them."""
    overwritten = [pin.partition("==")[0] for pin in overlap.distributions if pin != overlap.on_disk]
    return bool(overlap.on_disk) and all(map(context.list_users_of, overwritten))
