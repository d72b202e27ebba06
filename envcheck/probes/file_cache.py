"""Folder listings, resolved paths and open binaries, each read once for a snapshot."""

import os
from collections.abc import Callable
from typing import TypeVar

from envcheck.binaries import Binary, BinaryError, open_binary
from envcheck.host import peek
from envcheck.host.limits import read_open_files_limit

T = TypeVar("T")

_MAX_OPEN = 128
_MIN_OPEN = 8  # callers use a few binaries side by side
_MAX_RECURSIVE_PATH = 512  # a longer path is not resolved folder by folder, which would recurse too deep


class FileCache:
    """What has been read of the disk. Use it in a `with` block. With `ignore_case`, names match as on Windows."""

    def __init__(self, ignore_case: bool = False) -> None:
        # Returns the form in which names are compared: lower case, where case does not count.
        self.make_key: Callable[[str], str] = str.lower if ignore_case else str
        self._listings: dict[str, dict[str, str] | None] = {}
        self._resolved: dict[str, str] = {}
        self._normalized: dict[str, str] = {}
        self._open: dict[str, Binary] = {}  # the least recently used first
        self._capacity = _choose_capacity()

    def __enter__(self) -> "FileCache":
        return self

    def __exit__(self, *_: object) -> None:
        for binary in self._open.values():
            binary.close()
        self._open.clear()

    def list_names(self, folder: str) -> list[str]:
        """Return the sorted entries of a folder; none if it cannot be listed."""
        listing = self._read_listing(folder) or {}
        return sorted(listing.values())

    def find_entry(self, folder: str, name: str) -> str | None:
        """Return the path of an entry of the folder, which may still be a dangling link."""
        listing = self._read_listing(folder)
        if listing is None:
            path = os.path.join(folder, name)
            return path if os.path.lexists(path) else None
        found = listing.get(self.make_key(name))
        return os.path.join(folder, found) if found else None

    def _read_listing(self, folder: str) -> dict[str, str] | None:
        """Return the entries by key, or None for a folder that may not be listed, whose files may still open."""
        if folder not in self._listings:
            names = peek.list_folder_if_permitted(folder)
            self._listings[folder] = None if names is None else {self.make_key(name): name for name in names}
        return self._listings[folder]

    def resolve_links(self, path: str) -> str:
        """Return what `os.path.realpath` would, but resolve each folder only once."""
        if path not in self._resolved:
            folder, name = os.path.split(path)
            if name in ("", ".", "..") or len(path) > _MAX_RECURSIVE_PATH or os.path.islink(path):
                self._resolved[path] = _resolve_or_keep(path)
            else:
                self._resolved[path] = os.path.join(self.resolve_links(folder), name)
        return self._resolved[path]

    def normalize_folder(self, folder: str) -> str:
        """Make a folder absolute and drop each "..". Its links are kept, unless that would name another folder."""
        try:
            absolute = os.path.abspath(folder)
        except (OSError, ValueError):  # the working folder is gone
            return folder
        if ".." not in folder:
            return absolute
        if folder not in self._normalized:
            self._normalized[folder] = _remove_parent_steps(folder, absolute)
        return self._normalized[folder]

    def open_binary(self, path: str) -> Binary:
        """Open a binary, or raise `BinaryError`.

        Its plain attributes last; its methods work only until several other files have been opened.
        """
        binary = self._open.pop(path, None)
        if binary is None:
            binary = open_binary(path)
            if len(self._open) >= self._capacity:
                oldest = next(iter(self._open))
                self._open.pop(oldest).close()
        self._open[path] = binary
        return binary

    def try_open(self, path: str) -> Binary | None:
        """Open a binary, or return None if the file is missing or is not one."""
        try:
            return self.open_binary(path)
        except BinaryError:
            return None

    def query_binary(self, path: str | None, question: Callable[[Binary], T]) -> T | None:
        """Open a binary and call `question` on it, which must open no others.

        Return None if there is no such binary, or only a part of it, in which absence would prove nothing.
        """
        binary = self.try_open(path) if path else None
        return None if binary is None or binary.damage else question(binary)

    def is_intact_binary(self, path: str | None) -> bool:
        return bool(self.query_binary(path, lambda _: True))

    def read_linked_names(self, path: str | None) -> tuple[str, ...]:
        """Return the names of the libraries that a binary links to."""
        return self.query_binary(path, lambda binary: binary.needed) or ()


def _choose_capacity() -> int:
    """Return how many binaries may stay open. Each holds a file descriptor, and most must be left for other work."""
    limit = read_open_files_limit()
    if limit is None:
        return _MAX_OPEN
    return max(_MIN_OPEN, min(_MAX_OPEN, limit // 4))


def _resolve_or_keep(path: str) -> str:
    try:
        return os.path.realpath(path)
    except (OSError, ValueError):
        return path


def _remove_parent_steps(folder: str, absolute: str) -> str:
    """Return `absolute` if it is the same folder. After a link, ".." leads elsewhere, so the links are resolved."""
    if not os.path.isdir(folder):
        return folder  # "absent/../lib" does not exist either
    if os.path.isdir(absolute) and os.path.samefile(folder, absolute):
        return absolute
    return _resolve_or_keep(folder)
