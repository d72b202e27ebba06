"""What a terminal can show, and text made safe for one."""

from msgspec import Struct

from envcheck.reports.strings import encodable

_CODES = {"bold": "1", "dim": "2", "error": "1;31", "warning": "1;33", "info": "1;36", "good": "1;32"}
_CODES |= {"red": "31", "yellow": "33", "green": "32", "command": "36"}
_BAR_CELLS = 10


class Style(Struct, frozen=True):
    verbose: bool = False
    color: bool = False
    unicode: bool = True
    width: int = 100

    def paint(self, text: str, role: str) -> str:
        return f"\x1b[{_CODES[role]}m{text}\x1b[0m" if self.color and role and text else text

    def bar(self, used: float) -> str:
        full, empty = "█░" if self.unicode else "#."
        filled = round(min(max(used, 0), 1) * _BAR_CELLS)
        role = "red" if used >= 0.9 else "yellow" if used >= 0.5 else "green"
        return self.paint(full * filled, role) + self.paint(empty * (_BAR_CELLS - filled), "dim")

    def hang(self, label: str, text: str, label_role: str = "", role: str = "", indent: int = 0) -> list[str]:
        """A label, then text wrapped beside it (or under it, from column `indent`)."""
        indent = indent or cells(label)
        first, *rest = wrap(plain(text), self.width - cells(label), self.width - indent)
        lines = [self.paint(label, label_role) + self.paint(first, role)]
        return lines + [" " * indent + self.paint(line, role) for line in rest]


def plain(text: str) -> str:
    """One line that cannot move the cursor, reorder its neighbours or instruct a CI runner."""
    if not text.isprintable():
        text = "".join(map(_visible, encodable(text)))
    return inert(text.replace("##[", "##\\["))


def inert(line: str) -> str:
    """GitHub's runner obeys any line of output that starts with two colons, however it is indented."""
    return line.replace("::", "\\::", 1) if line.lstrip().startswith("::") else line


def cells(text: str) -> int:
    if text.isascii():
        return len(text)
    from unicodedata import combining, east_asian_width

    return sum(0 if combining(letter) else 2 if east_asian_width(letter) in "WF" else 1 for letter in text)


def pad(text: str, width: int) -> str:
    return text + " " * (width - cells(text))


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def wrap(text: str, first: int, rest: int) -> list[str]:
    """Break at spaces only, so that a path stays whole and can be copied."""
    lines: list[list[str]] = [[]]
    room = max(first, 20) + 1
    for word in text.split(" "):
        size = cells(word) + 1
        if size > room and word and lines[-1]:
            lines.append([])
            room = max(rest, 20) + 1
        lines[-1].append(word)
        room -= size
    return [inert(" ".join(words).rstrip()) for words in lines]


def _visible(letter: str) -> str:
    if letter.isprintable():
        return letter
    return " " if letter.isspace() else letter.encode("unicode_escape").decode()
