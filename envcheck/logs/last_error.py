"""The last line of a log that is a real error: neither start-up noise nor a launcher saying that a child failed."""

import re
from collections import deque

from msgspec import Struct

from envcheck.logs.catalogue import Catalogue
from envcheck.logs.cleaning import squeeze
from envcheck.logs.passages import Passage
from envcheck.logs.patterns import pattern

_RAISED = re.compile(
    r"(?<![\w.])(?:[A-Za-z_][\w.]{0,100})?(?:Error|Exception|EnforceNotMet|NotFound|Failed|Failure)"
    r"(?<!\bError)(?<!\bFailed)(?<!\bFailure)(?::\s{0,3}\S|$)"
    r"|KeyboardInterrupt|\((?:InvalidArgument|PreconditionNotMet|External|Fatal)\)",
    re.MULTILINE,
)
_LOGGED = re.compile(
    r"\b(?:[Ee]rror|ERROR|[Ff]atal|FATAL)(?: ?:|\]| \()|\[E\]|\b[EF] (?:tensorflow|external)/|Check failed"
    r"|Segmentation fault|core dumped|\bKilled\b|Assertion .{0,200}failed"
)
_HINTS = ("rror:", "rror\n", "rror\r", "ERROR", "xception", "NotMet", "atal", "failed", " fault", "Killed", "dumped")
_KEPT = 3
_CONTINUATION = 5000  # TensorFlow puts a whole stack between an exception and its message
_MOST_LINES = 500


class ErrorLine(Struct, frozen=True):
    line: int
    text: str
    raised: bool  # an exception, which ended the program, rather than a logged complaint
    recognised: bool  # some signature speaks of it


class LastError:
    """Only the last few passages that may hold one are kept, and read at the end."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._noise = [(pattern(template), row.note) for row in catalogue.noise for template in row.match]
        self._known = [(row, pattern(template)) for row in catalogue.signatures for template in row.match]
        self._passages: deque[Passage] = deque(maxlen=_KEPT)
        self._first: Passage | None = None

    def offer(self, passage: Passage) -> None:
        self._first = self._first or passage
        if passage.at_end or any(hint in passage.raw for hint in _HINTS):
            self._passages.append(passage)

    def find(self) -> ErrorLine | None:
        for expression in (_RAISED, _LOGGED):
            for passage in reversed(self._passages):
                for found in reversed(deque(expression.finditer(passage.text), maxlen=_MOST_LINES)):
                    left, right = passage.line_around(*found.span())
                    if not self._is_noise(passage.folded[left:right]):
                        line, text = passage.line_number(found.start()), passage.quote(*found.span())
                        known = self._is_known(passage.folded, found.start(), right)
                        return ErrorLine(line, text, expression is _RAISED, known)
        return None

    def harmless(self) -> tuple[str, ...]:
        """What to say of the alarming lines that programs print as they start."""
        first = self._first
        seen = (note for sought, note in self._noise if note and first and sought.possible(first.squeezed))
        return tuple(dict.fromkeys(seen))

    def _is_noise(self, line: str) -> bool:
        squeezed = squeeze(line)
        return any(sought.possible(squeezed) and sought.search(line) for sought, _ in self._noise)

    def _is_known(self, folded: str, start: int, end: int) -> bool:
        """A vague signature counts only on the error's own line: further on, it is more likely its echo."""
        line, message = folded[start:end], folded[start : end + _CONTINUATION]
        squeezed = squeeze(message)
        possible = ((row, sought) for row, sought in self._known if sought.possible(squeezed))
        matches = ((row, sought.search(message if row.certainty == "sure" else line)) for row, sought in possible)
        return any(found and row.admits(found.groupdict()) for row, found in matches)
