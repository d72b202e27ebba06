"""Will the compile steps of a container's recipe find the right nvcc, and make kernels for the target's GPUs?"""

from msgspec.structs import replace

from envcheck.catalog.wording import describe_build
from envcheck.model.container import CompileStep
from envcheck.model.findings import Finding, Severity
from envcheck.model.versions import is_prefix_equal, truncate_version
from envcheck.rules.compiling import check_arch_list, check_toolkit_against_gpus
from envcheck.rules.context import RuleContext
from envcheck.rules.results import TOOLKIT, Passed, Results, finding_for, skip_for, skip_unknown, soften_if_unconfirmed


def check_compile_steps(context: RuleContext) -> Results:
    """Check that each compile step has an nvcc that suits the framework, and makes kernels for the GPUs.

    Also report the packages that compile on first use, if the image has no nvcc.
    """
    for step in _list_steps(context):
        toolkit = step.toolkit.value
        if step.toolkit.absent:
            yield _report_missing_nvcc(step)
        elif toolkit is None:
            yield skip_unknown(TOOLKIT, "toolkit-missing", "the CUDA toolkit", step.toolkit)
        else:
            yield Passed("toolkit-missing")
            yield from _check_version(context, step, truncate_version(toolkit.version or ""))
            yield from _check_targets(context, step)
    yield from _check_compiling_on_use(context)


def _list_steps(context: RuleContext) -> list[CompileStep]:
    """Return the steps that run nvcc. Where the project says that it builds extensions, its own steps are those."""
    steps = context.snapshot.container.compile_steps if context.snapshot.container else ()
    of_packages = [step for step in steps if step.package]
    own = [step for step in steps if not step.package] if context.cuda_builds else []
    if not context.needs.builds_extensions:
        return of_packages + [step for step in own if step.certainty != "possible"]
    # If one stage has a toolkit and another has none, the extensions are built in the first.
    with_toolkit = [step for step in own if not step.toolkit.absent]
    return of_packages + [replace(step, certainty="certain") for step in with_toolkit or own[-1:]]


def _choose_severity(step: CompileStep) -> Severity:
    return soften_if_unconfirmed("error", step.toolkit, confirmed=step.certainty == "certain")


def _describe_step(step: CompileStep) -> str:
    return step.package or "this step"


def _report_missing_nvcc(step: CompileStep) -> Finding:
    need = "needs nvcc" if step.certainty == "certain" else "may need nvcc"
    message = f"{_describe_step(step)} {need} to be installed, and {step.base.reference} has none"
    evidence = ["its installer calls nvcc even where it then fetches a wheel"] if step.may_fetch_wheel else []
    subject = replace(TOOLKIT, location=step.location)
    return finding_for(subject, "toolkit-missing", _choose_severity(step), message, evidence)


def _check_version(context: RuleContext, step: CompileStep, version: str) -> Results:
    """Report an nvcc of another major than the framework's CUDA. Another minor is only worth knowing."""
    build = context.packages.find_build(step.framework) or next(iter(context.cuda_builds), None)
    cuda = truncate_version(step.framework_cuda or (build.cuda.value if build else "") or "")
    if build is None or not version or not cuda:
        yield skip_for(TOOLKIT, "toolkit-version-mismatch", "the CUDA of nvcc or of the framework is not known")
        return
    yield Passed("toolkit-version-mismatch")
    name = f"the {build.distribution} that is there" if step.framework_cuda else describe_build(build)
    message = f"{name} was built for CUDA {cuda}, but {_describe_step(step)} compiles with CUDA {version}"
    subject = replace(TOOLKIT, location=step.location)
    evidence = [f"nvcc comes from {step.toolkit.source}"]
    if not is_prefix_equal(truncate_version(cuda, 1), version):
        severity = "warning" if step.may_fetch_wheel else _choose_severity(step)
        if step.may_fetch_wheel:
            evidence.append("this fails unless its makers publish a wheel for exactly this Python and framework")
        yield finding_for(subject, "toolkit-version-mismatch", severity, message, evidence)
    elif not is_prefix_equal(cuda, version):
        yield finding_for(
            subject, "toolkit-version-mismatch", "info", f"{message}; within one major this usually works"
        )
    if not step.package and not context.has_fault("toolkit-version-mismatch"):
        yield from check_toolkit_against_gpus(context, version, _choose_severity(step), evidence)


def _check_targets(context: RuleContext, step: CompileStep) -> Results:
    if step.arch_list.value:
        yield from check_arch_list(context, step.arch_list.value)
    elif step.arch_list.absent and step.certainty == "certain" and step.framework:
        message = (
            "TORCH_CUDA_ARCH_LIST is not set, and a build sees no GPU; this fails unless setup.py has its own list"
        )
        yield finding_for(replace(TOOLKIT, location=step.location), "gpu-arch-unsupported", "info", message)


def _check_compiling_on_use(context: RuleContext) -> Results:
    """Report a package that compiles its operators when they are first used, in an image that has no nvcc."""
    container = context.snapshot.container
    if container is None or not context.environment.toolkit.absent or not context.cuda_builds:
        return
    prebuilt = {step.package for step in container.compile_steps}
    for extension in context.extensions:
        row = context.matrices.extensions.get(extension.distribution)
        if row and row.compiles_on_use and extension.distribution not in prebuilt:
            message = f"{extension.distribution} compiles its operators on first use, and the image has no nvcc"
            severity = soften_if_unconfirmed(context.severity_if_gpu_unusable, confirmed=False)
            yield finding_for(replace(TOOLKIT, location=extension.location), "toolkit-missing", severity, message)
