"""Sweeps, timing, worker processes, the journal, tuning, and a look inside compiled kernels."""
