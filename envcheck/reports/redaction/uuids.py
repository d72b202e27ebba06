"""GPU UUIDs become GPU-1, GPU-2, ..., and CUDA_VISIBLE_DEVICES goes on selecting the same GPUs."""

import re
from collections.abc import Iterator

from envcheck.model.report import Report
from envcheck.model.snapshot import Snapshot

_WHOLE = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_TOKEN = rf"(?<![0-9A-Za-z])(?:(?:GPU|MIG)-[0-9A-Fa-f][0-9A-Fa-f-]*(?![0-9A-Za-z-])|(?i:{_WHOLE}))"
_SHORTEST_IN_PROSE = len("GPU-8932f937")  # "GPU-0" in a log is an index
_SELECTOR = "CUDA_VISIBLE_DEVICES"


class Uuids:
    def __init__(self, report: Report) -> None:
        snapshots = report.snapshots.values()
        uuids = list(dict.fromkeys(uuid for snapshot in snapshots for uuid in _uuids(snapshot)))
        entries: dict[str, list[str]] = {}
        for snapshot in snapshots:
            entries |= {entry: entries.get(entry) or _matches(entry, snapshot) for entry in _entries(snapshot)}
        # CUDA takes any prefix of a UUID, so no stand-in may be the start of another.
        self._digits = len(str(len(uuids) + sum(not matches for matches in entries.values())))
        self._issued = 0
        self._stand_ins = {uuid: self._issue() for uuid in uuids}
        self._starts = {uuid[:_SHORTEST_IN_PROSE].lower(): uuid for uuid in uuids}
        for entry, matches in entries.items():
            if entry not in self._stand_ins:
                self._stand_ins[entry] = self._select(matches)

    def hide(self, text: str) -> str:
        if text in self._stand_ins:
            return self._stand_ins[text]
        if "GPU-" in text or "MIG-" in text or text.count("-") >= 4:
            return re.sub(_TOKEN, self._replace, text)
        return text

    def _replace(self, found: re.Match[str]) -> str:
        token = found[0]
        if token in self._stand_ins:
            return self._stand_ins[token]
        bare = token[3] != "-"
        full = f"GPU-{token}" if bare else token
        uuid = self._starts.get(full[:_SHORTEST_IN_PROSE].lower(), "")
        if uuid.lower().startswith(full.lower()):
            return self._stand_ins[uuid]
        if len(token) < _SHORTEST_IN_PROSE or (bare and "uuid" not in found.string.lower()):
            return token
        self._stand_ins[token] = self._issue("UUID" if bare else token[:3].upper())
        return self._stand_ins[token]

    def _select(self, matches: list[str]) -> str:
        """A prefix of one GPU names that GPU, one of several stays ambiguous, and one of none still names none."""
        if len(matches) == 1:
            return self._stand_ins[matches[0]]
        return "GPU-" if matches else self._issue()

    def _issue(self, kind: str = "GPU") -> str:
        self._issued += 1
        return f"{kind}-{self._issued:0{self._digits}}"


def _uuids(snapshot: Snapshot) -> Iterator[str]:
    return (gpu.uuid.value for gpu in snapshot.machine.gpus.value or () if gpu.uuid.value)


def _entries(snapshot: Snapshot) -> list[str]:
    entries = (entry.strip() for entry in (snapshot.environment.variable(_SELECTOR) or "").split(","))
    return [entry for entry in entries if entry.startswith("GPU-") and entry != "GPU-"]


def _matches(entry: str, snapshot: Snapshot) -> list[str]:
    return [uuid for uuid in _uuids(snapshot) if uuid.startswith(entry)]
