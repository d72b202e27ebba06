"""Readers of binary formats; they know nothing of frameworks."""
