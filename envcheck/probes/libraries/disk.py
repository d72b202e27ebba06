"""Folders and binaries, each read once for a snapshot."""

import os

from envcheck.binaries import Binary, BinaryError, open_binary

_MAX_OPEN = 128  # each mapping holds a file descriptor, and a process is often allowed only 1,024
_MAX_WALK = 512  # of a path that is resolved by recursion


class Disk:
    def __init__(self, ignore_case: bool = False) -> None:
        self._ignore_case = ignore_case
        self._listings: dict[str, dict[str, str] | None] = {}
        self._real: dict[str, str] = {}
        self._tidied: dict[str, str] = {}
        self._open: dict[str, Binary] = {}

    def key(self, name: str) -> str:
        return name.lower() if self._ignore_case else name

    def names(self, folder: str) -> list[str]:
        return sorted((self._listing(folder) or {}).values())

    def find(self, folder: str, name: str) -> str | None:
        """The path of an entry of the folder, which may still be a dangling link."""
        listing = self._listing(folder)
        if listing is None:
            return path if os.path.lexists(path := os.path.join(folder, name)) else None
        found = listing.get(self.key(name))
        return os.path.join(folder, found) if found else None

    def _listing(self, folder: str) -> dict[str, str] | None:
        """None for a folder that cannot be listed, whose files may open all the same."""
        if folder not in self._listings:
            try:
                self._listings[folder] = {self.key(name): name for name in os.listdir(folder)}
            except PermissionError:
                self._listings[folder] = None
            except (OSError, ValueError):
                self._listings[folder] = {}
        return self._listings[folder]

    def real(self, path: str) -> str:
        """As `os.path.realpath`, but each folder is resolved once."""
        if path not in self._real:
            folder, name = os.path.split(path)
            if name in ("", ".", "..") or len(path) > _MAX_WALK or os.path.islink(path):
                self._real[path] = _resolve(path)
            else:
                self._real[path] = os.path.join(self.real(folder), name)
        return self._real[path]

    def tidy(self, folder: str) -> str:
        """Absolute and without "..", keeping the links in it unless that would name another folder."""
        try:
            plain = os.path.abspath(folder)
        except (OSError, ValueError):  # the working folder is gone
            return folder
        if ".." not in folder:
            return plain
        if folder not in self._tidied:
            self._tidied[folder] = _without_dots(folder, plain)
        return self._tidied[folder]

    def open(self, path: str) -> Binary:
        """Its plain attributes last; its methods work until many other files have been opened."""
        binary = self._open.pop(path, None)
        if binary is None:
            binary = open_binary(path)
            if len(self._open) >= _MAX_OPEN:
                self._open.pop(next(iter(self._open))).close()
        self._open[path] = binary
        return binary

    def binary(self, path: str) -> Binary | None:
        try:
            return self.open(path)
        except BinaryError:
            return None

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


def _resolve(path: str) -> str:
    try:
        return os.path.realpath(path)
    except (OSError, ValueError):
        return path


def _without_dots(folder: str, plain: str) -> str:
    if not os.path.isdir(folder):
        return folder  # "absent/../lib" does not exist either
    return plain if os.path.isdir(plain) and os.path.samefile(folder, plain) else _resolve(folder)
