"""Take off what terminals, loggers and web pages put around a program's own words. Lines keep their numbers."""

import html
import re

# The escape character is often lost, or spelled out, on the way to a bug report.
_COLOUR = re.compile(r"\x1b(?:\[[0-?]{0,40}[ -/]?[@-~]|\][^\x07\x1b\n]{0,300}(?:\x07|\x1b\\)|[()][A-Z0-9]|[=>@-Z])")
_SPELLED_COLOUR = re.compile(r"(?:\\x1b|\\u001b|\\033|\\e|\^\[|[\ufffd␛←])?\[[0-9]{1,2}(?:;[0-9]{1,3}){0,5}m")
_HAS_SPELLED_COLOUR = re.compile(r"\[(?:0|00|39)m")
_ENTITY = re.compile(r"&(?:quot|apos|amp|lt|gt|nbsp|#[0-9]{2,3}|#x2[0-9a-f]);")
# Not the \n of C:\new or \nvidia: what follows a spelled line break is indented, capitalised or a logger's name.
_SPELLED_BREAK = re.compile(r"(?:\\r)?\\n(?=[\sA-Z0-9\\\"'\[(]|torch|tensorflow|$)|(?<=[.:])\\n|<br ?/?>")
_SPELLED_QUOTE = re.compile(r"\\+(?=[\"'])")
_BLANKS = re.compile(r"[ \t\x00-\x08\x0b\x0c\x0e-\x1f\x7f\xa0\u2000-\u200f\u3000\ufeff│┃]{2,}|[^\S \r\n]|[\ufeff│┃]")

_TIME = r"\d\d?:\d\d:\d\d(?:[.,:]\d+)?"
_DATE = r"(?:\d{4}[-/.]\d\d[-/.]\d\d|\d\d[-/]\d\d(?:[-/]\d{2,4})?|[A-Z][a-z]{2} \d\d?)"
_PREFIXES = (
    r">+",  # quoted
    r"E(?= {3})",  # pytest
    rf"[A-Z][a-z]{{2}} \d\d? {_TIME} \S+ \S+:",  # syslog
    rf"\[?(?:{_DATE}[ T_-])?{_TIME}(?:Z| ?[+-]\d\d:?\d\d)?\]?:?(?: (?:stdout|stderr) [FP])?",
    rf"(?:ERROR|WARNING|INFO|DEBUG) {_DATE} {_TIME}(?: \[?[\w./]+:\d+\])?",  # vLLM
    rf"[IWEF]\d{{4}} {_TIME} \d+ \S+:\d+\]",  # glog
    r"\[(?:rank|default|Rank )?\d+(?:,\d+)?\](?:<std(?:out|err)>)?:",  # torchrun, mpirun
    r"\[(?:pod/\S+|std(?:out|err))\]:?",
    r"\([\w.:]+ pid=\d+(?:, ip=[\d.]+)?\)|\(pid=\d+(?:, ip=[\d.]+)?\)",  # Ray, vLLM
    r"\d{1,4}:(?= )",  # srun --label
    r"\d{1,3}(?:\.\d{1,3}){3}:(?= )",  # pdsh
    r"#\d+ \d+\.\d+(?= )",  # docker build
    r"[a-z][\w.-]{0,60}[-_]\d+ \|(?= )|[a-z][\w.-]{0,60}[-_][a-z]+ \|(?! ?v?\d+\.\d)",  # docker compose
)
_PREFIX = re.compile(rf"^ ?(?:(?:{'|'.join(_PREFIXES)}) ?){{0,6}}", re.MULTILINE)
_LINE_END = re.compile(r"[ \r]\r*(?=\n)")

_SAME_LENGTH = {
    **dict.fromkeys('"`*‘’“”´„«»', "'"),
    "\\": "/",
    "：": ":",
    "，": ",",
    "（": "(",
    "）": ")",
    "İ": "i",
    "–": "-",
    "‑": "-",
}
_NOT_LETTERS = bytes(byte | 32 if chr(byte).isalpha() and byte < 128 else 32 for byte in range(256))


def uncolour(text: str) -> str:
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    return _SPELLED_COLOUR.sub("", text) if _HAS_SPELLED_COLOUR.search(text) else text


def clean(text: str) -> str:
    """Of uncoloured text. "\\n" stays the end of a line in the file; "\\r" is any other break, as in a progress bar."""
    text = _ENTITY.sub(lambda found: html.unescape(found[0]).replace("\n", "\r"), text)
    text = _SPELLED_QUOTE.sub("", _SPELLED_BREAK.sub("\r", text))
    text = re.sub(r"\r{2,}", "\r", _BLANKS.sub(" ", text))
    return _PREFIX.sub("", _LINE_END.sub("", text))


def fold(text: str) -> str:
    """The form that patterns match: lower case, one kind of quote and slash. Offsets do not change."""
    for character, plain in _SAME_LENGTH.items():
        text = text.replace(character, plain)
    return text.lower()


def squeeze(folded: str) -> str:
    """Without spaces and quotes, so that a phrase is found in it wherever the lines were wrapped."""
    for character in " \n\r'":
        folded = folded.replace(character, "")
    return folded


def words(text: str) -> set[bytes]:
    """Runs of ASCII letters in lower case. However long a log is, it has few distinct ones."""
    return set(text.encode("ascii", "replace").translate(_NOT_LETTERS).split())


class Vocabulary:
    """The distinct words of a block, in which a message can be ruled out far faster than in the block itself."""

    def __init__(self, text: str) -> None:
        self.words = words(text)
        self.foreign = "" if text.isascii() else text.lower()
        self._joined = b" ".join(self.words)
        self._known: dict[bytes, bool] = {}

    def __contains__(self, word: bytes) -> bool:
        """Also as part of a longer word."""
        if word not in self._known:
            self._known[word] = word in self.words or word in self._joined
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
