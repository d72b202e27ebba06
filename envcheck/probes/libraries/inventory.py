"""Turn a played plan into the snapshot's records: each library of interest, with every copy of it."""

import os
from collections.abc import Iterator
from functools import cached_property

from envcheck.model.libraries import Copy, Library
from envcheck.probes.libraries.components import component, role, stem
from envcheck.probes.libraries.linking import STRENGTH, Linker, Request
from envcheck.probes.libraries.owners import Owners
from envcheck.probes.libraries.search import SHELL_ROUTES, Hit, Module, Place
from envcheck.probes.libraries.symbols import FEW, Symbols
from envcheck.probes.libraries.versions import Versions

_STUB = "it is the toolkit's link-time stub, which does nothing"


class Inventory:
    def __init__(self, linker: Linker, owners: Owners, versions: Versions, usual_folders: list[str]) -> None:
        self._linker, self._search, self._disk = linker, linker.search, linker.search.disk
        self._owners, self._versions = owners, versions
        self._usual = [Place(folder, "unreached", folder) for folder in usual_folders]
        self._symbols = Symbols(linker, owners)
        self._by_stem: dict[str, dict[str, list[str]]] = {}

    def libraries(self) -> tuple[Library, ...]:
        """Where one name is found for some askers and not for others, the strongest need decides, then the failure."""
        requests = sorted(self._linker.requests.values(), key=lambda each: (-STRENGTH[each.need], bool(each.module)))
        asked_for = {stem(request.name) for request in requests if request.need != "optional"}
        found: dict[str, Library] = {}
        for request in requests:
            if request.module is None:
                keep = request in self._missing
            elif request.need == "optional" and stem(request.name) in asked_for:
                keep = False  # a leftover of another release, which a preload pattern happens to match
            else:
                keep = bool(component(request.name) or request.module.hit.damage)
            if keep and request.name not in found:
                found[request.name] = self._library(request)
        return tuple(found.values())

    @cached_property
    def _intruders(self) -> dict[Module, tuple[str, ...]]:
        """Winners that need something which is missing, and which a copy behind them does without."""
        found = {}
        for request in self._linker.requests.values():
            module = request.module
            if module and module.hit.binary and module.hit.route in SHELL_ROUTES:
                lost = {link.request.name for link in self._linker.links.get(module, ()) if not link.request.module}
                lost &= set(module.hit.binary.needed)
                if lost and any(hit.binary and lost.isdisjoint(hit.binary.needed) for hit in request.hits[1:]):
                    found[module] = tuple(sorted(lost))
        return found

    @cached_property
    def _missing(self) -> set[Request]:
        """Without those that only an intruder asks for."""
        excused: set[Request] = set()
        wanted: set[Request] = {link.request for link in self._linker.roots}
        for user, links in self._linker.links.items():
            for link in links:
                (excused if link.request.name in self._intruders.get(user, ()) else wanted).add(link.request)
        return {request for request in self._linker.requests.values() if not request.module} - (excused - wanted)

    def _library(self, request: Request) -> Library:
        kind, asker = component(request.name), request.asker
        copies = tuple(
            self._copy(request, hit, hit is request.hits[0] if request.hits else False) for hit in self._hits(request)
        )
        near = self._near_misses(request) if kind and not request.module else ()
        versions = {path: version for path in near if (version := self._versions.of(path).value)}
        return Library(
            name=request.name,
            component=kind,
            role=role(request.name),
            need=request.need,
            needed_by=asker.hit.path if asker else "",
            copies=copies,
            near_misses=near,
            near_miss_versions=versions,
            distribution="" if request.module else self._owners.of_lost(request.name, asker.hit.path if asker else ""),
            ignores_path=request.ignores_path,
            note=request.note,
        )

    def _hits(self, request: Request) -> Iterator[Hit]:
        """A file is listed again only while all its earlier routes are ones that the user can take away."""
        unreached = self._search.look(request.name, self._usual if component(request.name) != "driver" else ())
        settled: set[str] = set()
        seen: set[tuple[str, ...]] = set()
        for hit in (*request.hits, *unreached):
            real = self._disk.real(hit.path)
            identity = (real,) if hit.route == "unreached" else (real, hit.route, hit.written)
            if real not in settled and identity not in seen:
                seen |= {identity, (real,)}
                if hit.route not in SHELL_ROUTES:
                    settled.add(real)
                yield hit

    def _copy(self, request: Request, hit: Hit, wins: bool) -> Copy:
        owner = self._owners.of(hit.path)
        is_stub = os.path.basename(os.path.dirname(self._disk.real(hit.path))) == "stubs"
        damage = _STUB if is_stub and component(request.name) != "driver" else hit.damage
        if wins and request.module:
            symbols = tuple(self._symbols.missing.get(request.module, ())[:FEW])
            libraries = self._intruders.get(request.module, ())
        else:
            symbols, libraries = self._symbols.lacked_by(request, hit), self._would_miss(request, hit)
        version = self._versions.of(hit.path, may_load=wins and not damage and not hit.is_relative)
        return Copy(hit.path, hit.route, hit.written, version, owner.name if owner else "", symbols, libraries, damage)

    def _would_miss(self, request: Request, loser: Hit) -> tuple[str, ...]:
        """What a losing copy needs that is neither beside it, nor on its way, nor missing in any case."""
        module = Module(loser, request.module.parent if request.module else None)
        return tuple(
            name
            for name in (loser.binary.needed if loser.binary else ())
            if self._disk.key(name) not in self._linker.loaded
            and self._linker.requests.get(self._disk.key(name)) not in self._missing
            and not self._search.is_built_in(name)
            and not self._disk.find(module.folder, name)
            and not any(self._search.hits(name, module, self._linker.plan, False))
            and not (loser.route == "unreached" and any(self._search.look(name, self._usual)))
        )

    def _near_misses(self, request: Request) -> tuple[str, ...]:
        """Longer forms of the name come first, since a link to one of them may be all that is missing."""
        if component(request.name) in ("driver", "msvc"):
            return ()
        folders = [*self._search.places(request.asker, self._linker.plan), *(place.folder for place in self._usual)]
        paths = [
            path for folder in dict.fromkeys(folders) for path in self._in_folder(folder).get(stem(request.name), ())
        ]
        paths.sort(key=lambda path: not os.path.basename(path).startswith(request.name))
        found: dict[str, str] = {}
        for path in paths:
            if len(found) < FEW and self._disk.key(os.path.basename(path)) != self._disk.key(request.name):
                hit = self._search.examine(path, "unreached")
                if hit and not hit.damage:
                    found.setdefault(self._disk.real(path), path)
        return tuple(found.values())

    def _in_folder(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._by_stem:
            found = self._by_stem[folder] = {}
            for name in self._disk.names(folder):
                if name.lower().removeprefix("lib").startswith(("cu", "nv", "nccl")):
                    found.setdefault(stem(name), []).append(os.path.join(folder, name))
        return self._by_stem[folder]
