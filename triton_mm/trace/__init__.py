"""Tiles printed by running kernels, and the explainers."""
