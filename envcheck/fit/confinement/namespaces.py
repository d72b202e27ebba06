"""The preferred confinement: private namespaces, with files that can be changed only in appearance."""

import contextlib
import fcntl
import os
import socket
import struct
from pathlib import Path
from typing import NoReturn

from envcheck.fit.confinement import kernel, overlay, seccomp
from envcheck.fit.confinement.orders import Order

_NEW_MOUNTS = 0x00020000
_NEW_IPC = 0x08000000
_NEW_USERS = 0x10000000
_NEW_PIDS = 0x20000000
_NEW_NETWORK = 0x40000000

_SET_INTERFACE_FLAGS = 0x8914
_INTERFACE_UP = 0x1


def confine(order: Order) -> None:
    """Move into new namespaces. This returns in a grandchild, and the calling process exits when that does.

    The process in between is the first of the new PID namespace. When it ends, the kernel kills all the others.
    """
    likely_written = overlay.list_likely_folders(order)  # first, since looking at a path may mount it
    _unshare_as_same_user()
    _continue_in_child()
    shows_real_sockets = overlay.enter_overlay(order, likely_written)
    _start_loopback()
    _continue_in_child()

    kernel.drop_privileges()
    families = [socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK]
    if not shows_real_sockets:
        families.append(socket.AF_UNIX)
    seccomp.restrict_sockets(families)


def _unshare_as_same_user() -> None:
    """Make the namespaces. A helper that stays outside maps the IDs, as only from there can root map them all."""
    pid = os.getpid()
    reading_end, writing_end = os.pipe()
    helper = os.fork()
    if helper == 0:
        status = 1
        try:
            os.close(writing_end)
            if os.read(reading_end, 1):
                _map_ids(pid)
                status = 0
        finally:
            os._exit(status)
    try:
        kernel.call("make namespaces", "unshare", _NEW_USERS | _NEW_MOUNTS | _NEW_NETWORK | _NEW_PIDS | _NEW_IPC)
        os.write(writing_end, b"!")
    finally:
        os.close(writing_end)
        _, status = os.waitpid(helper, 0)
    if status:
        raise OSError("cannot map the user into a new namespace")


def _map_ids(pid: int) -> None:
    """Give users and groups the same numbers inside as outside: all of them if that is allowed, or else our own."""
    Path(f"/proc/{pid}/setgroups").write_text("deny")
    for name, own_id in (("uid_map", os.geteuid()), ("gid_map", os.getegid())):
        ranges = [line.split() for line in Path("/proc/self", name).read_text().splitlines()]
        target = Path(f"/proc/{pid}", name)
        try:
            target.write_text("".join(f"{first} {first} {count}\n" for first, _, count in ranges))
        except PermissionError:
            target.write_text(f"{own_id} {own_id} 1\n")


def _continue_in_child() -> None:
    """Fork, and return in the child alone. The parent waits, and exits with the child's status."""
    kernel.die_with_parent()
    if child := os.fork():
        _exit_with(child)


def _exit_with(child: int) -> NoReturn:
    """Wait for the child, reaping any orphans meanwhile, and exit with its status."""
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # the supervisor waits for one of these to close
    while True:
        pid, status = os.wait()
        if pid == child:
            code = os.waitstatus_to_exitcode(status)
            os._exit(code if code >= 0 else 128 - code)


def _start_loopback() -> None:
    """Let the script's own processes reach each other. This loopback is not the machine's."""
    with contextlib.suppress(OSError), socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _INTERFACE_UP))
