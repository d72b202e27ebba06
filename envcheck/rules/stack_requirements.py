"""Are the declared requirements of the training stack met by the copies that are really imported?

`rules.dependencies` judges those between the frameworks and their extensions, and also for pins.
"""

from collections.abc import Iterator

from msgspec import Struct

from envcheck.catalog.frameworks import find_installed_framework
from envcheck.catalog.requirements import allows, parse_specifier
from envcheck.catalog.stack import NUMPY, load_training_packages
from envcheck.catalog.wording import format_list
from envcheck.model.findings import Finding, Severity
from envcheck.model.packages import parse_requirement_name
from envcheck.model.stack import StackPackage
from envcheck.rules.context import RuleContext
from envcheck.rules.job_imports import describe_importer, describe_place, is_imported
from envcheck.rules.results import Passed, Results, Subject, finding_for

_MOST_OTHERS = 3  # of the packages that miss the same requirement, how many more the evidence names


class UnmetRequirement(Struct, frozen=True):
    dependent: StackPackage
    name: str
    specifier: str
    version: str | None  # that is installed
    is_enforced: bool  # the dependent's import is known to stop at it, or to turn it off

    @property
    def sentence(self) -> str:
        return f"{self.dependent.title} needs {self.name}{self.specifier}, but {self.version} is installed"


def check_stack_requirements(context: RuleContext) -> Results:
    """Report each package that is missing or has a wrong version once, however many others need it."""
    if not context.stack:
        return
    yield Passed("package-version-mismatch")
    by_name: dict[str, list[UnmetRequirement]] = {}
    for unmet in list_unmet_requirements(context):
        if not _is_explained(context, unmet):
            by_name.setdefault(unmet.name, []).append(unmet)
    missing_by_dependent: dict[str, list[UnmetRequirement]] = {}
    for group in by_name.values():
        group.sort(key=lambda unmet: (_choose_severity(context, unmet) != "error", not unmet.dependent.main))
        if group[0].version is None:
            missing_by_dependent.setdefault(group[0].dependent.name, []).append(group[0])
        else:
            yield _report_mismatch(context, group[0], group[1:])
    for missing in missing_by_dependent.values():
        yield _report_missing(context, missing)


def list_unmet_requirements(context: RuleContext) -> Iterator[UnmetRequirement]:
    """Yield the requirements that do not hold, but for those that another rule judges."""
    rows = load_training_packages(context.matrices)
    for package in context.stack.values():
        enforced = rows[package.name].enforces if package.name in rows else ()
        for requirement in package.requires:
            name = parse_requirement_name(requirement)
            specifier = parse_specifier(requirement)
            version = _find_version(context, name)
            is_unmet = name in package.absent if version is None else not allows(specifier, version)
            unmet = UnmetRequirement(package, name, specifier, version, name in (*enforced, *package.stops_at))
            if is_unmet and not _is_judged_elsewhere(context, unmet):
                yield unmet


def _find_version(context: RuleContext, name: str) -> str | None:
    """Return the version of a distribution. A framework's may be installed under another name, as tensorflow-cpu."""
    if installed := context.distributions.get(name):
        return installed.version
    build = context.packages.find_build(find_installed_framework(name) or "")
    return build.version if build else None


def _is_judged_elsewhere(context: RuleContext, unmet: UnmetRequirement) -> bool:
    if context.matrices.is_in_stack(unmet.dependent.name) and context.matrices.is_in_stack(unmet.name):
        return True
    # conda's packagers change requirements without changing Python's metadata, and its solver has checked their own.
    other = context.stack.get(unmet.name)
    is_left_to_conda = unmet.dependent.from_conda and (other is None or other.from_conda)
    return is_left_to_conda and not unmet.is_enforced


def _is_explained(context: RuleContext, unmet: UnmetRequirement) -> bool:
    """Tell whether an earlier finding is about the same two packages, or says that one is of no use anyway."""
    dependent = unmet.dependent
    required = context.stack.get(unmet.name)
    if dependent.built_for or dependent.lost_files or (required and required.built_for):
        return True
    if unmet.name == NUMPY and context.has_finding("numpy-abi-mismatch", subject=dependent.name):
        return True
    build = next((each for each in context.builds_and_extensions if each.distribution == dependent.name), None)
    undeclared = map(parse_requirement_name, build.needs_packages if build else ())
    return unmet.name in undeclared and context.has_fault(
        "package-version-mismatch", "package-missing", subject=dependent.name
    )


def _choose_severity(context: RuleContext, unmet: UnmetRequirement) -> Severity:
    return "error" if unmet.is_enforced and is_imported(context, unmet.dependent) else "warning"


def _report_missing(context: RuleContext, missing: list[UnmetRequirement]) -> Finding:
    """Report all that one package lacks, as after `pip install --no-deps`."""
    worst = max(missing, key=lambda unmet: unmet.is_enforced)
    names = format_list(unmet.name + unmet.specifier for unmet in missing)
    message = f"{worst.dependent.title} needs {names}, which {'is' if len(missing) == 1 else 'are'} not installed"
    subject = Subject(worst.dependent.name, "package")
    severity = _choose_severity(context, worst)
    return finding_for(subject, "package-missing", severity, message, [describe_importer(worst.dependent)])


def _report_mismatch(context: RuleContext, unmet: UnmetRequirement, others: list[UnmetRequirement]) -> Finding:
    """Report a package in a wrong version. `others` are further unmet requirements on it, given as evidence."""
    evidence = [describe_place(context, unmet.name)]
    if unmet.is_enforced:
        effect = f"turns {unmet.name} off" if find_installed_framework(unmet.name) else "stops"
        evidence.append(f"{unmet.dependent.name} checks this as it is imported, and {effect} otherwise")
    evidence.append(describe_importer(unmet.dependent))
    evidence += [other.sentence for other in others[:_MOST_OTHERS]]
    if len(others) > _MOST_OTHERS:
        evidence.append(f"and {len(others) - _MOST_OTHERS} more need it")
    return finding_for(
        Subject(unmet.dependent.name, "package"),
        "package-version-mismatch",
        _choose_severity(context, unmet),
        unmet.sentence,
        evidence,
    )
