"""Turn the last stage of a recipe into a snapshot: the target's GPUs, with the image's system and packages."""

import re

from msgspec.structs import replace

from envcheck.catalog.frameworks import find_framework, find_installed_framework
from envcheck.catalog.matrices import Matrices
from envcheck.catalog.nvidia import is_library_wheel
from envcheck.catalog.variables import select_allowed
from envcheck.model.container import ARCH_LIST, BaseImage, Container, PipCommand, Service
from envcheck.model.environment import Environment
from envcheck.model.errors import InputError
from envcheck.model.facts import UNKNOWN, Fact, absent, known, unknown
from envcheck.model.machine import Machine
from envcheck.model.manifest import WrittenLine
from envcheck.model.packages import Interpreter
from envcheck.model.snapshot import Snapshot
from envcheck.projects.containers import expansion
from envcheck.projects.containers.base_image import CudaFacts, make_image_build, parse_demand, with_driver_facts
from envcheck.projects.containers.command import is_true
from envcheck.projects.containers.stage import SYSTEM, PythonEnvironment, Recipe, Stage, start_stage
from envcheck.projects.resolver import PinResolver

_REFERENCE = re.compile(r"[a-z0-9][\w.:/@-]{0,400}", re.ASCII)


def read_image(reference: str, target: Snapshot, python: str | None, matrices: Matrices) -> Snapshot:
    """Return the target with what a base image holds."""
    reference = reference.removeprefix("docker://")
    if not _REFERENCE.fullmatch(reference):
        raise InputError("--image: this is not the reference of an image, such as nvidia/cuda:12.4.1-base-ubuntu22.04")
    return make_snapshot(start_stage(Recipe(reference, target, python, matrices), BaseImage(reference)), "image")


def has_framework(environment: PythonEnvironment) -> bool:
    return any(find_framework(pin.name) and not pin.constraint for pin in environment.pins.values())


def make_snapshot(stage: Stage, kind: str, service: Service | None = None) -> Snapshot:
    """Return the snapshot of a container that is started from a stage."""
    recipe = stage.recipe
    environment = _choose_environment(stage)
    cuda = _soften_absence(stage, environment)
    values = {name: each.value for name, each in stage.variables.items() if expansion.UNKNOWN not in each.value}
    variables = known(select_allowed(values), recipe.path)
    snapshot = Snapshot(
        _move_into_image(recipe.target.machine, stage),
        Environment(variables, toolkit=cuda.toolkit, cudnn=cuda.cudnn),
        failed_probes=(*recipe.target.failed_probes, *(gap.sentence for gap in stage.gaps)),
    )
    return _add_packages(snapshot, _make_container(stage, kind, cuda, service), stage, environment)


def _choose_environment(stage: Stage) -> PythonEnvironment:
    """Return the environment that a job will use: the one on PATH, or else the last to be given a framework."""
    on_path = stage.shell_environment or stage.find_on_path(stage.variables["PATH"].value)
    candidates = [*stage.environments.values()]
    if on_path != SYSTEM:
        candidates.append(stage.get_environment(on_path))
    fallback = stage.get_environment(on_path)
    return next((environment for environment in reversed(candidates) if has_framework(environment)), fallback)


def _soften_absence(stage: Stage, environment: PythonEnvironment) -> CudaFacts:
    """Make the image's CUDA libraries unknown where a wheel or a gap may supply others."""
    frameworks = {find_installed_framework(name) for name in environment.pins} - {None}
    has_other_source = (
        len(frameworks) > 1
        or any(is_library_wheel(name) for name in environment.pins)
        or any(gap.decides for gap in stage.gaps)
    )
    if not has_other_source:
        return stage.cuda
    return replace(stage.cuda, libraries=UNKNOWN, cudnn=UNKNOWN)


def _move_into_image(machine: Machine, stage: Stage) -> Machine:
    """Return the machine as a container sees it. On Windows that is Linux under WSL 2, with the driver of Windows."""
    system = machine.system
    glibc = stage.image.glibc if stage.image.glibc.value else unknown("the matrices do not say, for this image")
    if stage.image.musl.value:
        glibc = absent(stage.image.musl.source)
    system = replace(system, glibc=glibc, name=UNKNOWN, libstdcxx=UNKNOWN, shm=UNKNOWN, page_file=UNKNOWN)
    if system.os.value == "windows":
        system = replace(system, os=known("linux", "a container"), wsl=known(2, "a container"))
    elif system.os.value == "macos":
        return replace(machine, system=replace(system, os=known("linux", "a container")), gpus=absent("macOS"))
    return replace(machine, system=system)


def _make_container(stage: Stage, kind: str, cuda: CudaFacts, service: Service | None) -> Container:
    """Describe the container, without its packages. The recipe's variables outrank the image's demand for a driver."""
    variables = stage.variables
    arch_list = variables.get(ARCH_LIST)
    container = Container(
        kind,
        stage.base,
        cuda_libraries=cuda.libraries,
        compile_steps=stage.compile_steps,
        arch_list=arch_list if arch_list and arch_list.location else None,
        blocked_installs=stage.blocked_installs,
        gaps=stage.gaps,
        service=service,
    )
    if kind == "apptainer":  # its --nv binds the host's libraries ahead of the image's, and checks nothing
        return replace(container, demand=absent("Apptainer"))
    container = with_driver_facts(container, stage.image, stage.recipe.matrices)
    if "NVIDIA_DISABLE_REQUIRE" in variables and is_true(variables["NVIDIA_DISABLE_REQUIRE"].value):
        return replace(container, demand=absent("NVIDIA_DISABLE_REQUIRE"), sets_own_demand=True)
    if "NVIDIA_REQUIRE_CUDA" in variables:
        return replace(container, demand=parse_demand(variables["NVIDIA_REQUIRE_CUDA"]), sets_own_demand=True)
    return container


def _add_packages(snapshot: Snapshot, container: Container, stage: Stage, environment: PythonEnvironment) -> Snapshot:
    """Return the snapshot with the environment's packages, and with the container and the lines that fixes need.

    A framework that the recipe leaves as it is gets the image's build.
    """
    recipe = stage.recipe
    platform = recipe.make_platform(environment.python)
    resolver = PinResolver(platform, replace(snapshot, container=container), recipe.matrices)
    pins = environment.pins
    may_have_others = environment.image_pins or environment.unversioned or stage.gaps
    if not may_have_others:
        pins = resolver.add_breaking_releases(pins, environment.held_back)
    if not may_have_others and not environment.may_limit_numpy:
        pins = resolver.add_unnamed_numpy(pins)
    packages = resolver.resolve_packages(pins)
    kept = {name for name, pin in environment.image_pins.items() if environment.pins.get(name) == pin}
    builds = tuple(
        make_image_build(build, stage.image, platform, recipe.matrices) if build.distribution in kept else build
        for build in packages.builds
    )
    packages = replace(
        packages,
        builds=builds,
        lock=recipe.path,
        interpreter=_describe_python(environment, recipe),
        manifest=environment.manifest,
        installs_afresh=True,
    )
    final_cuda = {build.name: build.cuda.value for build in builds}
    steps = tuple(
        replace(step, framework_cuda="") if step.framework_cuda == final_cuda.get(step.framework) else step
        for step in container.compile_steps
    )
    frameworks = tuple(build.name for build in builds if build.distribution in kept)
    container = replace(
        container,
        base=replace(container.base, frameworks=frameworks, limits=environment.image_limits),
        compile_steps=steps,
        pip_commands=_select_deciding_commands(environment),
        project=environment.project,
        extra=environment.extra,
        other_extras={name: resolver.resolve_packages(pins) for name, pins in environment.other_extras.items()},
    )
    return replace(snapshot, packages=packages, container=replace(container, lines=_read_lines(container, recipe)))


def _describe_python(environment: PythonEnvironment, recipe: Recipe) -> Fact[Interpreter]:
    python = environment.python
    if python is None:
        python = Interpreter(recipe.platform.python, reason="the recipe does not state it", is_assumed=True)
    return known(python, recipe.path)


def _select_deciding_commands(environment: PythonEnvironment) -> tuple[PipCommand, ...]:
    """Return the runs of pip, without the packages that a file installs again later."""
    pins = environment.pins
    commands = []
    for command in environment.pip_commands:
        packages = {
            name: where
            for name, where in command.packages.items()
            if name in pins and (pins[name].location == where or pins[name] == environment.image_pins.get(name))
        }
        if packages:
            commands.append(replace(command, packages=packages))
    return tuple(commands)


def _read_lines(container: Container, recipe: Recipe) -> tuple[WrittenLine, ...]:
    """Return the lines of the recipe that a fix may change. No other goes into a snapshot."""
    bases = [container.base, *(step.base for step in container.compile_steps)]
    settings = [argument for base in bases for argument in base.arguments]
    optional = [container.arch_list, container.extra, container.service.shm_setting if container.service else None]
    settings += filter(
        None, (*optional, container.project, *(step.arch_list.value for step in container.compile_steps))
    )
    places = [base.location for base in bases] + [setting.location for setting in settings]
    for command in container.pip_commands:
        places += [*command.packages.values(), *command.index_options]
    return tuple(line for where in dict.fromkeys(places) if where and (line := recipe.read_line(where)))
