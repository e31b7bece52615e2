"""The ring of shared-memory stages between the loading warp and the consumers."""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma


class Ring(NamedTuple):
    a: gl.shared_memory_descriptor  # for each stage, one strip of rows for each consumer that shares the tile
    b: gl.shared_memory_descriptor
    filled: gl.shared_memory_descriptor  # a barrier for each stage: its copies have landed
    drained: gl.shared_memory_descriptor  # and another: its consumers are done with it


@gluon.jit
def allocate_barriers(COUNT: gl.constexpr, ARRIVALS: gl.constexpr) -> gl.shared_memory_descriptor:
    barriers = gl.allocate_shared_memory(gl.int64, [COUNT, 1], mbarrier.MBarrierLayout())
    for index in gl.static_range(COUNT):
        mbarrier.init(barriers.index(index), count=ARRIVALS)
    return barriers


@gluon.jit
def allocate_blocks(desc: tma.tensor_descriptor, COUNT: gl.constexpr) -> gl.shared_memory_descriptor:
    return gl.allocate_shared_memory(desc.dtype, [COUNT, 1, desc.block_shape[1], desc.block_shape[2]], desc.layout)


@gluon.jit
def as_matrix(block: gl.shared_memory_descriptor, TRANSPOSED: gl.constexpr) -> gl.shared_memory_descriptor:
    """Drops the batch dimension that TMA needs. wgmma reads either order, so a transpose moves nothing."""
    matrix = block.reshape([block.shape[1], block.shape[2]])
    return matrix.permute([1, 0]) if TRANSPOSED else matrix


@gluon.jit
def advance(ring: Ring, stage: gl.tensor, phase: gl.tensor) -> gl.tuple:
    """The next stage. A barrier's phase flips on each lap."""
    wraps = stage == ring.b.shape[0] - 1
    return gl.where(wraps, 0, stage + 1), phase ^ wraps.to(gl.int32)
