"""Record the memory of the GPUs and of the host while a job runs. A failure here loses samples and nothing else."""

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

from envcheck.catalog.drivers import list_driver_folders
from envcheck.catalog.matrices import Matrices
from envcheck.probes.driver import DRIVER_SCRIPT
from envcheck.watch import gpu_sampler
from envcheck.watch.cgroup import Cgroup
from envcheck.watch.timeline import Timeline

if TYPE_CHECKING:
    import psutil

HOST = "host"
_LONGEST_PAUSE = 1.0  # seconds between samples, unless they cost too much
_CPU_SHARE = 0.01  # of one core, however many processes there are to look through
_SECONDS_UNTIL_FULL_LIMIT = 600  # until then the sampler may take more than that share
_FIRST_PID_NAMESPACE = "pid:[4026531836]"  # PROC_PID_INIT_INO, a constant of the kernel
_MAX_JOB_PIDS = 4096  # data loaders start new workers in every epoch


class MemoryUsage(Struct, frozen=True):
    """The bytes in use over time on one GPU or the host. `job` and `others` are each empty where it cannot be told."""

    label: str
    capacity: int
    used: tuple[int, ...]
    job: tuple[int, ...] = ()
    others: tuple[int, ...] = ()
    gpu: int | None = None
    late_process: str = ""  # the largest other process that came to the GPU after the job began: "python (pid 4242)"


class Recording(Struct, frozen=True):
    """All that was sampled during a job."""

    interval: float = 0  # seconds per point
    usages: tuple[MemoryUsage, ...] = ()
    oom_kills: int | None = None  # by the kernel, during the job
    has_cgroup_limit: bool = False  # the host's capacity is that limit


class _GpuSample(Struct, frozen=True):
    """One GPU or MIG slice in an answer of `gpu_sampler`."""

    index: int
    slice: int | None
    total: int
    used: int
    processes: list[tuple[int, int | None]]  # process id and bytes

    @property
    def label(self) -> str:
        return f"GPU {self.index}" if self.slice is None else f"GPU {self.index} slice {self.slice}"


class _GpuState(Struct):
    """What is known of one GPU besides its points on the timeline."""

    index: int
    capacity: int
    first_pids: set[int]
    lacks_process_sizes: bool = False  # Windows and WSL list processes without their memory
    late_process: str = ""
    late_process_size: int = 0


class Sampler:
    """Samples in background threads, from `start` to the end of the `with` block, if it is enabled."""

    def __init__(self, is_enabled: bool) -> None:
        self._is_enabled = is_enabled
        self._lock = threading.Lock()
        self._done = threading.Event()
        self._timeline = Timeline()
        self._started = time.monotonic()
        self._gpu_process: subprocess.Popen[bytes] | None = None
        self._gpus: dict[str, _GpuState] = {}
        self._job_pids: dict[int, None] = {}  # the one seen longest ago first
        self._driver_lists_job = False
        self._host_capacity = 0
        self._cgroup = Cgroup(_query_ram()) if sys.platform == "linux" else None
        self._earlier_kills = self._cgroup.read_oom_kills() if self._cgroup else None

    def __enter__(self) -> "Sampler":
        # The helper starts before the job. Until it has a session of its own, Ctrl-Z would stop it and leave envcheck
        # waiting for it in vfork(), where envcheck cannot stop, so the shell would never get its prompt back.
        if self._is_enabled:
            with contextlib.suppress(Exception):
                self._gpu_process = _start_gpu_sampler()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        if self._gpu_process:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                self._gpu_process.kill()
                self._gpu_process.wait(0.25)  # one that is stuck in the kernel never exits

    def start(self, pid: int) -> None:
        """Start to sample the job that has this process id."""
        self._started = time.monotonic()
        if not self._is_enabled:
            return
        with contextlib.suppress(Exception):
            for take_samples in (self._sample_host, self._sample_gpus):
                threading.Thread(target=self._run_with_pauses, args=(take_samples, pid), daemon=True).start()

    def make_recording(self) -> Recording:
        """Return all that was sampled so far."""
        kills = self._count_new_kills()
        has_limit = bool(self._cgroup and self._cgroup.limit)
        with self._lock:
            usages = [self._make_gpu_usage(label, gpu) for label, gpu in self._gpus.items()]
            if used := self._timeline.get_points((HOST, "used")):
                job = self._timeline.get_points((HOST, "job"))
                others = self._timeline.get_points((HOST, "others"))
                usages.append(MemoryUsage(HOST, self._host_capacity, used, job, others))
            return Recording(self._timeline.interval, tuple(usages), kills, has_limit)

    def _count_new_kills(self) -> int | None:
        kills = self._cgroup.read_oom_kills() if self._cgroup else None
        if kills is None or self._earlier_kills is None:
            return None
        return kills - self._earlier_kills

    def _make_gpu_usage(self, label: str, gpu: _GpuState) -> MemoryUsage:
        """Return a GPU's usage, divided between the job and others as far as the driver's process list allows."""
        used = self._timeline.get_points((label, "used"))
        if not gpu.lacks_process_sizes and self._driver_lists_job:
            job = self._timeline.get_points((label, "job"))
            others = self._timeline.get_points((label, "others"))
            return MemoryUsage(label, gpu.capacity, used, job, others, gpu.index, gpu.late_process)
        # In a container the driver gives the host's process ids, so the job itself would count as another process.
        if not gpu.lacks_process_sizes and _is_in_first_pid_namespace():
            others = self._timeline.get_points((label, "listed others"))
            return MemoryUsage(label, gpu.capacity, used, (), others, gpu.index, gpu.late_process)
        return MemoryUsage(label, gpu.capacity, used, gpu=gpu.index)

    def _run_with_pauses(self, take_samples: Callable[["psutil.Process"], Iterator[None]], pid: int) -> None:
        """Run a generator that yields after each sample, with a pause at each yield, until the job has ended."""
        with contextlib.suppress(Exception):
            import psutil

            cpu_time_before = time.thread_time()
            for _ in take_samples(psutil.Process(pid)):
                if self._done.wait(self._choose_pause(time.thread_time() - cpu_time_before)):
                    return
                cpu_time_before = time.thread_time()

    def _choose_pause(self, cpu_seconds: float) -> float:
        """Return how long to wait after a sample that cost this much CPU time.

        The limit on CPU time sets in gradually: most failures come early, where detail is worth a little more work.
        """
        usual_pause = min(self._timeline.interval / 2, _LONGEST_PAUSE)
        strictness = min(1.0, (time.monotonic() - self._started) / _SECONDS_UNTIL_FULL_LIMIT)
        return max(usual_pause, cpu_seconds / _CPU_SHARE * strictness)

    def _add_point(self, label: str, part: str, size: int) -> None:
        self._timeline.add_sample(time.monotonic() - self._started, (label, part), size)

    def _add_usage(self, label: str, used: int, used_by_job: int) -> None:
        """Add the total, the job's share and the rest to the timeline, all at one moment."""
        seconds = time.monotonic() - self._started
        used_by_job = min(used_by_job, used)
        self._timeline.add_sample(seconds, (label, "used"), used)
        self._timeline.add_sample(seconds, (label, "job"), used_by_job)
        self._timeline.add_sample(seconds, (label, "others"), used - used_by_job)

    def _track_job_processes(self, job: "psutil.Process") -> "list[psutil.Process]":
        """Return the job's processes and remember their ids, since one whose parent has gone is not found again."""
        processes = [job, *job.children(recursive=True)]
        with self._lock:
            for process in processes:
                self._job_pids.pop(process.pid, None)
                self._job_pids[process.pid] = None
            while len(self._job_pids) > _MAX_JOB_PIDS:
                oldest = next(iter(self._job_pids))
                del self._job_pids[oldest]
        return processes

    def _sample_host(self, job: "psutil.Process") -> Iterator[None]:
        while True:
            capacity, used = self._read_host_memory()
            used_by_job = _sum_resident_memory(self._track_job_processes(job))
            with self._lock:
                self._host_capacity = capacity
                self._add_usage(HOST, used, used_by_job)
            yield

    def _read_host_memory(self) -> tuple[int, int]:
        """Return the capacity and the bytes in use: of the cgroup if it has a limit, or else of the machine."""
        import psutil

        if self._cgroup and self._cgroup.limit:
            used = self._cgroup.read_used()
            if used is not None:
                return self._cgroup.limit, used
        memory = psutil.virtual_memory()
        return memory.total, memory.total - memory.available

    def _sample_gpus(self, job: "psutil.Process") -> Iterator[None]:
        """Ask the helper process for a sample of every GPU and record it, again and again. Yield after each round."""
        helper = self._gpu_process
        if not (helper and helper.stdin and helper.stdout):
            return
        with helper.stdout as answers, helper.stdin as requests:
            earlier_pids: set[int] = set()
            while True:
                requests.write(b"\n")
                requests.flush()
                samples = msgspec.json.decode(answers.readline(), type=list[_GpuSample])
                pids = {pid for sample in samples for pid, _ in sample.processes}
                if pids - earlier_pids:
                    self._track_job_processes(job)
                earlier_pids = pids
                with self._lock:
                    for sample in samples:
                        self._add_gpu_sample(sample)
                yield

    def _add_gpu_sample(self, sample: _GpuSample) -> None:
        """Record a GPU's use by the job and by others, and the largest other process that came after the start."""
        label = sample.label
        if label not in self._gpus:
            self._gpus[label] = _GpuState(sample.index, sample.total, {pid for pid, _ in sample.processes})
        gpu = self._gpus[label]
        used_by_job = 0
        used_by_others = 0
        for pid, size in sample.processes:
            if size is None:
                gpu.lacks_process_sizes = True
            elif pid in self._job_pids:
                used_by_job += size
                self._driver_lists_job = True
            else:
                used_by_others += size
                if pid not in gpu.first_pids and size > gpu.late_process_size:
                    gpu.late_process = _describe_process(pid)
                    gpu.late_process_size = size
        self._add_usage(label, sample.used, used_by_job)
        self._add_point(label, "listed others", used_by_others)


def _is_in_first_pid_namespace() -> bool:
    """Tell whether process ids here are the machine's own, and not a container's."""
    try:
        return os.readlink("/proc/self/ns/pid") == _FIRST_PID_NAMESPACE
    except OSError:
        return False


def _query_ram() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _start_gpu_sampler() -> "subprocess.Popen[bytes]":
    """Start the helper that answers each line of input with a sample of every GPU. Ctrl-C does not reach it."""
    bindings = importlib.util.find_spec("pynvml")
    assert bindings and bindings.origin
    arguments = [DRIVER_SCRIPT, bindings.origin, *list_driver_folders(Matrices())]
    return subprocess.Popen(
        [sys.executable, "-ISB", gpu_sampler.__file__, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _sum_resident_memory(processes: "list[psutil.Process]") -> int:
    """Add up the memory of these processes, without file pages, which the total leaves out too.

    Pages that they share count twice: working out exact shares would lock the job's pages.
    """
    import psutil

    total = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            memory = process.memory_info()
            total += memory.rss - getattr(memory, "shared", 0)
    return total


def _describe_process(pid: int) -> str:
    import psutil

    try:
        return f"{psutil.Process(pid).name()} (pid {pid})"
    except (psutil.Error, OverflowError):
        return f"pid {pid}"
