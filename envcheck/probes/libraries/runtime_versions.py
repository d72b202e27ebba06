"""Check the symbol versions, such as GLIBC_2.28, that the files of a process ask of the C and C++ runtimes."""

from collections.abc import Iterator

from envcheck.model.libraries import UnmetVersion
from envcheck.model.versions import parse_version
from envcheck.probes.libraries.linking import NEED_RANKS, Linker
from envcheck.probes.libraries.search import LoadedFile

_FAMILIES = ("GLIBC_", "GLIBCXX_", "CXXABI_")


def find_unmet_versions(linker: Linker) -> tuple[UnmetVersion, ...]:
    """Return, for each family, the newest absent version among those that are most needed."""
    all_unmet = _find_all_unmet(linker)
    weakest_first = sorted(all_unmet, key=lambda each: (NEED_RANKS[each.need], parse_version(each.needed)))
    last_of_family = {_parse_family(unmet.needed): unmet for unmet in weakest_first}
    return tuple(last_of_family.values())


def _find_all_unmet(linker: Linker) -> Iterator[UnmetVersion]:
    """Yield each version that a needed file of this plan asks for and its provider does not define."""
    offers: dict[LoadedFile, set[str]] = {}
    for user, need in linker.needs.items():
        if need == "optional" or user not in linker.dependencies:
            continue
        for provider, version in _read_runtime_needs(linker, user):
            if provider not in offers:
                binary = linker.search.files.try_open(provider.path)
                offers[provider] = set(binary.version_definitions if binary else ())
            offered = offers[provider]
            # The loader only warns when a library has no versions at all.
            if offered and version not in offered:
                newest = _find_newest(offered, _parse_family(version))
                yield UnmetVersion(version, user.path, provider.path, newest, need)


def _read_runtime_needs(linker: Linker, user: LoadedFile) -> list[tuple[LoadedFile, str]]:
    """Return the runtime versions that a file needs, each with the loaded, undamaged library that it asks."""
    binary = linker.search.files.try_open(user.path)
    if binary is None:
        return []
    needs = []
    for library, versions in binary.version_needs.items():
        provider = linker.by_name.get(library)
        if provider and not provider.candidate.damage:
            needs += [(provider, version) for version in versions if version.startswith(_FAMILIES)]
    return needs


def _find_newest(versions: set[str], family: str) -> str:
    """Return the newest numbered version of a family. GLIBC_PRIVATE has no number."""
    prefix = f"{family}_"
    numbered = [each for each in versions if each.startswith(prefix) and each.removeprefix(prefix)[:1].isdigit()]
    return max(numbered, key=parse_version, default="")


def _parse_family(version: str) -> str:
    return version.partition("_")[0]
