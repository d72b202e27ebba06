"""Tell whether a process has ended. One that its parent has not yet waited for counts as ended."""

import time

import psutil


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def is_gone(pid):
    """Tell whether the process ends within five seconds."""
    for _ in range(500):
        if has_ended(pid):
            return True
        time.sleep(0.01)
    return False
