"""The typed matrices."""
