"""Can this Python, C runtime and CPU run the builds?"""

import re

from envcheck.catalog.requirements import allows
from envcheck.catalog.wording import describe_build, format_list
from envcheck.model.codes import Code
from envcheck.model.findings import Finding, Skipped
from envcheck.model.libraries import UnmetVersion
from envcheck.model.packages import Build
from envcheck.model.versions import is_older, parse_version, truncate_version
from envcheck.rules.context import RuleContext
from envcheck.rules.extensions import is_already_broken
from envcheck.rules.results import Passed, Results, Subject, finding_for, skip_unknown, soften_if_unconfirmed
from envcheck.rules.wording import describe_source

_PYTHON: Code = "python-unsupported"
_GLIBC: Code = "glibc-too-old"
_LIBSTDCXX: Code = "libstdcxx-too-old"
_CPU: Code = "cpu-instructions-missing"


def check_python(context: RuleContext) -> Results:
    """Check that every build is for this version of Python."""
    interpreter = context.packages.interpreter
    if interpreter.value is None:
        if context.builds:
            yield skip_unknown(Subject("python"), _PYTHON, "the version of Python", interpreter)
        return
    for build in context.builds_and_extensions:
        if build not in context.extensions or not is_already_broken(context, build):
            yield from _check_build_python(context, build, interpreter.value.version)


def _check_build_python(context: RuleContext, build: Build, python: str) -> Results:
    """Judge by the wheel's tags, or else by a range of versions."""
    installed = context.distributions.get(build.distribution) if context.packages.has_files else None
    compiled_for = _parse_python_tags(installed.tags) if installed else []
    if not compiled_for:
        yield from _check_python_range(context, build, python)
    elif truncate_version(python) in compiled_for:
        yield Passed(_PYTHON)
    else:
        message = f"{describe_build(build)} was compiled for Python {format_list(compiled_for)}, not {python}"
        evidence = [f"it is imported from {build.folder}"] if build.folder else []
        yield finding_for(build, _PYTHON, "error", message, evidence)


def _check_python_range(context: RuleContext, build: Build, python: str) -> Results:
    """Judge by the range of Pythons in the installed metadata, or else by that of the build."""
    name = describe_build(build)
    installed = context.distributions.get(build.distribution) if context.packages.has_files else None
    declared = installed.requires_python if installed else ""
    specifier = declared or build.python.value
    is_only_from_matrices = not declared and build.python.origin == "matrices"
    if is_only_from_matrices and not context.packages.is_from_project:
        # What an installer put there, or what a log shows running, outranks a table of official wheels.
        yield Passed(_PYTHON)
    elif specifier and not allows(specifier, python):
        interpreter = context.packages.interpreter.value
        is_assumed = interpreter is not None and interpreter.is_assumed
        severity = soften_if_unconfirmed("error", build.python, confirmed=not is_assumed)
        message = f"{name} needs Python {specifier}, not {python}"
        evidence = [describe_source("this", build.python)]
        if is_assumed:
            evidence.append(f"Python {python} is only assumed; state the project's in .python-version or in the target")
        yield finding_for(build, _PYTHON, severity, message, evidence)
    elif specifier or installed:
        yield Passed(_PYTHON)
    elif build in context.builds:
        yield skip_unknown(build, _PYTHON, f"the range of Pythons for {name}", build.python)


def _parse_python_tags(tags: tuple[str, ...]) -> list[str]:
    """Return the Pythons in ABI tags: ["3.11"] for cp311-cp311-linux_x86_64. Empty if one of the tags fits many."""
    versions = []
    for tag in tags:
        found = re.match(r"cp\d+-cp(\d)(\d+)", tag)
        if found is None:
            return []
        versions.append(f"{found[1]}.{found[2]}")
    return versions


def check_c_runtimes(context: RuleContext) -> Results:
    """Check that libstdc++ and glibc have the symbol versions that every build asks for."""
    if context.system.os.value in ("windows", "macos"):
        return
    for build in context.builds_and_extensions:
        if not is_already_broken(context, build):
            yield from _check_build_runtimes(context, build)


def _check_build_runtimes(context: RuleContext, build: Build) -> Results:
    """Check one build against libstdc++ and glibc. What its import does not need counts only if a GPU will be used."""
    files_were_read = build.unmet_versions.value is not None
    will_use_gpu = context.has_gpu_to_use and context.needs.gpu != "none"
    unmet = [each for each in build.unmet_versions.value or () if will_use_gpu or each.need == "import"]
    of_glibc = [each for each in unmet if each.needed.startswith("GLIBC_")]
    of_libstdcxx = [each for each in unmet if each not in of_glibc]

    if of_libstdcxx:
        yield _report_unmet_version(build, _LIBSTDCXX, "libstdc++", of_libstdcxx)
    elif files_were_read:
        yield Passed(_LIBSTDCXX)

    if of_glibc:
        yield _report_unmet_version(build, _GLIBC, "C library", of_glibc)
    elif files_were_read and not context.machine.is_target:
        yield Passed(_GLIBC)  # the files outrank a wheel's tag
    else:
        yield from _check_stated_glibc(context, build)


def _report_unmet_version(build: Build, code: Code, library: str, unmet: list[UnmetVersion]) -> Finding:
    """Report the newest of the unmet versions. GLIBCXX comes before CXXABI, whose numbers are not comparable."""
    worst = max(unmet, key=lambda each: (each.needed.startswith("GLIBC"), parse_version(each.needed)))
    state = f"stops at {worst.newest}" if worst.newest else "lacks it"
    message = f"{describe_build(build)} needs {worst.needed}, but the {library} that will load {state}"
    evidence = f"{worst.needed_by} asks for it"
    if worst.provider:
        evidence += f" from {worst.provider}"
    return finding_for(build, code, "error", message, [evidence])


def _check_stated_glibc(context: RuleContext, build: Build) -> Results:
    """Compare the system's glibc with the oldest that the build is said to run on."""
    name = describe_build(build)
    glibc = context.system.glibc
    if build.glibc.value and glibc.value:
        if is_older(glibc.value, build.glibc.value):
            message = f"{name} needs glibc {build.glibc.value}, but the system has {glibc.value}"
            severity = soften_if_unconfirmed("error", build.glibc)
            yield finding_for(build, _GLIBC, severity, message, [describe_source("the need", build.glibc)])
        else:
            yield Passed(_GLIBC)
    elif build.glibc.value and glibc.absent and context.snapshot.container:
        message = f"{name} needs glibc, but {glibc.source} has musl"
        yield finding_for(build, _GLIBC, "error", message, ["start from an image that is not based on Alpine"])
    elif build in context.builds and not build.glibc.absent:
        if glibc.value:
            yield skip_unknown(build, _GLIBC, f"the glibc that {name} needs", build.glibc)
        else:
            yield skip_unknown(Subject("glibc"), _GLIBC, "glibc", glibc)


def check_cpu_instructions(context: RuleContext) -> Results:
    """Check that an x86-64 CPU has the vector instructions that every framework was compiled for."""
    if context.system.arch.value not in ("x86_64", None):
        return
    if context.machine.is_target and context.system.cpu_flags.value is None:
        return
    for build in context.builds:
        yield _check_build_instructions(context, build)


def _check_build_instructions(context: RuleContext, build: Build) -> Finding | Passed | Skipped:
    name = describe_build(build)
    needed = build.cpu_flags
    offered = context.system.cpu_flags
    if needed.absent or needed.value == ():
        return Passed(_CPU)
    if needed.value is None:
        return skip_unknown(build, _CPU, f"the set of instructions that {name} needs", needed)
    if offered.value is None:
        return skip_unknown(Subject("CPU"), _CPU, "the CPU's set of instructions", offered)
    missing = [flag.upper() for flag in needed.value if flag not in offered.value]
    if not missing:
        return Passed(_CPU)
    message = f"{name} needs a CPU with {format_list(missing)}, so its import will end in an illegal instruction"
    evidence = [
        f"this CPU has {format_list(offered.value, 12) or 'no vector extensions'}",
        describe_source("the need", needed),
    ]
    return finding_for(build, _CPU, soften_if_unconfirmed("error", needed), message, evidence)
