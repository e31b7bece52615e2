"""Which tiles, and which steps of K, fall to a program. The loading warp and the consumers each work it out alone."""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from triton_mm.kernels.order import grouped_tile


class Schedule(NamedTuple):
    tiles_m: gl.tensor
    tiles_n: gl.tensor
    group_m: gl.tensor
    steps: gl.tensor  # of K, in a whole tile
    # As in `slices.Sharing`.
    whole: gl.tensor
    shared: gl.tensor
    span: gl.tensor
    quota: gl.tensor
    slices: gl.tensor


@gluon.jit
def origin(schedule: Schedule, tile: gl.tensor, BLOCK_M: gl.constexpr, BLOCK_N: gl.constexpr) -> gl.tuple:
    """The matrix, first row and first column of a tile of C."""
    batch, pid_m, pid_n = grouped_tile(tile, schedule.tiles_m, schedule.tiles_n, schedule.group_m)
    return batch, pid_m * BLOCK_M, pid_n * BLOCK_N


@gluon.jit
def shared_tiles(schedule: Schedule) -> gl.tuple:
    """The range of shared tiles in which this program has a slice."""
    begin = gl.program_id(0) * schedule.quota
    end = gl.minimum(gl.cdiv(begin + schedule.quota, schedule.span), schedule.shared)
    return begin // schedule.span, end


@gluon.jit
def slice_of(schedule: Schedule, shared_tile: gl.tensor) -> gl.tuple:
    """This program's first step in that tile, and the step after its last."""
    begin = gl.program_id(0) * schedule.quota - shared_tile * schedule.span
    return gl.maximum(begin, 0), gl.minimum(begin + schedule.quota, schedule.steps)


@gluon.jit
def slot_of(schedule: Schedule, shared_tile: gl.tensor) -> gl.tensor:
    """Where this program's partial sum of that tile goes."""
    return shared_tile * schedule.slices + gl.program_id(0) - shared_tile * schedule.span // schedule.quota
