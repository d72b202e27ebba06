"""The errors in a log: its exceptions with their chains and their ranks, or else the last line that complains.

Start-up noise is no error, and neither is a launcher that says that a child failed.
"""

import re
from collections import deque
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from msgspec import Struct

from envcheck.logs import frames
from envcheck.logs.cleaning import squeeze
from envcheck.logs.passages import Passage
from envcheck.logs.patterns import compile_pattern
from envcheck.logs.signatures import SignatureSet
from envcheck.logs.values import derive_values

# "ValueError: {error}" is source code that prints one.
_NAMED_LIKE_ERROR = (
    r"(?<![\w.])(?:[A-Za-z_][\w.]{0,100})?(?:Error|Exception|EnforceNotMet|NotFound|Failed|Failure)"
    r"(?<!\bError)(?<!\bFailed)(?<!\bFailure)(?=:\s{0,3}\S|:?$)(?!:\s\{\w{1,20}\})"
    r"|KeyboardInterrupt|\((?:InvalidArgument|PreconditionNotMet|External|Fatal)\)|what\(\):"
)
# A class with any other name is an exception if it starts a line that follows a frame.
_ANY_CLASS = r"^(?:[a-z_]\w{0,40}(?:\.\w{1,40}){1,8}(?=: )|(?:[A-Z][a-z]{1,20}){2,6}(?=: |$))"
_RAISED = re.compile(rf"{_NAMED_LIKE_ERROR}|(?P<any_class>{_ANY_CLASS})", re.MULTILINE)
_LOGGED = re.compile(
    r"\b(?:[Ee]rror|ERROR|[Ff]atal|FATAL)(?: ?:|\]| \()|\[E\]|\b[EF] (?:tensorflow|external)/|Check failed|NCCL WARN"
    r"|Segmentation fault|Bus error|core dumped|\bKilled\b|Assertion .{0,200}failed|fatal exception"
)
_CHAIN_LINK = re.compile(r"during handling of the above\s{1,3}exception|above exception was the\s{1,3}direct cause")
_TRACEBACK = "traceback (most recent call last)"
# Python prints these as it shuts down, after the error that counts.
_IGNORED = re.compile(r"exception ignored|error in atexit\.")
# As torchrun, mpirun, vLLM and `srun --label` mark the lines of a process.
_RANK_LABEL = re.compile(
    r"(?:\[(?:rank|default|Rank |\d{1,6},)|Worker rank=|Worker_TP)(\d{1,6})(?=[\] _])|^ {0,4}(\d{1,5}): "
)
_NEXT_PROCESS = re.compile(r" \[(?:rank\d{1,6}\]:|[ew]\d{0,4} )")  # where lines were run together
_NAMES_GPU = re.compile(r"cuda|gpu|nvidia|cudnn|cublas|nccl|driver|device|accelerator", re.IGNORECASE)
_NAMES_ENVIRONMENT = re.compile(r"ImportError|ModuleNotFound|CUDA|NCCL|cuDNN|CUDNN|CUBLAS|[Dd]river|\.so\b|\.dll")

_PASSAGES_KEPT = 3  # of the last ones; as many again of the first with a traceback, for a job with many ranks
_CONTINUATION = 5000  # TensorFlow puts a whole stack between an exception and its message
_NEARBY = 500  # characters: the last frame ahead of an error, or the lines that finish its message
_WRAPPED = 120  # characters by which a match may run on into the next line
_LABEL_REACH = 120
_MOST_LINES = 250  # from each end of a passage
_LONGEST_CHAIN = 8
_MOST_TRIES = 8  # of one pattern in one error: the first match may be in the source line ahead of it


class ErrorLine(Struct, frozen=True):
    """A line of a log that reports an error."""

    passage: Passage
    start: int
    end: int
    raised: bool  # an exception, which ended a process, rather than a logged complaint
    waited: str = ""  # how its process waited in vain for another, if that is all that it says

    @property
    def line(self) -> int:
        return self.passage.find_line_number(self.start)

    @property
    def position(self) -> tuple[int, int]:
        return self.passage.number, self.start

    @property
    def message_end(self) -> int:
        """The end of the error's line, or of the next one that has text if a colon announces it."""
        _, end = self.passage.find_message_bounds(self.start, self.end)
        following = self.passage.text[end : end + _NEARBY]
        if self.passage.text[end - 1] != ":" or not following.strip():
            return end
        first_letter = end + len(following) - len(following.lstrip())
        return self.passage.find_message_bounds(first_letter, first_letter + 1)[1]

    @property
    def text(self) -> str:
        _, line_end = self.passage.find_message_bounds(self.start, self.end)
        return self.passage.quote(self.start, self.end if self.message_end == line_end else self.message_end)

    @property
    def exception_name(self) -> str:
        name = self.passage.text[self.start : self.end].rpartition(".")[2]
        return name if name.isidentifier() else "an exception"

    def find_rank(self) -> int | None:
        """Return the rank in the nearest label ahead of the error, or else in one that cleaning took off its line."""
        ahead = self.passage.text[max(0, self.start - _NEARBY) : self.start].rpartition("\n")[2]
        labels = _RANK_LABEL.findall(ahead)
        if not labels and len(ahead) < _NEARBY:
            labels = _RANK_LABEL.findall(self.passage.get_raw_line(self.start)[:_LABEL_REACH])
        return int("".join(labels[-1])) if labels else None


class Failure(Struct, frozen=True):
    """The error that ended a program, with the exceptions that led to it."""

    chain: tuple[ErrorLine, ...]  # the first is the cause of the others
    recognised: bool  # some signature matches one of them
    is_summary: bool  # they say only that a step failed, and the reason stands elsewhere

    @property
    def is_unrecognised_exception(self) -> bool:
        last = self.chain[-1]
        return last.raised and not last.waited and not self.recognised and not self.is_summary

    @property
    def names_gpu(self) -> bool:
        return any(_NAMES_GPU.search(error.text) for error in self.chain)

    @property
    def is_own(self) -> bool:
        """Whether nothing in the chain speaks of the environment."""
        names_environment = any(_NAMES_ENVIRONMENT.search(error.text) for error in self.chain)
        return self.is_unrecognised_exception and not names_environment


class ErrorFinder:
    """Keeps the few passages of a log that may hold its errors, and reads them at the end."""

    def __init__(self, rows: SignatureSet) -> None:
        self._noise = [(compile_pattern(template), row.note) for row in rows.noise for template in row.match]
        self._waits = [(compile_pattern(template), row.how) for row in rows.waits for template in row.match]
        self._summaries = [compile_pattern(template) for row in rows.summaries for template in row.match]
        self._signatures = [(row, compile_pattern(template)) for row in rows.signatures for template in row.match]
        self._early: list[Passage] = []
        self._late: deque[Passage] = deque(maxlen=_PASSAGES_KEPT)
        self._first: Passage | None = None

    def add(self, passage: Passage) -> None:
        self._first = self._first or passage
        if len(self._early) < _PASSAGES_KEPT and "Traceback" in passage.raw:
            self._early.append(passage)
        if passage.at_end or passage.may_hold_error:
            self._late.append(passage)

    @cached_property
    def _passages(self) -> list[Passage]:
        return sorted({*self._early, *self._late}, key=lambda passage: passage.number)

    @cached_property
    def exceptions(self) -> list[ErrorLine]:
        """The exceptions, in the order of the log."""
        return [error for passage in self._passages for error in self._find_errors(_RAISED, passage)]

    @cached_property
    def waits(self) -> list[ErrorLine]:
        """The lines in which a process says that it timed out or lost a peer, in the order of the log."""
        found = []
        for passage in self._passages:
            for pattern, how in self._waits:
                if pattern.has_fixed_phrases(passage.squeezed):
                    matches = islice(pattern.finditer(passage.folded), _MOST_LINES)
                    found += [ErrorLine(passage, *match.span(), raised=False, waited=how) for match in matches]
        return sorted(found, key=lambda error: error.position)

    def find_last_error(self) -> ErrorLine | None:
        """Return the last exception that is more than a vain wait, or else the first wait, or else a logged error.

        An exception far from the end did not end the program, unless the rest is other processes waiting for it.
        """
        recent = [error for error in self.exceptions if self.waits or error.passage in self._late]
        real = [error for error in recent if not error.waited]
        if real:
            return real[-1]
        if self.waits:
            return self.waits[0]
        for passage in reversed(self._late):
            if logged := list(self._find_errors(_LOGGED, passage)):
                return logged[-1]
        return None

    def trace_failure(self, last: ErrorLine, absent_tags: set[str]) -> Failure:
        """Follow an error back through "During handling of the above exception" to the first of its chain.

        A signature that needs one of `absent_tags` does not make the error a known one.
        """
        rank = last.find_rank()
        passage = last.passage
        earlier = [error for error in self.exceptions if error.passage is passage and error.start < last.start]
        chain = [last]
        for error in reversed(earlier):
            if error.find_rank() not in (rank, None):
                continue
            between = passage.folded[error.end : chain[0].start]
            if len(chain) < _LONGEST_CHAIN and _CHAIN_LINK.search(between):
                chain.insert(0, error)
            elif frames.has_frame(between) or _TRACEBACK in between:
                break  # the end of another traceback. Otherwise it only wraps the next: "XError: YError: ..."
        recognised = any(self._is_recognised(error, absent_tags) for error in chain)
        return Failure(tuple(chain), recognised, all(map(self._is_summary, chain)))

    def list_harmless_notes(self) -> tuple[str, ...]:
        """Return what to say of the alarming but harmless lines that the program printed as it started."""
        if self._first is None:
            return ()
        start = self._first.squeezed
        notes = [note for pattern, note in self._noise if note and pattern.has_fixed_phrases(start)]
        return tuple(dict.fromkeys(notes))

    def _find_errors(self, expression: re.Pattern[str], passage: Passage) -> Iterator[ErrorLine]:
        """Yield the errors that an expression finds in a passage, without noise and those that Python ignored.

        Of very many matches, only the first and the last `_MOST_LINES` are looked at.
        """
        matches = expression.finditer(passage.text)
        first_and_last = (*islice(matches, _MOST_LINES), *deque(matches, maxlen=_MOST_LINES))
        for found in first_and_last:
            start, end = found.span()
            left, right = passage.find_message_bounds(start, end)
            if found.lastgroup == "any_class" and not frames.follows_frame(passage.folded, start):
                continue
            if self._is_noise(passage.folded[left:right]) or _is_ignored(passage.folded, start):
                continue
            squeezed = squeeze(_NEXT_PROCESS.split(passage.folded[start:right])[0])
            waits = (how for pattern, how in self._waits if pattern.has_fixed_phrases(squeezed))
            yield ErrorLine(passage, start, end, raised=expression is _RAISED, waited=next(waits, ""))

    def _is_noise(self, line: str) -> bool:
        squeezed = squeeze(line)
        return any(pattern.has_fixed_phrases(squeezed) and pattern.search(line) for pattern, _ in self._noise)

    def _is_summary(self, error: ErrorLine) -> bool:
        message = error.passage.folded[error.start : error.message_end]
        return any(pattern.search(message) for pattern in self._summaries)

    def _is_recognised(self, error: ErrorLine, absent_tags: set[str]) -> bool:
        """Tell whether a signature matches the error, or the text that continues it.

        A vague signature must start in the error's own sentence: further on, it is more likely its consequence.
        A component counts if the error or the last frame ahead of it names it.
        """
        folded = error.passage.folded
        before = folded[max(0, error.start - frames.REACH) : error.start]
        last_frame = error.start - len(frames.cut_at_last_frame(before))
        sentence_end = max(error.message_end, error.passage.find_sentence_bounds(error.start, error.end)[1])
        spans = {
            "sure": (error.start, error.message_end + _CONTINUATION),
            "likely": (error.start, sentence_end),
            "guess": (last_frame, sentence_end),
        }
        squeezed = squeeze(folded[last_frame : error.message_end + _CONTINUATION])
        caller = frames.find_raising_package(before)
        for row, pattern in self._signatures:
            if not pattern.has_fixed_phrases(squeezed) or (row.in_package and not caller):
                continue
            if any(absent_tags.issuperset(needed.split("|")) for needed in row.when):
                continue
            start, end = spans[row.certainty]
            for found in islice(pattern.finditer(folded[start : end + _WRAPPED]), _MOST_TRIES):
                left = start + found.start()
                if left >= end or not row.accepts_values(derive_values(found.groupdict())):
                    continue
                if row.accepts_surroundings(error.passage, left, start + found.end()):
                    return True
        return False


def _is_ignored(folded: str, start: int) -> bool:
    """Tell whether the exception ends a traceback that Python itself says it has ignored."""
    header = folded.rfind(_TRACEBACK, max(0, start - _CONTINUATION), start)
    if header < 0 or not _IGNORED.search(folded, max(0, header - _LABEL_REACH * 2), header):
        return False
    return not re.search(r"\werror:", folded[header:start])  # if so, that traceback has ended already
