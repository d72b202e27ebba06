"""What Linux says of the memory that a job may use, and of the processes that it killed for want of it."""

import contextlib
import os
from collections.abc import Iterator

from msgspec import Struct


class _Files(Struct, frozen=True):
    limit: str
    usage: str
    cache: tuple[str, ...]  # keys of memory.stat: file pages that the kernel gives back before it kills
    events: str


_V1 = _Files(
    "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file"), "memory.oom_control"
)
_V2 = _Files("memory.max", "memory.current", ("active_file", "inactive_file"), "memory.events")


class Cgroup:
    """That of this process, which the job shares. `root` is where the file system begins."""

    def __init__(self, ram: int, root: str = "/") -> None:
        self._root = root
        self._files, folders = _own_folders(root)
        self._folders = [folder for folder in folders if os.path.isdir(folder)]
        # Slurm sets the limit on the job or the step, above the task's own group.
        limits = [(_number(os.path.join(folder, self._files.limit)), folder) for folder in self._folders]
        binding = [(limit, folder) for limit, folder in limits if limit and limit < ram]
        self.limit = min(binding)[0] if binding else None
        self._limited = min(binding)[1] if binding else ""

    def used(self) -> int | None:
        """What counts against `limit`."""
        usage = _number(os.path.join(self._limited, self._files.usage)) if self.limit else None
        if usage is None:
            return None
        counters = _counters(os.path.join(self._limited, "memory.stat"))
        return max(0, usage - sum(counters.get(key, 0) for key in self._files.cache))

    def oom_kills(self) -> int | None:
        """A running count for the narrowest group that keeps one, and for the whole machine if none does."""
        paths = [os.path.join(folder, self._files.events) for folder in self._folders]
        counts = (_counters(path).get("oom_kill") for path in [*paths, os.path.join(self._root, "proc/vmstat")])
        return next((count for count in counts if count is not None), None)


def _own_folders(root: str) -> tuple[_Files, list[str]]:
    entries = [line.split(":", 2) for line in _read(os.path.join(root, "proc/self/cgroup")).splitlines()]
    paths = {name: entry[2] for entry in entries if len(entry) == 3 for name in entry[1].split(",")}
    mount = os.path.join(root, "sys/fs/cgroup")
    if "memory" in paths:
        return _V1, list(_upwards(os.path.join(mount, "memory"), paths["memory"]))
    return _V2, list(_upwards(mount, paths[""])) if "" in paths else []


def _upwards(mount: str, path: str) -> Iterator[str]:
    parts = [part for part in path.split("/") if part not in ("", "..")]
    return (os.path.join(mount, *parts[:depth]) for depth in range(len(parts), -1, -1))


def _read(path: str) -> str:
    with contextlib.suppress(OSError, ValueError), open(path, encoding="utf-8", errors="surrogateescape") as file:
        return file.read(65536)
    return ""


def _number(path: str) -> int | None:
    text = _read(path).strip()
    return int(text) if text.isdecimal() else None


def _counters(path: str) -> dict[str, int]:
    pairs = (line.partition(" ")[::2] for line in _read(path).splitlines())
    return {key: int(value) for key, value in pairs if value.isdecimal()}
