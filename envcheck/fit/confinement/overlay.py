"""Build a root folder that shows every file of the machine, and keeps all changes in memory.

An overlay does not show what is mounted below its folder, and in a user namespace the kernel refuses to make one over
such a folder. So those folders are rebuilt entry by entry, and each subfolder gets an overlay of its own.
"""

import contextlib
import itertools
import os
import re
import shutil
import stat
from pathlib import Path, PurePath

from envcheck.fit.confinement import kernel
from envcheck.fit.confinement.orders import Order
from envcheck.model.sizes import MIB

# While it is built, the root is a folder in memory that holds these three.
_REAL = "/real"
_NEW = "/new"
_CHANGES = "/changes"

_DEVICES = ("null", "zero", "full", "random", "urandom")
_DEVICE_LINKS = {"fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"}
_LARGEST_COPIED_FILE = MIB


def list_likely_folders(order: Order) -> set[str]:
    """Return the folders that the command is likely to write in, and all above them."""
    words = [order.folder, *(order.environ.get(name, "") for name in ("HOME", "TMPDIR"))]
    words += [word.rpartition("=")[2] for word in order.command]
    folders: set[str] = set()
    for word in words:
        path = PurePath(os.path.realpath(os.path.join(order.folder, word)))
        folders.update(str(folder) for folder in (path, *path.parents) if os.path.isdir(folder))
    return folders


def enter_overlay(order: Order, likely_written: set[str]) -> bool:
    """Replace the root of this mount namespace. Return whether sockets of the machine may be reachable by a path.

    They are not through an overlay, but they are in a folder that could only be shown read-only.
    """
    builder = _TreeBuilder(_list_folders_above_mounts(), likely_written)
    shared_folder = os.path.realpath(order.shared_folder)
    _enter_empty_root(shared_folder, order.memory)
    _check_overlays_work()
    builder.show_folder("/")
    os.makedirs(_NEW + shared_folder, exist_ok=True)
    kernel.mount(_REAL + shared_folder, _NEW + shared_folder, flags=kernel.MS_BIND_TREE)

    os.chdir(_NEW)
    kernel.pivot_root(".", ".")
    kernel.detach_mount(".")
    os.chdir(order.folder)
    return builder.shows_real_folders


def _list_folders_above_mounts() -> set[str]:
    folders: set[str] = set()
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        mount_point = re.sub(rb"\\([0-7]{3})", lambda escape: bytes([int(escape[1], 8)]), line.split(b" ")[4])
        folders.update(map(str, PurePath(os.fsdecode(mount_point)).parents))
    return folders


def _enter_empty_root(any_folder: str, size: int) -> None:
    """Make a folder in memory the root, with the machine's files under _REAL. `any_folder` is hidden for a moment."""
    kernel.mount("none", "/", flags=kernel.MS_PRIVATE_TREE)
    kernel.mount("tmpfs", any_folder, "tmpfs", options=f"size={size}")
    for name in (_REAL, _NEW, _CHANGES):
        os.mkdir(any_folder + name)
    kernel.pivot_root(any_folder, any_folder + _REAL)
    os.chdir("/")
    kernel.mount(_NEW, _NEW, flags=kernel.MS_BIND_TREE)  # only a mount can become the root


def _check_overlays_work() -> None:
    """Raise OSError if this user may mount no overlay at all, as before Linux 5.11."""
    layers = f"{_CHANGES}/trial"
    os.makedirs(f"{layers}/lower")
    _mount_layers(layers, f"{layers}/lower")


def _mount_layers(layers: str, target: str) -> None:
    """Mount an overlay of `layers`/lower, with its changes in `layers`/upper."""
    for name in ("upper", "work"):
        os.makedirs(f"{layers}/{name}", exist_ok=True)
    options = f"lowerdir={layers}/lower,upperdir={layers}/upper,workdir={layers}/work,userxattr"
    kernel.mount("overlay", target, "overlay", options=options)


class _TreeBuilder:
    """Fills _NEW. Its methods take paths as the machine has them."""

    def __init__(self, above_mounts: set[str], likely_written: set[str]) -> None:
        self.shows_real_folders = False
        self._above_mounts = above_mounts
        self._likely_written = likely_written
        self._numbers = itertools.count()

    def show_folder(self, path: str) -> None:
        """Make a folder of the machine appear in the new root, in a way that lets no write reach the real files."""
        os.makedirs(_NEW + path, exist_ok=True)
        if path == "/proc":  # read-only, since root could change the kernel's settings through it
            kernel.mount("proc", _NEW + path, "proc", kernel.MS_READ_ONLY | kernel.MS_NO_SUID_DEVICES_OR_PROGRAMS)
        elif path == "/sys":
            kernel.bind_read_only(_REAL + path, _NEW + path)
        elif path == "/dev":
            self._show_harmless_devices()
        elif path in self._above_mounts:
            self._rebuild_folder(path)
        else:
            self._cover_folder(path)

    def _show_harmless_devices(self) -> None:
        for name in _DEVICES:
            _show_file_read_only(f"/dev/{name}")
        for name, target in _DEVICE_LINKS.items():
            os.symlink(target, f"{_NEW}/dev/{name}")
        if os.path.isdir(f"{_REAL}/dev/shm"):
            self.show_folder("/dev/shm")

    def _rebuild_folder(self, path: str) -> None:
        """Show each entry by itself. Sockets, pipes and devices are left out, and so is what cannot be read."""
        try:
            names = set(os.listdir(_REAL + path))
        except OSError:  # one may be allowed to pass through a folder, and not to list it
            known = self._above_mounts | self._likely_written
            names = {os.path.basename(folder) for folder in known - {"/"} if os.path.dirname(folder) == path}
        for name in names:
            entry = os.path.join(path, name)
            try:
                status = os.lstat(_REAL + entry)
            except OSError:
                continue
            if stat.S_ISDIR(status.st_mode):
                self.show_folder(entry)
            elif stat.S_ISLNK(status.st_mode):
                os.symlink(os.readlink(_REAL + entry), _NEW + entry)
            elif stat.S_ISREG(status.st_mode):
                _show_file(entry, status.st_size)

    def _cover_folder(self, path: str) -> None:
        """Put an overlay over a folder, or show it read-only if its file system allows none."""
        try:
            self._mount_overlay(path)
        except OSError:
            if os.access(_REAL + path, os.X_OK):
                kernel.bind_read_only(_REAL + path, _NEW + path)
                self.shows_real_folders = True

    def _mount_overlay(self, path: str) -> None:
        layers = f"{_CHANGES}/{next(self._numbers)}"
        os.mkdir(layers)
        os.symlink(_REAL + path, f"{layers}/lower")  # a comma or a colon in the path would break the options
        # Before a write the kernel copies the folders above the file, but it cannot copy those of an unmapped owner.
        for folder in self._likely_written:
            if PurePath(folder).is_relative_to(path):
                os.makedirs(os.path.normpath(f"{layers}/upper/{os.path.relpath(folder, path)}"), exist_ok=True)
        _mount_layers(layers, _NEW + path)


def _show_file(path: str, size: int) -> None:
    """Show a file of a rebuilt folder: a small one as a copy, which can be changed."""
    if size > _LARGEST_COPIED_FILE:
        _show_file_read_only(path)
        return
    with contextlib.suppress(OSError):
        shutil.copy2(_REAL + path, _NEW + path)


def _show_file_read_only(path: str) -> None:
    Path(_NEW + path).touch()
    kernel.bind_read_only(_REAL + path, _NEW + path)
