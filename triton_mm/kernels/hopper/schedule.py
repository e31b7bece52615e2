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
    # A launch for the last wave skips the `first` tiles, and halves each of the others `cut_m` and `cut_n` times.
    first: gl.tensor
    cut_m: gl.tensor
    cut_n: gl.tensor
    # As in `slices.Sharing`.
    whole: gl.tensor
    shared: gl.tensor
    span: gl.tensor
    quota: gl.tensor
    slices: gl.tensor


@gluon.jit
def origin(schedule: Schedule, tile: gl.tensor, BLOCK_M: gl.constexpr, BLOCK_N: gl.constexpr) -> gl.tuple:
    """The matrix, first row and first column of a tile of C."""
    uncut = schedule.first + (tile >> (schedule.cut_m + schedule.cut_n))
    batch, pid_m, pid_n = grouped_tile(uncut, schedule.tiles_m, schedule.tiles_n, schedule.group_m)
    pid_m = (pid_m << schedule.cut_m) + (tile & ((1 << schedule.cut_m) - 1))
    pid_n = (pid_n << schedule.cut_n) + ((tile >> schedule.cut_m) & ((1 << schedule.cut_n) - 1))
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
