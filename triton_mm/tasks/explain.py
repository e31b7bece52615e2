"""Tasks: explain."""
