"""Who and where we are, so that redaction can leave it out."""

import os
import sys

from envcheck.reports.redaction import Identity


def identity() -> Identity:
    home = os.path.expanduser("~")
    if sys.platform == "win32":
        user, host = os.environ.get("USERNAME", ""), os.environ.get("COMPUTERNAME", "")
    else:
        user, host = os.environ.get("USER") or os.environ.get("LOGNAME") or _account(), os.uname().nodename
    return Identity(user=user, home="" if home == "~" else home, host=host)


def from_home(path: str) -> str:
    home = os.path.expanduser("~")
    return "~" + path[len(home) :] if len(home) > 1 and path.startswith(home + os.sep) else path


def _account() -> str:
    import pwd

    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # a container's arbitrary user id
        return ""
