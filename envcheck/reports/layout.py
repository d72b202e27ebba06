"""Labelled rows, and blocks of lines."""

from collections.abc import Sequence

from msgspec import Struct

from envcheck.reports.style import Style, cells, pad, plain

Block = list[str]


class Row(Struct, frozen=True):
    label: str
    text: str
    used: float | None = None  # the share of a GPU's memory, for a bar
    memory: str = ""


def table(rows: Sequence[Row], style: Style) -> Block:
    margin = max((cells(plain(row.label)) for row in rows), default=0) + 2
    column = max((cells(plain(row.text)) for row in rows if row.used is not None), default=0) + 2
    beside = margin + column + 12 + max((len(row.memory) for row in rows), default=0) <= style.width
    lines = []
    for row in rows:
        label = pad(plain(row.label), margin)
        if row.used is None:
            lines += style.hang(label, row.text, "bold")
            continue
        gauge = f"{style.bar(row.used)}  {row.memory}"
        if beside:
            lines.append(style.paint(label, "bold") + pad(plain(row.text), column) + gauge)
        else:
            lines += [*style.hang(label, row.text, "bold"), " " * margin + gauge]
    return lines


def assemble(blocks: Sequence[Block]) -> str:
    return "\n\n".join("\n".join(block) for block in blocks if block)
