"""The releases of a package that an installer can choose from, as far as the matrices know them."""

from collections.abc import Iterator
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from envcheck.catalog.builds import covers_version, find_distribution_rows, find_offered_variants, list_patches
from envcheck.catalog.frameworks import find_installed_framework
from envcheck.catalog.labels import is_moving_index, parse_index_variant
from envcheck.catalog.matrices import Matrices
from envcheck.catalog.matrices.rows import CompanionRelease, Release
from envcheck.catalog.requirements import allows, parse_specifier
from envcheck.projects.pin import Pin
from envcheck.projects.platform import Platform


class Candidate(Struct, frozen=True):
    version: str
    suits_python: bool


def list_candidates(pin: Pin, platform: Platform, matrices: Matrices) -> list[str]:
    """Return the releases that a pin's indexes have for the platform and its range allows, newest first.

    Those for another Python are left out, unless there are no others: the rules then say what is wrong.
    """
    source = Pin(pin.name, "", None, index=pin.index, extra_indexes=pin.extra_indexes)
    allowed = [one for one in _list_offered(source, platform, matrices) if admits(pin.specifier, one.version)]
    for_python = [candidate for candidate in allowed if candidate.suits_python]
    return list(dict.fromkeys(candidate.version for candidate in for_python or allowed))


@lru_cache(maxsize=256)  # the search for a fix resolves a project many times
def _list_offered(pin: Pin, platform: Platform, matrices: Matrices) -> list[Candidate]:
    """Return all releases on a pin's indexes, newest first; none if their versions cannot be known."""
    if any(is_moving_index(url) for url in (pin.index, *pin.extra_indexes)):
        return []
    if matrices.is_in_stack(pin.name) and matrices.find_foreign_index(pin.index):
        return []
    pin = replace(pin, extra_indexes=tuple(url for url in pin.extra_indexes if not matrices.find_foreign_index(url)))
    return sorted(_iter_offered(pin, platform, matrices), key=lambda one: _parse_release(one.version), reverse=True)


@lru_cache(maxsize=16384)
def admits(specifier: str, version: str) -> bool:
    """Tell whether an installer takes a version for a specifier. What cannot be parsed is not held against it."""
    try:
        return not specifier or _parse_specifiers(specifier).contains(_parse_release(version), prereleases=True)
    except (InvalidSpecifier, InvalidVersion):
        return True


_parse_specifiers = lru_cache(maxsize=512)(SpecifierSet)
_parse_release = lru_cache(maxsize=2048)(Version)


def _iter_offered(pin: Pin, platform: Platform, matrices: Matrices) -> Iterator[Candidate]:
    """Yield the releases that the matrices list for a pin's indexes. A framework's row outranks a companion release."""
    framework = find_installed_framework(pin.name)
    rows = find_distribution_rows(framework, pin.name, matrices) if framework else []
    for row in rows:
        if platform.name in row.platforms and not row.withdrawn and _is_row_offered(row, rows, pin):
            for version in list_patches(row.latest, row.first):
                yield Candidate(version, allows(row.python or "", platform.python))
    for release in matrices.list_companion_releases(pin.name):
        has_row = any(covers_version(row, release.version) for row in rows)
        if not has_row and _is_companion_offered(release, pin, platform, matrices):
            versions = list_patches(release.version) if release.whole_series else [release.version]
            yield from (Candidate(version, allows(release.python or "", platform.python)) for version in versions)


def _is_row_offered(row: Release, all_rows: list[Release], pin: Pin) -> bool:
    """Tell whether one of the pin's indexes has a row's build. An index that names no variant counts as the default."""
    if row.variant and row.variant in find_offered_variants((pin.index, *pin.extra_indexes), pin.name):
        return True
    if not row.default:
        return False
    has_index_per_variant = any(other.index and other.variant in other.index for other in all_rows)
    return not (has_index_per_variant and parse_index_variant(pin.index, pin.name))


def _is_companion_offered(release: CompanionRelease, pin: Pin, platform: Platform, matrices: Matrices) -> bool:
    """Tell whether the pin's main index has a release. That of a variant has only those made for its own builds."""
    variant = parse_index_variant(pin.index, pin.name)
    if not variant or not matrices.is_released_with_framework(pin.name):
        return True
    rows = matrices.load_releases(matrices.extensions[pin.name].framework)
    in_index = [row for row in rows if row.variant == variant and platform.name in row.platforms]
    return any(_is_made_for(release, row) for row in in_index)


def _is_made_for(release: CompanionRelease, row: Release) -> bool:
    if f"{release.distribution}=={release.version}" in row.companions:
        return True
    exact = (requirement for requirement in release.requires if requirement.startswith(f"{row.distribution}=="))
    return any(covers_version(row, parse_specifier(requirement).lstrip("=")) for requirement in exact)
