"""What every installer has in common: put pins into an environment, and note what is compiled on the way."""

import posixpath
import re

from msgspec.structs import replace

from envcheck.catalog.frameworks import FRAMEWORKS, find_framework, find_installed_framework
from envcheck.catalog.images import find_source_build
from envcheck.catalog.requirements import allows
from envcheck.model.choice import Choice
from envcheck.model.container import ARCH_LIST, CompileStep, Setting
from envcheck.model.errors import InputError
from envcheck.model.facts import UNKNOWN, Fact, absent, known
from envcheck.model.findings import Location
from envcheck.model.manifest import Tool
from envcheck.projects.choices import select_pins
from envcheck.projects.containers import expansion
from envcheck.projects.containers.command import Invocation
from envcheck.projects.containers.source import Source
from envcheck.projects.containers.stage import PythonEnvironment
from envcheck.projects.enforced import list_held_back
from envcheck.projects.formats import open_project_file
from envcheck.projects.manifest_lines import ManifestRecorder
from envcheck.projects.pin import InstallStep, Pin, PlatformPins, UnknownKind, UnknownReason
from envcheck.projects.readers import ProjectFile
from envcheck.projects.unnamed_numpy import may_limit_numpy

_CUDA_EXTENSION = re.compile(r"\bCUDAExtension\b")


def install_pins(command: Invocation, folder: str, step: InstallStep, *, replaces_all: bool = False) -> None:
    """Put what one run of an installer takes into the environment in a folder."""
    stage = command.stage
    environment = stage.get_environment(folder)
    if replaces_all:
        environment = PythonEnvironment(environment.python)
    wanted = tuple(pin for pin in step.pins if step.upgrade or not _may_be_met_already(pin, environment))
    twins = (_find_twin(pin, environment) for pin in wanted if not pin.constraint)
    replaced = {twin.name for twin in twins if twin}
    present = {name: pin for name, pin in environment.pins.items() if name not in replaced}
    pins = stage.recipe.make_resolver(environment.python).install(replace(step, pins=wanted), present)
    changed = [name for name, pin in pins.items() if pin != environment.pins.get(name)]
    if changed and not command.is_certain:
        stage.add_gap(command.location, "whether this step runs, and with which index, cannot be told")
        pins |= {name: make_unknown_pin(name, pins[name].location) for name in changed}
    elif environment.may_hold_anything and not step.upgrade:
        reason = f"{stage.base.reference} may have a release that the range allows"
        pins |= {name: make_unknown_pin(name, pins[name].location, reason) for name in changed if pins[name].is_chosen}
    limits = [_format_requirement(pin) for pin in step.pins if pin.name in environment.image_pins]
    environment = replace(environment, image_limits=(*environment.image_limits, *limits))
    environment = replace(environment, held_back=environment.held_back | list_held_back(step, stage.recipe.matrices))
    if not step.takes_newest_of_all or may_limit_numpy(step.pins, stage.recipe.matrices):
        environment = replace(environment, may_limit_numpy=True)
    stage.environments[folder] = environment
    if changed or replaces_all:
        stage.set_environment(folder, replace(environment, pins=pins))
    _note_blocked_installs(command, environment, step)
    for pin in wanted:
        if pin.name in changed or pin.name not in pins:
            _note_source_build(command, folder, pin, is_locked=step.installer == "lock")


def _format_requirement(pin: Pin) -> str:
    return f"{pin.name}=={pin.version}" if pin.version else pin.name + pin.specifier


def record_manifest(
    command: Invocation, folder: str, source: Source, choice: Choice, project: Setting | None = None
) -> None:
    """Keep the lines of a project's file that a fix may change, unless the frameworks came from another file.

    `project` is the argument by which pip or `uv pip` is given the file's folder.
    """
    stage = command.stage
    environment = stage.get_environment(folder)
    if source.is_inline:
        return
    platform = stage.recipe.make_platform(environment.python)
    file = ProjectFile(source.file, source.text)
    try:
        lock = open_project_file(file, platform, stage.recipe.matrices)
        pins = select_pins(lock, platform, choice).pins
    except InputError:  # the step has been followed, so only its fixes lack their lines
        return
    if environment.manifest is None or any(find_framework(pin.name) for pin in pins):
        manifest = ManifestRecorder(file, lock, platform, stage.recipe.matrices).record_manifest(pins, platform, choice)
        manifest = replace(manifest, tool=_choose_tool(manifest.tool, command, is_built=project is not None))
        project = project if manifest.tool == "setuptools" else None
        stage.environments[folder] = replace(environment, manifest=manifest, project=project)


def _choose_tool(usual: Tool, command: Invocation, is_built: bool) -> Tool:
    """Return the tool in whose syntax a fix names an index: that of the command, since it reads no other's tables."""
    is_uv = command.program == "uv"
    if is_built:
        return "uv" if is_uv and usual == "uv" else "setuptools"
    if usual in ("pip", "uv-pip"):
        return "uv-pip" if is_uv else usual
    return usual


def remove_packages(command: Invocation, folder: str, names: list[str]) -> None:
    environment = command.stage.get_environment(folder)
    pins = {name: pin for name, pin in environment.pins.items() if name not in names}
    command.stage.environments[folder] = replace(environment, pins=pins, unversioned=environment.unversioned - {*names})


def take_pins(command: Invocation, found: PlatformPins) -> tuple[Pin, ...]:
    """Return the pins of a file, and name the parts of it that were left out."""
    for sentence in found.unread:
        command.stage.add_gap(None, sentence, decides=False)
    return found.pins


def _may_be_met_already(pin: Pin, environment: PythonEnvironment) -> bool:
    """Tell whether a package is there in a form that the resolver cannot see.

    That is conda's build of a framework, or the image's own copy of a package for as long as its framework stays.
    """
    twin = _find_twin(pin, environment)
    if twin and twin.is_from_conda:
        if pin.allows_range:
            return allows(pin.specifier, twin.version)
        return bool(twin.version) and pin.version == twin.version
    keeps_image = all(environment.pins.get(name) == own for name, own in environment.image_pins.items())
    return pin.allows_range and pin.name in environment.unversioned and keeps_image


def _find_twin(pin: Pin, environment: PythonEnvironment) -> Pin | None:
    """Find the same framework as the other installer names it: conda's `pytorch` for pip's `torch`, or the reverse."""
    framework = FRAMEWORKS.get(find_framework(pin.name) or "")
    names = {framework.name, framework.conda_name} if framework else set()
    if pin.name not in names:
        return None
    others = (other for other in environment.pins.values() if other.name in names)
    return next((other for other in others if other.is_from_conda != pin.is_from_conda), None)


def make_unknown_pin(name: str, where: Location | None, why: str = "a step could not be followed") -> Pin:
    reason = UnknownReason(UnknownKind.NO_VERSION, f"which {name} is installed cannot be told, as {why}")
    return Pin(name, "", where, unknown_reason=reason)


def _note_blocked_installs(command: Invocation, environment: PythonEnvironment, step: InstallStep) -> None:
    """Note each pin that pip will refuse, since the image's own constraints hold that package."""
    stage = command.stage
    constraints = command.variables.get("PIP_CONSTRAINT")
    if step.installer != "pip" or not constraints or constraints.location or not constraints.value:
        return
    if stage.files.find_origin(constraints.value):
        return
    for pin in step.pins:
        own = environment.image_pins.get(pin.name)
        if own and (pin.version or not allows(pin.specifier, own.version)):
            stage.blocked_installs += (Setting(pin.name, constraints.value, pin.location),)


def _note_source_build(command: Invocation, folder: str, pin: Pin, is_locked: bool) -> None:
    """Note the compile step of a package that the matrices list as one which calls nvcc."""
    row = find_source_build(pin.name, pin.version, command.stage.recipe.matrices)
    is_prebuilt = pin.wheel or pin.is_from_conda or "+" in pin.version
    if row is None or is_prebuilt or pin.constraint or command.is_switched_on(row.skip_variable):
        return
    if row.only_if_variable and not command.is_switched_on(row.only_if_variable):
        return
    if {"-f", "--find-links", "--only-binary"} & {text.partition("=")[0] for text in command.texts}:
        return
    # A project's own settings may skip the compilation, and its lock may name a wheel.
    is_certain = command.is_certain and row.confirmed and not is_locked
    step = _make_compile_step(command, folder, pin.name, pin.location or command.location)
    step = replace(
        step,
        certainty="certain" if is_certain else "likely",
        may_fetch_wheel=bool(row.force_variable) and not command.is_switched_on(row.force_variable),
        arch_list=step.arch_list if row.reads_arch_list else UNKNOWN,
    )
    command.stage.compile_steps += (step,)


def note_own_build(command: Invocation, folder: str, project: str, where: Location) -> None:
    """Note that a folder or a repository is built from source.

    A build sees no GPU, so most setup scripts leave their CUDA code out unless FORCE_CUDA is set.
    """
    setup = command.stage.files.read_file(posixpath.join(project, "setup.py")) if project else None
    step = _make_compile_step(command, folder, "", where)
    has_cuda_code = setup is not None and _CUDA_EXTENSION.search(setup.text) is not None
    is_forced = command.is_switched_on("FORCE_CUDA")
    if has_cuda_code and is_forced and command.is_certain:
        step = replace(step, certainty="certain")
    elif has_cuda_code or (is_forced and setup is None):
        step = replace(step, certainty="likely")
    command.stage.compile_steps += (step,)


def _make_compile_step(command: Invocation, folder: str, package: str, where: Location) -> CompileStep:
    """Describe a compilation, with the toolkit, the arch list and the framework that the stage has at this point."""
    stage = command.stage
    environment = stage.get_environment(folder)
    step = CompileStep(package, where, stage.base, toolkit=stage.cuda.toolkit, arch_list=_get_arch_list(command))
    # Only a framework with a C++ interface has extensions.
    frameworks = {find_installed_framework(name) for name in environment.pins}
    linked = [name for name in FRAMEWORKS if name in frameworks and FRAMEWORKS[name].links]
    if not linked:
        return step
    build = stage.recipe.make_resolver(environment.python).resolve_packages(environment.pins).find_build(linked[0])
    return replace(step, framework=linked[0], framework_cuda=(build.cuda.value or "") if build else "")


def _get_arch_list(command: Invocation) -> Fact[Setting]:
    setting = command.variables.get(ARCH_LIST)
    if setting and setting.value:
        return UNKNOWN if expansion.UNKNOWN in setting.value else known(setting, ARCH_LIST)
    return absent(ARCH_LIST) if command.stage.base.is_known else UNKNOWN
