"""For whoever compiles: is there a toolkit, does it match the build and the GPU, and does it accept the compiler?"""

from msgspec import Struct

from envcheck.catalog.labels import parse_arch_list
from envcheck.catalog.wording import describe_build, describe_gpus
from envcheck.model.codes import Code
from envcheck.model.container import ARCH_LIST, Setting
from envcheck.model.environment import Compiler, Toolkit
from envcheck.model.findings import Finding, Severity
from envcheck.model.versions import is_older, is_prefix_equal, parse_version, truncate_version
from envcheck.rules.context import RuleContext, group_by_capability
from envcheck.rules.kernels import can_run_on
from envcheck.rules.results import (
    COMPILER,
    TOOLKIT,
    Passed,
    Results,
    Subject,
    finding_for,
    skip_for,
    skip_unknown,
    soften_if_unconfirmed,
)

_MISMATCH: Code = "toolkit-version-mismatch"
_UNSUPPORTED: Code = "host-compiler-unsupported"


class _CompilerLimits(Struct, frozen=True):
    """The versions of one kind of compiler that a toolkit accepts: majors, or values of _MSC_VER for MSVC."""

    lowest: int | None
    highest: int
    confirmed: bool


def _choose_compile_severity(context: RuleContext) -> Severity | None:
    """Return the severity of a fault in compiling; None where nothing runs nvcc, so that no toolkit matters."""
    project_compiles = _compiles_here(context) and (context.cuda_builds or not context.builds)
    package_compiles = context.has_gpu_to_use and any(build.needs_toolkit for build in context.builds_and_extensions)
    return context.severity_if_gpu_unusable if project_compiles or package_compiles else None


def _compiles_here(context: RuleContext) -> bool:
    """Tell whether the project builds extensions in this environment, and not in a step of a container's recipe."""
    steps = context.snapshot.container.compile_steps if context.snapshot.container else ()
    return context.needs.builds_extensions and all(step.package for step in steps)


def check_toolkit(context: RuleContext) -> Results:
    """Check that there is an nvcc, and that its CUDA suits the builds and the GPUs."""
    severity = _choose_compile_severity(context)
    if severity is None:
        return
    fact = context.environment.toolkit
    toolkit = fact.value
    if fact.unknown:
        yield skip_unknown(TOOLKIT, "toolkit-missing", "the CUDA toolkit", fact)
        return
    # A toolkit that a target states has neither a folder nor the path of an nvcc.
    if toolkit is None or (toolkit.nvcc is None and toolkit.root):
        yield _report_missing_nvcc(context, severity)
        return
    yield Passed("toolkit-missing")
    if toolkit.version is None:
        yield skip_for(TOOLKIT, _MISMATCH, f"the version of {toolkit.root} is not known")
        return

    version = truncate_version(toolkit.version)
    evidence = _describe_other_toolkits(context)
    if toolkit.root:
        evidence.insert(0, f"{toolkit.root} is chosen through {fact.source}")
    yield Passed(_MISMATCH)
    yield from _check_toolkit_against_builds(context, version, severity, evidence)
    if not context.has_fault(_MISMATCH):
        yield from check_toolkit_against_gpus(context, version, severity, evidence)


def _report_missing_nvcc(context: RuleContext, severity: Severity) -> Finding:
    fact = context.environment.toolkit
    message = "CUDA code will be compiled, but there is no nvcc"
    if fact.value:
        message += f" in {fact.value.root}"
    evidence = _describe_other_toolkits(context)
    if fact.source:
        evidence.insert(0, f"chosen through {fact.source}" if fact.value else f"looked in {fact.source}")
    return finding_for(TOOLKIT, "toolkit-missing", severity, message, evidence)


def _describe_other_toolkits(context: RuleContext) -> list[str]:
    others = [other for other in context.environment.other_toolkits if other.version and other.nvcc]
    return [f"CUDA {other.version} is also installed, in {other.root}" for other in others[:3]]


def _check_toolkit_against_builds(
    context: RuleContext, version: str, severity: Severity, evidence: list[str]
) -> Results:
    """Report a toolkit of another major than a build's CUDA. Another minor is only worth knowing."""
    for build in context.cuda_builds:
        name = describe_build(build)
        cuda = truncate_version(build.cuda.value or "")
        message = f"{name} was built for CUDA {cuda}, but extensions will be compiled with CUDA {version}"
        if not cuda and not build.needs_toolkit:
            yield skip_unknown(build, _MISMATCH, f"the CUDA of {name}", build.cuda)
        elif not is_prefix_equal(truncate_version(cuda, 1), version):
            yield finding_for(build, _MISMATCH, soften_if_unconfirmed(severity, build.cuda), message, evidence)
        elif not is_prefix_equal(cuda, version):
            yield finding_for(build, _MISMATCH, "info", f"{message}; within one major this usually works")


def check_toolkit_against_gpus(context: RuleContext, version: str, severity: Severity, evidence: list[str]) -> Results:
    """Report each kind of GPU that came after the toolkit, or that the toolkit has dropped."""
    for capability, gpus in group_by_capability(context.visible_gpus).items():
        row = context.matrices.find_architecture(capability) if capability else None
        if row is None:
            continue
        is_too_new = is_older(version, row.first_cuda)
        is_dropped = bool(row.last_cuda and is_older(row.last_cuda, version))
        if is_too_new or is_dropped:
            message = f"CUDA {version} cannot compile for {describe_gpus(gpus, context.machine.is_target)}"
            span = f"capability {capability} takes CUDA {row.first_cuda} to {row.last_cuda or 'the newest'}"
            # A newer GPU can still run what is compiled for an older target, if the build is told to.
            softened = soften_if_unconfirmed(severity, confirmed=row.confirmed and not is_too_new)
            yield finding_for(TOOLKIT, _MISMATCH, softened, message, [span, *evidence])


def check_extension_targets(context: RuleContext) -> Results:
    """Check that the extensions which will be compiled here get code for the GPUs."""
    container = context.snapshot.container
    value = context.environment.variable(ARCH_LIST)
    if value and _compiles_here(context) and context.cuda_builds:
        yield from check_arch_list(context, (container.arch_list if container else None) or Setting(ARCH_LIST, value))


def check_arch_list(context: RuleContext, setting: Setting) -> Results:
    """Report the GPUs that a value of TORCH_CUDA_ARCH_LIST leaves out. A setup script may have a list of its own."""
    kernels = parse_arch_list(setting.value)
    if kernels is None or not context.gpu_rules_apply or context.has_error("gpu-arch-unsupported"):
        return
    yield Passed("gpu-arch-unsupported")
    targets = [(target, False) for target in kernels.sass] + [(target, True) for target in kernels.ptx]
    for capability, gpus in group_by_capability(context.visible_gpus).items():
        if not capability or any(
            can_run_on(name, capability, None, context.matrices, ptx=ptx) for name, ptx in targets
        ):
            continue
        name = describe_gpus(gpus, context.machine.is_target)
        message = f'{ARCH_LIST} is "{setting.value}", so extensions get no kernels for {name}, capability {capability}'
        severity = soften_if_unconfirmed(context.severity_if_gpu_unusable, confirmed=False)
        yield finding_for(
            Subject(ARCH_LIST, "variable", location=setting.location), "gpu-arch-unsupported", severity, message
        )


def check_host_compiler(context: RuleContext) -> Results:
    """Check that there is a C++ compiler, in a version that nvcc accepts."""
    severity = _choose_compile_severity(context)
    toolkit = context.environment.toolkit.value
    if severity is None or toolkit is None or context.has_finding("toolkit-missing") or context.snapshot.container:
        return
    fact = context.environment.compiler
    if fact.absent:
        yield finding_for(COMPILER, _UNSUPPORTED, severity, "nvcc needs a C++ compiler, and there is none")
    elif fact.value is None:
        yield skip_unknown(COMPILER, _UNSUPPORTED, "the host compiler", fact)
    else:
        yield from _check_compiler_version(context, toolkit, fact.value, severity)


def _check_compiler_version(context: RuleContext, toolkit: Toolkit, compiler: Compiler, severity: Severity) -> Results:
    """Check that the toolkit accepts the compiler: by its major, or for MSVC by its _MSC_VER."""
    limits = _find_compiler_limits(context, toolkit, compiler.kind)
    if limits is None:
        yield skip_for(COMPILER, _UNSUPPORTED, f"which {compiler.kind} CUDA {toolkit.version} accepts is not known")
        return
    major, minor = (*parse_version(compiler.version), 0, 0)[:2]
    if compiler.kind == "msvc":
        number = major * 100 + minor
        accepted = f"_MSC_VER {limits.lowest or 'up'} to {limits.highest}"
    else:
        number = major
        accepted = f"{compiler.kind} up to {limits.highest}"
    if (limits.lowest or 0) <= number <= limits.highest:
        yield Passed(_UNSUPPORTED)
        return
    message = f"CUDA {toolkit.version} accepts {accepted}, but the compiler is {compiler.kind} {compiler.version}"
    evidence = [f"{compiler.path} is chosen through {context.environment.compiler.source}"] if compiler.path else []
    severity = soften_if_unconfirmed(severity, confirmed=limits.confirmed)
    yield finding_for(COMPILER, _UNSUPPORTED, severity, message, evidence)


def _find_compiler_limits(context: RuleContext, toolkit: Toolkit, kind: str) -> _CompilerLimits | None:
    """Return the limits in the toolkit's own header, or else those in the matrices."""
    row = context.matrices.find_host_compilers(toolkit.version) if toolkit.version else None
    for source in (toolkit, row):
        if source is None:
            continue
        highest = {"gcc": source.max_gcc, "clang": source.max_clang, "msvc": source.max_msvc}.get(kind)
        if highest is not None:
            lowest = source.min_msvc if kind == "msvc" else None
            confirmed = isinstance(source, Toolkit) or source.confirmed
            return _CompilerLimits(lowest, highest, confirmed)
    return None
