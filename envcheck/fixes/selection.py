"""Select the newest builds of some frameworks that pass the rules on a machine, and can share one environment."""

from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from envcheck import rules
from envcheck.catalog import cudnn
from envcheck.catalog.builds import covers_version, list_patches
from envcheck.catalog.codes import has_trait
from envcheck.catalog.cuda import is_same_line
from envcheck.catalog.loaded_libraries import find_loaded_cudnn_version
from envcheck.catalog.matrices import Matrices
from envcheck.catalog.matrices.rows import Release
from envcheck.catalog.requirements import allows, parse_specifier
from envcheck.catalog.wording import describe_build, describe_gpus
from envcheck.fixes import chooser
from envcheck.fixes.build_install import simulate_build_install
from envcheck.fixes.chooser import BuildOption
from envcheck.fixes.requirements import pick_allowed_version
from envcheck.model.facts import known
from envcheck.model.findings import Finding, Verdict
from envcheck.model.observations import Observations
from envcheck.model.packages import Packages
from envcheck.model.snapshot import Snapshot
from envcheck.model.versions import is_prefix_equal, parse_version, truncate_version
from envcheck.rules.context import RuleContext


class JudgedBuild(Struct, frozen=True):
    """A build, and what the rules say of it when it is alone on the machine."""

    option: BuildOption
    verdict: Verdict
    objection: Finding | None  # why it does not fit


# Returns a build that fits the machine with what else it takes, or the reason why something else rules it out.
Condition = Callable[[BuildOption], BuildOption | Finding]


class BuildSelector:
    """Judges builds on a machine with nothing else installed: each once, and only when it is reached."""

    def __init__(self, context: RuleContext, conditions: Sequence[Condition] = ()) -> None:
        self.conditions = conditions
        needs = replace(context.needs, frameworks=())
        self.context = RuleContext(_remove_packages(context.snapshot), needs, context.matrices)
        self._judged: dict[int, JudgedBuild] = {}  # by the id of the row, which the matrices keep alive

    def list_rows(self, framework: str) -> list[Release]:
        """Return the rows to consider, the most preferred first."""
        rows = chooser.list_releases(framework, self.context)
        if chooser.wants_gpu(self.context):
            return [row for row in rows if row.accelerator == "cuda"]

        def rank_for_cpu(row: Release) -> tuple[object, ...]:
            # A CUDA build runs on the CPU too, but is far larger.
            return row.confirmed, parse_version(row.series), row.accelerator != "cuda"

        return sorted(rows, key=rank_for_cpu, reverse=True)

    def judge_row(self, framework: str, row: Release) -> JudgedBuild:
        """Run the rules on the machine with the row's newest release installed."""
        if id(row) not in self._judged:
            judged = self._judge_option(chooser.make_option(framework, row, self.context))
            if self.conditions and not judged.objection:
                judged = self._meet_conditions(judged)
            self._judged[id(row)] = judged
        return self._judged[id(row)]

    def _judge_option(self, option: BuildOption) -> JudgedBuild:
        context = self.context
        verdict = rules.evaluate_rules(simulate_build_install(option, context), context.needs, context.matrices)
        return JudgedBuild(option, verdict, _find_objection(option, verdict, context))

    def _meet_conditions(self, judged: JudgedBuild) -> JudgedBuild:
        """Return the build at the newest patch of its row that meets the conditions, or else with an objection."""
        row = judged.option.release
        objections = []
        for version in list_patches(row.latest, row.first):
            outcome: BuildOption | Finding = chooser.make_option(judged.option.build.name, row, self.context, version)
            for condition in self.conditions:
                if isinstance(outcome, BuildOption):
                    outcome = condition(outcome)
            if isinstance(outcome, BuildOption):
                return self._judge_option(outcome)
            objections.append(outcome)
        return replace(judged, objection=objections[0])

    def check_same_build(self, option: BuildOption, machine: str) -> BuildOption | Finding:
        """Return a build that was chosen for another machine, with any limit on cuDNN that this one needs.

        If this machine, which has that name, cannot run it, return the reason.
        """
        framework = option.build.name
        rows = (row for row in self.list_rows(framework) if is_same_build(row, option))
        row = next(rows, None)
        if row is None:
            message = f"{machine} has no build like {option.title}"
            return Finding("os-unsupported", "error", option.release.distribution, message)
        here = self.judge_row(framework, row)
        if here.objection:
            return replace(here.objection, message=f"on {machine}, {here.objection.message}")
        if here.option.cudnn_limit and not option.cudnn_limit:
            build = replace(option.build, libraries=here.option.build.libraries)
            return replace(option, build=build, cudnn_limit=here.option.cudnn_limit)
        return option

    def fits(self, framework: str, row: Release) -> bool:
        """Tell whether the row's build would work on the machine."""
        # The Python version rules out most rows, and is far quicker to test than the rest.
        return chooser.suits_python(row, self.context) and self.judge_row(framework, row).objection is None

    def iter_fitting(self, framework: str) -> Iterator[JudgedBuild]:
        """Yield the framework's builds that would work on the machine, the most preferred first."""
        for row in self.list_rows(framework):
            if self.fits(framework, row):
                yield self.judge_row(framework, row)

    def has_fitting_build(self, framework: str) -> bool:
        """Tell whether any build of the framework would work on the machine."""
        return next(self.iter_fitting(framework), None) is not None

    def find_best_set(self, frameworks: Sequence[str]) -> tuple[JudgedBuild, ...] | None:
        """Return the newest builds that can share an environment, one of each framework. Earlier ones take priority."""
        if not all(self.has_fitting_build(framework) for framework in frameworks):
            return None
        return self._complete_set((), frameworks)

    def _complete_set(
        self, chosen: tuple[JudgedBuild, ...], remaining: Sequence[str]
    ) -> tuple[JudgedBuild, ...] | None:
        """Add a build of each remaining framework to those chosen, going back on a choice that leads to no set."""
        if not remaining:
            return chosen
        matrices = self.context.matrices
        failed_needs = set()
        for candidate in self.iter_fitting(remaining[0]):
            shared_needs = _get_shared_needs(candidate.option.release)
            if shared_needs in failed_needs:
                continue
            if any(describe_clash(candidate.option, other.option, matrices) for other in chosen):
                continue
            if complete := self._complete_set((*chosen, candidate), remaining[1:]):
                return complete
            failed_needs.add(shared_needs)
        return None


def is_same_build(row: Release, option: BuildOption) -> bool:
    """Tell whether a row, which may be for another platform, has the release and the variant of an option."""
    is_same_variant = (row.distribution, row.variant) == (option.release.distribution, option.release.variant)
    return is_same_variant and covers_version(row, option.build.version)


def _remove_packages(snapshot: Snapshot) -> Snapshot:
    """Return the machine and the interpreter, with nothing installed and nothing observed."""
    packages = Packages("pins", interpreter=snapshot.packages.interpreter, distributions=known((), "nothing"))
    return replace(snapshot, packages=packages, observations=Observations())


def _find_objection(option: BuildOption, verdict: Verdict, context: RuleContext) -> Finding | None:
    """Return the first error or warning against the build that another build could avoid."""
    release = option.release
    for finding in verdict.findings:
        if finding.subject != release.distribution or finding.severity == "info":
            continue
        if finding.code not in context.needs.ignore and not has_trait(finding.code, "independent-of-build"):
            return finding
    if chooser.is_gpu_newer_than_cuda(option, context):
        gpus = describe_gpus(context.visible_gpus, context.machine.is_target)
        message = f"{describe_build(option.build)} is for CUDA {release.cuda}, which is older than {gpus}"
        return Finding("gpu-arch-unsupported", "error", release.distribution, message)
    return None


def _get_shared_needs(release: Release) -> tuple[object, ...]:
    """Return all that `describe_clash` depends on. Two builds with the same needs clash with the same others."""
    return release.cuda, release.cudnn, release.pinned_cudnn, release.cudnn_requirement, release.nccl, release.numpy_abi


def describe_clash(one: BuildOption, other: BuildOption, matrices: Matrices) -> str:
    """Say why two builds cannot share an environment, which has one NumPy, cuDNN, NCCL and search path.

    Empty if they can.
    """
    first = one.release
    second = other.release
    if first.numpy_abi and second.numpy_abi and first.numpy_abi != second.numpy_abi:
        return "they are for different NumPy majors"
    if not first.cuda or not second.cuda:
        return ""
    if not is_same_line(first.cuda, second.cuda, matrices):
        return f"they are for CUDA {truncate_version(first.cuda)} and {truncate_version(second.cuda)}"
    if first.nccl and second.nccl and not pick_allowed_version(f"{first.nccl},{second.nccl}"):
        return f"they need NCCL {first.nccl} and {second.nccl}"
    return _describe_cudnn_clash(one, other, matrices)


def _describe_cudnn_clash(one: BuildOption, other: BuildOption, matrices: Matrices) -> str:
    """Say why two builds cannot share one cuDNN. Empty if they can."""
    first = one.release
    second = other.release
    if first.pinned_cudnn and second.pinned_cudnn:
        if is_prefix_equal(first.pinned_cudnn, second.pinned_cudnn):
            return ""
        return f"they pin cuDNN {first.pinned_cudnn} and {second.pinned_cudnn}"
    for pinning, using in ((first, second), (second, first)):
        if pinning.pinned_cudnn and not _accepts_cudnn(using, pinning.pinned_cudnn, matrices):
            return (
                f"{pinning.distribution} pins cuDNN {pinning.pinned_cudnn}, "
                f"and {using.distribution} needs {using.cudnn}"
            )
    one_major = _get_cudnn_major(one)
    other_major = _get_cudnn_major(other)
    if one_major and other_major and one_major != other_major:
        return "they are for different cuDNN majors"
    return ""


def _accepts_cudnn(release: Release, version: str, matrices: Matrices) -> bool:
    """Tell whether the row's build runs with this cuDNN and its requirement allows it, as far as the row says."""
    if not release.cudnn:
        return True
    specifier = parse_specifier(release.cudnn_requirement or "")
    return cudnn.is_compatible(version, release.cudnn, matrices) and allows(specifier, version)


def _get_cudnn_major(option: BuildOption) -> str:
    return truncate_version(find_loaded_cudnn_version(option.build) or option.release.cudnn or "", 1)
