"""The tables that people paste: nvidia-smi's, the package lists of pip, conda and `collect_env`, and their plans.

Rows are found by their shape and not by their place in a line, since the line breaks may be gone.
"""

import re
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from envcheck.catalog.frameworks import FRAMEWORKS
from envcheck.catalog.matrices import Matrices
from envcheck.logs.passages import Passage
from envcheck.model.packages import normalize_name
from envcheck.model.sizes import MIB

MOST_ROWS = 256
_MOST_TRIES = 20_000

_SMI_GPU = re.compile(
    r"\| ?(\d{1,2}) ([a-z][^|\n]{1,40}?) (?:on|off|wddm|tcc|mcdm) ?\| ?[0-9a-f]{4,8}:[0-9a-f:.]{7}"
    r"[^|]{0,12}\|[^|]{0,24}\|"
    r"(?:\s{0,3}\|[^|]{0,50}\| ?(?:(\d{1,7})mi?b ?/ ?(\d{1,7})mi?b|[^|]{0,24}) ?\|([^|]{0,30})\|)?"
)
_SMI_PROCESS = re.compile(
    r"\| ?(\d{1,2}) (?:(?:n/a|\d{1,2}) (?:n/a|\d{1,2}) )?(\d{1,8}) (?:[cgm+]{1,3} )?([^|\n]{1,80}?) (\d{1,7})mi?b ?\|"
)
_NAME = r"(?P<name>[a-z][a-z0-9_.-]{1,50})"
_RELEASE = r"(?P<version>\d{1,4}\.\d[a-z0-9.+]{0,50})(?<!\.)"
_CONDA_BUILD = (
    r"(?P<build>pypi_0|[a-z0-9_.]{0,40}(?:py|cpu|cuda|gpu|mkl|eigen|rocm|h[0-9a-f]{7})[a-z0-9_.]{0,40}_\d{1,4})"
)
_ROW_START = r"(?:^|(?<=\r)|(?<=\[pip\] )|(?<=\[pip3\] )|(?<=\[conda\] ))(?:[-+] )?"
_LISTED = tuple(
    re.compile(expression, re.MULTILINE)
    for expression in (
        rf"\[pip3?\] {_NAME}(?:==| \(){_RELEASE}",
        rf"name: {_NAME}\s{{1,3}}version: {_RELEASE}",
        rf"(?<![^\s\]]){_NAME}[ =]{_RELEASE}[ =]{_CONDA_BUILD}(?!\S)",
        # conda's plan: what it will download, install, or change to
        rf"(?<!\S){_NAME}-{_RELEASE} ?\| ?{_CONDA_BUILD}(?!\S)",
        rf"::{_NAME}-{_RELEASE}-{_CONDA_BUILD}(?!\S| -->)",
        rf"(?<!\S){_NAME} \S{{1,120}} --> {_RELEASE}-{_CONDA_BUILD}(?!\S)",
        rf"already satisfied: {_NAME}(?:[<>=!~\[]\S{{0,60}})? in \S{{1,300}} "
        rf"(?:\(from [^()]{{1,200}}\) )?\({_RELEASE}\)",
        rf"{_ROW_START}{_NAME}(?: |==| \(| \| | ?: ){_RELEASE}\)?(?: (?:/|[a-z]:/)\S{{1,200}}| \|)?(?=\r|$)",
    )
)
# In a list whose lines were run together, a row is told from prose by the row beside it.
_RUN_OF_ROWS = re.compile(r"(?<!\S)(?:[a-z][a-z0-9_.-]{1,50}(?: |==)\d{1,4}\.\d[a-z0-9.+]{0,50}(?:\s|$)){2,500}")
_ROW = re.compile(rf"{_NAME}(?: |==){_RELEASE}")
# pip's plan, and what it did.
_PIP_PLAN = re.compile(r"(?:successfully installed|would install)((?:\s[a-z]\S{1,60}-\d\S{0,50}){1,500})")
_PLANNED = re.compile(rf"(?<=\s){_NAME}-{_RELEASE}(?!\S)")
# Requirements that an installer is asked for, or complains of, are not what is installed.
_NOT_INSTALLED = re.compile(
    r"(?:install|requires?|requirement|collecting|uninstall\w*|depends on|would|add)\b[^\n\r]*$"
)
_NOT_INSTALLED_REACH = 60  # characters ahead of a run of rows

# A passage in the middle of a log is searched for a table only if it has one of these words.
_SMI_WORDS = frozenset((b"persistence", b"wddm"))
_FRAMEWORK_WORDS = frozenset(word.encode() for framework in FRAMEWORKS.values() for word in framework.log_words)

_PIP_NAMES = {framework.conda_name: name for name, framework in FRAMEWORKS.items() if framework.conda_name}
_FROM_PIP = "pypi_0"  # in place of a build, `conda list` prints this for what pip installed


class SmiGpu(Struct, frozen=True):
    """A GPU in nvidia-smi's table. Sizes are bytes."""

    line: int
    name: str
    used: int | None
    total: int | None
    mode: str


class SmiProcess(Struct, frozen=True):
    """A process in nvidia-smi's table."""

    gpu: int
    pid: int
    name: str
    memory: int


class ListedPackage(Struct, frozen=True):
    """A row of a package list."""

    name: str
    version: str
    conda_build: str = ""


class PastedTables:
    """The rows that were found in one log. Where a row appears twice, the first counts."""

    def __init__(self, matrices: Matrices) -> None:
        self._matrices = matrices
        # Every list that holds a framework holds one of these too.
        self._list_words = {name.encode() for name, facts in matrices.packages.items() if facts.always_installed}
        self.gpus: dict[int, SmiGpu] = {}
        self.processes: dict[tuple[int, int], SmiProcess] = {}
        self.packages: dict[tuple[str, str], ListedPackage] = {}

    def read(self, passage: Passage, words: set[bytes]) -> None:
        """Add the rows in a passage. `words` are its distinct words."""
        if passage.at_end or not words.isdisjoint(_SMI_WORDS):
            self._read_gpus(passage)
            self._read_processes(passage)
        names_framework = not words.isdisjoint(_FRAMEWORK_WORDS)
        if names_framework and (passage.at_end or not words.isdisjoint(self._list_words)):
            for found in islice(_find_package_rows(passage.folded), _MOST_TRIES):
                self._add_package(found, passage)

    def _read_gpus(self, passage: Passage) -> None:
        """Add the GPUs of nvidia-smi's table to `gpus`, except those whose index is there already."""
        for found in _SMI_GPU.finditer(passage.folded):
            index, _, used, total, mode = found.groups()
            if int(index) not in self.gpus:
                self.gpus[int(index)] = SmiGpu(
                    line=passage.find_line_number(found.start()),
                    name=passage.text[found.start(2) : found.end(2)],
                    used=int(used) * MIB if used else None,
                    total=int(total) * MIB if total else None,
                    mode=mode or "",
                )

    def _read_processes(self, passage: Passage) -> None:
        for found in _SMI_PROCESS.finditer(passage.folded):
            if len(self.processes) >= MOST_ROWS:
                return
            gpu, pid, _, memory = found.groups()
            path = passage.text[found.start(3) : found.end(3)]
            process = SmiProcess(int(gpu), int(pid), re.split(r"[/\\]", path)[-1], int(memory) * MIB)
            self.processes.setdefault((process.gpu, process.pid), process)

    def _add_package(self, found: re.Match[str], passage: Passage) -> None:
        """Keep a row if it is of the GPU stack, and is new or adds conda's build to one that was kept."""
        spelled = passage.text[found.start("name") : found.end("name")]
        if spelled[1:] != found["name"][1:]:
            return  # with capitals inside, as in "PaddlePaddle 2.5", it is prose and does not say which distribution
        name = normalize_name(found["name"])
        name = _PIP_NAMES.get(name, name)
        version = found["version"]
        build = found.groupdict().get("build") or ""
        kept = self.packages.get((name, version))
        adds_nothing = kept is not None and (kept.conda_build or not build)
        if adds_nothing or len(self.packages) >= MOST_ROWS or not self._is_of_interest(name):
            return
        self.packages[name, version] = ListedPackage(name, version, "" if build == _FROM_PIP else build)

    def _is_of_interest(self, name: str) -> bool:
        """Tell whether a package is of the GPU stack, or is conda's way to ask for a framework's CUDA."""
        return self._matrices.is_in_stack(name) or name.removesuffix("-cuda") in _PIP_NAMES


def _find_package_rows(folded: str) -> Iterator[re.Match[str]]:
    """Give all that is shaped like a row of a package list, with the groups `name` and `version`."""
    for expression in _LISTED:
        yield from expression.finditer(folded)
    for plan in _PIP_PLAN.finditer(folded):
        yield from _PLANNED.finditer(folded, plan.start(1), plan.end(1))
    for run in _RUN_OF_ROWS.finditer(folded):
        ahead = folded[max(0, run.start() - _NOT_INSTALLED_REACH) : run.start()]
        if not _NOT_INSTALLED.search(ahead):
            yield from _ROW.finditer(folded, run.start(), run.end())
