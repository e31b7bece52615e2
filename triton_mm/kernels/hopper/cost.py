"""A small model of the Hopper kernel's time, by which its tile is chosen.

The constants were fitted on an H100 to about 110 shapes, from 64 rows to 8192³. The model is good to about 10%, and on
those shapes its pick is on average within 2% of the best tile that it could have picked.
"""

from dataclasses import dataclass

from triton_mm.device import Device
from triton_mm.kernels.hopper.config import least_shared_bytes
from triton_mm.kernels.hopper.division import Division
from triton_mm.kernels.plan import cdiv
from triton_mm.kernels.triton_kernel import Sizes
from triton_mm.problem import ITEMSIZE, Problem

# Rates, for each microsecond.
_FLOPS = {1: 15e6, 2: 7.5e6, 4: 3.75e6, 8: 0.55e6}  # of one multiprocessor, by the operands' size
_L2_BYTES = 11.8e6
_MEMORY_BYTES = 3.03e6
_PARTIAL_SUM_BYTES = 1.56e6
_SLOWDOWN_WHEN_FULL = 0.19  # the clock sinks as more multiprocessors work

# Microseconds.
_START = 2.53
_SAVED_ON_IDLE = 0.75  # when the next kernel can start on idle multiprocessors
_SAVED_BESIDE = 1.04  # when it can start beside this one, and prefetch
_LAP = 0.43  # the least for one lap of the ring, from memory
_SUM_LAUNCH = 1.53
_TAIL_LAUNCH = 5.5
_LAST_STORE = 0.56  # this and the next two are for a 128×256 tile
_PLAIN_EPILOGUE = 1.1
_SLOW_EPILOGUE = 4.2  # with an activation, or stores through pointers


@dataclass(frozen=True)
class Estimate:
    time_us: float
    waves: float
    limit: str


def rows_straddle_lines(problem: Problem) -> bool:
    """Whether each 128-byte row of a copy touches two cache lines. A repacked operand's do not."""
    return any(pitch % 16 == 0 and pitch % 128 for pitch in problem.pitches[:2])


def slow_epilogue(problem: Problem) -> bool:
    return problem.activation not in (None, "relu") or problem.pitches[2] % 16 != 0


def estimate(problem: Problem, tile: Sizes, efficiency: float, device: Device) -> Estimate:
    """`efficiency` is the tile's rate on the tensor cores, beside that of the best."""
    division = Division.of(problem, tile, device)
    sharing, itemsize = division.sharing, ITEMSIZE[problem.dtype]
    size, area = tile["cluster_m"] * tile["cluster_n"], tile["block_m"] * tile["block_n"]
    tiles, steps = problem.batch * division.tiles_m * division.tiles_n, cdiv(problem.k, tile["block_k"])
    m, n = (problem.n, problem.m) if tile["swap"] else (problem.m, problem.n)
    rows, cols = min(m, division.rows), min(n, division.cols)

    whole_waves = cdiv(sharing.whole, division.clusters)
    tail_waves = cdiv(division.tail_pieces, device.multiprocessors) / tile["tail"]
    depth = (whole_waves + tail_waves) * steps + (sharing.quota if sharing.shared else 0)  # of the busiest program
    busy = tiles * size * steps / (device.multiprocessors * depth)
    arithmetic = depth * 2 * area * tile["block_k"] / _FLOPS[itemsize] / efficiency
    limits = {
        "the tensor cores": arithmetic * (1 + _SLOWDOWN_WHEN_FULL * busy),
        "reads from L2": tiles * steps * (rows + cols) * tile["block_k"] * itemsize / _L2_BYTES,
        "memory bandwidth": problem.bytes / _MEMORY_BYTES,
        "memory latency": 0 if tile["prefetch"] else depth / max(tile["num_stages"] - 2, 1) * _LAP,
    }
    # Limits that are close to each other overlap only in part.
    time_us = _START + sum(each**4 for each in limits.values()) ** 0.25 + _LAST_STORE * area / (128 * 256)

    if slow_epilogue(problem):
        time_us += _SLOW_EPILOGUE * area / (128 * 256) * (1 if tile["alternate"] else whole_waves)
    elif area <= 64 * 128:  # larger tiles hide their stores behind the next tile
        time_us += _PLAIN_EPILOGUE * area / (128 * 256) * max(whole_waves - 1, 0)
    if tile["prefetch"] and 2 * least_shared_bytes(problem, tile) < device.shared_bytes:
        time_us -= _SAVED_BESIDE
    elif 2 * division.clusters * size <= device.multiprocessors:
        time_us -= _SAVED_ON_IDLE
    if sharing.shared:
        partial_bytes = (sharing.programs + sharing.shared * (tile["splits"] == 0)) * rows * division.cols * 4
        time_us += _SUM_LAUNCH + partial_bytes / _PARTIAL_SUM_BYTES
    if division.tail_pieces:
        time_us += _TAIL_LAUNCH
    return Estimate(time_us, tiles * size / device.multiprocessors, max(limits, key=limits.__getitem__))
