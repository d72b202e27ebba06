"""One pass over a log, which keeps only a bounded account of what was seen in it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import Struct

from envcheck.logs.catalogue import Catalogue, Wording
from envcheck.logs.last_error import ErrorLine, LastError
from envcheck.logs.passages import Passage, passages
from envcheck.logs.patterns import Pattern, pattern
from envcheck.logs.tables import Tables
from envcheck.logs.vocabulary import Vocabulary

NEAR = 600
BEFORE, AFTER = 4000, 3000
MOST_SIGHTINGS = 16  # of one row
MOST_REPEATS = 200  # of one row; after so many, the rest of the log has nothing to add to it
MOST_TRIES = 200  # of one pattern in one passage

# IPython and rich print the numbered source around a frame, with the messages of branches that were not taken.
_SOURCE = re.compile(
    r"(?<![>❱] )(?<!\S)\d{1,5} (?:raise \w+\(|warnings\.warn\(|print\(|assert |if |# |f?')(?:(?!error:)[^\r\n>])*\Z"
)


class Sighting(Struct, frozen=True):
    line: int
    quote: str
    values: dict[str, str]
    before: str  # the text around it, folded
    after: str  # from its start


class Scan:
    def __init__(self, name: str, catalogue: Catalogue) -> None:
        self.name = name
        self.catalogue = catalogue
        self.tables = Tables()
        self.last_error: ErrorLine | None = None
        self.harmless: tuple[str, ...] = ()
        self.empty = True
        self._sightings: dict[int, list[Sighting]] = {}
        self._repeats: Counter[int] = Counter()

    def sightings(self, row: Wording) -> list[Sighting]:
        return sorted(self._sightings.get(id(row), ()), key=lambda sighting: sighting.line)

    def read(self, blocks: Iterable[str]) -> "Scan":
        errors = LastError(self.catalogue)
        wanted = [(row, pattern(template)) for row in self.catalogue.wordings for template in row.match]
        screened, plausible = Vocabulary(""), wanted[:0]
        for passage in passages(blocks):
            self.empty = self.empty and not passage.raw.strip()
            vocabulary = Vocabulary(passage.raw if passage.at_end else passage.without_cut_words())
            if not (passage.at_end or vocabulary.within(screened)):
                screened, plausible = (
                    vocabulary,
                    [(row, sought) for row, sought in wanted if sought.plausible(vocabulary)],
                )
            for row, sought in wanted if passage.at_end else plausible:
                if self._has_room(row, sought):
                    self._look(row, sought, passage)
            self.tables.read(passage, vocabulary.words)
            errors.offer(passage)
        self.last_error, self.harmless = errors.find(), errors.harmless()
        return self

    def _has_room(self, row: Wording, sought: Pattern) -> bool:
        """Once is enough for a wording without fields: every rank and every retry says the same."""
        room = MOST_SIGHTINGS if sought.fields or row.details else 1
        return len(self._sightings.get(id(row), ())) < room and self._repeats[id(row)] < MOST_REPEATS

    def _look(self, row: Wording, sought: Pattern, passage: Passage) -> None:
        if not sought.possible(passage.squeezed):
            return
        for found, _ in zip(_owned(sought, passage), range(MOST_TRIES), strict=False):
            if not self._has_room(row, sought):
                return
            if not _in_context(row, passage, found):
                continue
            values = _values(row, passage, found)
            if not row.admits(values):
                continue
            self._repeats[id(row)] += 1
            kept = self._sightings.setdefault(id(row), [])
            if all(values != sighting.values for sighting in kept):
                start, end = found.span()
                before, after = passage.folded[max(0, start - BEFORE) : start], passage.folded[start : end + AFTER]
                kept.append(Sighting(passage.line_number(start), passage.quote(start, end), values, before, after))


def _owned(sought: Pattern, passage: Passage) -> Iterator[re.Match[str]]:
    return (found for found in sought.finditer(passage.folded) if passage.owns(found.start()))


def _in_context(row: Wording, passage: Passage, found: re.Match[str]) -> bool:
    def any_in(templates: tuple[str, ...], start: int, end: int) -> bool:
        return any(pattern(template).search(passage.folded[max(0, start) : end]) for template in templates)

    if _SOURCE.search(passage.folded[max(0, found.start() - 160) : found.start()]):
        return False
    start, end = found.start() - NEAR, found.end() + NEAR
    if (row.near and not any_in(row.near, start, end)) or any_in(row.not_near, start, end):
        return False
    return not (row.not_on_line and any_in(row.not_on_line, *passage.line_around(*found.span())))


def _values(row: Wording, passage: Passage, found: re.Match[str]) -> dict[str, str]:
    """In the log's own spelling."""
    values = {name: passage.text[slice(*found.span(name))] for name in found.groupdict()}
    following = slice(found.start(), found.end() + NEAR)
    for template in row.details:
        if detail := pattern(template).search(passage.folded[following]):
            for name in detail.groupdict():
                values.setdefault(name, passage.text[following][slice(*detail.span(name))])
    return _decoded(row.values | {name: " ".join(value.split()) for name, value in values.items()})


def _decoded(values: dict[str, str]) -> dict[str, str]:
    """Versions that programs print as one integer, in the encodings of cuda.h and cudnn_version.h."""
    for side in ("driver", "build"):
        if (level := int(values.get(f"{side}_level", 0))) >= 1000:
            values[f"{side}_cuda"] = f"{level // 1000}.{level % 1000 // 10}"
    for field in ("free", "total"):
        if f"{field}_gib" in values:
            values[field] = values[f"{field}_gib"] + " GiB"
    if len(values.get("sm", "")) in (2, 3):
        values["capability"] = f"{values['sm'][:-1]}.{values['sm'][-1]}"
    if "major" in values and "minor" in values:
        values["capability"] = f"{values['major']}.{values['minor']}"
    for field in ("cudnn_built", "cudnn_loaded"):
        text = values.get(field, "").replace(", ", ".").replace(",", ".")
        if text.isdigit() and len(text) > 3:
            major, rest = divmod(int(text), 1000 if len(text) == 4 else 10000)
            text = f"{major}.{rest // 100}.{rest % 100}"
        if text:
            values[field] = text
    return values
