"""Observe a training command."""
