"""Work within the limits on address space and open files (`ulimit`), which clusters often set."""

import contextlib
import errno
import sys
import threading

from envcheck.model.sizes import MIB

_THREAD_STACK = 2 * MIB
_M_ARENA_MAX = -8  # from glibc's malloc.h


def save_address_space() -> None:
    """Make threads cheap if address space is limited. It holds for the whole process, so the API does not call it.

    Each thread otherwise reserves as much as `ulimit -s` for its stack, and glibc adds 64 MiB for its allocations.
    """
    if sys.platform != "linux":
        return
    import resource

    if resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY:
        return
    threading.stack_size(_THREAD_STACK)
    with contextlib.suppress(ImportError, OSError, AttributeError):  # another C library has no such reserves
        import ctypes

        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def read_open_files_limit() -> int | None:
    """Return how many files this process may have open (`ulimit -n`); None if there is no such limit."""
    if sys.platform == "win32":
        return None
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return None if limit == resource.RLIM_INFINITY else limit


def is_own_limit(error: BaseException) -> bool:
    """Tell whether an error says that this process has run out of memory, processes or open files."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOMEM, errno.EAGAIN, errno.EMFILE, errno.ENFILE)
    return isinstance(error, MemoryError)
