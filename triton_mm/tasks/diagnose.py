"""Tasks: diagnose."""
