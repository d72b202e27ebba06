"""Pack a report into lines of Base64, and find it again amid prose, quoting marks and re-wrapped lines."""

import binascii
import contextlib
import re
import zlib

from envcheck.model.errors import InputError
from envcheck.model.sizes import MIB, format_size

BEGIN = "-----BEGIN ENVCHECK REPORT-----"
END = "-----END ENVCHECK REPORT-----"
MAX_UNPACKED = 16 * MIB

_LINE_LENGTH = 100
_MOST_ATTEMPTS = 8
# An editor may have wrapped or quoted the two marker lines, or turned their hyphens into dashes.
_BEGIN_PATTERN = r"BEGIN[\s>]{1,40}ENVCHECK[\s>]{1,40}REPORT"
_END_PATTERN = r"[-\u2013\u2014][\s>]{0,40}END[\s>]{1,40}ENVCHECK[\s>]{1,40}REPORT"
# Line breaks and quoting marks may have been spelled out, as in the JSON that `gh issue view --json body` prints.
_NOT_BASE64 = r"\\[nr]|\\u003e|&gt;|<br ?/?>|[^A-Za-z0-9+/=]"
_CUT_SHORT = "is cut short; ask for the whole of it"


def pack_document(document: bytes) -> str:
    """Compress a document, and write it as lines of Base64 between the two marker lines."""
    letters = binascii.b2a_base64(zlib.compress(document, 9), newline=False).decode()
    lines = [letters[start : start + _LINE_LENGTH] for start in range(0, len(letters), _LINE_LENGTH)]
    return "\n".join([BEGIN, *lines, END])


def unpack_last_document(text: str, name: str) -> str | None:
    """Return the last whole document in the text, or None if it has none. Raise InputError if all are damaged.

    In a thread the last report is the newest, and a quotation of an earlier one may be cut short.
    """
    starts = [found.end() for found in re.finditer(_BEGIN_PATTERN, text)]
    end = len(text)
    last_fault = None
    for start in reversed(starts[-_MOST_ATTEMPTS:]):
        try:
            return _unpack_document(text[start:end])
        except ValueError as error:
            line = text.count("\n", 0, start) + 1
            last_fault = last_fault or InputError(f"{name}: the report that starts at line {line} {error}")
        end = start
    if last_fault:
        raise last_fault
    return None


def _unpack_document(text: str) -> str:
    """Unpack the text that follows a BEGIN marker. A ValueError says what is wrong with it."""
    end = re.search(_END_PATTERN, text)
    if not end:
        raise ValueError(_CUT_SHORT)
    body = text[: end.start()]
    try:
        return _decompress_base64(body)
    except ValueError:
        with contextlib.suppress(ValueError):
            return _decompress_base64(_drop_line_prefixes(body))
        raise


def _drop_line_prefixes(body: str) -> str:
    """Keep the last word of each line. In the log of a CI job or a scheduler, a time or a rank stands before it."""
    lines = body.split("\n")[1:-1]  # the first and the last are what is left of the marker lines
    return "".join(line.split()[-1] for line in lines if line.strip())


def _decompress_base64(body: str) -> str:
    """Return the document in Base64 text, skipping other characters. A ValueError says what is wrong with it."""
    letters = re.sub(_NOT_BASE64, "", body)
    decompressor = zlib.decompressobj()
    try:
        data = decompressor.decompress(binascii.a2b_base64(letters), MAX_UNPACKED + 1)
    except (binascii.Error, zlib.error) as error:
        raise ValueError("is damaged; ask for the file itself") from error
    if len(data) > MAX_UNPACKED:
        raise ValueError(f"unpacks to more than the limit of {format_size(MAX_UNPACKED)}")
    if not decompressor.eof:
        raise ValueError(_CUT_SHORT)
    return data.decode(errors="replace")
