"""Check a command's environment, run it unnoticed, and explain it if it fails."""

from envcheck.watch.wrapper import run_job

__all__ = ["run_job"]
