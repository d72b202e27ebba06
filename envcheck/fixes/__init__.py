"""Choose, check and word fixes."""
