"""The compiled packages that stand on a framework: the well-known by name, any other by what its binaries link to."""

import os
import re
from collections.abc import Iterator

from msgspec.structs import replace

from envcheck.frameworks import companions, reading
from envcheck.frameworks.companions import Compiled
from envcheck.frameworks.installed import Package, Site, read_text
from envcheck.frameworks.plan import Load
from envcheck.frameworks.stack import EXTENSIONS, FRAMEWORKS, in_stack
from envcheck.model.facts import known
from envcheck.model.libraries import Library
from envcheck.model.packages import Build, Distribution
from envcheck.probes import records
from envcheck.probes.libraries import Loader, Process

_SAMPLE = 3  # of a distribution's binaries, the largest, in which to look for a link to a framework


def candidates(site: Site, builds: dict[str, Build]) -> Iterator[Distribution]:
    any_linkable = any(FRAMEWORKS[name].links for name in builds)
    for distribution in map(site.distribution, site.names):
        if distribution is None or records.is_conda_record(distribution):
            continue
        well_known = distribution.name in EXTENSIONS or _is_tensorrt(distribution)
        if well_known or (any_linkable and not in_stack(distribution.name) and _is_compiled(distribution)):
            yield distribution


def _is_tensorrt(distribution: Distribution) -> bool:
    return distribution.name.startswith("tensorrt-") and distribution.name.endswith("-libs")


def _is_compiled(distribution: Distribution) -> bool:
    wheel = read_text(os.path.join(distribution.folder, distribution.metadata, "WHEEL"), 4096)
    return bool(wheel) and "-none-any" not in wheel


def inspect(
    site: Site,
    distribution: Distribution,
    builds: dict[str, Build],
    processes: dict[str, Process],
    loader: Loader | None,
) -> Build | None:
    """Of the alternatives that a package carries, one for each release of its framework, one that loads counts."""
    first = None
    for compiled in _read(site, distribution, builds):
        build = _load(compiled, builds, processes, loader) if loader else compiled[0]
        lost = any(not library.winner for library in build.libraries.value or ())
        if not lost and not build.unresolved_symbols.value:
            return build
        first = first or build
    return first


def _read(site: Site, distribution: Distribution, builds: dict[str, Build]) -> Iterator[Compiled]:
    name = distribution.name
    if name in EXTENSIONS or _is_tensorrt(distribution):
        folder = site.find(EXTENSIONS[name].package if name in EXTENSIONS else "tensorrt_libs")
        if folder and name in EXTENSIONS:
            yield companions.read_known(Package(site, name, folder, distribution), builds.get("torch"))
        elif folder:
            yield companions.read_tensorrt(Package(site, name, folder, distribution))
        return
    for relative, framework in _linked_binaries(distribution):
        if framework in builds:
            package = Package(site, name, os.path.join(distribution.folder, relative.partition("/")[0]), distribution)
            yield companions.read(
                package, os.path.normpath(os.path.join(distribution.folder, relative)), framework, False
            )


def _linked_binaries(distribution: Distribution) -> Iterator[tuple[str, str]]:
    """Its largest binary that links to a framework, then those whose paths differ from that only in numbers."""
    entries = records.parse(records.metadata_file(distribution, "RECORD"), (".so", ".pyd"))
    paths = [
        path for path in entries if records.is_binary(path) and not path.startswith("../") and ".libs/" not in path
    ]
    paths.sort(key=lambda path: -(entries[path].size or 0))
    if any(re.search(r"(^|/)lib(c10|tensorflow_framework)\b", path) for path in entries):
        return  # it brings its own copy of the framework
    for path in paths[:_SAMPLE]:
        if framework := reading.ask(os.path.join(distribution.folder, path), companions.framework_of):
            shape = re.sub(r"\d+", "", path)
            yield from ((other, framework) for other in paths if re.sub(r"\d+", "", other) == shape)
            return


def _load(compiled: Compiled, builds: dict[str, Build], processes: dict[str, Process], loader: Loader) -> Build:
    build, plan = compiled
    after = processes.get(build.framework)
    # Beside a framework that is missing or does not load, there is nothing to hold it against.
    if not plan.steps or (build.framework and (after is None or not _imports(builds[build.framework]))):
        return build
    process = loader.load(plan, after)
    theirs = {library.name for library in after.libraries if library.winner} if after else set()
    libraries = tuple(_judged(build, library) for library in process.libraries if library.name not in theirs)
    unmet = tuple(version for version in process.unmet_versions if not after or version not in after.unmet_versions)
    build = replace(
        build, libraries=known(libraries, "the library search"), unmet_versions=known(unmet, "the library search")
    )
    binary = next(step.path for step in plan.steps if isinstance(step, Load))
    if not after or any(library.need == "import" and not library.winner for library in libraries):
        return build
    marks = FRAMEWORKS[build.framework].symbols
    symbols = process.unresolved(binary, lambda symbol: symbol.startswith(marks))
    return replace(build, unresolved_symbols=known(symbols, binary))


def _imports(framework: Build) -> bool:
    needed = (library.winner for library in framework.libraries.value or () if library.need == "import")
    return all(copy and not copy.damage for copy in needed)


def _judged(build: Build, library: Library) -> Library:
    """A package may load what it needs in ways of its own, and most put off loading a binary that needs the driver."""
    if library.component == "driver":
        return replace(library, need="gpu")
    of_the_framework = re.match(r"(lib)?(c10|torch|tensorflow)", library.name)
    if build.name not in EXTENSIONS and not of_the_framework and library.component != "cudart":
        return replace(library, need="optional")
    return library
