"""Tasks: report."""
