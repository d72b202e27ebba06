"""Does the cuDNN that will load suit the build that loads it?"""

from envcheck.catalog.cudnn import suits_build
from envcheck.catalog.loaded_libraries import find_deciding_library, list_cudnn_libraries
from envcheck.catalog.wording import describe_build
from envcheck.model.codes import Code
from envcheck.model.libraries import Copy, Library
from envcheck.model.packages import Build
from envcheck.model.versions import truncate_version
from envcheck.rules.context import RuleContext
from envcheck.rules.results import Passed, Results, finding_for, skip_for, skip_unknown, soften_if_unconfirmed
from envcheck.rules.wording import describe_source, describe_winner

_CODE: Code = "cudnn-version-mismatch"


def check_cudnn_version(context: RuleContext) -> Results:
    """Compare the cuDNN of each CUDA build with the one that will load. Other rules report a missing or damaged one."""
    for build in context.cuda_builds:
        if build.cudnn.absent:
            continue
        library = find_deciding_library(build)
        if library and library.winner:
            if not library.winner.damage:
                yield from _check_loaded_copy(context, build, library, library.winner)
        elif not list_cudnn_libraries(build):
            yield from _check_without_library(context, build)


def _check_without_library(context: RuleContext, build: Build) -> Results:
    """Judge a build that is not known to open a file of cuDNN: it may have cuDNN linked in."""
    is_linked_in = build.pinned_cudnn.value and build.libraries.value is not None
    if is_linked_in:
        yield Passed(_CODE)
    elif context.gpu_rules_apply:
        yield skip_unknown(build, _CODE, f"the cuDNN that {describe_build(build)} will load", build.libraries)


def _check_loaded_copy(context: RuleContext, build: Build, library: Library, copy: Copy) -> Results:
    """Check that the copy of cuDNN that will load suits the build. Skip if either version is not known."""
    loaded = copy.version.value
    if loaded is None:
        yield skip_unknown(build, _CODE, f"the version of {copy.path or library.name}", copy.version)
        return
    name = describe_build(build)
    is_suitable = suits_build(loaded, build, context.matrices)
    if is_suitable is None:
        yield skip_for(build, _CODE, f"the cuDNN that {name} was built for is not known")
    elif is_suitable:
        yield Passed(_CODE)
    else:
        built = build.cudnn.value or ""
        message = f"{name} was built for cuDNN {truncate_version(built, 3)} but will load {truncate_version(loaded, 3)}"
        evidence = [*describe_winner(library), library.note, describe_source(f"the build's cuDNN {built}", build.cudnn)]
        severity = soften_if_unconfirmed(context.severity_if_gpu_unusable, build.cudnn, copy.version)
        yield finding_for(build, _CODE, severity, message, evidence)
