"""How a product's tiles are divided among the multiprocessors, the part-filled last wave above all."""

from dataclasses import dataclass

from triton_mm.device import Device
from triton_mm.kernels.plan import cdiv, next_power_of_2
from triton_mm.kernels.slices import Sharing
from triton_mm.kernels.triton_kernel import Sizes
from triton_mm.problem import ITEMSIZE, Problem

RING_BYTES = 200 << 10
_THIN = 256  # up to this M or N, memory sets the speed


@dataclass(frozen=True)
class Division:
    rows: int  # of a cluster's tile
    cols: int
    tiles_m: int
    tiles_n: int
    clusters: int
    sharing: Sharing
    tail_pieces: int  # smaller tiles, for a second launch

    @classmethod
    def of(cls, problem: Problem, tile: Sizes, device: Device) -> "Division":
        m, n = (problem.n, problem.m) if tile["swap"] else (problem.m, problem.n)
        size = tile["cluster_m"] * tile["cluster_n"]
        rows, cols = tile["block_m"] * tile["cluster_m"], tile["block_n"] * tile["cluster_n"]
        tiles_m, tiles_n, steps = cdiv(m, rows), cdiv(n, cols), cdiv(problem.k, tile["block_k"])
        tiles, wave = problem.batch * tiles_m * tiles_n, device.multiprocessors // size
        last = tiles % wave
        splits = min(tile["splits"], wave // max(last, 1), steps)

        sharing, tail_pieces = Sharing.none(tiles), 0
        if last and splits == 0:
            sharing = Sharing.stream_k(tiles - last, last, steps, wave)
        elif last and splits > 1:
            sharing = Sharing.split_k(tiles - last, last, steps, splits)
        elif tile["tail"] > 1 and tiles > wave:
            sharing, tail_pieces = Sharing.none(tiles - last), last * size * tile["tail"]
        elif min(m, n) <= _THIN:
            # Even waves, since a few programs alone cannot draw the whole bandwidth.
            wave = cdiv(tiles, cdiv(tiles, wave))
        return cls(rows, cols, tiles_m, tiles_n, max(min(sharing.whole, wave), sharing.programs), sharing, tail_pieces)


def tail_tile(problem: Problem, tile: Sizes) -> Sizes:
    """One of the `tail` pieces of a tile: its rows are halved, and then its columns."""
    block_m, block_n = tile["block_m"] // 2, tile["block_n"] * 2 // tile["tail"]
    block_k = tile["block_k"] * (2 if block_n <= 64 else 1)
    stages = RING_BYTES // ((block_m + next_power_of_2(block_n)) * block_k * ITEMSIZE[problem.dtype])
    sizes = {"block_m": block_m, "block_n": block_n, "block_k": block_k, "num_stages": min(max(stages, 2), 8)}
    return tile | sizes | {"consumers": block_m // 64, "alternate": 0, "cluster_m": 1, "cluster_n": 1, "prefetch": 0}
