"""Advice for a package of the training stack, where the outcome cannot be tried on the snapshot.

Each function gives no fix where it does not apply. `advice_computed.COMPUTATIONS` lists them for the rows of advice.
"""

import ntpath
import posixpath
import re
from collections.abc import Iterator

from envcheck.catalog.frameworks import find_framework, find_installed_framework, get_title
from envcheck.catalog.requirements import allows, parse_specifier
from envcheck.catalog.stack import (
    NUMPY,
    SystemLibrary,
    find_moved_name,
    find_system_library,
    guess_module,
    is_cpu_only_by_name,
    load_training_packages,
)
from envcheck.catalog.wording import format_list
from envcheck.fixes import installers
from envcheck.fixes.commands import format_steps, make_unchecked_fix
from envcheck.fixes.proposals.stack import propose_hiding_foreign_copy
from envcheck.fixes.requirements import pick_allowed_version
from envcheck.fixes.situation import Situation
from envcheck.fixes.stack_requirements import join_specifiers, list_refusing_packages, pin_frameworks, supports_python
from envcheck.fixes.steps import Install, Run, SetFolders, Step, Uninstall
from envcheck.model.findings import Fix
from envcheck.model.packages import parse_requirement_name
from envcheck.model.stack import MissingLibrary, StackPackage
from envcheck.model.versions import parse_version, truncate_version
from envcheck.rules.context import RuleContext
from envcheck.rules.stack_requirements import UnmetRequirement, list_unmet_requirements

_APT_SYSTEMS = ("Debian", "Ubuntu")
_RECENT_SERIES = 4  # of a framework. A package's newest release is taken to work with so many


def mend_stack(summary: str, situation: Situation) -> Iterator[Fix]:
    """Advise on what the files of the finding's package show. A build has advice of its own for its libraries."""
    context = situation.context
    code = situation.finding.code
    package = context.stack.get(situation.finding.subject)
    if package is None:
        if code == "package-missing" and _is_unfound_import(situation.finding.subject, context):
            yield from _install_module(situation.finding.subject, context)
    elif code == "package-missing":
        yield from _make_importable(package, situation)
    elif code == "package-version-mismatch":
        unmet = [each for each in list_unmet_requirements(context) if each.dependent is package and each.version]
        yield from _move_dependent(package, unmet, context)
    elif code == "numpy-abi-mismatch" and package.numpy_1_binary:
        yield _upgrade_for_numpy(package.name, context)
    elif code == "system-library-missing":
        yield from _install_system_libraries(package, situation)
    elif code == "cuda-library-missing":
        yield from _install_cuda_wheels(package, context)
    elif code == "host-compiler-unsupported" and package.missing_tools:
        yield from _install_tools(package, situation)


def mend_import(summary: str, situation: Situation) -> Iterator[Fix]:
    """Advise on an import that failed under `--live`, by the packages and the name that its traceback showed."""
    context = situation.context
    user = situation.words.get("user", "")
    provider = situation.words.get("provider", "")
    name = situation.words.get("name", "")
    # No installer changes what lies in a folder on PYTHONPATH.
    for change in (change for each in (provider, user) for change in propose_hiding_foreign_copy(each, context)):
        yield make_unchecked_fix(change.summary, context, *change.steps)
    if situation.finding.code == "numpy-abi-mismatch":
        if user in context.distributions:
            yield _upgrade_for_numpy(user, context)
        yield Fix("go back to the NumPy that the error asks for")
    elif situation.finding.code == "live-check-failed":
        yield from _try_later_release(user, context)
    elif not provider:
        yield from _supply_module(user, name, context)
    elif provider in context.distributions and user == provider:
        pin = f"{provider}=={context.distributions[provider].version}"
        yield make_unchecked_fix(f"install {provider} again", context, Install((pin,), afresh=True))
    elif provider in context.distributions:
        yield from _restore_name(user if user in context.distributions else "", provider, name, context)


# Other versions


def _move_dependent(package: StackPackage, unmet: list[UnmetRequirement], context: RuleContext) -> Iterator[Fix]:
    """Have the installer find a release of the package that accepts what is installed."""
    if not unmet or find_installed_framework(package.name):
        return
    kept = tuple(f"{each.name}=={each.version}" for each in unmet if each.name in context.distributions)
    wanted = f"{package.name}[{package.framework_extra}]" if package.framework_extra else package.name
    if bound := _find_bound_for_framework(package, context):
        wanted = package.name + bound
    requirements = dict.fromkeys((wanted, *kept, *pin_frameworks([package.name], context)))
    beside = format_list(f"{each.name} {each.version}" for each in unmet)
    summary = f"install a release of {package.name} that accepts {beside}"
    yield make_unchecked_fix(summary, context, Install(tuple(requirements)))


def _find_bound_for_framework(package: StackPackage, context: RuleContext) -> str:
    """Return the bound that the installed framework sets for a package, if its installed version is beyond that."""
    bound = _find_upper_bound_for_framework(package.name, context)
    return "" if allows(bound, package.version) else bound


def _find_upper_bound_for_framework(name: str, context: RuleContext) -> str:
    """Return "<0.13" if the matrices say that the package needs a newer framework from that release on."""
    firsts = []
    for row in context.matrices.list_requirement_rows(name):
        if row.first and any(_is_framework_too_old(each, context) for each in (*row.requires, *row.enforces)):
            firsts.append(row.first)
    return f"<{min(firsts, key=parse_version)}" if firsts else ""


def _is_framework_too_old(requirement: str, context: RuleContext) -> bool:
    build = context.packages.find_build(find_installed_framework(parse_requirement_name(requirement)) or "")
    floors = [clause for clause in parse_specifier(requirement).split(",") if clause.startswith(">")]
    return build is not None and not allows(",".join(floors), build.version)


def _upgrade_for_numpy(name: str, context: RuleContext) -> Fix:
    numpy = context.distributions.get(NUMPY)
    kept = (f"{NUMPY}>={truncate_version(numpy.version, 1)}",) if numpy else ()
    step = Install((_require_newer(name, context), *kept, *pin_frameworks([name], context)))
    return make_unchecked_fix(f"upgrade {name} to a release that is built for this NumPy", context, step)


def _try_later_release(name: str, context: RuleContext) -> Iterator[Fix]:
    if name in context.distributions and not _is_tied_to_framework(name, context):
        step = Install((_require_newer(name, context), *pin_frameworks([name], context)))
        yield make_unchecked_fix(f"see if a later release of {name} works with what is installed", context, step)


def _require_newer(name: str, context: RuleContext) -> str:
    return f"{name}>{context.distributions[name].version.partition('+')[0]}"


def _restore_name(user: str, provider: str, name: str, context: RuleContext) -> Iterator[Fix]:
    """Bring together a package that uses a name and one that lacks it. With no user, the job's own code uses it."""
    package = context.stack.get(user)
    pins = pin_frameworks([user, provider], context)
    if package and (bound := _find_bound_for_framework(package, context)):
        summary = f"go back to a release of {user} that works with this {provider}"
        yield make_unchecked_fix(summary, context, Install((user + bound, *pins)))
    elif _is_tied_to_framework(provider, context):
        yield from _move_user_of_framework(user, provider, context)
    else:
        yield from _install_release_with_name(user, provider, name, context)
        if user:
            yield _upgrade_both(user, provider, context)
    if row := find_moved_name(name, context.matrices):
        yield Fix(f"change the code that uses {name}; only {format_list(row.requires)} has it")
    elif not user:
        yield Fix(f"use the release of {provider} that the job was written for, or change the code that uses {name}")


def _is_tied_to_framework(name: str, context: RuleContext) -> bool:
    return bool(find_installed_framework(name)) or name in context.matrices.extensions


def _move_user_of_framework(user: str, provider: str, context: RuleContext) -> Iterator[Fix]:
    """Move the small package: first forward if the framework is recent, and otherwise first back."""
    if not user:
        return
    pin = f"{provider}=={context.distributions[provider].version}"
    newer = Install((_require_newer(user, context), pin))
    older = Install((f"{user}<{truncate_version(context.distributions[user].version)}", pin))
    go_back = make_unchecked_fix(f"if {user} is the newer of the two, go back until it imports", context, older)
    if _count_later_series(provider, context) < _RECENT_SERIES:
        yield make_unchecked_fix(f"upgrade {user} to a release that works with this {provider}", context, newer)
        yield go_back
    else:
        yield go_back
        yield make_unchecked_fix(f"if {user} is the older of the two, upgrade it", context, newer)


def _count_later_series(name: str, context: RuleContext) -> int:
    """Count the series of a package's framework that came after the installed one."""
    build = context.packages.find_build(context.find_framework_of(name) or "")
    if build is None:
        return 0
    series = {parse_version(row.series)[:2] for row in context.matrices.load_releases(build.name)}
    return sum(each > parse_version(build.version)[:2] for each in series)


def _install_release_with_name(user: str, provider: str, name: str, context: RuleContext) -> Iterator[Fix]:
    """Advise the releases that the matrices know to have a name. The packages that refuse them all must move too."""
    row = find_moved_name(name, context.matrices)
    if row is None or row.distribution != provider:
        return
    bound = parse_specifier(row.requires[0])
    refusing = list_refusing_packages(provider, bound, context)
    if user in refusing or any(_is_tied_to_framework(each, context) for each in refusing):
        return
    specifier = join_specifiers(provider, context, moving=refusing, also=bound)
    version = pick_allowed_version(specifier)
    if version and supports_python(provider, version, context):
        summary = f"install a release of {provider} that has {name}"
        if refusing:
            summary += f", and releases of {format_list(refusing, 3)} that accept it"
        step = Install((provider + specifier, *refusing, *pin_frameworks([provider, *refusing], context)))
        yield make_unchecked_fix(summary, context, step)


def _upgrade_both(user: str, provider: str, context: RuleContext) -> Fix:
    """Upgrade two packages, whose newest releases are the likeliest to go together, whichever of them is behind."""
    requirements = []
    for name in (user, provider):
        if find_installed_framework(name):
            requirements.append(f"{name}=={context.distributions[name].version}")
            continue
        bound = _find_upper_bound_for_framework(name, context)
        requirements.append(name + join_specifiers(name, context, moving=(user, provider), also=bound))
    words = (*requirements, *pin_frameworks([user, provider], context))
    summary = f"upgrade {user} and {provider} together, as far as the other packages allow"
    if not all(map(installers.is_requirement, words)):
        return Fix(summary)
    start = installers.start_pip_command(context.packages.interpreter.value, "install")
    return make_unchecked_fix(summary, context, Run((*start, "--upgrade", *dict.fromkeys(words))))


# Missing and hidden packages


def _is_unfound_import(module: str, context: RuleContext) -> bool:
    stack = context.packages.stack.value
    unfound = [each.module.partition(".")[0] for each in stack.imports if not each.found] if stack else []
    return module in unfound and not find_framework(module)


def _supply_module(user: str, module: str, context: RuleContext) -> Iterator[Fix]:
    """Advise on a module that a package imports. Its later releases may declare it, or do without it."""
    yield from _install_module(module, context)
    yield from _try_later_release(user, context)


def _install_module(module: str, context: RuleContext) -> Iterator[Fix]:
    """Advise the distribution that has a module. A name is never guessed: anyone may have published under it."""
    if moved := find_moved_name(module, context.matrices):
        summary = f"install a release of {moved.distribution} that still has {module}"
        yield make_unchecked_fix(summary, context, Install(moved.requires))
        return
    rows = load_training_packages(context.matrices)
    declared = [name for package in context.stack.values() for name in package.absent]
    name = next((each for each in (*declared, *rows) if guess_module(each, rows) == module), None)
    if name:
        step = Install((name + join_specifiers(name, context), *pin_frameworks(context.stack, context)))
        yield make_unchecked_fix(f"install {name}", context, step)
    else:
        yield Fix(f"install the distribution that provides {module} for this Python, or choose another with --python")


def _make_importable(package: StackPackage, situation: Situation) -> Iterator[Fix]:
    """Advise on a package that the user's own module hides, or whose back end is not installed."""
    context = situation.context
    if package.shadow:
        folder, name = ntpath.split(package.shadow.path)
        move = Run(("mv", "-n", "--", package.shadow.path, f"{folder}/my_{name}"))
        steps = () if "windows" in situation.tags else (move,)
        yield make_unchecked_fix(f"rename your own {name}, and change the code that means it", context, *steps)
    elif package.backend and not package.backend.installed:
        if framework := find_framework(package.backend.name):
            summary = f"install a build of {get_title(framework)} that suits this machine; this gives the command"
            yield Fix(summary, (f"envcheck recommend {framework}",))
        else:
            yield Fix(f"install {package.backend.name}, or choose a back end that is installed")


# Libraries and tools


def _install_system_libraries(package: StackPackage, situation: Situation) -> Iterator[Fix]:
    """Advise on missing libraries other than CUDA's: a longer search path, a headless build, or an install."""
    context = situation.context
    missing = [library for library in package.missing_libraries if not library.component]
    found = [find_system_library(library.name, context.matrices) for library in missing]
    rows: list[SystemLibrary] = [row for row in found if row]
    if missing and all(library.unreached for library in missing):
        yield _put_on_search_path(missing, context)
    if any(row.display for row in rows):
        yield from _switch_to_headless(package, context)
    what = format_list(row.title if row and row.title else each.name for each, row in zip(missing, found, strict=True))
    if rows and all(found):
        yield from _install_from_system(what, [row.apt for row in rows], [row.conda for row in rows], situation)
    elif missing:
        yield Fix(
            f"install {what} with the system's package manager (needs root), or put its folder on LD_LIBRARY_PATH"
        )


def _switch_to_headless(package: StackPackage, context: RuleContext) -> Iterator[Fix]:
    """Advise the build without a display. If another package requires this one, only its files are replaced."""
    row = load_training_packages(context.matrices).get(package.name)
    if row is None or not row.headless:
        return
    steps: list[Step] = [Install((f"{row.headless}=={package.version}",), afresh=True)]
    summary = f"use {row.headless}, which needs no display"
    if users := context.list_users_of(package.name):
        summary += f"; {package.name} stays listed, for {format_list(users, 3)}"
    else:
        steps.insert(0, Uninstall((package.name,)))
    yield make_unchecked_fix(summary, context, *steps)


def _install_from_system(what: str, apt: list[str], conda: list[str], situation: Situation) -> Iterator[Fix]:
    """Advise how to get `what` from conda, a cluster's modules or the system. `apt` and `conda` name its packages."""
    context = situation.context
    if "conda" in situation.tags and all(conda):
        start = installers.start_conda_command("install", context.snapshot)
        step = Run((*start, "--channel=conda-forge", *dict.fromkeys(conda)))
        yield make_unchecked_fix(f"install {what} into the conda environment", context, step)
    if "slurm" in situation.tags and "container" not in situation.tags:
        yield Fix(f"load a module that has {what} (`module avail` lists them), or ask the cluster's administrators")
    elif (context.system.name.value or "").startswith(_APT_SYSTEMS) and all(apt):
        sudo = () if "container" in situation.tags else ("sudo",)
        steps = [Run((*sudo, "apt-get", "update")), Run((*sudo, "apt-get", "install", "-y", *dict.fromkeys(apt)))]
        yield Fix(f"install {what} (needs root)", format_steps(steps, context.snapshot))
    else:
        yield Fix(f"install {what} with the system's package manager (needs root)")


def _install_tools(package: StackPackage, situation: Situation) -> Iterator[Fix]:
    python = truncate_version(situation.values.get("python", ""))
    if "compiler" in package.missing_tools:
        if chosen := situation.context.environment.variable("CC"):
            yield Fix(f"correct CC, which names {chosen}, or unset it")
        yield from _install_from_system("a C compiler", ["build-essential"], ["gcc"], situation)
    if "headers" in package.missing_tools:
        yield from _install_from_system("Python's headers", [f"python{python}-dev"], [""], situation)


def _put_on_search_path(libraries: list[MissingLibrary], context: RuleContext) -> Fix:
    folders = tuple(dict.fromkeys(posixpath.dirname(library.unreached) for library in libraries))
    step = SetFolders("LD_LIBRARY_PATH", folders, prepend=True)
    return make_unchecked_fix(f"put {format_list(folders, 3)} on LD_LIBRARY_PATH", context, step)


def _install_cuda_wheels(package: StackPackage, context: RuleContext) -> Iterator[Fix]:
    """Advise NVIDIA's wheels of the CUDA that the package was built for, beside those of the framework."""
    missing = [library for library in package.missing_libraries if library.component]
    if missing and all(library.unreached for library in missing):
        yield _put_on_search_path(missing, context)
        return
    wheels = [_find_wheel(library, context) for library in missing]
    if wheels and all(wheels):
        site = context.distributions[package.name].folder
        folders = tuple(dict.fromkeys(f"{site}/{wheel[1]}" for wheel in wheels if wheel))
        names = tuple(dict.fromkeys(wheel[0] for wheel in wheels if wheel))
        summary = f"install {format_list(names)} beside the framework's libraries, and put it on LD_LIBRARY_PATH"
        yield make_unchecked_fix(summary, context, Install(names), SetFolders("LD_LIBRARY_PATH", folders, prepend=True))
    if missing:
        step = Install((_require_newer(package.name, context), *pin_frameworks([package.name], context)))
        yield make_unchecked_fix(f"see if a later {package.name} is built for the framework's CUDA", context, step)


def _find_wheel(library: MissingLibrary, context: RuleContext) -> tuple[str, str] | None:
    """Return the wheel that has a library, and its folder there; None if installing it would overwrite another."""
    rows = (row for row in context.matrices.library_names if row.linux == library.name)
    wheel = next((row.distribution for row in rows if row.distribution), "")
    per_line = re.fullmatch(r"nvidia-(.+)-cu\d+", wheel)
    if per_line is None:
        return (wheel, f"nvidia/cu{library.name.rpartition('.')[2]}/lib") if wheel else None
    if any(name.startswith(f"nvidia-{per_line[1]}-cu") and name != wheel for name in context.distributions):
        return None  # the wheels of all CUDA lines up to 12 install into the same folder
    return wheel, f"nvidia/{per_line[1].replace('-', '_')}/lib"


def keep_required_build(summary: str, situation: Situation) -> Iterator[Fix]:
    """Advise on a CPU build that another package requires by its name, and that must therefore stay listed."""
    context = situation.context
    framework = find_installed_framework(situation.finding.subject)
    installed = [name for name in context.distributions if framework and find_installed_framework(name) == framework]
    required = [
        name for name in installed if is_cpu_only_by_name(name, context.matrices) and context.list_users_of(name)
    ]
    if not required:
        return
    users = format_list(context.list_users_of(required[0]), 3)
    for name in installed:
        if name not in required:
            step = Install((f"{name}=={context.distributions[name].version}",), afresh=True)
            yield make_unchecked_fix(f"write {name} over {required[0]}, which stays listed for {users}", context, step)
    yield Fix(f"{users} asked for {required[0]}; if that is all that uses it, add --ignore {situation.finding.code}")
