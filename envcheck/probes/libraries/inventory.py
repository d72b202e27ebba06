"""Turn a linker's lookups into the snapshot's records: each library of interest, with every copy of it."""

import os
from collections.abc import Iterator
from functools import cached_property

from envcheck.model.libraries import Copy, Library
from envcheck.probes.libraries.components import parse_component, parse_role, parse_stem
from envcheck.probes.libraries.linking import NEED_RANKS, Linker, Lookup
from envcheck.probes.libraries.owners import OwnerIndex
from envcheck.probes.libraries.search import Candidate, LoadedFile, SearchFolder
from envcheck.probes.libraries.symbols import MAX_EXAMPLES, SymbolCheck
from envcheck.probes.libraries.versions import VersionFinder

_STUB_DAMAGE = "it is the toolkit's link-time stub, which does nothing"
_NVIDIA_NAME_STARTS = ("cu", "nv", "nccl")  # spares parsing every name in a system folder


class Inventory:
    """Describes NVIDIA's libraries in a process, and any other library that is missing or damaged."""

    def __init__(self, linker: Linker, owners: OwnerIndex, versions: VersionFinder, known_folders: list[str]) -> None:
        self._linker = linker
        self._search = linker.search
        self._files = linker.search.files
        self._owners = owners
        self._versions = versions
        self._known_folders = [SearchFolder(folder, "unreached", folder) for folder in known_folders]
        self._symbols = SymbolCheck(linker, owners)
        self._paths_by_folder_and_stem: dict[str, dict[str, list[str]]] = {}

    def list_libraries(self) -> tuple[Library, ...]:
        """Return one record for each name.

        Where a name is found for some askers and not for others, the strongest need decides, and then the failure.
        """
        lookups = sorted(self._linker.lookups.values(), key=lambda each: (-NEED_RANKS[each.need], bool(each.winner)))
        needed_stems = {parse_stem(lookup.name) for lookup in lookups if lookup.need != "optional"}
        libraries: dict[str, Library] = {}
        for lookup in lookups:
            if lookup.name not in libraries and self._is_worth_recording(lookup, needed_stems):
                libraries[lookup.name] = self._make_library(lookup)
        return tuple(libraries.values())

    def _is_worth_recording(self, lookup: Lookup, needed_stems: set[str]) -> bool:
        """Tell whether a library is missing, damaged or NVIDIA's."""
        if lookup.winner is None:
            return lookup in self._failed_lookups
        if lookup.need == "optional" and parse_stem(lookup.name) in needed_stems:
            return False  # a leftover of another release, which a preload pattern happens to match
        return bool(parse_component(lookup.name) or lookup.winner.candidate.damage)

    @cached_property
    def _avoidable_failures(self) -> dict[LoadedFile, tuple[str, ...]]:
        """For each winner that a variable offers: the libraries that it misses, if a losing copy needs none of them."""
        failures = {}
        for lookup in self._linker.lookups.values():
            winner = lookup.winner
            if winner is None or not winner.candidate.is_from_shell:
                continue
            missing = self._linker.list_missing_names(winner).intersection(winner.needed)
            losers = [candidate.binary for candidate in lookup.candidates[1:] if candidate.binary]
            if missing and any(missing.isdisjoint(loser.needed) for loser in losers):
                failures[winner] = tuple(sorted(missing))
        return failures

    @cached_property
    def _failed_lookups(self) -> set[Lookup]:
        """The lookups that find nothing, but for those that are recorded only as a winner's avoidable failure."""
        avoidable: set[Lookup] = set()
        unavoidable = {step.lookup for step in self._linker.steps}
        for user, dependencies in self._linker.dependencies.items():
            for dependency in dependencies:
                if dependency.lookup.name in self._avoidable_failures.get(user, ()):
                    avoidable.add(dependency.lookup)
                else:
                    unavoidable.add(dependency.lookup)
        failed = {lookup for lookup in self._linker.lookups.values() if lookup.winner is None}
        return failed - (avoidable - unavoidable)

    def _make_library(self, lookup: Lookup) -> Library:
        """Describe a lookup with all its copies; a failed one also with what is near it, and who lost it."""
        needed_by = lookup.asker.path if lookup.asker else ""
        near_misses: tuple[str, ...] = ()
        lost_from = ""
        if lookup.winner is None:
            near_misses = self._find_near_misses(lookup)
            lost_from = self._owners.find_owner_of_lost_file(lookup.name, needed_by)
        copies = tuple(self._make_copy(lookup, candidate) for candidate in self._list_distinct_candidates(lookup))
        versions = {path: self._versions.find_version(path).value for path in near_misses}
        return Library(
            name=lookup.name,
            component=parse_component(lookup.name),
            role=parse_role(lookup.name),
            need=lookup.need,
            needed_by=needed_by,
            copies=copies,
            near_misses=near_misses,
            near_miss_versions={path: version for path, version in versions.items() if version},
            distribution=lost_from,
            ignores_path=lookup.ignores_path,
            note=lookup.note,
        )

    def _list_distinct_candidates(self, lookup: Lookup) -> Iterator[Candidate]:
        """Yield the candidates, and then the other copies in the known folders.

        A file is listed again by another route only while all its earlier routes are ones that the user can take away.
        """
        known_folders = [] if parse_component(lookup.name) == "driver" else self._known_folders
        unreached = self._search.find_in_folders(lookup.name, known_folders)
        listed: dict[str, list[Candidate]] = {}  # by real path
        for candidate in (*lookup.candidates, *unreached):
            earlier = listed.setdefault(self._files.resolve_links(candidate.path), [])
            if not any(_makes_redundant(each, candidate) for each in earlier):
                earlier.append(candidate)
                yield candidate

    def _make_copy(self, lookup: Lookup, candidate: Candidate) -> Copy:
        """Describe one copy: its version, its package, and what is or would be missing if it loads."""
        wins = bool(lookup.candidates) and candidate is lookup.candidates[0]
        if wins and lookup.winner:
            missing_symbols = self._symbols.get_missing_symbols(lookup.winner)
            missing_libraries = self._avoidable_failures.get(lookup.winner, ())
        else:
            missing_symbols = self._symbols.find_missing_in_loser(lookup, candidate)
            missing_libraries = self._find_libraries_missing_for_loser(lookup, candidate)
        damage = _STUB_DAMAGE if self._is_toolkit_stub(lookup.name, candidate) else candidate.damage
        may_load = wins and not damage and not candidate.is_relative
        owner = self._owners.find_owner(candidate.path)
        return Copy(
            path=candidate.path,
            route=candidate.route,
            folder=candidate.written,
            version=self._versions.find_version(candidate.path, may_load=may_load),
            distribution=owner.name if owner else "",
            missing_symbols=missing_symbols,
            missing_libraries=missing_libraries,
            damage=damage,
        )

    def _is_toolkit_stub(self, name: str, candidate: Candidate) -> bool:
        """Tell whether a file lies in the toolkit's `stubs`. The driver's stub is left to the driver's own probe."""
        folder = os.path.dirname(self._files.resolve_links(candidate.path))
        return os.path.basename(folder) == "stubs" and parse_component(name) != "driver"

    def _find_libraries_missing_for_loser(self, lookup: Lookup, loser: Candidate) -> tuple[str, ...]:
        """Return what a losing copy needs and would not find if it won, but for what is missing in any case."""
        file = LoadedFile(loser, lookup.winner.parent if lookup.winner else None)
        missing = []
        for name in file.needed:
            is_missing_anyway = self._linker.lookups.get(self._files.make_key(name)) in self._failed_lookups
            if not is_missing_anyway and not self._would_find(file, name):
                missing.append(name)
        return tuple(missing)

    def _would_find(self, file: LoadedFile, name: str) -> bool:
        """Tell whether a library is loaded already, lies beside the file, or is on the file's search path."""
        if self._files.make_key(name) in self._linker.by_name or self._search.is_built_in(name):
            return True
        if self._files.find_entry(file.folder, name):
            return True
        if any(self._search.find_candidates(name, file, self._linker.plan, at_run_time=False)):
            return True
        # A fix that puts one known folder on the search path can add another.
        return file.candidate.route == "unreached" and any(self._search.find_in_folders(name, self._known_folders))

    def _find_near_misses(self, lookup: Lookup) -> tuple[str, ...]:
        """Return a few sound files of a missing NVIDIA library that have another name, such as libcudnn.so.8.

        Longer forms of the name come first, since a link to one of them may be all that is missing.
        """
        if parse_component(lookup.name) in ("", "driver", "msvc"):
            return ()
        folders = self._search.list_folders(lookup.asker, self._linker.plan)
        folders += [entry.folder for entry in self._known_folders]
        paths = []
        for folder in dict.fromkeys(folders):
            paths += self._index_by_stem(folder).get(parse_stem(lookup.name), [])
        paths.sort(key=lambda path: not os.path.basename(path).startswith(lookup.name))

        found: dict[str, str] = {}  # by real path
        for path in paths:
            if len(found) == MAX_EXAMPLES:
                break
            if self._files.make_key(os.path.basename(path)) == self._files.make_key(lookup.name):
                continue
            candidate = self._search.examine_file(path, "unreached")
            if candidate and not candidate.damage:
                found.setdefault(self._files.resolve_links(path), path)
        return tuple(found.values())

    def _index_by_stem(self, folder: str) -> dict[str, list[str]]:
        """Return the paths of a folder's NVIDIA libraries, by the stems of their names."""
        if folder not in self._paths_by_folder_and_stem:
            paths: dict[str, list[str]] = {}
            for name in self._files.list_names(folder):
                if name.lower().removeprefix("lib").startswith(_NVIDIA_NAME_STARTS):
                    paths.setdefault(parse_stem(name), []).append(os.path.join(folder, name))
            self._paths_by_folder_and_stem[folder] = paths
        return self._paths_by_folder_and_stem[folder]


def _makes_redundant(earlier: Candidate, later: Candidate) -> bool:
    """Tell whether a later route to the same file adds nothing to an earlier one."""
    is_same_entry = (earlier.route, earlier.written) == (later.route, later.written)
    return is_same_entry or later.route == "unreached" or not earlier.is_from_shell
