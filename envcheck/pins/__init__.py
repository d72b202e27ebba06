"""Lock files and described targets to snapshot."""
