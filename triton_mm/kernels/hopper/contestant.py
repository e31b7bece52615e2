"""The Hopper kernel's tile parameters, its limits and its plan. Gluon is imported only to write a plan."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import triton.language as tl

from triton_mm.device import Device
from triton_mm.kernels import grouped
from triton_mm.kernels.dot_loop import operand_arguments
from triton_mm.kernels.fusion import fusion_arguments
from triton_mm.kernels.plan import Matrix, Plan, cdiv
from triton_mm.kernels.repack import aligned
from triton_mm.kernels.slices import Sharing, add_slices, partial_sums
from triton_mm.kernels.triton_kernel import Sizes, TritonKernel, shared_memory_refusal
from triton_mm.problem import FP8_DTYPES, HALF_DTYPES, ITEMSIZE, Problem, Tile

_BARRIER_BYTES = 1024  # and what else the compiler keeps in shared memory
_HALF_A_MULTIPROCESSOR = 113 << 10


@dataclasses.dataclass(frozen=True)
class Config:
    """All that the kernel knows at compile time."""

    block_m: int
    block_n: int
    block_k: int
    stages: int
    consumers: int
    alternate: bool
    strips: int  # how many consumers share a tile
    rows: int  # of the tile, for each of them
    a_transposed: bool
    b_transposed: bool
    asynchronous: bool
    in_turn: bool
    activation: str | None
    store: str  # "tma"; "staged": pointers, by way of shared memory; "direct": pointers, from the accumulator
    store_width: int  # elements in one staged store
    store_buffers: int
    chunk_n: int
    defer: bool

    def for_kernel(self) -> "Config":
        """Triton takes an attribute for a constant only if it is marked as one."""
        return Config(*map(tl.constexpr, dataclasses.astuple(self)))


def _rows(tile: Sizes) -> int:
    return tile["block_m"] // (1 if tile["alternate"] else tile["consumers"])


def _chunk_n(problem: Problem, tile: Sizes) -> int:
    return min(tile["block_n"], 128 // ITEMSIZE[problem.c_dtype])


def _ring_bytes(problem: Problem, tile: Sizes) -> int:
    stage = (tile["block_m"] + tile["block_n"]) * tile["block_k"] * ITEMSIZE[problem.dtype]
    return tile["num_stages"] * stage + _BARRIER_BYTES


def _staging_bytes(problem: Problem, tile: Sizes) -> int:
    """For one buffer of each consumer."""
    return 0 if tile["swap"] else tile["consumers"] * _rows(tile) * _chunk_n(problem, tile) * ITEMSIZE[problem.c_dtype]


def sharing_of(tiles: int, steps: int, splits: int, multiprocessors: int) -> Sharing:
    """Only the last, part-filled wave is shared."""
    shared = tiles % multiprocessors
    if splits == 0 and shared:
        return Sharing.stream_k(tiles - shared, shared, steps, multiprocessors)
    splits = min(splits, multiprocessors // max(shared, 1), steps)
    if splits > 1 and shared:
        return Sharing.split_k(tiles - shared, shared, steps, splits)
    return Sharing(tiles, 0, 1, 1)


class Hopper(TritonKernel):
    name = "triton.hopper"
    summary = "Gluon: a loading warp, asynchronous wgmma, overlapped stores, stream-K"
    dtypes = (*HALF_DTYPES, "float64", "int8", *FP8_DTYPES)
    batched_and_fused = True
    powers_of_two = ("block_n", "block_k")
    may_be_zero = ("alternate", "swap", "splits", "defer", "prefetch", "lead", "order", "group_n")

    def sources(self) -> Iterable[Path]:
        return {*super().sources(), *Path(__file__).parent.glob("*.py")}

    def default_tile(self, problem: Problem, device: Device) -> Tile:
        return {
            "block_m": 128,
            "block_n": 256,
            "block_k": 128 // ITEMSIZE[problem.dtype],
            "num_stages": 4,
            "consumers": 2,
            "alternate": 0,
            "swap": 0,
            "splits": 1,
            "group_m": 16,
            "defer": 1,
            "prefetch": 0,
            "tail": 1,
            "order": 0,
            "group_n": 0,
            "lead": 8,
            "programs": 132,
        }

    def tile_refusal(self, problem: Problem, tile: Sizes, device: Device) -> str | None:
        if device.backend == "cpu" or device.capability != 90:
            return "it needs an sm_90 GPU: Gluon has no interpreter, and only Hopper has wgmma."
        return shared_memory_refusal(_ring_bytes(problem, tile) + _staging_bytes(problem, tile), device)

    def write(self, plan: Plan, tile: Sizes) -> None:
        problem = plan.problem
        if problem.k == 0:  # a descriptor cannot be empty
            return grouped.KERNEL.write(plan, grouped.KERNEL.default_tile(problem, plan.device))
        if tile["swap"]:
            plan.swap()
        # wgmma transposes only 16-bit operands. Narrower ones must have K contiguous.
        narrow = ITEMSIZE[problem.dtype] == 1
        a, b = aligned(plan, plan.a, False if narrow else None), aligned(plan, plan.b, True if narrow else None)
        _, m, n = plan.c.shape
        tiles_m, tiles_n, steps = cdiv(m, tile["block_m"]), cdiv(n, tile["block_n"]), cdiv(problem.k, tile["block_k"])
        multiprocessors = tile["programs"]
        splits = 1 if tile["alternate"] else tile["splits"]
        sharing = sharing_of(problem.batch * tiles_m * tiles_n, steps, splits, multiprocessors)
        partial = partial_sums(plan, sharing, tile["block_m"], tile["block_n"])
        grid = tiles_m, tiles_n, -tile["group_n"] or tile["group_m"]
        tail = sharing.whole % multiprocessors if tile["tail"] > 1 and sharing.whole > multiprocessors else 0
        if tail:
            sharing = Sharing(sharing.whole - tail, 0, 1, 1)
        _launch(plan, tile, a, b, partial, grid, (0, 0, 0), sharing)
        if tail:
            cut_m, cut_n = {2: (0, 1), 3: (1, 0), 4: (1, 1), 5: (0, 2), 8: (1, 2)}[tile["tail"]]
            block_m, block_n = tile["block_m"] >> cut_m, tile["block_n"] >> cut_n
            block_k = tile["block_k"] * (2 if block_m + block_n <= 192 else 1)
            small = tile | {
                "block_m": block_m,
                "block_n": block_n,
                "block_k": block_k,
                "consumers": block_m // 64,
                "defer": 0,
                "num_stages": (200 << 10) // ((block_m + block_n) * block_k * ITEMSIZE[problem.dtype]),
                "prefetch": 0,
            }
            _launch(
                plan, small, a, b, partial, grid, (sharing.whole, cut_m, cut_n), Sharing(tail << cut_m + cut_n, 0, 1, 1)
            )
        return add_slices(plan, partial, sharing, grid[2])


def _launch(plan, tile, a, b, partial, grid, cuts, sharing):
    from triton_mm.kernels.hopper.pipeline import hopper_matmul

    _, m, n = plan.c.shape
    config = _config(plan, tile, a, b)
    small = tile["consumers"] == 1 and tile["block_m"] * tile["block_n"] <= 64 * 128
    plan.launch(
        hopper_matmul, max(min(sharing.whole, tile["programs"]), sharing.programs),
        _descriptor(a, config.rows, config.block_k), _descriptor(b, config.block_k, config.block_n),
        _descriptor(plan.c, config.rows, config.chunk_n) if config.store == "tma" else None,
        operand_arguments(plan.c), partial, fusion_arguments(plan), m, n, tile["prefetch"], tile["lead"],
        *grid, cdiv(plan.problem.k, tile["block_k"]), *cuts, *dataclasses.astuple(sharing), sharing.slices,
        CONFIG=config.for_kernel(), OVERLAP=True, num_warps=4, maxnreg=128 if small else None,
    )  # fmt: skip


def _config(plan: Plan, tile: Sizes, a: Matrix, b: Matrix) -> Config:
    problem, c = plan.problem, plan.c
    rows, chunk_n = _rows(tile), _chunk_n(problem, tile)
    chunks = tile["block_n"] // chunk_n
    if tile["swap"] or c.strides[2] != 1:
        store = "direct"
    else:
        store = "tma" if c.takes_tma_stores else "staged"
    widths = (width for width in (4, 2) if not any(size % width for size in (*c.strides[:2], c.shape[2])))
    ring = _ring_bytes(problem, tile)
    room = (_HALF_A_MULTIPROCESSOR if ring < _HALF_A_MULTIPROCESSOR else plan.device.shared_bytes) - ring
    fitting = max(room // max(_staging_bytes(problem, tile), 1), 1)
    promote = problem.dtype in (*FP8_DTYPES, "float64")
    return Config(
        block_m=tile["block_m"],
        block_n=tile["block_n"],
        block_k=tile["block_k"],
        stages=tile["num_stages"],
        consumers=tile["consumers"],
        alternate=bool(tile["alternate"]),
        strips=tile["block_m"] // rows,
        rows=rows,
        a_transposed=a.column_major,
        b_transposed=b.column_major,
        asynchronous=not promote,
        in_turn=bool(tile["order"]),
        activation=problem.activation,
        store=store,
        store_width=next(widths, 1) if store == "staged" and not c.misalignment else 1,
        store_buffers=min(1 << fitting.bit_length() - 1, chunks),
        chunk_n=chunk_n,
        defer=bool(tile["defer"])
        and store == "tma"
        and c.dtype.itemsize == 2
        and not promote
        and not (tile["consumers"] == 3 and rows * tile["block_n"] > 64 * 128)
        and problem.k >= chunks * tile["block_k"],
    )


def _descriptor(matrix: Matrix, rows: int, cols: int) -> Any:
    from triton.experimental.gluon.language import NVMMASharedLayout
    from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

    block = [1, cols, rows] if matrix.column_major else [1, rows, cols]
    row_bytes = block[2] * matrix.dtype.itemsize
    layout = NVMMASharedLayout(min(row_bytes, 128) if row_bytes >= 32 else 0, 8 * matrix.dtype.itemsize, rank=3)
    return TensorDescriptor(matrix, *matrix.stored.for_tma(), block, layout)


KERNEL = Hopper()
