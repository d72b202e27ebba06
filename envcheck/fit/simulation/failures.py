"""Say why the script stopped with an exception: a missing download, a denied write, a package, or its own error."""

from __future__ import annotations

import errno
import os
import re
import sys
import traceback
from collections.abc import Iterable, Iterator
from types import FrameType, TracebackType
from typing import Any

from . import journal
from .places import choose_user_place, find_user_place, get_package, list_frames

_DENIED = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EOVERFLOW, errno.EXDEV, errno.ENOSPC)
_DENIED_IN_NATIVE_CODE = re.compile("|".join(re.escape(os.strerror(number)) for number in _DENIED))


def watch_for_failures() -> None:
    print_exception = sys.excepthook

    def record_and_print(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        _record_failure(error)
        print_exception(kind, error, trace)

    sys.excepthook = record_and_print
    sys.addaudithook(_notice_download)


def describe_error(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}".rstrip(": ")  # envcheck cuts it, where no secret is split


def describe_unsupported(package: str) -> str:
    return f"{package} allocates GPU memory or runs kernels in its own way, which cannot be simulated"


def _notice_download(event: str, arguments: tuple[Any, ...]) -> None:
    """Remember an attempt to download. Scripts often catch its error, and fail later with another."""
    if event == "urllib.Request" and "download" not in journal.summary:
        command = _find_fetch_command(list_frames(), journal.settings["downloads"])
        command = command or ["curl", "-LO", str(arguments[0])]
        journal.summary["download"] = {"command": command, "place": find_user_place()}
        journal.write()


def _record_failure(error: BaseException) -> None:
    """Write to the journal why and where the script stopped, and the command that fetches a missing download."""
    causes = list(_list_causes(error))
    lines = [line for cause in causes for line in reversed(list(traceback.walk_tb(cause.__traceback__)))]
    frames = [frame for frame, _ in lines]
    place = choose_user_place(lines)
    reason = f"the script stopped with {describe_error(error)}"
    unsupported = [name for name in map(get_package, frames) if name in journal.settings["unsupported"]]
    if unsupported:
        reason = describe_unsupported(unsupported[0])
    elif command := _find_fetch_command(frames, _list_downloads_that_raise(causes)):
        journal.summary["download"] = {"command": command, "place": place}
    journal.summary["obstacle"] = {"reason": reason, "place": place, "is_denial": any(map(_is_denial, causes))}
    journal.write()


def _list_causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _is_denial(error: BaseException) -> bool:
    """Tell whether the system refused something. Native writers give no number, but only the system's words."""
    return getattr(error, "errno", None) in _DENIED or bool(_DENIED_IN_NATIVE_CODE.search(str(error)))


def _list_downloads_that_raise(errors: list[BaseException]) -> list[Any]:
    names = {type(error).__name__ for error in errors}
    return [row for row in journal.settings["downloads"] if names.intersection(row["errors"])]


def _find_fetch_command(frames: Iterable[FrameType], rows: list[Any]) -> list[str] | None:
    """Return the command of the first row of downloads whose function is among the frames."""
    outermost_first = list(frames)[::-1]
    for row in rows:
        for frame in outermost_first:
            module = str(frame.f_globals.get("__name__", ""))
            if frame.f_code.co_name != row["function"] or not module.startswith(row["module"]):
                continue
            try:
                return [word.format(**frame.f_locals) for word in row["command"]]
            except (KeyError, AttributeError):
                continue
    return None
