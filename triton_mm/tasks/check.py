"""Tasks: check."""
