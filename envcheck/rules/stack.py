"""Will the packages of the training stack import, and find what they need at first use?

A package that will not import is an error if the job imports it, and otherwise a warning.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from envcheck.catalog.frameworks import get_title
from envcheck.catalog.stack import NUMPY, find_system_library, load_training_packages
from envcheck.catalog.wording import format_list
from envcheck.model.codes import Code
from envcheck.model.findings import Finding, Severity
from envcheck.model.stack import MissingLibrary, StackPackage
from envcheck.model.versions import parse_version
from envcheck.rules.context import RuleContext
from envcheck.rules.job_imports import choose_import_severity, describe_importer, describe_place, is_imported
from envcheck.rules.results import Passed, Results, Subject, finding_for, skip_for, soften_if_unconfirmed

_MISSING: Code = "package-missing"
_COMPILER: Code = "host-compiler-unsupported"
_TOOL_NAMES = {"compiler": "a C compiler", "headers": "Python.h"}


def check_job_imports(context: RuleContext) -> Results:
    """Report the modules that the job imports and that are not installed."""
    if not context.packages.has_files:
        return
    stack = context.packages.stack.value
    looked_up = {each.module: each for each in stack.imports} if stack else {}
    installed = {module for package in context.stack.values() for module in package.modules}
    for module in context.needs.imports:
        if module not in looked_up and module.partition(".")[0] not in installed:
            reason = context.packages.stack.reason or "it was not looked for when the snapshot was taken"
            yield skip_for(
                Subject(module, "package"), _MISSING, f"whether {module} is installed is not known: {reason}"
            )
    for each in looked_up.values():
        if not each.found:
            top = each.module.partition(".")[0]
            # An import hook may supply a script's module. If none does, the job stops at once and says so itself.
            severity: Severity = "error" if each.module in context.needs.imports else "warning"
            message = f"the job imports {top}, which is not installed for this Python"
            if not context.has_finding(_MISSING, subject=top):
                yield finding_for(Subject(top, "package"), _MISSING, severity, message)


def check_stack_files(context: RuleContext) -> Results:
    """Report the packages that are hidden, half removed, or made for another Python or another NumPy."""
    if not context.stack:
        return
    yield Passed(_MISSING)
    yield Passed("python-unsupported")
    if NUMPY in context.distributions:
        yield Passed("numpy-abi-mismatch")
    for package in context.stack.values():
        yield from _check_shadow(context, package)
        yield from _check_numpy_abi(context, package)
        if package.lost_files and not _is_reported_with_twin(context, package):
            yield _report_lost_files(context, package)
    yield from _check_targets(context)


def _report(
    context: RuleContext, package: StackPackage, code: Code, fault: str, evidence: list[str], is_certain: bool = True
) -> Finding:
    """Make the finding for a package that will not work. `fault` follows its name and version."""
    severity = soften_if_unconfirmed(choose_import_severity(context, package), confirmed=is_certain)
    lines = [*evidence, describe_importer(package)]
    return finding_for(Subject(package.name, "package"), code, severity, f"{package.title} {fault}", lines)


def _check_shadow(context: RuleContext, package: StackPackage) -> Results:
    shadow = package.shadow
    if shadow is None or context.has_finding(_MISSING, subject=package.name):
        return
    if shadow.deliberate and package.imported_by in ("", shadow.module):
        return  # the script means its own module, and nothing else is known to want the installed one
    evidence = [f"Python looks beside the script first, so `import {shadow.module}` will load that"]
    yield _report(context, package, _MISSING, f"is hidden by {shadow.path}", evidence)


def _is_reported_with_twin(context: RuleContext, package: StackPackage) -> bool:
    twins = [other for other in context.stack.values() if other.lost_files == package.lost_files]
    return twins[0] is not package


def _report_lost_files(context: RuleContext, package: StackPackage) -> Finding:
    fault = f"is listed as installed, but lacks {format_list(package.lost_files, 3)}"
    evidence = ["this happens when another distribution with the same files is uninstalled"]
    is_main_lost = any(path.replace("/", ".").startswith(f"{package.modules[0]}.") for path in package.lost_files)
    return _report(context, package, _MISSING, fault, evidence, is_certain=is_main_lost)


def _check_numpy_abi(context: RuleContext, package: StackPackage) -> Results:
    numpy = context.distributions.get(NUMPY)
    if not package.numpy_1_binary or numpy is None or parse_version(numpy.version) < (2,):
        return
    if not context.has_finding("numpy-abi-mismatch", subject=package.name):
        fault = f"was compiled for NumPy 1, but NumPy is {numpy.version}"
        evidence = [f"this is from {package.numpy_1_binary}", describe_place(context, NUMPY)]
        yield _report(context, package, "numpy-abi-mismatch", fault, evidence)


def _check_targets(context: RuleContext) -> Results:
    """Report the wheels for another Python or platform. A folder of them is one cause."""
    by_folder: dict[str, list[StackPackage]] = {}
    for package in context.stack.values():
        if package.built_for:
            by_folder.setdefault(context.distributions[package.name].folder, []).append(package)
    interpreter = context.packages.interpreter.value
    for folder, packages in by_folder.items():
        neighbours = [name for name, found in context.distributions.items() if found.folder == folder]
        if any(context.has_finding("python-unsupported", subject=name) for name in neighbours):
            continue
        first, *others = sorted(packages, key=lambda package: (not is_imported(context, package), not package.main))
        fault = f"was compiled for {first.built_for}, not for this Python {interpreter.version if interpreter else ''}"
        evidence = [describe_place(context, first.name) or f"it is imported from {folder}"]
        if others:
            evidence.append(f"the same holds for {format_list(other.name for other in others)}")
        yield _report(context, first, "python-unsupported", fault.rstrip(), evidence)


def check_stack_libraries(context: RuleContext) -> Results:
    """Report the libraries that a package's main binaries will not find. A target has libraries of its own."""
    if not context.stack or context.machine.is_target or context.system.os.value != "linux":
        return
    yield Passed("system-library-missing")
    yield Passed("cuda-library-missing")
    for package in context.stack.values():
        if package.missing_libraries and not _is_explained(context, package):
            yield from _check_libraries(context, package)


def _is_explained(context: RuleContext, package: StackPackage) -> bool:
    codes: tuple[Code, ...] = ("cuda-library-missing", "package-cuda-mismatch", "extension-abi-mismatch")
    return context.has_fault(*codes, subject=package.name)


def _check_libraries(context: RuleContext, package: StackPackage) -> Results:
    """Report a package's missing system libraries, and CUDA's if its import or a GPU in use needs them."""
    of_system = [library for library in package.missing_libraries if not library.component]
    if of_system:
        names = format_list((library.name for library in of_system), 3)
        rows = (find_system_library(library.name, context.matrices) for library in of_system)
        titles = format_list(row.title for row in rows if row and row.title)
        fault = f"needs {titles}, and will not find {names}" if titles else f"will not find {names}"
        yield _report(context, package, "system-library-missing", fault, _describe_missing(of_system))

    of_cuda = [library for library in package.missing_libraries if library.component]
    names = format_list((library.name for library in of_cuda), 3)
    evidence = [*_describe_missing(of_cuda), *_describe_other_cuda(context)]
    if any(library.need == "import" for library in of_cuda):
        yield _report(context, package, "cuda-library-missing", f"cannot be loaded: it will not find {names}", evidence)
    elif of_cuda and context.has_gpu_to_use and context.needs.gpu != "none":
        yield _report(
            context, package, "cuda-library-missing", f"cannot use the GPU: it will not find {names}", evidence
        )


def _describe_missing(libraries: list[MissingLibrary]) -> list[str]:
    import ntpath  # it takes either separator, and a report may come from another system

    askers = format_list((ntpath.basename(library.needed_by) for library in libraries), 3)
    unreached = [f"{each.unreached} is installed, but off the search path" for each in libraries if each.unreached]
    return [f"asked for by {askers}", *unreached[:2]]


def _describe_other_cuda(context: RuleContext) -> Iterator[str]:
    for build in context.cuda_builds:
        if build.cuda.value:
            yield f"{get_title(build.name)} brings the libraries of CUDA {build.cuda.value}"


def check_first_use(context: RuleContext) -> Results:
    """Report a back end that is not installed, and the tools that a package lacks to compile at first use."""
    rows = load_training_packages(context.matrices) if context.stack else {}
    for name, package in context.stack.items():
        row = rows.get(name)
        if row and row.backend and package.backend and not package.backend.installed:
            backend = package.backend
            fault = f"is set to run on {backend.name}, which is not installed"
            origin = f"{backend.chosen_by} says so" if backend.chosen_by else "that is its default"
            if backend.chosen_by != row.backend.variable:
                origin += f"; {row.backend.variable} chooses another"
            ignored = f"it ignores {backend.ignored_file}, which is not valid JSON" if backend.ignored_file else ""
            yield _report(context, package, _MISSING, fault, [origin, ignored], backend.certain)
        if row and row.c_compilers and context.has_gpu_to_use and not context.machine.is_target:
            yield from _check_tools(context, package)


def _check_tools(context: RuleContext, package: StackPackage) -> Results:
    """Report that a package lacks the C compiler or Python's headers, which it needs at first use."""
    if not package.missing_tools or context.needs.gpu == "none":
        return
    title = package.modules[0].title()
    tools = " or ".join(_TOOL_NAMES.get(tool, tool) for tool in package.missing_tools)
    message = f"{title} compiles C code at its first use, and will not find {tools}"
    severity, reason = _find_reason_to_compile(context, package)
    chosen = context.environment.variable("CC") if "compiler" in package.missing_tools else None
    choice = (f"CC names {chosen}, and there is no such program",) if chosen else ()
    finding = finding_for(Subject(package.name, "package"), _COMPILER, severity, message, [*choice, reason])
    if severity == "info":
        remedy = "torch.compile and any package with such kernels will fail until gcc and Python's headers are there"
        finding = replace(finding, evidence=(*choice, remedy))
    yield finding


def _find_reason_to_compile(context: RuleContext, compiling: StackPackage) -> tuple[Severity, str]:
    """Return how bad it is that a package cannot compile, with what is known to make it do so."""
    rows = load_training_packages(context.matrices)
    users = [
        each for name, each in context.stack.items() if name in rows and rows[name].compiles_with in compiling.modules
    ]
    for user in users:
        if is_imported(context, user):
            return "error", f"the job imports {user.name}, which runs such kernels"
    if users:
        return "warning", f"{format_list(user.name for user in users)} will need that"
    stack = context.packages.stack.value
    if is_imported(context, compiling) or (stack and stack.script_compiles):
        return "warning", "the job's code asks for compiled kernels"
    return "info", ""
