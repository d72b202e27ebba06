"""Make the snapshot of a machine that is described, and not probed."""

import re
from typing import TypeVar

from msgspec.structs import replace

from envcheck.catalog.builds import make_matrices_fact
from envcheck.catalog.gpu_memory import list_memory_sizes, parse_named_size
from envcheck.catalog.matrices import Matrices
from envcheck.catalog.other_gpus import find_other_maker
from envcheck.host.spelling import find_similar, format_suggestion
from envcheck.model.environment import Environment, Toolkit
from envcheck.model.errors import InputError
from envcheck.model.facts import UNKNOWN, Fact, known, unknown
from envcheck.model.machine import Driver, Gpu, Machine, System
from envcheck.model.needs import Target
from envcheck.model.packages import Interpreter, Packages
from envcheck.model.snapshot import Snapshot

T = TypeVar("T")

_SOURCE = "the target"
_DEFAULT_OS = known("linux", "the default of a target")

# Our name for each spelling that a target may use.
_WSL_NAMES = ("wsl", "wsl2")
_OS_NAMES = {
    **dict.fromkeys(("linux", *_WSL_NAMES), "linux"),
    **dict.fromkeys(("windows", "win", "win32"), "windows"),
    **dict.fromkeys(("macos", "darwin", "osx", "mac"), "macos"),
}
_ARCH_NAMES = {
    **dict.fromkeys(("x86_64", "x86-64", "amd64", "x64"), "x86_64"),
    "ppc64le": "ppc64le",
    **dict.fromkeys(("aarch64", "arm64"), "aarch64"),
}
_VERSION_FORMS = {  # what is accepted for each key, and an example
    "driver": (r"r?([0-9]{3,4}(?:\.[0-9]{1,3}){0,2})", "535.104.05"),
    "python": (r"(?:python ?)?([23]\.[0-9]{1,2}(?:\.[0-9]{1,2})?)", "3.11"),
    "glibc": (r"([0-9]\.[0-9]{1,2})(?:\.[0-9]{1,2})?", "2.28"),
    "cuda": (r"v?([0-9]{1,2}(?:\.[0-9]{1,2}(?:\.[0-9]{1,3})?)?)", "12.4"),
    "cudnn": (r"v?([0-9]{1,2}(?:\.[0-9]{1,3}){0,3})", "9.1"),
}
_GPU_SEPARATOR = re.compile(r"(?i)[,;/&+](?! ?(?:[0-9]{1,3} ?g|pcie|sxm|sse2))| and | or ")
_CAPABILITY = re.compile(r"(?:([0-9]{1,2})\.|sm_?([0-9]{1,2}))([0-9])(?:[ ,]+[0-9]+ ?gi?b)?")  # 8.6 or sm_86
_MAX_SUGGESTIONS = 3


def make_target_fact(value: T) -> Fact[T]:
    """Make a fact that a target states."""
    return known(value, _SOURCE, origin="target")


def describe_target(target: Target, matrices: Matrices, saved: Snapshot | None = None) -> Snapshot:
    """Return the machine that a target states, on top of that in its saved report if it has one.

    Raise one InputError that names every value that is wrong.
    """
    base = _without_runtime_state(saved) if saved else _make_blank_target()
    parser = _TargetParser(target, matrices)
    snapshot = Snapshot(
        parser.update_machine(base.machine),
        parser.update_environment(base.environment),
        parser.update_packages(base.packages),
    )
    if parser.problems:
        raise InputError("; ".join(dict.fromkeys(parser.problems)))
    return snapshot


class _TargetParser:
    """Puts the values of a target into the parts of a snapshot, and collects all that is wrong with them."""

    def __init__(self, target: Target, matrices: Matrices) -> None:
        self.problems: list[str] = []
        self._target = target
        self._matrices = matrices
        self._gpu_texts = [part for text in target.gpus for part in _split_gpu_list(text)]

    def update_machine(self, machine: Machine) -> Machine:
        """Return the machine with the system, driver and GPUs that the target states. What it does not state stays."""
        machine = replace(machine, system=self._update_system(machine.system))
        if driver := self._parse_version("driver", self._target.driver):
            machine = replace(machine, driver=Driver(version=make_target_fact(driver)))
        if self._gpu_texts:
            gpus = [self._parse_gpu(index, text) for index, text in enumerate(self._gpu_texts)]
            machine = replace(machine, gpus=make_target_fact(tuple(gpu for gpu in gpus if gpu)))
        count = self._target.gpu_count
        if count is None:
            return machine
        if count < 1:
            self.problems.append(f"gpu-count: {count} is less than 1")
        return replace(machine, gpu_count=make_target_fact(count))

    def update_environment(self, environment: Environment) -> Environment:
        if cuda := self._parse_version("cuda", self._target.cuda):
            environment = replace(environment, toolkit=make_target_fact(Toolkit(version=cuda)), other_toolkits=())
        if cudnn := self._parse_version("cudnn", self._target.cudnn):
            environment = replace(environment, cudnn=make_target_fact(cudnn))
        return environment

    def update_packages(self, packages: Packages) -> Packages:
        if python := self._parse_version("python", self._target.python):
            return replace(packages, interpreter=make_target_fact(Interpreter(python, reason=_SOURCE)))
        return packages

    def _update_system(self, system: System) -> System:
        """Return the system with what the target states. If it states no architecture, a GPU may imply one."""
        if os := self._parse_choice("os", self._target.os, _OS_NAMES):
            system = replace(system, os=make_target_fact(os))
        if arch := self._parse_choice("arch", self._target.arch, _ARCH_NAMES):
            system = replace(system, arch=make_target_fact(arch))
        elif implied_arch := self._find_arch_of_gpus():
            system = replace(system, arch=implied_arch)
        if (self._target.os or "").strip().lower() in _WSL_NAMES:
            system = replace(system, wsl=make_target_fact(2))
        if glibc := self._parse_version("glibc", self._target.glibc):
            system = replace(system, glibc=make_target_fact(glibc))
        return system

    def _find_arch_of_gpus(self) -> Fact[str] | None:
        """Return the architecture of the first GPU that comes with its own CPU, as a GH200 does."""
        for text in self._gpu_texts:
            model = None if _parse_capability(text) else self._matrices.find_gpu_model(text)
            if model and model.arch:
                return known(model.arch, model.name)
        return None

    def _parse_version(self, key: str, text: str | None) -> str | None:
        """Return the version in the text of a key, or None if the key is not set or is wrong."""
        if text is None:
            return None
        pattern, example = _VERSION_FORMS[key]
        if found := re.fullmatch(pattern, text.strip(), re.IGNORECASE):
            return found[1]
        self.problems.append(f"{key}: {text!r} is not a version such as {example}")
        return None

    def _parse_choice(self, key: str, text: str | None, names: dict[str, str]) -> str | None:
        """Return our name for the text of a key, or None if the key is not set or is wrong."""
        if text is None:
            return None
        name = names.get(text.strip().lower())
        if name is None:
            self.problems.append(f"{key}: {text!r} is not one of {', '.join(dict.fromkeys(names.values()))}")
        return name

    def _parse_gpu(self, index: int, text: str) -> Gpu | None:
        """Return the GPU that a compute capability or a model's name stands for, or None if it is neither."""
        memory = self._find_memory(text)
        if capability := _parse_capability(text):
            return Gpu(index, capability=make_target_fact(capability), memory=memory)
        model = self._matrices.find_gpu_model(text)
        if maker := find_other_maker(text, self._matrices):
            self.problems.append(f"{text!r} is a GPU of {maker}, and envcheck checks only NVIDIA's")
            return None
        if model is None:
            self.problems.append(self._describe_unknown_gpu(text))
            return None
        name = text.strip() if parse_named_size(text) or " " in text.strip() else model.name
        return Gpu(index, make_target_fact(name), memory=memory)  # its capability is filled in from the matrices

    def _find_memory(self, text: str) -> Fact[int]:
        """Return the memory that a GPU's name states, or that of a card which is sold in one size."""
        sizes = list_memory_sizes(text, self._matrices)
        if parse_named_size(text) is not None:
            return make_target_fact(sizes[0])
        if len(sizes) == 1 and not _parse_capability(text):
            return make_matrices_fact(sizes[0], text.strip(), confirmed=True)
        return unknown('add it to the name: "A100 80GB"')

    def _describe_unknown_gpu(self, text: str) -> str:
        names = {model.name.lower(): model.name for model in self._matrices.gpu_models}
        typed = re.sub(r"^(nvidia |geforce |tesla )+", "", text.strip().lower()[:100])
        containing = [name for name in names if typed and typed in name]
        similar = containing[:_MAX_SUGGESTIONS] or find_similar(typed, names, count=_MAX_SUGGESTIONS)
        suggestion = format_suggestion([names[name] for name in similar], quoted=False)
        hint = f"{suggestion} Or give" if suggestion else "give"
        return f'the matrices know no GPU called {text!r}; {hint} its compute capability, such as "8.6"'


def _split_gpu_list(text: str) -> list[str]:
    """Split a text that names several GPUs: "A100, V100" is two, and "A100, 80GB" is one.

    A name is matched by its start, so without this the second GPU would be lost.
    """
    parts = [part.strip() for part in _GPU_SEPARATOR.split(text)]
    return [part for part in parts if part] or [text]


def _parse_capability(text: str) -> str | None:
    found = _CAPABILITY.fullmatch(text.strip().lower())
    if not found:
        return None
    major = int(found[1] or found[2])
    return f"{major}.{found[3]}"


def _make_blank_target() -> Snapshot:
    """Make the snapshot of a target that states nothing."""
    machine = Machine(
        is_target=True,
        system=System(os=_DEFAULT_OS),
        driver=Driver(version=unknown("the target states no `driver`")),
        gpus=unknown("the target states no `gpus`"),
    )
    return Snapshot(machine)


def _without_runtime_state(saved: Snapshot) -> Snapshot:
    """Return a saved machine without its packages, and without what was true only when the report was made."""
    gpus = saved.machine.gpus
    if gpus.value:
        idle = tuple(replace(gpu, memory_free=UNKNOWN, processes=(), ordinal=UNKNOWN) for gpu in gpus.value)
        gpus = replace(gpus, value=idle)
    system = replace(saved.machine.system, ram_available=UNKNOWN)
    if not system.os.value:  # as in nvidia-smi's table
        system = replace(system, os=_DEFAULT_OS)
    machine = replace(saved.machine, is_target=True, system=system, gpus=gpus)
    environment = Environment(toolkit=saved.environment.toolkit, compiler=saved.environment.compiler)
    return Snapshot(machine, environment, Packages(interpreter=saved.packages.interpreter))
