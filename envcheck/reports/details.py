"""What `-v` adds: every library with its winner and losers, the variables, and every check."""

from collections.abc import Iterator

from envcheck.model.libraries import Copy, Library
from envcheck.model.packages import Build
from envcheck.model.report import Report
from envcheck.model.sizes import format_size
from envcheck.model.snapshot import Snapshot
from envcheck.reports.inventory import Row, framework_title
from envcheck.reports.style import Style, plain
from envcheck.reports.terminal import Block, table
from envcheck.reports.wording import joined

_ROUTES = {
    "preload": "preloaded by the framework",
    "loaded": "already loaded",
    "cache": "ld.so.cache",
    "default": "a system folder",
    "system": "a system folder",
    "application": "beside the interpreter",
    "dll-directory": "add_dll_directory",
    "unreached": "not on the search path",
}


def blocks(report: Report, style: Style) -> Iterator[Block]:
    if report.drift is None:
        yield from of_snapshots(report, style)
    yield table(check_rows(report), style)


def of_snapshots(report: Report, style: Style) -> Iterator[Block]:
    for name, snapshot in report.snapshots.items():
        suffix = f" on {name}" if len(report.snapshots) > 1 else ""
        for title, rows in _sections(snapshot):
            yield [style.paint(plain(title + suffix), "info"), *table(rows, style)]


def _sections(snapshot: Snapshot) -> list[tuple[str, list[Row]]]:
    packages, variables = snapshot.packages, snapshot.environment.variables.value or {}
    found = [(f"What {framework_title(each.name)} loads", _build_rows(each)) for each in packages.builds]
    found += [(f"What {each.name} loads", _build_rows(each)) for each in packages.extensions]
    found.append(("Processes on the GPUs", list(_process_rows(snapshot))))
    found.append(("Variables", [Row(name, value or "(empty)") for name, value in sorted(variables.items())]))
    return [(title, rows) for title, rows in found if rows]


def check_rows(report: Report) -> list[Row]:
    rows = [Row("Passed", ", ".join(report.passed))] if report.passed else []
    return rows + [Row("Skipped", f"{skipped.code}: {skipped.reason}") for skipped in report.skipped]


def _build_rows(build: Build) -> list[Row]:
    rows = []
    if kernels := build.kernels.value:
        targets = [f"sm_{target}" for target in kernels.sass] + [f"compute_{target}" for target in kernels.ptx]
        rows.append(Row("kernels", " ".join(targets) or "none"))
    return rows + [row for library in build.libraries.value or () for row in _library_rows(library)]


def _library_rows(library: Library) -> Iterator[Row]:
    winner = library.winner
    yield Row(library.name, _copy(winner) if winner else "not found" + " (optional)" * (library.need == "optional"))
    yield from (Row("", f"not used: {_copy(copy)}") for copy in library.copies if copy is not winner)
    yield from (Row("", f"under another name: {path}") for path in library.near_misses)
    if library.note:
        yield Row("", library.note)


def _copy(copy: Copy) -> str:
    lacks = ", ".join((*copy.missing_libraries, *copy.missing_symbols))
    remarks = joined(_ROUTES.get(copy.route, copy.route), copy.damage, lacks and f"lacks {lacks}", by="; ")
    return joined(copy.version.value, copy.path, f"({remarks})", by=" ")


def _process_rows(snapshot: Snapshot) -> Iterator[Row]:
    for gpu in snapshot.machine.gpus.value or ():
        for process in gpu.processes:
            name = joined(process.name, f"(pid {process.pid})", by=" ")
            memory = process.memory and format_size(process.memory)
            yield Row(f"GPU {gpu.index}", joined(name, memory, process.own and "this job"))
