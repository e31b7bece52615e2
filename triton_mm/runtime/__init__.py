"""`matmul`: the choice of kernel and tile, the tuned table, and the torch operator."""
