"""Follow a load plan: decide which file answers each name, in the order in which the loader meets them."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

from msgspec import Struct
from msgspec.structs import replace

from envcheck.model.libraries import Need, Route
from envcheck.probes.frameworks.plan import Load, LoadPlan, Open, Preload
from envcheck.probes.libraries import cudnn
from envcheck.probes.libraries.components import parse_component
from envcheck.probes.libraries.search import Candidate, LibrarySearch, LoadedFile, SearchFolder

NEED_RANKS: dict[Need, int] = {"optional": 0, "gpu": 1, "import": 2}  # larger where more breaks without the library
_SYSTEM_ROUTES: tuple[Route, ...] = ("LD_LIBRARY_PATH", "cache", "default")


class Lookup(Struct, eq=False):
    """A name that is asked for, and how it is answered."""

    name: str
    candidates: list[Candidate]  # the winner first
    winner: LoadedFile | None
    asker: LoadedFile | None
    need: Need = "optional"
    note: str = ""
    ignores_path: bool = False
    searched: bool = True  # False while it has only been loaded by path, so that `candidates` lacks the other copies


class Dependency(Struct, frozen=True):
    """A lookup that a file, or a step of the plan, depends on."""

    lookup: Lookup
    max_need: Need = "import"  # the most that the lookup inherits of its user's need


class _Query(Struct, frozen=True):
    """One call to the loader."""

    names: tuple[str, ...]  # the first that loads is used
    asker: LoadedFile | None
    at_run_time: bool = False
    lazy: bool = False
    recorded_as: str = ""  # the name of its lookup, if that is not the name which answers
    tried_first: tuple[Candidate, ...] = ()  # by the framework's own code, ahead of the loader's search
    tried_last: tuple[Candidate, ...] = ()


class Linker:
    """The files of one process. Unlike the loader it goes on after a failure, so that one run names every fault."""

    def __init__(
        self, search: LibrarySearch, find_version: Callable[[str], str], earlier: "Linker | None" = None
    ) -> None:
        self.search = search
        self._files = search.files
        self._find_version = find_version
        self.trusts_system = False  # whether a library from outside the packages is taken to find all that it needs
        # These go on from the earlier process:
        self.plan: LoadPlan = earlier.plan if earlier else LoadPlan()  # only its folders
        self.by_name: dict[str, LoadedFile] = dict(earlier.by_name) if earlier else {}  # by each that it answers to
        self._by_real_path: dict[str, LoadedFile] = dict(earlier._by_real_path) if earlier else {}
        # These hold only what this plan brings in:
        self.lookups: dict[str, Lookup] = {}
        self.steps: list[Dependency] = []
        self.dependencies: dict[LoadedFile, list[Dependency]] = {}
        self.needs: dict[LoadedFile, Need] = {}
        self._unlinked: deque[LoadedFile] = deque()

    @property
    def loaded_files(self) -> list[LoadedFile]:
        return list(self._by_real_path.values())

    def load_interpreter(self) -> None:
        """Load what is there before any Python code runs."""
        program = self.search.program
        if program:
            self._add_file(program)
        for entry in self.search.list_preloads():
            candidate = next(self.search.find_candidates(entry, program, self.plan, at_run_time=False), None)
            if candidate and not candidate.damage:  # the loader only warns of one that it cannot load
                preloaded = replace(candidate, route="LD_PRELOAD", written=entry)
                self.by_name.setdefault(entry, self._add_file(LoadedFile(preloaded, program, lazy=True)))
        self._link_new_files()

    def follow_plan(self, plan: LoadPlan) -> None:
        """Take the plan's steps in order, and then work out how much each library is needed."""
        self.plan = LoadPlan(
            dll_directories=(*self.plan.dll_directories, *plan.dll_directories),
            path_prefix=(*plan.path_prefix, *self.plan.path_prefix),
        )
        for step in plan.steps:
            if isinstance(step, Preload):
                self._try_preload(step)
                continue
            lookup = self._load_by_path(step.path) if isinstance(step, Load) else self._open_by_name(step)
            self.steps.append(Dependency(lookup, step.need))
            self._link_new_files()
        self._open_cudnn_parts()
        self._pass_on_needs()

    def _load_by_path(self, path: str) -> Lookup:
        """Load one file. A copy that was loaded earlier keeps the name."""
        candidate = self.search.examine_named_file(path)
        name = _choose_library_name(path, candidate)
        # Packages reuse names such as _C.so, so only NVIDIA's libraries are recorded by name.
        key = self._files.make_key(name) if parse_component(name) else path
        lookup = self.lookups.setdefault(key, Lookup(name, [], None, None, searched=False))
        if candidate is None:
            return lookup
        file = self._add_file(LoadedFile(candidate, by_path=True))
        if file.candidate.damage:
            self.by_name.setdefault(key, file)  # its soname may be unreadable, and loading it is fatal
        if lookup.winner is None:
            lookup.winner = self.by_name.get(key, file)
            lookup.candidates = [_mark_as_loaded(lookup.winner.candidate), file.candidate]
        return lookup

    def _try_preload(self, step: Preload) -> None:
        """Load a file by its path, and undo that if the framework would get an exception, which it swallows.

        A file that is cut short kills the process instead, so it stays.
        """
        old_by_name = dict(self.by_name)
        old_by_real_path = dict(self._by_real_path)
        old_lookups = dict(self.lookups)
        old_dependencies = dict(self.dependencies)
        lookup = self._load_by_path(step.path)
        self._link_new_files()
        new_files = [file for file in self.dependencies if file not in old_dependencies]
        is_binary = lookup.winner is not None and lookup.winner.candidate.binary is not None
        if is_binary and not any(map(self.list_missing_names, new_files)):
            lookup.note = lookup.note or step.note
            self.steps.append(Dependency(lookup, "optional"))
            return
        self.by_name = old_by_name
        self._by_real_path = old_by_real_path
        self.lookups = old_lookups
        self.dependencies = old_dependencies

    def list_missing_names(self, file: LoadedFile) -> set[str]:
        """Return the names that a file asks for and does not get."""
        lookups = (dependency.lookup for dependency in self.dependencies.get(file, ()))
        return {lookup.name for lookup in lookups if lookup.winner is None}

    def _open_by_name(self, step: Open) -> Lookup:
        """Take a step that calls `dlopen` or `LoadLibrary`, with the folders that the framework adds to the search."""
        query = _Query(
            step.names,
            self._find_opener(step.opener),
            at_run_time=True,
            lazy=step.lazy,
            tried_first=self._find_in_folders(step.names, step.before, "preload"),
            tried_last=self._find_in_folders(step.names, step.after, "fallback"),
        )
        lookup = self._look_up(query)
        lookup.note = lookup.note or step.note
        return lookup

    def _find_opener(self, path: str) -> LoadedFile | None:
        """Return the file that makes a call, as it is loaded if it is. No path stands for `ctypes`."""
        candidate = self.search.examine_file(path, "loaded") if path else None
        if candidate is None:
            return None
        return self._by_real_path.get(self._files.resolve_links(path), LoadedFile(candidate))

    def _find_in_folders(self, names: Iterable[str], folders: Iterable[str], route: Route) -> tuple[Candidate, ...]:
        entries = [SearchFolder(self._files.normalize_folder(folder), route, folder) for folder in folders]
        found: list[Candidate] = []
        for name in names:
            found += self.search.find_in_folders(os.path.basename(name), entries)
        return tuple(found)

    def _link_new_files(self) -> None:
        """Load what the new files link to.

        It goes breadth first, as the loader does: that decides whose RPATH finds a library that two files need.
        """
        while self._unlinked:
            file = self._unlinked.popleft()
            is_trusted = self.trusts_system and file.candidate.route in _SYSTEM_ROUTES
            if is_trusted or self.search.is_part_of_system(file.candidate):
                continue
            for name in file.needed:
                if not self.search.is_built_in(name):
                    lookup = self._look_up(_Query((name,), file, lazy=file.lazy))
                    self.dependencies[file].append(Dependency(lookup))

    def _open_cudnn_parts(self) -> None:
        """Open the parts of each cuDNN file, and theirs. cuDNN does so on first use, after all else has loaded."""
        done: set[LoadedFile] = set()
        while found := self._find_next_cudnn_file(done):
            name, file = found
            done.add(file)
            binary = None if file.candidate.damage else self._files.try_open(file.path)
            if binary is None:
                continue
            for part in cudnn.read_parts(binary, name):
                names = cudnn.list_names_tried(part.name, self._find_version(file.path))
                lookup = self._look_up(_Query(names, file, at_run_time=True, recorded_as=part.name))
                need: Need = "gpu" if part.essential else "optional"
                self.dependencies.setdefault(file, []).append(Dependency(lookup, need))
                self._link_new_files()

    def _find_next_cudnn_file(self, done: set[LoadedFile]) -> tuple[str, LoadedFile] | None:
        for lookup in self.lookups.values():
            if lookup.winner and lookup.winner not in done and parse_component(lookup.name) == "cudnn":
                return lookup.name, lookup.winner
        return None

    def _look_up(self, query: _Query) -> Lookup:
        """Answer a call to the loader: load the winner, if there is one, and record every copy that was met."""
        make_key = self._files.make_key
        loaded_name = next((name for name in query.names if make_key(name) in self.by_name), None)
        earlier = self.lookups.get(make_key(query.recorded_as or loaded_name or query.names[0]))
        if earlier and earlier.winner and earlier.searched:
            return earlier

        winner, candidates = self._choose_winner(query, loaded_name)
        answering_name = loaded_name or self._find_answering_name(query.names, candidates)
        if winner:
            self.by_name.setdefault(make_key(answering_name), winner)
        answer = Lookup(query.recorded_as or os.path.basename(answering_name), candidates, winner, query.asker)

        lookup = self.lookups.setdefault(make_key(answer.name), answer)
        lookup.ignores_path |= self.search.ignores_path(query.asker, self.plan, at_run_time=query.at_run_time)
        if not lookup.searched:
            lookup.candidates = [*lookup.candidates, *candidates] if loaded_name else candidates
            lookup.winner = winner
            lookup.asker = query.asker
            lookup.searched = True
        elif winner and not lookup.winner:
            # The earlier asker has failed for good, so its lookup stays, and this one goes under another key.
            return self.lookups.setdefault(winner.path, answer)
        return lookup

    def _choose_winner(self, query: _Query, loaded_name: str | None) -> tuple[LoadedFile | None, list[Candidate]]:
        """Return the file that answers and the candidates, that one first. Only NVIDIA's losers are of interest."""
        keeps_losers = bool(parse_component(os.path.basename(query.names[0])))
        found = chain(query.tried_first, self._search_names(query, query.asker), query.tried_last)
        if loaded_name:
            winner = self.by_name[self._files.make_key(loaded_name)]
            found = chain([_mark_as_loaded(winner.candidate)], found)
        candidates = list(found if keeps_losers else islice(found, 1))
        if not candidates:
            return None, []
        if not loaded_name:
            parent = None if query.at_run_time else query.asker
            winner = self._add_file(LoadedFile(candidates[0], parent, lazy=query.lazy))
        if keeps_losers:
            candidates = self._add_copies_without_override(query, candidates)
            _record_shadowed_copy(winner, query, candidates)
        return winner, candidates

    def _find_answering_name(self, names: tuple[str, ...], candidates: list[Candidate]) -> str:
        """Return the name under which the first candidate was found, or the first name if there is none."""
        make_key = self._files.make_key
        for name in names:
            if candidates and make_key(candidates[0].path).endswith(make_key(name)):
                return name
        return names[0]

    def _search_names(self, query: _Query, asker: LoadedFile | None) -> Iterator[Candidate]:
        """Yield the candidates for each of the query's names in turn, as this asker would find them."""
        for name in query.names:
            for candidate in self.search.find_candidates(name, asker, self.plan, at_run_time=query.at_run_time):
                yield _inherit_shell_route(candidate, asker) if asker else candidate

    def _add_copies_without_override(self, query: _Query, candidates: list[Candidate]) -> list[Candidate]:
        """Where the shell has replaced the asker itself, list the losers that the replaced asker would reach.

        Those are the copies that will load once the variable is corrected.
        """
        replaced_asker = query.asker.shadowed_copy if query.asker else None
        if replaced_asker is None:
            return candidates
        from_shell = [candidate for candidate in candidates[1:] if candidate.is_from_shell]
        others = [candidate for candidate in self._search_names(query, replaced_asker) if not candidate.is_from_shell]
        return [candidates[0], *from_shell, *others]

    def _add_file(self, file: LoadedFile) -> LoadedFile:
        """Put a file into the process, or return the one that is there: a file loads once, under however many names."""
        present = self._by_real_path.setdefault(self._files.resolve_links(file.path), file)
        if present is not file:
            return present
        self.dependencies[file] = []
        self._unlinked.append(file)
        file_name = os.path.basename(file.path)
        binary = file.candidate.binary
        if file_name.lower().endswith((".dll", ".pyd", ".exe")):
            self.by_name.setdefault(self._files.make_key(file_name), file)
        elif binary and binary.soname:
            self.by_name.setdefault(binary.soname, file)
        return file

    def _pass_on_needs(self) -> None:
        """Give each lookup and file the strongest need of those that depend on it, starting from the plan's steps."""
        pending = [(step.lookup, step.max_need) for step in self.steps]
        while pending:
            lookup, need = pending.pop()
            if NEED_RANKS[need] > NEED_RANKS[lookup.need]:
                lookup.need = need
            file = lookup.winner
            if file is None or (file in self.needs and NEED_RANKS[self.needs[file]] >= NEED_RANKS[need]):
                continue
            self.needs[file] = need
            for dependency in self.dependencies.get(file, ()):
                is_limited = NEED_RANKS[dependency.max_need] < NEED_RANKS[need]
                pending.append((dependency.lookup, dependency.max_need if is_limited else need))


def _choose_library_name(path: str, candidate: Candidate | None) -> str:
    """Return the name that a file loaded by path answers to: an NVIDIA library's soname, or else its file name."""
    file_name = os.path.basename(path)
    binary = candidate.binary if candidate else None
    if binary and parse_component(binary.soname) and not file_name.lower().endswith(".dll"):
        return binary.soname
    return file_name


def _inherit_shell_route(candidate: Candidate, asker: LoadedFile) -> Candidate:
    """Give a file the route of its asker, if it lies beside one that a variable offers: the two come and go as one."""
    is_beside = candidate.route in ("RPATH", "RUNPATH") and os.path.dirname(candidate.path) == asker.folder
    if is_beside and asker.candidate.route in ("LD_LIBRARY_PATH", "LD_PRELOAD"):
        return replace(candidate, route=asker.candidate.route, written=asker.candidate.written)
    return candidate


def _record_shadowed_copy(winner: LoadedFile, query: _Query, candidates: list[Candidate]) -> None:
    """Note, on a winner that a variable offers, the first copy that would load without the variables."""
    if winner.shadowed_copy or not winner.candidate.is_from_shell:
        return
    shadowed = next((candidate for candidate in candidates if not candidate.is_from_shell), None)
    if shadowed is None:
        return
    parent = None
    if query.asker and not query.at_run_time:
        parent = query.asker.shadowed_copy or query.asker
    winner.shadowed_copy = LoadedFile(shadowed, parent)


def _mark_as_loaded(candidate: Candidate) -> Candidate:
    """Give a file the route "loaded", unless its own route says more: a variable, or a load by path."""
    if candidate.is_from_shell or candidate.route == "preload":
        return candidate
    return replace(candidate, route="loaded")
