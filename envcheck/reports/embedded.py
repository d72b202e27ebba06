"""A report packed into lines of Base64, to be found again amid prose, quoting marks and re-wrapping."""

import binascii
import contextlib
import re
import zlib

from envcheck.model.errors import InputError
from envcheck.model.sizes import MIB, format_size

BEGIN = "-----BEGIN ENVCHECK REPORT-----"
END = "-----END ENVCHECK REPORT-----"
MAX_UNPACKED = 16 * MIB

_LINE = 100


def pack(document: bytes) -> str:
    letters = binascii.b2a_base64(zlib.compress(document, 9), newline=False).decode()
    return "\n".join([BEGIN, *(letters[start : start + _LINE] for start in range(0, len(letters), _LINE)), END])


def unpack(text: str, name: str) -> str | None:
    """The last whole report: in a thread, that is the newest, and an earlier quotation may be cut short."""
    pieces = re.split(BEGIN.strip("-").replace(" ", r"[\s>]{1,40}"), text)
    faults = []
    for position in reversed(range(max(len(pieces) - 8, 1), len(pieces))):
        try:
            return _unpack(pieces[position])
        except ValueError as error:
            faults.append((sum(piece.count("\n") for piece in pieces[:position]) + 1, error))
    if faults:
        raise InputError(f"{name}: the report that starts at line {faults[0][0]} {faults[0][1]}")
    return None


def _unpack(piece: str) -> str:
    end = re.search(r"[-\u2013\u2014][\s>]{0,40}" + END.strip("-").replace(" ", r"[\s>]{1,40}"), piece)
    if not end:
        raise ValueError("is cut short; ask for the whole of it")
    body = piece[: end.start()]
    try:
        return _inflate(body)
    except ValueError:
        # In the log of a CI job or a scheduler, every line has a time or a rank before it.
        last_words = "".join(word for line in body.split("\n")[1:-1] for word in line.rsplit(None, 1)[-1:])
        with contextlib.suppress(ValueError):
            return _inflate(last_words)
        raise


def _inflate(body: str) -> str:
    # Line breaks may have been spelled out, as in the JSON that `gh issue view --json body` prints.
    letters = re.sub(r"\\[nr]|\\u003e|&gt;|<br ?/?>|[^A-Za-z0-9+/=]", "", body)
    inflater = zlib.decompressobj()
    try:
        data = inflater.decompress(binascii.a2b_base64(letters), MAX_UNPACKED + 1)
    except (binascii.Error, zlib.error) as error:
        raise ValueError("is damaged; ask for the file itself") from error
    if len(data) > MAX_UNPACKED:
        raise ValueError(f"unpacks to more than the limit of {format_size(MAX_UNPACKED)}")
    if not inflater.eof:
        raise ValueError("is cut short; ask for the whole of it")
    return data.decode(errors="replace")
