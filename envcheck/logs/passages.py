"""Cut a stream of text into overlapping passages, so that no message is lost at a seam or counted twice."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from string import ascii_letters

from envcheck.logs import cleaning

MARGIN = 8192  # on each side: more than any message with the lines around it
QUOTE = 300

# Where a new message starts when the line breaks are gone.
_RESTART = re.compile(
    r" (?=File ['\"]|Traceback \(|\d{4}-\d\d-\d\d \d\d:|[IWEF]\d{4} \d\d:|Process finished|During handling"
    r"|[\w.]{1,80}(?:Error|Exception|Warning|EnforceNotMet):)"
)


class Passage:
    """A block with a margin of its neighbours. Cleaning is the costly step, and most blocks never need it."""

    def __init__(self, before: str, own: str, after: str, first_line: int, *, at_end: bool) -> None:
        self.raw = before + own + after
        self.at_end = at_end  # the first or last of the log
        self._margins = (len(before), len(before) + len(own))
        self._first_line = first_line - before.count("\n")

    @cached_property
    def text(self) -> str:
        return cleaning.clean(self.raw)

    @cached_property
    def folded(self) -> str:
        return cleaning.fold(self.text)

    @cached_property
    def squeezed(self) -> str:
        return cleaning.squeeze(self.folded)

    @cached_property
    def _own(self) -> range:
        # A little wide, since a margin cleaned alone can differ at its cut; a repeat is harmless.
        start, end = self._margins
        first, tail = len(cleaning.clean(self.raw[:start])), len(cleaning.clean(self.raw[end:]))
        return range(first - 200, len(self.text) - tail + 200)

    def without_cut_words(self) -> str:
        return self.raw[self.raw.find(" ", 0, 100) + 1 :].rstrip(ascii_letters)

    def owns(self, offset: int) -> bool:
        return offset in self._own

    def line_number(self, offset: int) -> int:
        return self._first_line + self.text.count("\n", 0, offset)

    def line_around(self, start: int, end: int) -> tuple[int, int]:
        """The bounds of the message that holds this span: its lines, or as much as can be told of them."""
        low, high = max(0, start - QUOTE), min(len(self.text), end + QUOTE)
        left = max(low, *(self.text.rfind(mark, low, start) + 1 for mark in "\r\n"))
        right = min([high, *(at for mark in "\r\n" if (at := self.text.find(mark, end, high)) >= 0)])
        if right - left > QUOTE:
            for found in _RESTART.finditer(self.text, left, right):
                if found.end() <= start:
                    left = found.end()
                elif found.start() >= end:
                    return left, found.start()
        return left, right

    def quote(self, start: int, end: int) -> str:
        left, right = self.line_around(start, end)
        cut_left = right - left > QUOTE and start - left > QUOTE // 3
        words = self.text[start - QUOTE // 3 if cut_left else left : right].split()
        text = " ".join(["...", *words[1:]] if cut_left and len(words) > 1 else words)
        return text if len(text) <= QUOTE + 40 else text[:QUOTE] + " ..."


def passages(blocks: Iterable[str]) -> Iterator[Passage]:
    before, own, line, first = "", "", 1, True
    for block in map(cleaning.uncolour, blocks):
        if len(own) < MARGIN or len(block) < MARGIN:
            own += block
            if len(own) < 64 * MARGIN:
                continue
            own, block = own[:-MARGIN], own[-MARGIN:]
        yield Passage(before, own, block[:MARGIN], line, at_end=first)
        before, own, line, first = own[-MARGIN:], block, line + own.count("\n"), False
    yield Passage(before, own, "", line, at_end=True)
