"""Does a compiled package fit the framework that it is built on?"""

from collections.abc import Iterator

from envcheck.catalog.codes import find_codes
from envcheck.catalog.wording import describe_build, format_list
from envcheck.model.codes import Code
from envcheck.model.packages import Build
from envcheck.model.versions import is_prefix_equal, truncate_version
from envcheck.rules.context import RuleContext
from envcheck.rules.results import Passed, Results, finding_for, soften_if_unconfirmed
from envcheck.rules.wording import describe_source

_CUDA_MISMATCH: Code = "package-cuda-mismatch"
_ABI_MISMATCH: Code = "extension-abi-mismatch"

# For each value of a companion's `cuda_match`: how many numbers of its CUDA must equal the framework's.
_PARTS_TO_MATCH = {"major": 1, "minor": 2}


def is_already_broken(context: RuleContext, build: Build) -> bool:
    """Tell whether an earlier error explains why this build lacks libraries or symbols.

    A build for another Python lacks them, and so does an extension for another build of its framework.
    """
    if context.has_error("python-unsupported", subject=build.distribution):
        return True
    if build not in context.extensions:
        return False
    if context.has_error(*find_codes("breaks-extension"), subject=build.distribution):
        return True
    # A folder of packages for another Python is one cause, which is reported for the framework in it.
    folder = _get_site_folder(context, build)
    neighbours = [other for other in context.builds if folder and _get_site_folder(context, other) == folder]
    return any(context.has_error("python-unsupported", subject=other.distribution) for other in neighbours)


def _get_site_folder(context: RuleContext, build: Build) -> str:
    installed = context.distributions.get(build.distribution)
    return installed.folder if installed else ""


def pair_with_frameworks(context: RuleContext) -> Iterator[tuple[Build, Build]]:
    """Yield each extension with its framework's build, unless one of the two is known to be broken."""
    for extension in context.extensions:
        framework = context.packages.find_build(extension.framework)
        if framework and not framework.damage and not is_already_broken(context, extension):
            yield extension, framework


def check_extension_cuda(context: RuleContext) -> Results:
    """Check that each extension and its framework are both for the CPU, or for CUDA releases that go together."""
    for extension, framework in pair_with_frameworks(context):
        accelerators = (extension.accelerator.value, framework.accelerator.value)
        if accelerators == ("cpu", "cpu"):
            yield Passed(_CUDA_MISMATCH)
        elif accelerators == ("cuda", "cpu"):
            yield from _check_cuda_extension_on_cpu_framework(context, extension, framework)
        elif accelerators == ("cpu", "cuda"):
            yield from _check_cpu_extension_on_cuda_framework(context, extension, framework)
        elif accelerators == ("cuda", "cuda"):
            yield from _check_cuda_releases(context, extension, framework)


def _check_cuda_extension_on_cpu_framework(context: RuleContext, extension: Build, framework: Build) -> Results:
    fails_to_import = bool(_list_missing_libraries(extension))
    if fails_to_import or _count_parts_to_match(context, extension):
        message = f"{describe_build(extension)} was built for CUDA, but {describe_build(framework)} is a CPU-only build"
        severity = soften_if_unconfirmed("error", confirmed=fails_to_import)
        yield finding_for(extension, _CUDA_MISMATCH, severity, message, _collect_cuda_evidence(extension))


def _check_cpu_extension_on_cuda_framework(context: RuleContext, extension: Build, framework: Build) -> Results:
    severity = context.severity_if_maybe_intended
    if severity and context.has_gpu_to_use and _count_parts_to_match(context, extension):
        message = (
            f"{describe_build(extension)} is a CPU-only build, "
            f"so its operators fail on {describe_build(framework)}'s GPU"
        )
        yield finding_for(
            extension, _CUDA_MISMATCH, severity, message, [describe_source("this", extension.accelerator)]
        )


def _check_cuda_releases(context: RuleContext, extension: Build, framework: Build) -> Results:
    """Compare the CUDA of an extension and its framework, in as many numbers as the extension itself compares.

    If it is not known to compare any, another major is a fault only where a library is missing at import.
    """
    extension_cuda = truncate_version(extension.cuda.value or "")
    framework_cuda = truncate_version(framework.cuda.value or "")
    if not extension_cuda or not framework_cuda:
        return
    fails_to_import = bool(_list_missing_libraries(extension))
    parts = _count_parts_to_match(context, extension)
    if not parts and extension.libraries.unknown:
        return  # there is nothing to judge by
    if not parts and fails_to_import:
        parts = 1  # with no known check of its own, another major is a fault only if its runtime is not there
    if is_prefix_equal(truncate_version(extension_cuda, parts), truncate_version(framework_cuda, parts)):
        yield Passed(_CUDA_MISMATCH)
        return
    message = (
        f"{describe_build(extension)} was built for CUDA {extension_cuda}, "
        f"but {describe_build(framework)} for CUDA {framework_cuda}"
    )
    row = context.matrices.find_companion(extension.distribution, extension.version)
    confirmed = fails_to_import or row is None or row.confirmed
    severity = soften_if_unconfirmed("error", extension.cuda, framework.cuda, confirmed=confirmed)
    yield finding_for(extension, _CUDA_MISMATCH, severity, message, _collect_cuda_evidence(extension))


def _count_parts_to_match(context: RuleContext, extension: Build) -> int:
    """Return how many numbers of its CUDA the extension compares with the framework's; 0 if it is not known to."""
    row = context.matrices.find_companion(extension.distribution, extension.version)
    return _PARTS_TO_MATCH.get(row.cuda_match, 0) if row else 0


def _list_missing_libraries(extension: Build) -> list[str]:
    """Return the libraries that the extension needs at import and will not find."""
    libraries = extension.libraries.value or ()
    return [library.name for library in libraries if not library.winner and library.need == "import"]


def _collect_cuda_evidence(extension: Build) -> list[str]:
    evidence = [describe_source(f"the CUDA of {extension.name}", extension.cuda)]
    if missing := _list_missing_libraries(extension):
        evidence.append(f"it will not find {format_list(missing)}")
    return evidence


def check_extension_abi(context: RuleContext) -> Results:
    """Report each extension that imports symbols which its framework does not have."""
    for extension, framework in pair_with_frameworks(context):
        symbols = extension.unresolved_symbols.value
        if symbols:
            message = f"{describe_build(extension)} was compiled against another build than {describe_build(framework)}"
            evidence = [f"nothing provides its symbol {symbol}" for symbol in symbols[:3]]
            evidence.append(_describe_cxx11_difference(extension, framework))
            yield finding_for(extension, _ABI_MISMATCH, "error", message, evidence)
        elif symbols is not None:
            yield Passed(_ABI_MISMATCH)


def _describe_cxx11_difference(extension: Build, framework: Build) -> str:
    """Say that the two use different C++ string ABIs. Empty if they do not, or if that is not known."""
    extension_abi = extension.cxx11_abi.value
    framework_abi = framework.cxx11_abi.value
    if extension_abi is None or framework_abi is None or extension_abi == framework_abi:
        return ""
    return f"it has _GLIBCXX_USE_CXX11_ABI={int(extension_abi)}, the framework {int(framework_abi)}"
