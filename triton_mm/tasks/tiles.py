"""Tasks: tiles."""
