"""Tasks: tune."""
