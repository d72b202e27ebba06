"""The distinct words of a block, in which a message is ruled out far faster than in the block itself."""

from functools import cached_property

SHORT = 4  # a word of fewer letters is part of too many others

_LETTERS = bytes(byte | 32 if byte < 128 and chr(byte).isalpha() else 32 for byte in range(256))
_ASCII = bytes(range(128))


def words(text: str) -> set[bytes]:
    """Runs of ASCII letters in lower case. However long a log is, it has few distinct ones."""
    return set(text.encode("ascii", "replace").translate(_LETTERS).split())


class Vocabulary:
    def __init__(self, text: str) -> None:
        self.words = words(text)
        others = b"" if text.isascii() else text.encode(errors="replace").translate(None, _ASCII)
        self.characters = set(others.decode().lower())
        self._known: dict[bytes, bool] = {}

    def within(self, other: "Vocabulary") -> bool:
        return self.words <= other.words and self.characters <= other.characters

    def __contains__(self, word: bytes) -> bool:
        """Also as part of a longer word."""
        if word not in self._known:
            self._known[word] = word in self.words or (len(word) >= SHORT and word in self._joined)
        return self._known[word]

    def has(self, phrase: set[bytes]) -> bool:
        """One word of a long phrase may be broken by a wrap."""
        spare = len(phrase) > 3
        for word in phrase:
            if word not in self:
                if not spare:
                    return False
                spare = False
        return True

    @cached_property
    def _joined(self) -> bytes:
        return b" ".join(word for word in self.words if len(word) > SHORT)
