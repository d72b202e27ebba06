"""`envcheck recommend`: what to install, why nothing newer, and what to change when nothing fits."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from envcheck import rules
from envcheck.catalog import frameworks
from envcheck.catalog.codes import has_trait
from envcheck.catalog.cuda import is_same_line
from envcheck.catalog.loaded_libraries import find_loaded_cudnn_version
from envcheck.catalog.matrices import Matrices
from envcheck.catalog.wording import format_list
from envcheck.fixes import attach_fixes, chooser, installers
from envcheck.fixes.build_install import plan_build_install
from envcheck.fixes.chooser import BuildOption
from envcheck.fixes.commands import format_steps
from envcheck.fixes.machine_changes import find_smallest_changes
from envcheck.fixes.neighbours import Neighbour, NeighbourCheck
from envcheck.fixes.pin_edits import list_pin_edits
from envcheck.fixes.proposals.devices import simulate_device_variables
from envcheck.fixes.selection import BuildSelector, Condition, JudgedBuild, describe_clash
from envcheck.fixes.steps import Install, Run, Step
from envcheck.model.codes import Code
from envcheck.model.findings import Edit, Finding, Fix, Verdict
from envcheck.model.needs import Needs
from envcheck.model.packages import Build, Packages
from envcheck.model.snapshot import Snapshot
from envcheck.model.versions import parse_version, truncate_version
from envcheck.rules.context import RuleContext
from envcheck.rules.visibility import CUDA_VISIBLE_DEVICES


class Recommended(Struct, frozen=True):
    """A build to install."""

    framework: str
    distribution: str
    version: str
    variant: str
    cuda: str | None
    cudnn: str | None  # that is installed with it
    index: str | None
    requirements: tuple[str, ...]


class PassedOver(Struct, frozen=True):
    """Builds that would have been preferred, and do not fit for one kind of reason."""

    framework: str
    versions: tuple[str, ...]  # newest first
    code: str
    reason: str  # for the first of them


class Recommendation(Struct, frozen=True):
    """The answer for one machine and one set of frameworks. It is the command's JSON output, and so a promise."""

    machine: str
    frameworks: tuple[str, ...]
    builds: tuple[Recommended, ...] = ()  # empty when nothing fits
    commands: tuple[str, ...] = ()
    passed_over: tuple[PassedOver, ...] = ()
    notes: tuple[str, ...] = ()
    changes: tuple[Fix, ...] = ()  # when nothing fits: what would help, the smallest first
    edits: tuple[Edit, ...] = ()  # that put the builds into the project's manifest
    kept: bool = False  # the framework has a build for another maker's hardware, which is left as it is


def recommend(
    names: Sequence[str],
    snapshot: Snapshot,
    needs: Needs,
    matrices: Matrices,
    machine: str = "",
    neighbours: Sequence[Neighbour] = (),
) -> Recommendation:
    """Recommend one build of each framework, all for one environment. `snapshot` has been completed."""
    return recommend_for_all(names, {machine: snapshot}, needs, matrices, neighbours)[0]


def recommend_for_all(
    names: Sequence[str],
    snapshots: Mapping[str, Snapshot],
    needs: Needs,
    matrices: Matrices,
    neighbours: Sequence[Neighbour] = (),
    project: Packages | None = None,
) -> list[Recommendation]:
    """Recommend the same builds for each of these machines. Their indexes and commands may differ by platform."""
    contexts = {machine: _make_context(snapshot, needs, matrices) for machine, snapshot in snapshots.items()}
    alone = {machine: BuildSelector(context) for machine, context in contexts.items()}
    answers = []
    settled: list[Condition] = []
    for machine, context in contexts.items():
        others = [partial(other.check_same_build, machine=name) for name, other in alone.items() if name != machine]
        selector, notes = _select_with_neighbours(names, alone[machine], [*others, *settled], neighbours)
        answer = _recommend_for_machine(names, selector, context, machine, project)
        answers.append(replace(answer, notes=(*notes, *answer.notes)) if answer.builds else answer)
        if answer.builds and not settled:
            settled = [partial(_keep_to_builds, builds=answer.builds)]
    return answers


def _make_context(snapshot: Snapshot, needs: Needs, matrices: Matrices) -> RuleContext:
    context = RuleContext(snapshot, needs, matrices)
    if context.visibility.hides_all and needs.gpu != "none":
        # With no GPU to suit, any build would do. So the builds are chosen for the GPUs that are hidden.
        return RuleContext(simulate_device_variables({CUDA_VISIBLE_DEVICES: ""}, context), needs, matrices)
    return context


def _keep_to_builds(option: BuildOption, builds: Sequence[Recommended]) -> BuildOption | Finding:
    """Let only the builds through that the first machine got. Each machine ranks those of one release its own way."""
    if (option.build.version, option.release.variant) in ((build.version, build.variant) for build in builds):
        return option
    return Finding("package-conflict", "error", option.release.distribution, f"{option.title} is not the common build")


def _select_with_neighbours(
    names: Sequence[str], alone: BuildSelector, conditions: list[Condition], neighbours: Sequence[Neighbour]
) -> tuple[BuildSelector, tuple[str, ...]]:
    """Return the selector that keeps the most of what the project asks for, with a note on what it gives up."""
    context = alone.context
    extensions = context.matrices.extensions
    stepping = [replace(one, specifier="") if one.name in extensions else one for one in neighbours]
    free = [replace(one, specifier="") for one in neighbours]
    attempts = dict.fromkeys(tuple(attempt) for attempt in (neighbours, stepping, free) if attempt)
    for attempt in attempts:
        selector = BuildSelector(context, [NeighbourCheck(attempt, context).add_neighbours, *conditions])
        if selector.find_best_set(names):
            is_as_asked = attempt == tuple(neighbours)
            return selector, () if is_as_asked else ("no build that fits goes with the project's pins as they are",)
    notes = (f"no build that fits goes with {format_list(one.title for one in neighbours)}",) if neighbours else ()
    return BuildSelector(context, conditions) if conditions else alone, notes


def _recommend_for_machine(
    names: Sequence[str], selector: BuildSelector, context: RuleContext, machine: str, project: Packages | None
) -> Recommendation:
    """Recommend builds for one machine. If it has errors of its own, or nothing fits, say what to change instead."""
    if obstacles := _find_obstacles(selector.context):
        messages = tuple(finding.message for finding in obstacles)
        fixes = tuple(dict.fromkeys(fix for finding in obstacles for fix in finding.fixes))
        return Recommendation(machine, tuple(names), notes=messages, changes=fixes)

    chosen = selector.find_best_set(names)
    if chosen is None:
        without_fit = [name for name in names if not selector.has_fitting_build(name)]
        passed_over = _list_passed_over(without_fit, (), selector)
        changes = find_smallest_changes(names, selector)
        return Recommendation(machine, tuple(names), passed_over=passed_over, changes=changes)

    options = [judged.option for judged in chosen]
    # A build that pins its libraries goes in first, so that the others find theirs already there.
    install_order = sorted(options, key=lambda option: not option.release.pinned_cudnn)
    shared_cudnn = install_order[0].release.pinned_cudnn
    steps = [step for option in install_order for step in plan_build_install(option, context)]
    moved = tuple(dict.fromkeys(pin for option in options for pin in option.moved))
    if moved:
        steps.append(Install(moved))
    notes = [note for judged in chosen for note in _iter_notes(judged, names, context)]
    if obstacle := installers.describe_install_obstacle(steps, context.packages):
        notes.append(obstacle)
    return Recommendation(
        machine,
        tuple(names),
        builds=tuple(_make_recommended(option, shared_cudnn) for option in options),
        commands=format_steps(steps, context.snapshot),
        passed_over=_list_passed_over(names, options, selector),
        notes=tuple(dict.fromkeys(notes)),
        edits=_list_edits(options, project, context) if project else (),
    )


def _list_edits(options: Sequence[BuildOption], project: Packages, context: RuleContext) -> tuple[Edit, ...]:
    """Return the lines to change, so that the project's file asks for these builds too."""
    pinned = RuleContext(replace(context.snapshot, packages=project), context.needs, context.matrices)
    steps: list[Step] = []
    for option in options:
        steps += plan_build_install(option, pinned, pinned.distributions)
        if option.moved:
            steps.append(Install(option.moved, keeps_index=True))
    return list_pin_edits(steps, pinned)


def _find_obstacles(context: RuleContext) -> tuple[Finding, ...]:
    """Return the errors that the machine has whatever is installed, with their fixes.

    Errors that do not stand in the way of an install are left out: memory that is held now will be free again.
    """
    obstacles = []
    for finding in rules.evaluate_rules(context.snapshot, context.needs, context.matrices).findings:
        is_harmless = finding.code in context.needs.ignore or has_trait(finding.code, "no-obstacle-to-install")
        if finding.severity == "error" and not is_harmless:
            obstacles.append(finding)
    return attach_fixes(obstacles, context.snapshot, context.needs, context.matrices)


def _make_recommended(option: BuildOption, shared_cudnn: str | None) -> Recommended:
    """Describe a chosen build. `shared_cudnn` is the version that a build of the set pins, if one does."""
    build = option.build
    release = option.release
    takes_shared_cudnn = release.cudnn_requirement and shared_cudnn
    return Recommended(
        framework=build.name,
        distribution=build.distribution,
        version=build.version,
        variant=release.variant,
        cuda=build.cuda.value,
        cudnn=shared_cudnn if takes_shared_cudnn else find_loaded_cudnn_version(build),
        index=release.index,
        requirements=(*option.list_requirements(), *option.moved),
    )


# Why nothing newer


def _list_passed_over(
    names: Sequence[str], chosen: Sequence[BuildOption], selector: BuildSelector
) -> tuple[PassedOver, ...]:
    return tuple(group for name in names for group in _group_passed_over(name, chosen, selector))


def _group_passed_over(framework: str, chosen: Sequence[BuildOption], selector: BuildSelector) -> list[PassedOver]:
    """Return the framework's builds that rank above the chosen one, grouped by the code and by the CUDA major."""
    others = [option for option in chosen if option.build.name != framework]
    versions: dict[tuple[Code, str], list[str]] = {}
    first_reasons: dict[tuple[Code, str], str] = {}
    for row in selector.list_rows(framework):
        if any(option.release is row for option in chosen):
            break
        judged = selector.judge_row(framework, row)
        code, reason = _explain_rejection(judged, others, selector.context.matrices)
        # The range of Python is the same for every CUDA.
        cuda_major = "" if code == "python-unsupported" else truncate_version(row.cuda or "", 1)
        versions.setdefault((code, cuda_major), []).append(_format_version_with_variant(judged.option))
        first_reasons.setdefault((code, cuda_major), reason)
    return [
        PassedOver(framework, tuple(dict.fromkeys(versions[code, cuda_major])), code, reason)
        for (code, cuda_major), reason in first_reasons.items()
    ]


def _explain_rejection(judged: JudgedBuild, others: Sequence[BuildOption], matrices: Matrices) -> tuple[Code, str]:
    """Return the code and the reason why a build was not chosen: it does not fit the machine, or the other builds."""
    if judged.objection:
        return judged.objection.code, judged.objection.message
    start = f"{judged.option.title} cannot share an environment with"
    for other in others:
        if clash := describe_clash(judged.option, other, matrices):
            return "package-conflict", f"{start} {other.title}: {clash}"
    return "package-conflict", f"{start} the others"


def _format_version_with_variant(option: BuildOption) -> str:
    version = option.build.version
    variant = option.release.variant
    return version if variant in version else f"{version} ({variant})"


# Notes on a chosen build


def _iter_notes(judged: JudgedBuild, names: Sequence[str], context: RuleContext) -> Iterator[str]:
    """Yield what is worth knowing about a chosen build, and what could not be checked."""
    option = judged.option
    if context.nvidia_absent and context.needs.gpu == "auto":
        yield "there is no NVIDIA GPU here; for another machine, give --target, or --driver and --gpu-model"
    if option.moved:
        yield f"{format_list(option.moved)} goes with this build"
    yield from _iter_library_notes(option, context)
    yield from _iter_verdict_notes(judged.verdict)
    yield from _iter_conda_notes(option.build, context)
    yield from _iter_unconfirmed_notes(option, context)
    if clashing := _list_installed_for_other_cuda(option.build, names, context):
        yield f"{format_list(clashing)} is installed too, for another CUDA; name both to get a set"


def _iter_library_notes(option: BuildOption, context: RuleContext) -> Iterator[str]:
    build = option.build
    if option.cudnn_limit:
        yield f"{option.cudnn_limit} keeps to a cuDNN that still supports the GPU"
    if option.system_needs and chooser.wants_gpu(context):
        title = frameworks.get_title(build.name)
        yield f"{title} {build.version} does not bring its libraries: it needs {option.system_needs} on the system"
    if advice := chooser.get_wheels_advice(option, context):
        yield advice


def _iter_verdict_notes(verdict: Verdict) -> Iterator[str]:
    for finding in verdict.findings:
        if finding.code != "driver-missing":
            yield finding.message
    for skipped in verdict.skipped:
        if has_trait(skipped.code, "limits-builds"):
            yield f"not checked: {skipped.reason}"


def _iter_conda_notes(build: Build, context: RuleContext) -> Iterator[str]:
    """In a conda environment, yield how to get conda-forge's GPU build instead of the wheel."""
    interpreter = context.packages.interpreter.value
    conda_packages = context.matrices.load_framework_facts(build.name).conda
    if not interpreter or interpreter.manager != "conda" or not conda_packages or not build.cuda.value:
        return
    start = installers.start_conda_command("install", context.snapshot)
    cuda_pin = f"cuda-version={truncate_version(build.cuda.value)}"
    install = Run((*start, "--channel=conda-forge", *conda_packages.split(), cuda_pin))
    line = "".join(format_steps([install], context.snapshot))
    yield f"these are wheels; conda-forge's own builds, which the matrices do not describe, come with `{line}`"


def _iter_unconfirmed_notes(option: BuildOption, context: RuleContext) -> Iterator[str]:
    """Yield a note if the chosen row is not confirmed, and one if a newer series has no confirmed row."""
    if not option.release.confirmed:
        yield f"the matrices' row for {option.title} is not confirmed"
    name = option.build.name
    rows = chooser.list_releases(name, context)
    newest_considered = max(parse_version(row.series) for row in rows if row.confirmed or row is option.release)
    newer = [row for row in rows if parse_version(row.series) > newest_considered]
    if newer:
        title = frameworks.get_title(name)
        yield f"{title} {newer[0].latest} is newer, but the matrices' rows for it are not confirmed"


def _list_installed_for_other_cuda(build: Build, names: Sequence[str], context: RuleContext) -> list[str]:
    """Name the installed frameworks that were not asked about, and are for another CUDA line than the build."""
    cuda = build.cuda.value
    if not cuda:
        return []
    staying = [other for other in context.cuda_builds if other.name not in names]
    return [
        other.name
        for other in staying
        if other.cuda.value and not is_same_line(other.cuda.value, cuda, context.matrices)
    ]
