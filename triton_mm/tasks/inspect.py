"""Tasks: inspect and profile."""
