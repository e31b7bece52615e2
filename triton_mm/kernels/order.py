"""The order in which programs take the tiles of C."""

import triton
import triton.language as tl


@triton.jit
def grouped_tile(tile: tl.tensor, tiles_m: tl.tensor, tiles_n: tl.tensor, group_m: tl.tensor) -> tl.tuple:
    """The matrix, tile row and tile column of a tile's number. Numbers run down `group_m` rows, then move right."""
    batch = tile // (tiles_m * tiles_n)
    tile -= batch * (tiles_m * tiles_n)
    first_m = tile // (group_m * tiles_n) * group_m
    tile -= first_m * tiles_n
    height = tl.minimum(tiles_m - first_m, group_m)
    pid_n = tile // height
    return batch, first_m + tile - pid_n * height, pid_n
