"""Why a sub-matrix's stride is its parent's width, who sets it, and what is read when it is wrong."""

import torch
from msgspec import Struct

from triton_mm.device import Device
from triton_mm.trace.explain.source import Pair, Source, check_inside, check_matrix, counting, grid_of


class Reading(Struct, frozen=True):
    """What the kernel read. Each element of the parent holds its own offset plus 1."""

    parent_stride: int  # as the kernel found it in its copy of the struct
    sub_stride: int
    values: list[list[int]]


class Striding(Struct, frozen=True):
    backend: str
    shape: Pair
    origin: Pair
    size: Pair  # the tile, cut short at the parent's edge
    start: int  # the offset of its first element
    stride: int
    right: Reading
    with_width: Reading
    unset: Reading


def explain_stride(shape: Pair, tile: Pair, device: Device, block: Pair | None = None) -> Striding:
    """The sub-matrix is the one that block (x, y) would take."""
    check_matrix(*shape)
    grid = grid_of(shape, tile)
    block = block or (min(1, grid[0] - 1), min(1, grid[1] - 1))
    check_inside("block", block, grid, "x counts across, and y down")
    top, left = block[1] * tile[0], block[0] * tile[1]
    size = min(tile[0], shape[0] - top), min(tile[1], shape[1] - left)
    source, parent = Source("stride.cu", device), counting(*shape, device)

    def read(set_stride: bool, use_width: bool) -> Reading:
        values, strides = parent.new_zeros(size), torch.full((2,), -1, dtype=torch.int32, device=parent.device)
        source.run(parent, *shape, top, left, *size, set_stride, use_width, values, strides)
        parent_stride, sub_stride = strides.tolist()
        return Reading(parent_stride, sub_stride, values.tolist())

    right = read(set_stride=True, use_width=False)
    return Striding(
        backend=device.backend,
        shape=shape,
        origin=(top, left),
        size=size,
        start=right.values[0][0] - 1,
        stride=right.sub_stride,
        right=right,
        with_width=read(set_stride=True, use_width=True),
        unset=read(set_stride=False, use_width=False),
    )
