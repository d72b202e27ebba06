"""What a probe script writes: lines of a mark, a key and hexadecimal values.

Unlike JSON it needs no import in the child, carries any file name, survives whatever else is printed at start-up,
and is of use up to the line where the child hung.
"""

import os
import re

_LINE = re.compile(rb"@envcheck ([a-z_]+)((?: (?:[0-9a-f]{2})*)*)\r*\n")


def parse(output: bytes) -> list[tuple[str, list[str]]]:
    return [
        (key.decode(), [_text(bytes.fromhex(value.decode())) for value in values.split(b" ")[1:]])
        for key, values in _LINE.findall(output)
    ]


def _text(data: bytes) -> str:
    try:
        return os.fsdecode(data)
    except UnicodeDecodeError:  # only on Windows
        return data.decode("utf-8", "replace")
