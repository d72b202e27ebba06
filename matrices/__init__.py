"""Compatibility facts, each group with its source."""
