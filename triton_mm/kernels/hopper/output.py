"""From a consumer's accumulator to C, in chunks that are 128 bytes wide."""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, tma

from triton_mm.kernels.fusion import fuse
from triton_mm.kernels.hopper.ring import as_matrix
from triton_mm.kernels.hopper.schedule import own_corner


class Output(NamedTuple):
    desc: tma.tensor_descriptor  # None where C is stored through pointers
    c: gl.tuple  # a pointer and three strides
    partial_ptr: gl.tensor
    fusion: gl.tuple
    m: gl.tensor
    n: gl.tensor


@gluon.jit
def finish(
    output: Output, acc: gl.tensor, row: gl.tensor, col: gl.tensor, CONFIG: gl.constexpr
) -> gl.tuple:  # fmt: skip
    """The chunks of C, fused and rounded."""
    chunks = split_columns(acc, CONFIG.chunk_n)
    done = ()  # type: gl.tuple
    for index in gl.static_range(CONFIG.block_n // CONFIG.chunk_n):
        chunk = _finish_chunk(output, chunks[index], row, col + index * CONFIG.chunk_n, CONFIG)
        # An opaque move. Without it the compiler rounds at the last moment, and keeps twice the registers until then.
        done += (gl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [chunk], chunk.dtype, is_pure=False, pack=2),)
    return done


@gluon.jit
def store_all(
    output: Output, staging: gl.shared_memory_descriptor, acc: gl.tensor, at: gl.tuple, CONFIG: gl.constexpr
) -> None:
    chunks = split_columns(acc, CONFIG.chunk_n)
    for index in gl.static_range(CONFIG.block_n // CONFIG.chunk_n):
        chunk = _finish_chunk(output, chunks[index], at[1], at[2] + index * CONFIG.chunk_n, CONFIG)
        store_chunk(output, staging, chunk, at, index, CONFIG)


@gluon.jit
def store_chunk(
    output: Output, staging: gl.shared_memory_descriptor, chunk: gl.tensor, at: gl.tuple,
    INDEX: gl.constexpr, CONFIG: gl.constexpr,
) -> None:  # fmt: skip
    batch, row, col = at[0], at[1], at[2] + INDEX * CONFIG.chunk_n
    if CONFIG.store == "direct":
        _store_through_pointers(output, chunk, batch, row, col)
    else:
        block = staging.index(INDEX % CONFIG.store_buffers)
        if CONFIG.store == "tma":
            tma.store_wait(CONFIG.store_buffers - 1)
            as_matrix(block, False).store(chunk)
            fence_async_shared()
            tma.async_copy_shared_to_global(output.desc, [batch, row, col], block)
        else:
            # A warp's lanes hold scattered cells. The trip through shared memory lines them up along a row.
            as_matrix(block, False).store(chunk)
            LANES: gl.constexpr = min(CONFIG.chunk_n // CONFIG.store_width, 32)
            ROW_WISE: gl.constexpr = gl.BlockedLayout([1, CONFIG.store_width], [32 // LANES, LANES], [4, 1], [1, 0])
            _store_through_pointers(output, as_matrix(block, False).load(ROW_WISE), batch, row, col, CONFIG.store_width)


@gluon.jit
def store_partial(
    output: Output, acc: gl.tensor, slot: gl.tensor, row: gl.tensor, FIRST_ROW: gl.constexpr, CONFIG: gl.constexpr
) -> None:
    """`row` is the consumer's first in C, and FIRST_ROW the same in the program's tile."""
    ROWS: gl.constexpr = CONFIG.block_m * CONFIG.cluster_m
    COLS: gl.constexpr = CONFIG.block_n * CONFIG.cluster_n
    own_row, own_col = own_corner(CONFIG)
    corner = output.partial_ptr + (slot.to(gl.int64) * ROWS + own_row + FIRST_ROW) * COLS + own_col
    chunks = split_columns(acc, CONFIG.chunk_n)
    for index in gl.static_range(CONFIG.block_n // CONFIG.chunk_n):
        rows, cols = _indices(chunks[index])
        cells = rows[:, None] * COLS + index * CONFIG.chunk_n + cols[None, :]
        gl.store(corner + cells, chunks[index], mask=row + rows[:, None] < output.m)


@gluon.jit
def _finish_chunk(output: Output, chunk: gl.tensor, row: gl.tensor, col: gl.tensor, CONFIG: gl.constexpr) -> gl.tensor:
    LAYOUT: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, CONFIG.chunk_n, 16])
    chunk = gl.convert_layout(chunk, LAYOUT, assert_trivial=True)
    rows, cols = _indices(chunk)
    values = fuse(chunk, row + rows, col + cols, output.m, output.n, output.fusion, CONFIG.activation)
    return values.to(output.c[0].dtype.element_ty)


@gluon.jit
def _store_through_pointers(
    output: Output, values: gl.tensor, batch: gl.tensor, row: gl.tensor, col: gl.tensor, WIDTH: gl.constexpr = 1
) -> None:
    rows, cols = _indices(values)
    pointer, stride_batch, stride_row, stride_col = output.c
    # An opaque move. Without it the compiler works out every row's offset in advance, and runs out of registers.
    stride_row = gl.inline_asm_elementwise(
        "mov.b64 $0, $1;", "=l,l", [gl.to_tensor(stride_row).to(gl.int64)], gl.int64, is_pure=False, pack=1
    )
    # These are multiples of WIDTH already. Rounding them tells the compiler so.
    stride_row = stride_row // WIDTH * WIDTH
    corner = batch.to(gl.int64) * stride_batch + row * stride_row + col.to(gl.int64) * stride_col
    offsets = corner // WIDTH * WIDTH + rows[:, None] * stride_row + cols[None, :].to(gl.int64) * stride_col
    inside = (rows[:, None] < output.m - row) & (cols[None, :] < (output.n - col) // WIDTH * WIDTH)
    gl.store(pointer + offsets, values, mask=inside)


@gluon.jit
def _indices(tile: gl.tensor) -> gl.tuple:
    rows = gl.arange(0, tile.shape[0], gl.SliceLayout(1, tile.type.layout))
    return rows, gl.arange(0, tile.shape[1], gl.SliceLayout(0, tile.type.layout))


@gluon.jit
def split_columns(tile: gl.tensor, WIDTH: gl.constexpr) -> gl.tuple:
    """Renames registers, and moves nothing."""
    if tile.shape[1] == WIDTH:
        return (tile,)
    else:  # noqa: RET505  (Triton compiles what follows a return)
        left, right = tile.reshape([tile.shape[0], 2, tile.shape[1] // 2]).permute([0, 2, 1]).split()
        return split_columns(left, WIDTH) + split_columns(right, WIDTH)
