"""Snapshot to findings."""
