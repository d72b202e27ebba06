"""This machine to snapshot."""
