"""The contestants: Triton kernels, adapters for CUDA C and for users' files, and the registry."""
