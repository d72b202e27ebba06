"""Will every library that a build opens be found, whole, and the right copy?"""

from collections.abc import Iterator, Sequence

from envcheck.catalog.codes import find_codes
from envcheck.catalog.loaded_libraries import find_deciding_library, list_cudnn_libraries
from envcheck.catalog.wording import describe_build, format_list
from envcheck.model.codes import Code
from envcheck.model.findings import Finding, Severity
from envcheck.model.libraries import Copy, Library
from envcheck.model.packages import Build
from envcheck.model.versions import is_prefix_equal, parse_version, truncate_version
from envcheck.rules.context import RuleContext
from envcheck.rules.extensions import is_already_broken
from envcheck.rules.results import Passed, Results, finding_for, skip_unknown, soften_if_unconfirmed
from envcheck.rules.wording import describe_winner

# Finding one of these is no sign that someone set a build up for the GPU: the first is the framework's own, and the
# runtime comes with any toolkit.
_COMMON_COMPONENTS = ("", "cudart", "driver", "msvc")


def _list_inspected_builds(context: RuleContext) -> Iterator[tuple[Build, tuple[Library, ...]]]:
    """Yield each build with its libraries, where they are known and no earlier error explains their faults."""
    for build in context.builds_and_extensions:
        if build.libraries.value is not None and not is_already_broken(context, build):
            yield build, build.libraries.value


def _choose_severity(context: RuleContext, libraries: Sequence[Library]) -> Severity | None:
    """Return how bad it is that these libraries fail. A failed import is always an error; the rest needs a GPU."""
    if any(library.need == "import" for library in libraries):
        return "error"
    if not context.has_gpu_to_use:
        return None
    stops_gpu_work = any(library.need == "gpu" for library in libraries)
    return soften_if_unconfirmed(context.severity_if_gpu_unusable, confirmed=stops_gpu_work)


def check_missing_libraries(context: RuleContext) -> Results:
    """Report the libraries that a build needs and will not find. Only installed files can show that none is missing."""
    has_files = context.packages.has_files
    for build in context.builds:
        if has_files and build.libraries.unknown:
            yield skip_unknown(
                build, "cuda-library-missing", f"what {describe_build(build)} will load", build.libraries
            )
    for build, libraries in _list_inspected_builds(context):
        if has_files or context.snapshot.container:  # a recipe tells all that its image holds
            yield Passed("cuda-library-missing")
            if context.system.os.value == "windows":
                yield Passed("msvc-runtime-missing")
        yield from _check_libraries_found(context, build, libraries)


def _check_libraries_found(context: RuleContext, build: Build, libraries: Sequence[Library]) -> Results:
    """Report a build's missing libraries, except optional ones. The Visual C++ runtime gets a finding of its own."""
    missing = [library for library in libraries if not library.winner and library.need != "optional"]
    # A target brings its own driver, and a driver that does not work has been reported.
    if context.machine.is_target or context.has_error(*find_codes("driver-fault")):
        missing = [library for library in missing if library.component != "driver"]

    of_msvc = [library for library in missing if library.component == "msvc"]
    if of_msvc:
        names = format_list(library.name for library in of_msvc)
        message = f"{describe_build(build)} needs {names}, from the Visual C++ runtime"
        yield finding_for(build, "msvc-runtime-missing", "error", message, _describe_missing(of_msvc))

    others = [library for library in missing if library.component != "msvc"]
    if others:
        yield from _report_missing(context, build, libraries, others)


def _report_missing(
    context: RuleContext, build: Build, libraries: Sequence[Library], missing: list[Library]
) -> Results:
    """Report missing libraries. If nobody set the build up for the GPU, running on the CPU may be intended."""
    severity = _choose_severity(context, missing)
    breaks_import = any(library.need == "import" for library in missing)
    was_installed = any(library.distribution for library in missing)
    finds_other_gpu_libraries = any(
        library.winner and library.need == "gpu" and library.component not in _COMMON_COMPONENTS
        for library in libraries
    )
    if severity and not (breaks_import or was_installed or finds_other_gpu_libraries):
        severity = context.severity_if_maybe_intended
    if severity:
        effect = "cannot be imported" if breaks_import else "cannot use the GPU"
        names = format_list((library.name for library in missing), 12)
        message = f"{describe_build(build)} {effect}: it will not find {names}"
        yield finding_for(build, "cuda-library-missing", severity, message, _describe_missing(missing))


def _describe_missing(missing: Sequence[Library]) -> list[str]:
    """Return evidence on missing libraries: where else they or their like are, and which files ask for them."""
    deleted = [
        f"{each.distribution} is installed, but its {each.name} is gone" for each in missing if each.distribution
    ]
    unreached = [f"{each.copies[0].path} is installed, but off the search path" for each in missing if each.copies]
    misnamed = [_describe_near_miss(each) for each in missing if each.near_misses and not each.copies]
    lines = [*deleted, *unreached, *misnamed][:4]
    if askers := format_list((each.needed_by for each in missing if each.needed_by), 3):
        lines.append(f"asked for by {askers}")
    return [*lines, *(each.note for each in missing)]


def _describe_near_miss(library: Library) -> str:
    path = library.near_misses[0]
    version = library.near_miss_versions.get(path)
    found = f"{path} (version {version})" if version else path
    return f"{found} is installed, but the name asked for is {library.name}"


def check_damaged_libraries(context: RuleContext) -> Results:
    """Report the libraries that a build will load and that are not whole."""
    if not context.packages.has_files:
        return
    for build, libraries in _list_inspected_builds(context):
        yield Passed("library-damaged")
        damaged = [library for library in libraries if library.winner and library.winner.damage]
        if damaged:
            severity = _choose_severity(context, damaged) or "info"
            message = f"{describe_build(build)} will load a damaged {format_list(each.name for each in damaged)}"
            evidence = [f"{each.winner.path}: {each.winner.damage}" for each in damaged[:5] if each.winner]
            yield finding_for(build, "library-damaged", severity, message, evidence)


def check_library_conflicts(context: RuleContext) -> Results:
    """Report the libraries of which a wrong copy will load. A build gets at most one finding on cuDNN."""
    if not context.packages.has_files:
        return
    for build, libraries in _list_inspected_builds(context):
        yield Passed("cuda-library-conflict")
        is_cudnn_reported = context.has_finding("cudnn-version-mismatch", subject=build.distribution)
        for library in libraries:
            is_cudnn = library.component == "cudnn"
            if is_cudnn and is_cudnn_reported:
                continue
            if conflict := _report_wrong_copy(context, build, library):
                yield conflict
                is_cudnn_reported = is_cudnn_reported or is_cudnn
        if not is_cudnn_reported:
            yield from _check_mixed_cudnn(context, build)


def _report_wrong_copy(context: RuleContext, build: Build, library: Library) -> Finding | None:
    """Return a finding if the copy that will load does not fit. The driver's own rules judge its library."""
    winner = library.winner
    if winner is None or winner.damage or library.component == "driver":
        return None
    fault = _describe_fault(context, build, library, winner)
    severity = _choose_severity(context, [library])
    if not fault or severity is None:
        return None
    loaded = f"{library.name} {winner.version.value}" if winner.version.value else library.name
    message = f"{describe_build(build)} will load a {loaded} that {fault}"
    symbols = [f"undefined symbol: {symbol}" for symbol in winner.missing_symbols[:2]]
    code: Code = "msvc-runtime-missing" if library.component == "msvc" else "cuda-library-conflict"
    return finding_for(build, code, severity, message, [*describe_winner(library), *symbols, library.note])


def _describe_fault(context: RuleContext, build: Build, library: Library, winner: Copy) -> str:
    """Say what is wrong with the copy that will load. Empty if nothing is."""
    if winner.missing_symbols:
        return "does not fit the libraries around it"
    if winner.missing_libraries:
        return f"needs {format_list(winner.missing_libraries, 3)}, which it will not find"
    # A name without a number accepts any major, though the build was compiled against one.
    if library.name.endswith(".so") and winner.version.value and build.cuda.value:
        row = context.matrices.find_library_name(library.component, build.cuda.value)
        wanted = row.linux.partition(".so.")[2] if row and row.linux and row.confirmed else ""
        if wanted and parse_version(wanted)[:1] != parse_version(winner.version.value)[:1]:
            return f"is not from its CUDA {truncate_version(build.cuda.value)}, which has {library.name}.{wanted}"
    return ""


def _check_mixed_cudnn(context: RuleContext, build: Build) -> Results:
    """Report files of two cuDNN releases in one process. cuDNN opens its parts by name, so any copy can supply them."""
    core = find_deciding_library(build)
    core_version = _get_loaded_version(core) if core else ""
    if core is None or not core_version:
        return
    # A version that is not known is equal to any.
    foreign = [
        each for each in list_cudnn_libraries(build) if not is_prefix_equal(_get_loaded_version(each), core_version)
    ]
    if not foreign:
        return
    # Parts of another release fail to load. A shim only forwards calls, which usually works.
    foreign_parts = [library for library in foreign if library.role == "part"]
    blamed = foreign_parts or foreign
    names = format_list((library.name for library in blamed), 3)
    other_version = _get_loaded_version(blamed[0])
    message = f"{describe_build(build)} will mix cuDNN {core_version} with {names} from cuDNN {other_version}"
    severity = soften_if_unconfirmed(context.severity_if_gpu_unusable, confirmed=bool(foreign_parts))
    evidence = [*describe_winner(blamed[0])[:2], *describe_winner(core)[:1]]
    yield finding_for(build, "cuda-library-conflict", severity, message, evidence)


def _get_loaded_version(library: Library) -> str:
    """Return the version of the copy that will load. Empty if none will, or if its version is not known."""
    if library.winner is None:
        return ""
    return library.winner.version.value or ""
