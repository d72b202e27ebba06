"""A private network that has only loopback, with its own process ids: what starts there ends with it."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

# With 127.0.0.1 alone, glibc takes IPv4 for unconfigured and resolves nothing. The waiting shell reaps orphans.
_FIRST_PROCESS = "ip link set lo up && ip addr add 127.0.0.2/8 dev lo && echo ready && { cat <&3 & wait; } 3<&0"


class Namespace:
    def __init__(self):
        missing = [tool for tool in ("unshare", "nsenter", "ip") if not shutil.which(tool)]
        if sys.platform != "linux" or missing:
            pytest.skip(f"a private network needs Linux with unshare, nsenter and ip (missing: {missing})")
        as_user = os.getuid() != 0
        flags = ["--net", "--pid", "--fork", "--kill-child", "--mount-proc", *["--map-root-user"] * as_user]
        self._holder = subprocess.Popen(
            ["unshare", *flags, "sh", "-c", _FIRST_PROCESS],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if (answer := self._holder.stdout.readline().strip()) != "ready":
            self._holder.communicate()
            pytest.skip(f"cannot make a private network here: {answer}")
        places = f"/proc/{self._holder.pid}/ns"
        user = [f"--user={places}/user", "--preserve-credentials"] * as_user
        self._enter = ["nsenter", *user, f"--net={places}/net", f"--mount={places}/mnt"]
        self._enter.append(f"--pid={places}/pid_for_children")
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.send_signal(signal.SIGCONT)  # nsenter stops when its child does, and would never reap it
        self._holder.communicate(timeout=60)  # its first process ends with its input, and the kernel ends the rest
        for process in self._started:
            process.wait(60)

    def command(self, words, cwd):
        return [*self._enter, f"--wd={cwd}", *map(str, words)]

    def run(self, words, cwd, environ, timeout=180):
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": timeout}
        return subprocess.run(self.command(words, cwd), env=environ, check=False, **options)

    def start(self, words, cwd, environ, log):
        with open(log, "ab") as file:
            options = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            self._started.append(subprocess.Popen(self.command(words, cwd), env=environ, **options))


def eventually(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
