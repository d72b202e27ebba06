"""Hide one way in which an overlay differs from a disk. This is a convenience; the kernel gives the protection."""

from __future__ import annotations

import errno
import functools
import os
import shutil
from collections.abc import Callable
from typing import Any


def allow_moves_across_overlays() -> None:
    """Move by copying where an overlay refuses a rename: of a folder that is real, or into another overlay."""
    for name in ("rename", "replace"):
        setattr(os, name, _CopyingMove(getattr(os, name)))


class _CopyingMove:
    """A class and not a function, since `pathlib` before 3.11 keeps it in a class, where a function would bind."""

    def __init__(self, move: Callable[..., None]) -> None:
        self._move = move
        functools.update_wrapper(self, move)

    def __call__(self, src: Any, dst: Any, **options: Any) -> None:
        """Rename as usual. If that is refused as a move between file systems, copy the source and then delete it."""
        try:
            self._move(src, dst, **options)
        except OSError as error:
            if error.errno != errno.EXDEV or options:
                raise
            if os.path.isdir(src) and not os.path.islink(src):
                shutil.copytree(src, dst, symlinks=True, dirs_exist_ok=True)
                shutil.rmtree(src)
            else:
                shutil.copy2(src, dst, follow_symlinks=False)
                os.remove(src)
