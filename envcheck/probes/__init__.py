"""This machine to snapshot."""

from envcheck.probes.snapshot import take_snapshot

__all__ = ["take_snapshot"]
