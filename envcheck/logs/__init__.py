"""Log text to snapshot."""
