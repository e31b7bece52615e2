"""Tasks: compare."""
