"""Tasks: doctor and kernels."""
