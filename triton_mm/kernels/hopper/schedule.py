"""Which tiles, and which steps of K, fall to a program. The loading warp and the consumers each work it out alone.

Work is dealt to clusters. A cluster is one program, or a pair that splits each tile between them.
"""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from triton_mm.kernels.order import grouped_tile


class Schedule(NamedTuple):
    tiles_m: gl.tensor
    tiles_n: gl.tensor
    group: gl.tensor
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
def this_cluster(CONFIG: gl.constexpr) -> gl.tuple:
    """Its number, and how many there are."""
    return gl.program_id(0) >> CONFIG.paired, gl.num_programs(0) >> CONFIG.paired


@gluon.jit
def own_corner(CONFIG: gl.constexpr) -> gl.tuple:
    """Where this program's part starts in its cluster's tile."""
    rank = gl.program_id(0) & CONFIG.paired
    return rank * (CONFIG.cluster_m - 1) * CONFIG.block_m, rank * (CONFIG.cluster_n - 1) * CONFIG.block_n


@gluon.jit
def origin(schedule: Schedule, tile: gl.tensor, CONFIG: gl.constexpr) -> gl.tuple:
    """The matrix, first row and first column of this program's part of a tile."""
    uncut = schedule.first + (tile >> (schedule.cut_m + schedule.cut_n))
    batch, pid_m, pid_n = grouped_tile(uncut, schedule.tiles_m, schedule.tiles_n, schedule.group)
    pid_m = (pid_m << schedule.cut_m) + (tile & ((1 << schedule.cut_m) - 1))
    pid_n = (pid_n << schedule.cut_n) + ((tile >> schedule.cut_m) & ((1 << schedule.cut_n) - 1))
    row, col = own_corner(CONFIG)
    return batch, pid_m * CONFIG.cluster_m * CONFIG.block_m + row, pid_n * CONFIG.cluster_n * CONFIG.block_n + col


@gluon.jit
def shared_tiles(schedule: Schedule, cluster: gl.tensor) -> gl.tuple:
    """The range of shared tiles in which the cluster has a slice."""
    begin = cluster * schedule.quota
    return begin // schedule.span, gl.minimum(gl.cdiv(begin + schedule.quota, schedule.span), schedule.shared)


@gluon.jit
def slice_of(schedule: Schedule, cluster: gl.tensor, shared_tile: gl.tensor) -> gl.tuple:
    """The cluster's first step in that tile, and the step after its last."""
    begin = cluster * schedule.quota - shared_tile * schedule.span
    return gl.maximum(begin, 0), gl.minimum(begin + schedule.quota, schedule.steps)


@gluon.jit
def slot_of(schedule: Schedule, cluster: gl.tensor, shared_tile: gl.tensor) -> gl.tensor:
    """Where the cluster's partial sum of that tile goes."""
    return shared_tile * schedule.slices + cluster - shared_tile * schedule.span // schedule.quota
