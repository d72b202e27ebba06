"""Which build is this? The one way from a version to its rows in the matrices, and from a row to a build's facts.

An installed package, a pin, a line of a log and a proposed fix all go through `identify_build`.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from envcheck.catalog.frameworks import find_framework
from envcheck.catalog.labels import Label, parse_index_variant, parse_label, parse_variant
from envcheck.catalog.matrices import Matrices
from envcheck.catalog.matrices.rows import Release
from envcheck.catalog.requirements import allows, parse_specifier
from envcheck.model.facts import UNKNOWN, Fact, unknown
from envcheck.model.libraries import Copy, Library
from envcheck.model.machine import System
from envcheck.model.packages import Build, Kernels, Packages, parse_requirement_name
from envcheck.model.versions import is_older, is_prefix_equal, parse_version, truncate_version

T = TypeVar("T")

_CUDA_FACTS = ("cuda", "cudnn", "pinned_cudnn", "kernels")
ROW_FACTS = ("accelerator", *_CUDA_FACTS, "python", "glibc", "cpu_flags", "numpy_abi")  # of `Build`, that a row states

_FINAL_RELEASE = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})*)(?:\.post[0-9]+)?(?:\+.*)?")
_MOST_INDEXES_NAMED = 5


class BuildClues(Struct, frozen=True):
    """All that a source knows of one build of a framework. What it does not know stays at its default."""

    framework: str
    distribution: str
    version: str
    os: str = ""
    arch: str = ""
    variant: str = ""  # where that is known, and the version does not name it
    extras: tuple[str, ...] = ()
    others: dict[str, str] = {}  # the version of each distribution beside it, by name
    index: str = ""  # the one place that it comes from
    extra_indexes: tuple[str, ...] = ()  # that an installer also looks in
    wheel: str = ""  # its file name
    accelerator: str | None = None  # as its own files or messages say
    cuda: str | None = None
    assume_default: bool = False  # if no clue names another build, it is the default index's

    @property
    def title(self) -> str:
        return f"{self.distribution} {self.version}"

    @property
    def platform(self) -> str:
        return f"{self.os}-{self.arch}"


class Identity(Struct, frozen=True):
    """The answer of `identify_build`."""

    rows: tuple[Release, ...] = ()  # every row that the build may be
    variant: str = ""  # that the clues name, whether or not the matrices know it
    unknown_reason: str = ""  # why the clues do not lead to one row

    @property
    def release(self) -> Release | None:
        """The row, if the clues lead to one."""
        return self.rows[0] if self.rows and not self.unknown_reason else None

    @property
    def label(self) -> Label:
        return parse_label(self.variant)


def identify_build(clues: BuildClues, matrices: Matrices) -> Identity:
    """Find the rows that describe a build.

    The clues count in this order: the label of its version, an extra or a plugin, the index that it comes from.
    """
    all_rows = find_distribution_rows(clues.framework, clues.distribution, matrices)
    variant = parse_variant(clues.version, all_rows) or clues.variant
    has_index_per_variant = any(row.index and row.variant in row.index for row in all_rows)
    index_variant = parse_index_variant(clues.index, clues.distribution) if has_index_per_variant else ""

    rows = [row for row in all_rows if covers_version(row, clues.version)]
    if not rows:
        return Identity((), variant or index_variant, f"{clues.title} is not in the matrices of {matrices.checked}")
    rows = [row for row in rows if _is_for_platform(row, clues.os, clues.arch) and _agrees_with_files(row, clues)]
    if not rows:
        return Identity((), variant, f"the matrices know no build of {clues.title} for {clues.platform}")

    if variant:
        return _select_variant(rows, variant, f"the matrices lack {clues.title} for {clues.platform}")
    if added := _find_added_builds(rows, clues):
        return Identity(added)
    if index_variant:
        reason = f"the matrices know no {index_variant} build of {clues.title} for {clues.platform}"
        return _select_variant(rows, index_variant, reason)
    return _identify_unlabelled(rows, clues, has_index_per_variant, matrices)


def identify_installed(build: Build, packages: Packages, system: System, matrices: Matrices) -> Identity:
    """Find the rows that describe a build of a snapshot. Facts that came from the matrices are no clues."""
    rows = find_distribution_rows(build.name, build.distribution, matrices)
    distribution = packages.find_distribution(build.distribution)
    # Where a plugin brings the GPU, a build without it may still have the GPU compiled into another of its parts.
    uses_plugins = any(row.plugin and covers_version(row, build.version) for row in rows)
    clues = BuildClues(
        build.name,
        build.distribution,
        build.version,
        os=system.os.value or "",
        arch=system.arch.value or "",
        variant=parse_variant(distribution.version, rows) if distribution else "",
        others={other.name: other.version for other in reversed(packages.distributions.value or ())},
        accelerator=_get_own_value(build.accelerator),
        cuda=_get_own_value(build.cuda),
        assume_default=distribution is not None and packages.has_files and not uses_plugins,
    )
    return identify_build(clues, matrices)


def find_distribution_rows(framework: str, distribution: str, matrices: Matrices) -> list[Release]:
    return [row for row in matrices.load_releases(framework) if row.distribution == distribution]


def covers_version(release: Release, version: str) -> bool:
    """Tell whether a row holds for a version. Nightlies, candidates and later releases may be built differently."""
    found = _FINAL_RELEASE.fullmatch(version)
    if not found:
        return False
    oldest = pad_version(release.first or release.series)
    return oldest <= pad_version(found[1]) <= pad_version(release.latest)


@lru_cache(maxsize=4096)
def pad_version(version: str) -> tuple[int, ...]:
    """Return exactly four numbers of a version, so that 2.14 and 2.14.0 compare as equal."""
    return (*parse_version(version), 0, 0, 0, 0)[:4]


def list_patches(latest: str, first: str | None = None) -> list[str]:
    """Return the releases of a series from `latest` down to `first`. One with a suffix stands for itself alone."""
    numbers = parse_version(latest)
    if len(numbers) != 3 or not latest.replace(".", "").isdigit():
        return [latest]
    oldest = pad_version(first or "")[2]
    return [f"{numbers[0]}.{numbers[1]}.{patch}" for patch in range(numbers[2], oldest - 1, -1)]


def find_offered_variants(extra_indexes: Iterable[str], distribution: str) -> list[str]:
    """Return the variants that these indexes serve. They beat the main index, as 2.5.1+cu121 sorts after 2.5.1."""
    variants = (parse_index_variant(url, distribution) for url in extra_indexes)
    return list(dict.fromkeys(variant for variant in variants if variant))


def has_mixed_index(urls: Iterable[str], framework: str, matrices: Matrices, version: str = "") -> bool:
    """Tell whether one of the indexes serves several builds of the framework under this version, or under any."""
    facts = matrices.load_framework_facts(framework)
    closed = [ending for ending, first in facts.indexes_closed_from.items() if version and not is_older(version, first)]
    endings = tuple(ending for ending in facts.mixed_indexes if ending not in closed)
    return any(url.rstrip("/").endswith(endings) for url in urls)


def _get_own_value(fact: Fact[str]) -> str | None:
    return None if fact.origin == "matrices" else fact.value


def _is_for_platform(release: Release, os: str, arch: str) -> bool:
    return any(platform.startswith(os) and platform.endswith(arch) for platform in release.platforms)


def _agrees_with_files(release: Release, clues: BuildClues) -> bool:
    """Tell whether a row has the accelerator and the CUDA that the build itself states."""
    if clues.accelerator and clues.accelerator != release.accelerator:
        return False
    if not clues.cuda:
        return True
    return release.accelerator == "cuda" and is_prefix_equal(clues.cuda, release.cuda or clues.cuda)


def _select_variant(rows: Sequence[Release], variant: str, reason_if_none: str) -> Identity:
    matching = tuple(row for row in rows if row.variant == variant)
    return Identity(matching, variant, "" if matching else reason_if_none)


def _find_added_builds(rows: Sequence[Release], clues: BuildClues) -> tuple[Release, ...]:
    """Return the rows that an extra, a plugin or the label of a part (jaxlib 0.4.13+cuda12) turns the default into."""
    part_variants = {
        parse_variant(version)
        for name, version in clues.others.items()
        if "+" in version and find_framework(name) == clues.framework
    }
    added = []
    for row in rows:
        has_extra = not {*row.extras, *row.same_extras, *row.local_extras}.isdisjoint(clues.extras)
        has_plugin = row.plugin in clues.others
        if not row.default and (has_extra or has_plugin or row.variant in part_variants):
            added.append(row)
    return tuple(added)


def _identify_unlabelled(
    rows: Sequence[Release], clues: BuildClues, has_index_per_variant: bool, matrices: Matrices
) -> Identity:
    """Choose among rows when neither the version nor the main index names a variant."""
    is_home_made = "-linux_" in clues.wheel  # published wheels are manylinux
    if is_home_made or has_mixed_index((clues.index, *clues.extra_indexes), clues.framework, matrices, clues.version):
        return Identity(tuple(rows), "", f"the place that {clues.title} comes from does not say which build it is")

    variants = find_offered_variants(clues.extra_indexes, clues.distribution) if has_index_per_variant else []
    offered = [variant for variant in variants if _may_have_variant(rows, variant)]
    if len(offered) > 1:
        names = ", ".join(offered[:_MOST_INDEXES_NAMED])
        return Identity(tuple(rows), "", f"several indexes offer {clues.title}: {names}")
    if offered:
        identity = _select_variant(rows, offered[0], f"the matrices lack the {offered[0]} build of {clues.title}")
        # Without a row, the index may lack this release too, and then the build is the main index's.
        return identity if identity.rows else replace(identity, variant="")

    defaults = tuple(row for row in rows if row.default and not row.variant.startswith("post"))
    if defaults and clues.assume_default:
        return Identity(defaults)
    return Identity(tuple(rows), "", f"{clues.title} has several builds, and the pin does not say which")


def _may_have_variant(rows: Sequence[Release], variant: str) -> bool:
    """Tell whether the release with these rows may exist in a variant.

    It is not built for a CUDA that lies below or between its rows. It may be for a newer one that the matrices lack.
    """
    if any(row.variant == variant for row in rows):
        return True
    label = parse_label(variant)
    built_for = [parse_version(row.cuda) for row in rows if row.cuda]
    if not built_for:
        return False
    if label.accelerator == "cuda":
        return parse_version(label.cuda or "") > max(built_for)
    return label.accelerator != "cpu"


def make_build(framework: str, release: Release, matrices: Matrices) -> Build:
    """Return the build that installing the row's newest release gives, with its extras."""
    version = release.latest
    if release.variant and matrices.load_framework_facts(framework).local_versions:
        version = f"{version}+{release.variant}"
    cudnn = make_brought_cudnn(release, matrices)
    libraries = make_row_fact((cudnn,), release) if cudnn else UNKNOWN
    return Build(framework, release.distribution, version, libraries=libraries, **make_row_facts(release))


def make_row_fact(value: T | None, release: Release, *keys: str) -> Fact[T]:
    """Make the fact that a row states under these keys. A value of None means that the thing is absent."""
    confirmed = release.confirmed and set(keys).isdisjoint(release.unconfirmed)
    row_name = " ".join(part for part in (release.distribution, release.series, release.variant) if part)
    return make_matrices_fact(value, row_name, confirmed)


def make_matrices_fact(value: T | None, where: str, confirmed: bool) -> Fact[T]:
    """Make a fact that comes from the matrices. `where` names the row, for people."""
    source = f"matrices: {where}" if confirmed else f"matrices, unconfirmed: {where}"
    return Fact(value, source, absent=value is None, origin="matrices", confirmed=confirmed)


def make_row_facts(release: Release) -> dict[str, Any]:
    """Return the facts of a build that a row states, by their names in `Build`."""
    values = {name: getattr(release, name) for name in ROW_FACTS if name != "kernels"}
    if release.pinned_cudnn and not release.cudnn:
        values["cudnn"] = truncate_version(release.pinned_cudnn, 3)
    if not _is_for_platform(release, "linux", ""):
        del values["glibc"]
    facts = {}
    for name, value in values.items():
        if value is not None:
            facts[name] = make_row_fact(value, release, name.replace("_", "-"))

    not_there: Fact[Any] = make_row_fact(None, release)
    if release.accelerator != "cuda":
        facts |= dict.fromkeys(_CUDA_FACTS, not_there)
    elif release.compiles_kernels:
        facts["kernels"] = not_there
    elif release.sass is not None:
        facts["kernels"] = make_row_fact(Kernels(release.sass, release.ptx), release, "sass", "ptx")
    if release.no_cudnn:
        facts["cudnn"] = not_there
    return facts


def make_brought_cudnn(release: Release, matrices: Matrices) -> Library | None:
    """Return the cuDNN that is installed together with the row's build, if any is."""
    requirement = release.cudnn_requirement or ""
    if release.pinned_cudnn:
        version = make_row_fact(release.pinned_cudnn, release, "pinned-cudnn")
    elif requirement:
        version = _find_newest_cudnn(requirement, release.cuda or "", matrices)
    else:
        return None
    return make_stated_cudnn(version, parse_requirement_name(requirement), release.distribution)


def make_stated_cudnn(version: Fact[str], distribution: str, needed_by: str) -> Library:
    """Make a cuDNN that is known from a pin, a target or a row, and not from a file."""
    copy = Copy(distribution or "cuDNN", "stated", version=version, distribution=distribution)
    return Library("cuDNN", "cudnn", need="gpu", needed_by=needed_by, copies=(copy,))


def _find_newest_cudnn(requirement: str, cuda: str, matrices: Matrices) -> Fact[str]:
    """Return the newest cuDNN for this CUDA that a requirement allows, since a fresh install takes that one."""
    line = truncate_version(cuda, 1)
    specifier = parse_specifier(requirement)
    versions = [row.newest for row in matrices.cudnn_ranges if row.newest and line in row.cuda]
    allowed = [version for version in versions if allows(specifier, version)]
    if not allowed:
        return unknown(f"{requirement} is not pinned")
    newest = max(allowed, key=parse_version)
    return make_matrices_fact(newest, f"the newest that {requirement} allows", confirmed=False)
