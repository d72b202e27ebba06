"""Turn pins into the packages of a snapshot: frameworks, extensions, and what they require of each other."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from envcheck.catalog.frameworks import FRAMEWORKS, find_framework, find_installed_framework
from envcheck.catalog.matrices import Matrices
from envcheck.model.facts import known
from envcheck.model.packages import Build, Distribution, Overlap, Packages, Request
from envcheck.model.snapshot import Snapshot
from envcheck.projects.conda_builds import make_conda_build, with_conda_libraries
from envcheck.projects.enforced import find_breaking_releases
from envcheck.projects.extension_builds import list_plugin_requirements, list_requirements, make_extension_build
from envcheck.projects.merging import merge_pins
from envcheck.projects.pin import InstallStep, Pin
from envcheck.projects.platform import Platform
from envcheck.projects.solver import Solver
from envcheck.projects.unnamed_numpy import find_unnamed_numpy
from envcheck.projects.wheel_builds import (
    apply_borrowed_libraries,
    identify_pin,
    make_foreign_build,
    make_wheel_build,
    predict_libraries,
)
from envcheck.targets.system_libraries import get_system_cuda

# The packages by which conda chooses between a framework's builds.
_CONDA_SWITCHES = frozenset(name for framework in FRAMEWORKS.values() for name in framework.conda_switches)


class PinResolver:
    """Works out from the matrices what pins would install on one target."""

    def __init__(self, platform: Platform, target: Snapshot, matrices: Matrices) -> None:
        self._platform = platform
        self._matrices = matrices
        self._system_cuda = get_system_cuda(target)

    def install(self, step: InstallStep, present: Mapping[str, Pin] | None = None) -> dict[str, Pin]:
        """Return, by name, what is there after one run of an installer. `present` is what was there before it."""
        present = present or {}
        pins = merge_pins(pin for pin in step.pins if self._is_known(pin.name))
        if step.installer != "lock":
            pins = Solver(step, present, self._platform, self._matrices).choose_releases(pins)
        return {**present, **{name: pin for name, pin in pins.items() if not (pin.constraint and name in present)}}

    def add_unnamed_numpy(self, pins: dict[str, Pin]) -> dict[str, Pin]:
        """Add the NumPy 2 that these pins bring, if one of their frameworks was compiled for NumPy 1."""
        numpy = find_unnamed_numpy(pins, self._platform, self._matrices)
        if numpy and any(build.numpy_abi.value == 1 for build in self.resolve_packages(pins).builds):
            return pins | {numpy.name: numpy}
        return pins

    def add_breaking_releases(self, pins: dict[str, Pin], held_back: Collection[str]) -> dict[str, Pin]:
        """Add the releases that these pins bring today and cannot work with, but for the packages in `held_back`."""
        return pins | {pin.name: pin for pin in find_breaking_releases(pins, held_back, self._platform, self._matrices)}

    def resolve_packages(self, pins: dict[str, Pin]) -> Packages:
        """Return the packages that these pins, one for each name, would install."""
        required_cudnn = self._find_required_cudnn(pins)
        pins = _add_shared_cudnn(pins, required_cudnn)
        installed = [pin for pin in pins.values() if self._is_installed(pin)]
        builds, overlaps = self._resolve_frameworks(installed, pins)
        distributions = tuple(self._make_distribution(pin, required_cudnn.get(pin.name), pins) for pin in installed)
        extension_pins = [pin for pin in installed if pin.name in self._matrices.extensions]
        return Packages(
            "pins",
            distributions=known(distributions, "pins"),
            builds=tuple(apply_borrowed_libraries(build, builds, self._matrices) for build in builds),
            extensions=tuple(make_extension_build(pin, self._platform, self._matrices) for pin in extension_pins),
            overlaps=known(tuple(overlaps), "pins"),
        )

    def _is_known(self, name: str) -> bool:
        """Tell whether a package is in the GPU stack, or the matrices say what it asks of that or is asked for."""
        matrices = self._matrices
        if matrices.is_in_stack(name) or name in _CONDA_SWITCHES:
            return True
        return bool(matrices.list_requirement_rows(name)) or name in matrices.enforced_packages

    def _is_installed(self, pin: Pin) -> bool:
        return not pin.constraint or self._matrices.get_package(pin.name).always_installed

    def _resolve_frameworks(self, installed: list[Pin], pins: dict[str, Pin]) -> tuple[list[Build], list[Overlap]]:
        """Return a build of each framework, for CUDA if there is one, and an overlap where pins bring unlike builds."""
        builds = []
        overlaps = []
        for name, framework in FRAMEWORKS.items():
            candidates = [self._make_build(name, pin, pins) for pin in self._find_framework_pins(name, installed)]
            if not candidates:
                continue
            builds.append(next((build for build in candidates if build.accelerator.value == "cuda"), candidates[0]))
            kinds = {(build.accelerator.value, build.cuda.value) for build in candidates if build.accelerator.value}
            if len(kinds) > 1:
                names = tuple(f"{build.distribution}=={build.version}" for build in candidates)
                overlaps.append(Overlap(framework.package, names))
        return builds, overlaps

    def _find_framework_pins(self, framework: str, installed: list[Pin]) -> list[Pin]:
        """Find the pins that install a framework.

        conda gives only one. Among wheels, those that the matrices list win over stand-ins such as tensorflow-intel.
        """
        found = [pin for pin in installed if find_installed_framework(pin.name) == framework]
        if not found:  # a conda package such as pytorch-gpu installs it too
            return [pin for pin in installed if pin.is_from_conda and find_framework(pin.name) == framework][:1]
        if found[0].is_from_conda:  # prefer an exact pin, and then pip's, which is installed last
            return [min(found, key=lambda pin: (not pin.version, pin.is_from_conda))]
        listed = {row.distribution for row in self._matrices.load_releases(framework)}
        return [pin for pin in found if pin.name in listed] or found[:1]

    def _make_build(self, framework: str, pin: Pin, pins: dict[str, Pin]) -> Build:
        """Return the build that a framework's pin installs. A known CUDA wheel also gets the libraries it will load."""
        if pin.is_from_conda:
            return make_conda_build(framework, pin, pins, self._platform, self._matrices)
        if foreign := make_foreign_build(framework, pin, self._matrices):
            return foreign
        identity = identify_pin(framework, pin, pins, self._platform, self._matrices)
        build = make_wheel_build(framework, pin, identity, self._platform, self._matrices)
        release = identity.release
        if release is None or release.accelerator != "cuda":
            return build
        system = with_conda_libraries(self._system_cuda, pins)
        libraries = predict_libraries(build, release, pins, system, self._platform.os, self._matrices)
        return replace(build, libraries=libraries)

    def _find_required_cudnn(self, pins: dict[str, Pin]) -> dict[str, Pin]:
        """Return, by a framework's distribution, the one release of the cuDNN wheel that it requires."""
        if self._platform.os != "linux":
            return {}
        required = {}
        for pin in pins.values():
            framework = find_installed_framework(pin.name)
            if framework is None or pin.is_from_conda or pin.constraint:
                continue
            release = identify_pin(framework, pin, pins, self._platform, self._matrices).release
            if release is None or not release.pinned_cudnn or release.bundled or release.extras:
                continue
            if wheel := self._matrices.find_wheel_name("cudnn", release.cuda or ""):
                required[pin.name] = Pin(wheel, release.pinned_cudnn, None, implied_by=f"{pin.name} {pin.version}")
        return required

    def _make_distribution(self, pin: Pin, required_cudnn: Pin | None, pins: dict[str, Pin]) -> Distribution:
        """Return the package that a pin installs, with the requirements that the matrices know for it."""
        requires = list_requirements(pin, self._matrices)
        requires += list_plugin_requirements(pin, requires, pins, self._matrices)
        if required_cudnn:
            requires += (f"{required_cudnn.name}=={required_cudnn.version}",)
        return Distribution(
            pin.name,
            pin.version,
            installer="conda" if pin.is_from_conda else "",
            conda_build=pin.conda_build or "",
            requires=requires,
            location=pin.location,
            request=Request(pin.specifier, pin.is_chosen, pin.implied_by, pin.extras, pin.index, pin.extra_indexes),
        )


def _add_shared_cudnn(pins: dict[str, Pin], required_cudnn: dict[str, Pin]) -> dict[str, Pin]:
    """Pin the cuDNN wheel that one framework requires, if there are other frameworks that must then use it too."""
    framework_pins = [pin for pin in pins.values() if find_installed_framework(pin.name)]
    if len(framework_pins) <= 1:
        return pins
    pinned_names = {pin.name for pin in pins.values() if pin.version}
    return pins | {wheel.name: wheel for wheel in required_cudnn.values() if wheel.name not in pinned_names}
