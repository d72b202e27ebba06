"""One pass over a log, which keeps only a bounded record of what was found in it."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice

from msgspec import Struct

from envcheck.logs import frames, ranks, wording
from envcheck.logs.errors import ErrorFinder, Failure
from envcheck.logs.passages import Passage, split_passages
from envcheck.logs.pasted_tables import PastedTables
from envcheck.logs.patterns import Pattern, compile_pattern
from envcheck.logs.signatures import NEAR, PatternRow, Signature, SignatureSet
from envcheck.logs.values import derive_values
from envcheck.logs.vocabulary import Vocabulary
from envcheck.model.observations import FailedRank

KEPT_BEFORE = 4000
KEPT_AFTER = 3000
MOST_MATCHES = 16  # of one row
MOST_REPEATS = 200  # of one row; after so many, the rest of the log has nothing to add to it
MOST_TRIES = 200  # of one pattern in one passage
MOST_GUESSED_PASSAGES = 8  # in the middle of a long log


class Match(Struct, frozen=True):
    """A place where a row was found."""

    line: int
    quote: str
    values: dict[str, str]
    before: str  # the folded text ahead of it
    after: str  # the folded text from its start on
    in_source: bool  # in a traceback's line of source, which counts only until the message itself is found


class PassageSearch:
    """The matches of patterns in one passage. Each is looked for once, however many rows share it through a term."""

    def __init__(self, passage: Passage) -> None:
        self.passage = passage
        self._found: dict[Pattern, list[re.Match[str]]] = {}

    def find_matches(self, pattern: Pattern) -> list[re.Match[str]]:
        passage = self.passage
        if pattern not in self._found:
            matches = pattern.finditer(passage.folded) if pattern.has_fixed_phrases(passage.squeezed) else ()
            owned = (found for found in matches if passage.owns(found.start()))
            self._found[pattern] = list(islice(owned, MOST_TRIES))
        return self._found[pattern]


class Scan:
    """What was found in one log."""

    def __init__(self, name: str, rows: SignatureSet, numbered: bool) -> None:
        self.name = name
        self.rows = rows
        self.numbered = numbered  # the text starts at the log's first line
        self.tables = PastedTables(rows.matrices)
        self.failure: Failure | None = None
        self.first_failed: FailedRank | None = None
        self.harmless_notes: tuple[str, ...] = ()
        self.is_empty = True
        # By the identity of the row, which holds dictionaries and so has no hash.
        self._matches: dict[int, list[Match]] = {}
        self._repeats: Counter[int] = Counter()

    @property
    def has_unrecognised_exception(self) -> bool:
        """Whether the program died of an exception that matches no signature."""
        return self.failure is not None and self.failure.is_unrecognised_exception

    def list_matches(self, row: PatternRow) -> list[Match]:
        """Return where the row was found, in the order of the log. No two have the same values."""
        return sorted(self._matches.get(id(row), ()), key=lambda match: match.line)

    def search_passage(self, row: PatternRow, pattern: Pattern, search: PassageSearch) -> None:
        """Look for one of the row's patterns in a passage, and record each match that has new values."""
        if not self._has_room(row, pattern):
            return
        passage = search.passage
        for found in search.find_matches(pattern):
            if not self._has_room(row, pattern):
                return
            if not row.accepts_values(_read_groups(found, passage.text)):  # far quicker than its surroundings
                continue
            start, end = found.span()
            if wording.is_source_not_run(passage.folded, start) or not row.accepts_surroundings(passage, start, end):
                continue
            values = _read_values(row, passage, found)
            if row.accepts_values(values) and (not row.in_package or "caller" in values):
                self._record(row, passage, found, values)

    def _has_room(self, row: PatternRow, pattern: Pattern) -> bool:
        """Tell whether another match of the row is wanted. Without fields one is enough: all ranks say the same."""
        if id(row) not in self._matches:
            return True
        room = MOST_MATCHES if pattern.fields or row.details else 1
        kept = [match for match in self._matches[id(row)] if not match.in_source]
        return len(kept) < room and self._repeats[id(row)] < MOST_REPEATS

    def _record(self, row: PatternRow, passage: Passage, found: re.Match[str], values: dict[str, str]) -> None:
        """Count a match, and keep it with the text around it, unless a kept one has the same values.

        A match in a traceback's line of source is kept only until the message itself is found.
        """
        self._repeats[id(row)] += 1
        kept = self._matches.setdefault(id(row), [])
        start, end = found.span()
        in_source = wording.is_raising_source(passage.folded, start)
        if in_source and kept:
            return
        kept[:] = [match for match in kept if not match.in_source]
        if any(values == match.values for match in kept):
            return
        before = passage.folded[max(0, start - KEPT_BEFORE) : start]
        after = passage.folded[start : end + KEPT_AFTER]
        line = passage.find_line_number(start)
        kept.append(Match(line, passage.quote(start, end), values, before, after, in_source))


def scan_log(name: str, blocks: Iterable[str], rows: SignatureSet, *, numbered: bool = True) -> Scan:
    """Read the blocks of a log once, and return what was found in them."""
    scan = Scan(name, rows, numbered)
    errors = ErrorFinder(rows)
    screen = _PatternScreen(rows)
    passages_with_errors = 0
    for passage in split_passages(blocks):
        scan.is_empty = scan.is_empty and not passage.raw.strip()
        candidates = screen.all_patterns if passage.at_end else screen.select_patterns(passage.vocabulary)
        # Guesses are made of common words, and would have every passage of a long run cleaned and searched.
        passages_with_errors += passage.may_hold_error
        with_guesses = passage.at_end or (passage.may_hold_error and passages_with_errors <= MOST_GUESSED_PASSAGES)
        search = PassageSearch(passage)
        for row, pattern in candidates:
            if with_guesses or not _is_guess(row):
                scan.search_passage(row, pattern, search)
        scan.tables.read(passage, passage.vocabulary.words)
        errors.add(passage)
    _add_failure(scan, errors)
    scan.harmless_notes = errors.list_harmless_notes()
    return scan


def _add_failure(scan: Scan, errors: ErrorFinder) -> None:
    """Record the error that ended the program. In a job of several processes, it is that of the first to fail."""
    matches = [match for row in scan.rows.launchers for match in scan.list_matches(row)]
    reports = [ranks.LauncherLine(match.line, match.values) for match in matches]
    scan.first_failed, error = ranks.find_first_failure(reports, errors)
    error = error or errors.find_last_error()
    tags = {clue.tag for clue in scan.rows.clues}
    absent_tags = tags - {clue.tag for clue in scan.rows.clues if scan.list_matches(clue)}
    scan.failure = errors.trace_failure(error, absent_tags) if error else None


class _PatternScreen:
    """Rules out patterns by the words of a passage, which makes the middle of a long log quick to read."""

    def __init__(self, rows: SignatureSet) -> None:
        self.all_patterns = [(row, compile_pattern(template)) for row in rows.pattern_rows for template in row.match]
        self._vocabulary = Vocabulary("")
        self._selected: list[tuple[PatternRow, Pattern]] = []

    def select_patterns(self, vocabulary: Vocabulary) -> list[tuple[PatternRow, Pattern]]:
        """Return the patterns that may match. While no new word appears, only those that passed before are tried."""
        if vocabulary.is_within(self._vocabulary):
            return _keep_possible(self._selected, vocabulary)
        self._vocabulary = vocabulary
        self._selected = _keep_possible(self.all_patterns, vocabulary)
        return self._selected


def _keep_possible(
    candidates: list[tuple[PatternRow, Pattern]], vocabulary: Vocabulary
) -> list[tuple[PatternRow, Pattern]]:
    return [
        (row, pattern)
        for row, pattern in candidates
        if pattern.has_words(vocabulary) and _may_be_on_line(row, vocabulary)
    ]


def _is_guess(row: PatternRow) -> bool:
    return isinstance(row, Signature) and row.certainty == "guess"


def _may_be_on_line(row: PatternRow, vocabulary: Vocabulary) -> bool:
    """Tell whether the words are there for each list of `on-line`. The row's own may be as common as "fp16"."""
    return all(any(compile_pattern(each).has_words(vocabulary) for each in choices) for choices in row.on_line)


def _read_values(row: PatternRow, passage: Passage, found: re.Match[str]) -> dict[str, str]:
    """Return the fields of a match and of the row's `details`, in the log's own spelling, and those they imply."""
    spelled = _read_groups(found, passage.text)
    following = slice(found.start(), found.end() + NEAR)
    for template in row.details:
        if detail := compile_pattern(template).search(passage.folded[following]):
            spelled = _read_groups(detail, passage.text[following]) | spelled
    if isinstance(row, Signature):
        before = passage.folded[max(0, found.start() - frames.REACH) : found.start()]
        if caller := frames.find_raising_package(before):
            spelled["caller"] = caller
    return derive_values(row.values | spelled)


def _read_groups(found: re.Match[str], unfolded: str) -> dict[str, str]:
    return {name: unfolded[found.start(name) : found.end(name)] for name in found.groupdict()}
