"""Tasks: bench and sweep."""
