"""Record the memory of the GPUs and of the host while a job runs. Whatever fails here costs only its own samples."""

import contextlib
import importlib.util
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from envcheck.watch import gpu_sampler
from envcheck.watch.cgroup import Cgroup
from envcheck.watch.timeline import Timeline

if TYPE_CHECKING:
    import psutil

HOST = "host"
_LONGEST_PAUSE = 1.0
_CPU_SHARE = 0.01  # of one core, however many processes there are to look through
_FIRST_PID_NAMESPACE = "pid:[4026531836]"  # PROC_PID_INIT_INO, a constant of the kernel
_REMEMBERED = 4096  # process ids; data loaders start new workers in every epoch


class Usage(Struct, frozen=True):
    """Of one GPU or of the host. `job` and `others` are each empty where it cannot be told."""

    label: str
    capacity: int
    used: tuple[int, ...]
    job: tuple[int, ...] = ()
    others: tuple[int, ...] = ()
    gpu: int | None = None
    newcomer: str = ""  # the largest process that came to the GPU after the job began: "python (pid 4242)"


class Recording(Struct, frozen=True):
    interval: float = 0
    usages: tuple[Usage, ...] = ()
    oom_kills: int | None = None  # by the kernel, during the job
    limited: bool = False  # the host's capacity is a cgroup's limit


class _GpuSample(Struct, frozen=True):
    index: int
    total: int
    used: int
    processes: list[tuple[int, int | None]]


class _Device:
    """What is known of one GPU beyond its points."""

    def __init__(self, first: _GpuSample) -> None:
        self.capacity = first.total
        self.residents = {pid for pid, _ in first.processes}
        self.unsized = False  # Windows and WSL list processes without their memory
        self.newcomer = (0, "")


class Sampler:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._done = threading.Event()
        self._timeline = Timeline()
        self._started = time.monotonic()
        self._nvml: subprocess.Popen[bytes] | None = None
        self._devices: dict[int, _Device] = {}
        self._family: dict[int, None] = {}
        self._job_seen_by_driver = False
        self._host_capacity = 0
        self._cgroup = Cgroup(_ram()) if sys.platform == "linux" else None
        self._earlier_kills = self._cgroup.oom_kills() if self._cgroup else None

    def __enter__(self) -> "Sampler":
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        if self._nvml:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                self._nvml.kill()
                self._nvml.wait(0.25)  # one that is stuck in the kernel never goes

    def follow(self, pid: int) -> None:
        self._started = time.monotonic()
        with contextlib.suppress(Exception):
            self._repeat(self._watch_host, pid)
            self._nvml = _start_nvml()
            self._repeat(self._watch_gpus, pid)

    def recording(self) -> Recording:
        kills = self._cgroup.oom_kills() if self._cgroup else None
        with self._lock:
            usages = [self._gpu_usage(index, device) for index, device in sorted(self._devices.items())]
            if used := self._timeline.points((HOST, "used")):
                parts = (self._timeline.points((HOST, part)) for part in ("job", "others"))
                usages.append(Usage(HOST, self._host_capacity, used, next(parts), next(parts)))
            return Recording(
                self._timeline.interval,
                tuple(usages),
                None if kills is None or self._earlier_kills is None else kills - self._earlier_kills,
                bool(self._cgroup and self._cgroup.limit),
            )

    def _gpu_usage(self, index: int, device: _Device) -> Usage:
        label = f"GPU {index}"
        used, job, others, listed = (
            self._timeline.points((label, part)) for part in ("used", "job", "others", "listed")
        )
        if self._job_seen_by_driver and not device.unsized:
            return Usage(label, device.capacity, used, job, others, index, device.newcomer[1])
        # In a container the driver gives the host's process ids, so the job itself would pass for a stranger.
        if not device.unsized and _sees_every_process():
            return Usage(label, device.capacity, used, (), listed, index, device.newcomer[1])
        return Usage(label, device.capacity, used, gpu=index)

    def _repeat(self, watch: Callable[["psutil.Process"], Iterator[None]], pid: int) -> None:
        def loop() -> None:
            with contextlib.suppress(Exception):
                import psutil

                spent = time.thread_time()
                for _ in watch(psutil.Process(pid)):
                    pause = min(self._timeline.interval / 2, _LONGEST_PAUSE)
                    if self._done.wait(max(pause, (time.thread_time() - spent) / _CPU_SHARE * self._patience())):
                        return
                    spent = time.thread_time()

        threading.Thread(target=loop, daemon=True).start()

    def _patience(self) -> float:
        """Most failures come in the first moments, where detail is worth a little more work."""
        return min(1.0, (time.monotonic() - self._started) / 600)

    def _add(self, label: str, used: int, job: int, **more: int) -> None:
        seconds, job = time.monotonic() - self._started, min(job, used)
        for part, value in (("used", used), ("job", job), ("others", used - job), *more.items()):
            self._timeline.add(seconds, (label, part), value)

    def _relatives(self, job: "psutil.Process") -> "list[psutil.Process]":
        """They are remembered, since one whose parent has gone is no longer found this way."""
        processes = [job, *job.children(recursive=True)]
        with self._lock:
            for process in processes:
                self._family.pop(process.pid, None)
                self._family[process.pid] = None
            while len(self._family) > _REMEMBERED:
                del self._family[next(iter(self._family))]
        return processes

    def _watch_host(self, job: "psutil.Process") -> Iterator[None]:
        import psutil

        while True:
            memory = psutil.virtual_memory()
            capacity, used = memory.total, memory.total - memory.available
            if self._cgroup and self._cgroup.limit and (counted := self._cgroup.used()) is not None:
                capacity, used = self._cgroup.limit, counted
            held = _resident(self._relatives(job))
            with self._lock:
                self._host_capacity = capacity
                self._add(HOST, used, held)
            yield

    def _watch_gpus(self, job: "psutil.Process") -> Iterator[None]:
        assert self._nvml and self._nvml.stdin and self._nvml.stdout
        with self._nvml.stdout as answers, self._nvml.stdin as requests:
            known: set[int] = set()
            while True:
                requests.write(b"\n")
                requests.flush()
                gpus = msgspec.json.decode(answers.readline(), type=list[_GpuSample])
                listed = {pid for gpu in gpus for pid, _ in gpu.processes}
                if listed - known:
                    self._relatives(job)
                known = listed
                with self._lock:
                    for gpu in gpus:
                        self._add_gpu(gpu)
                yield

    def _add_gpu(self, gpu: _GpuSample) -> None:
        device = self._devices.setdefault(gpu.index, _Device(gpu))
        held = 0
        for pid, size in gpu.processes:
            if size is None:
                device.unsized = True
            elif pid in self._family:
                held += size
                self._job_seen_by_driver = True
            elif pid not in device.residents and size > device.newcomer[0]:
                device.newcomer = (size, _describe(pid))
        label, listed = f"GPU {gpu.index}", sum(size or 0 for _, size in gpu.processes)
        self._add(label, gpu.used, held, listed=listed - held)


def _sees_every_process() -> bool:
    with contextlib.suppress(OSError):
        return os.readlink("/proc/self/ns/pid") == _FIRST_PID_NAMESPACE
    return False


def _ram() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _start_nvml() -> "subprocess.Popen[bytes]":
    bindings = importlib.util.find_spec("pynvml")
    assert bindings and bindings.origin
    return subprocess.Popen(
        [sys.executable, "-ISB", gpu_sampler.__file__, os.path.dirname(bindings.origin)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _resident(processes: "list[psutil.Process]") -> int:
    """File pages are left out, as in the total. Shared pages count twice: exact shares would lock the job's pages."""
    import psutil

    total = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            memory = process.memory_info()
            total += memory.rss - getattr(memory, "shared", 0)
    return total


def _describe(pid: int) -> str:
    import psutil

    try:
        return f"{psutil.Process(pid).name()} (pid {pid})"
    except (psutil.Error, OverflowError):
        return f"pid {pid}"
