"""Is the driver new enough for the CUDA that each build was made with?

A driver's "level" is the newest CUDA that it offers. It also runs later releases that share their oldest driver with
that level, which NVIDIA calls minor-version compatibility.
"""

from envcheck.catalog.matrices.rows import CudaRelease
from envcheck.catalog.wording import describe_build
from envcheck.model.codes import Code
from envcheck.model.findings import Finding, Skipped
from envcheck.model.packages import Build
from envcheck.model.versions import is_older, parse_version, truncate_version
from envcheck.rules.context import RuleContext
from envcheck.rules.results import DRIVER, Passed, Results, finding_for, skip_for, skip_unknown, soften_if_unconfirmed
from envcheck.rules.wording import describe_source

_CODE: Code = "driver-too-old"
_DEAD_DRIVER_CODES: tuple[Code, ...] = ("driver-library-mismatch", "driver-missing", "driver-unresponsive")


def check_driver_age(context: RuleContext) -> Results:
    """Compare the driver with the CUDA of every build that is, or may be, for CUDA."""
    if not context.gpu_rules_apply:
        return
    for build in context.builds:
        if build.accelerator.value not in ("cuda", None):
            continue
        if build.cuda.value is None:
            yield skip_unknown(build, _CODE, f"the CUDA of {describe_build(build)}", build.cuda)
        elif context.driver.cuda.outcome != "ok" and context.has_finding(*_DEAD_DRIVER_CODES):
            yield skip_for(DRIVER, _CODE, "the driver does not work")
        else:
            yield from _check_build(context, build, truncate_version(build.cuda.value))


def _check_build(context: RuleContext, build: Build, cuda: str) -> Results:
    """Check that the driver runs a build's CUDA. Add a note if it does so only by minor-version compatibility."""
    is_too_old = _is_driver_too_old(context, cuda)
    if is_too_old is None:
        yield _skip_comparison(context, build, cuda)
    elif is_too_old:
        yield _report_too_old(context, build, cuda)
    elif disputed := _report_disputed_minimum(context, build, cuda):
        yield disputed
    else:
        yield Passed(_CODE)
        level = context.driver.cuda_level.value
        if level and is_older(level, cuda):
            message = (
                f"the driver is new enough for {describe_build(build)}: {_describe_driver(context)}, "
                f"and also runs builds for CUDA {cuda} (minor-version compatibility)"
            )
            yield finding_for(build, _CODE, "info", message)


def _is_driver_too_old(context: RuleContext, cuda: str) -> bool | None:
    """Tell whether the driver cannot run this CUDA; None if that is not known.

    The level that the driver reported decides where it is plain. Otherwise the driver's version does.
    """
    level = _get_reported_level(context)
    if level and not is_older(level, cuda):
        return False
    if level and parse_version(level)[:1] < parse_version(cuda)[:1]:
        return True

    minimum = _find_minimum_driver(context, cuda)
    version = _get_meaningful_version(context)
    if minimum and version:
        return is_older(version, minimum)
    if minimum and level:
        level_of_minimum = context.matrices.find_cuda_level(minimum, context.driver_os) or cuda
        shares_minimum = _find_minimum_driver(context, level) == minimum
        return is_older(level, level_of_minimum) and not shares_minimum
    return None


def _get_reported_level(context: RuleContext) -> str | None:
    """Return the driver's level, unless it was only looked up from the driver's version, which then tells more."""
    level = context.driver.cuda_level
    return None if level.origin == "matrices" and not context.system.jetson.value else level.value


def _get_meaningful_version(context: RuleContext) -> str | None:
    """Return the driver's version. On a Jetson, or with a forward-compatibility library, it says nothing of CUDA."""
    if context.driver.forward_compatible or context.system.jetson.value:
        return None
    return context.driver.version.value


def _find_release(context: RuleContext, cuda: str) -> CudaRelease | None:
    """Return the row of a CUDA release or, for one that the matrices lack, the nearest earlier row of its major."""
    wanted = (*parse_version(cuda), 0)[:2]
    first_of_major = (wanted[0], 0)
    earlier = [row for row in context.matrices.cuda_releases if first_of_major <= parse_version(row.cuda)[:2] <= wanted]
    return max(earlier, key=lambda row: parse_version(row.cuda), default=None)


def _find_minimum_driver(context: RuleContext, cuda: str) -> str | None:
    release = _find_release(context, cuda)
    return release.minimum.get(context.driver_os) if release else None


def _skip_comparison(context: RuleContext, build: Build, cuda: str) -> Skipped:
    if _get_meaningful_version(context) or _get_reported_level(context):
        return skip_for(build, _CODE, f"the matrices lack CUDA {cuda}")
    return skip_for(DRIVER, _CODE, context.driver.version.reason or "the driver's version is not known")


def _report_too_old(context: RuleContext, build: Build, cuda: str) -> Finding:
    release = _find_release(context, cuda)
    confirmed = bool(_get_reported_level(context)) or release is None or release.confirmed
    severity = soften_if_unconfirmed(context.severity_if_gpu_unusable, build.cuda, confirmed=confirmed)
    minimum = _find_minimum_driver(context, cuda)
    need = f", which needs driver {minimum} or newer" if minimum and not context.system.jetson.value else ""
    message = f"{describe_build(build)} was built for CUDA {cuda}{need}, but {_describe_driver(context)}"
    return finding_for(build, _CODE, severity, message, [describe_source(f"the build's CUDA {cuda}", build.cuda)])


def _report_disputed_minimum(context: RuleContext, build: Build, cuda: str) -> Finding | None:
    """Return a warning if sources disagree on the oldest driver, and this one satisfies only the lower figure."""
    level = _get_reported_level(context)
    if level and not is_older(level, cuda):
        return None
    release = _find_release(context, cuda)
    disputed = release.disputed.get(context.driver_os) if release else None
    version = _get_meaningful_version(context)
    if not (version and disputed and is_older(version, disputed)):
        return None
    minimum = _find_minimum_driver(context, cuda)
    message = (
        f"{describe_build(build)} needs driver {minimum} by one source and {disputed} by another; this is {version}"
    )
    severity = soften_if_unconfirmed(context.severity_if_gpu_unusable, confirmed=False)
    return finding_for(build, _CODE, severity, message, [describe_source(f"the build's CUDA {cuda}", build.cuda)])


def _describe_driver(context: RuleContext) -> str:
    """Return "driver 535.104.05 offers CUDA 12.2", or as much of that as is known."""
    version = context.driver.version.value
    level = context.driver.cuda_level.value
    name = f"driver {version}" if version else "the driver"
    return f"{name} offers CUDA {level}" if level else f"{name} is older"
