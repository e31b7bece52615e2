"""The tiles among which the Hopper kernel chooses. They are few, so that a new M seldom compiles anything."""

from collections.abc import Iterator
from typing import NamedTuple

from triton_mm.device import Device
from triton_mm.kernels.hopper.cost import Estimate, estimate, rows_straddle_lines, slow_epilogue
from triton_mm.kernels.hopper.division import Division
from triton_mm.kernels.plan import cdiv, next_power_of_2
from triton_mm.kernels.triton_kernel import Sizes
from triton_mm.problem import FP8_DTYPES, ITEMSIZE, Problem


class _Shape(NamedTuple):
    block_m: int
    block_n: int
    step_bytes: int  # of K
    stages: int
    efficiency: float
    cluster_m: int = 1
    alternate: int = 0


_SHAPES = (
    _Shape(64, 64, 256, 6, 0.73),
    _Shape(64, 128, 128, 4, 0.75),
    _Shape(64, 128, 128, 8, 1.05),
    _Shape(64, 128, 128, 8, 0.75, cluster_m=2),
    _Shape(64, 256, 128, 5, 1.0),
    _Shape(128, 128, 128, 6, 0.99),
    _Shape(128, 160, 128, 4, 0.92),
    _Shape(128, 192, 128, 4, 1.02),
    _Shape(128, 224, 128, 4, 0.95, cluster_m=2),
    _Shape(128, 256, 128, 4, 1.04),
)
_TALL = _Shape(128, 64, 128, 8, 0.9)
_ALTERNATING = _Shape(128, 128, 128, 6, 0.99, alternate=1), _Shape(64, 256, 128, 5, 1.0, alternate=1)
_FLOAT64_SHAPES = _Shape(256, 64, 128, 4, 1.0), _Shape(128, 64, 128, 6, 0.75), _Shape(64, 64, 128, 6, 0.6)

_THIN_SIDE = 32
_SHORTEST_THIN_SPLIT = 6000  # bytes of K: below this, a second launch costs more than it saves
_FEWEST_STEPS = 2  # in a slice


def ranked(problem: Problem, device: Device) -> list[tuple[Sizes, Estimate]]:
    """The best first."""
    options = [(tile, estimate(problem, tile, efficiency, device)) for tile, efficiency in _options(problem, device)]
    return options if _is_thin(problem) else sorted(options, key=lambda option: option[1].time_us)


def tunable(problem: Problem, device: Device) -> list[Sizes]:
    """The model's leaders, and their neighbours in the parameters that it leaves alone."""
    changes: list[Sizes] = [{}, {"cluster_m": 2}, {"cluster_m": 1, "cluster_n": 2}, {"group_n": 4}, {"group_m": 8}]
    tiles = [
        tile | change
        for tile, _ in ranked(problem, device)[:8]
        for change in (*changes, {"prefetch": 0 if tile["prefetch"] else 2 * tile["num_stages"]})
    ]
    return list({tuple(tile.items()): tile for tile in tiles}.values())


def _is_thin(problem: Problem) -> bool:
    return min(problem.m, problem.n) <= _THIN_SIDE and problem.dtype != "float64"


def _options(problem: Problem, device: Device) -> Iterator[tuple[Sizes, float]]:
    if _is_thin(problem):
        yield from _thin_options(problem, device)
        return
    shapes: tuple[_Shape, ...] = _FLOAT64_SHAPES
    if problem.dtype != "float64":
        shapes = _SHAPES + ((_TALL,) if problem.n <= _TALL.block_n else ())
        # Of the two alternating tiles, the square one suits an activation and the wide one stores through pointers.
        shapes += (_ALTERNATING[not problem.activation],) if slow_epilogue(problem) else ()
    for shape in shapes:
        if shape.block_n == 256 and shape.block_m == 128 and problem.m > 1024 and rows_straddle_lines(problem):
            shape = shape._replace(cluster_m=2)  # such rows double the load on L2, which a pair relieves
        too_large = shape.block_m * shape.cluster_m >= 2 * max(problem.m, 64) or shape.block_n >= 2 * max(problem.n, 64)
        if too_large or not _suits_dtype(shape, problem.dtype):
            continue
        tile = _tile(problem, shape)
        yield tile, shape.efficiency
        if not shape.alternate:
            yield from ((tile | change, shape.efficiency) for change in _last_wave_options(problem, tile, device))


def _suits_dtype(shape: _Shape, dtype: str) -> bool:
    if dtype in FP8_DTYPES:
        return shape.block_n <= 192  # its sums take twice the registers
    return dtype != "int8" or shape.block_n == next_power_of_2(shape.block_n)


def _last_wave_options(problem: Problem, tile: Sizes, device: Device) -> Iterator[Sizes]:
    division = Division.of(problem, tile, device)
    tiles, wave = division.sharing.whole, device.multiprocessors // tile["cluster_m"]
    last, steps = tiles % wave, cdiv(problem.k, tile["block_k"])
    if not last:
        return
    for programs in (wave, wave // 2):
        if (splits := min(programs // last, steps // _FEWEST_STEPS)) > 1:
            yield {"splits": splits}
    if problem.dtype == "float64":
        # Stream-K's programs are at different depths, so they share nothing in L2. Only float64 can afford that.
        yield {"splits": 0}
    elif tiles > wave and (tile["block_m"], tile["block_n"]) == (128, 256) and 2 * last <= wave:
        yield {"tail": 4 if 4 * last <= wave else 2}


def _thin_options(problem: Problem, device: Device) -> Iterator[tuple[Sizes, float]]:
    """The long side goes on wgmma's 64 rows. Half the multiprocessors are enough to draw all the bandwidth."""
    half, depth_bytes = device.multiprocessors // 2, problem.k * ITEMSIZE[problem.dtype]
    tiles = problem.batch * cdiv(max(problem.m, problem.n), 64)
    splits = 1
    if 3 * tiles < 2 * half and depth_bytes >= _SHORTEST_THIN_SPLIT:
        splits = half // tiles if half // tiles * tiles >= 0.85 * half else 2 * half // tiles
    if min(problem.m, problem.n) > 16:
        shape = _Shape(64, 32, 512, 4, 0.5)
    elif half < tiles <= 4 * half or splits > 1:
        shape = _Shape(64, 16, 256, 5, 0.2)  # small enough for the next kernel to start beside it
    else:
        shape = _Shape(64, 16, 512, 5, 0.25)
    tile = _tile(problem, shape) | {"swap": int(problem.m < problem.n)}
    splits = min(splits, cdiv(problem.k, tile["block_k"]) // _FEWEST_STEPS)
    for each in dict.fromkeys((max(splits, 1), 1)):
        yield tile | {"splits": each}, shape.efficiency


def _tile(problem: Problem, shape: _Shape) -> Sizes:
    itemsize = ITEMSIZE[problem.dtype]
    block_k = min(shape.step_bytes // itemsize, 128 if problem.dtype in FP8_DTYPES else 256)
    stages = min(shape.stages * shape.step_bytes // (block_k * itemsize), 12)
    # Prefetching pays while the operands are so small that latency, not bandwidth, is the limit.
    operand_bytes = problem.batch * (problem.m + problem.n) * problem.k * itemsize
    small = operand_bytes < (14e6 if min(problem.m, problem.n) > 64 else 9e6)
    return {
        "block_m": shape.block_m,
        "block_n": shape.block_n,
        "block_k": block_k,
        "num_stages": stages,
        "consumers": 2 if shape.alternate else min(shape.block_m // 64, 2),
        "alternate": shape.alternate,
        "cluster_m": shape.cluster_m,
        "cluster_n": 1,
        "swap": 0,
        "splits": 1,
        "tail": 1,
        "group_m": 8 if shape.block_m == 256 else 16,
        # Neighbouring tiles share the cache lines at the ends of misaligned rows, so they should be stored together.
        "group_n": 4 if problem.pitches[2] % 16 and not shape.alternate else 0,
        "prefetch": 2 * stages if small else 0,
    }
