"""What the Hopper kernel knows at compile time, worked out from a tile and the matrices."""

import dataclasses

import triton.language as tl

from triton_mm.kernels.plan import Matrix, Plan, cdiv, next_power_of_2
from triton_mm.kernels.triton_kernel import Sizes
from triton_mm.problem import HALF_DTYPES, ITEMSIZE, Problem

_BARRIER_BYTES = 1024  # and what else the compiler keeps in shared memory
_HALF_A_MULTIPROCESSOR = 113 << 10
_ROW_BYTES = 128  # the widest row of one TMA copy


@dataclasses.dataclass(frozen=True)
class Config:
    block_m: int
    block_n: int
    padded_n: int  # the next power of two
    block_k: int
    stages: int
    consumers: int
    alternate: bool
    strips: int  # how many consumers share a tile
    rows: int  # of the tile, for each of them
    cluster_m: int
    cluster_n: int
    paired: int  # 1 if a cluster has two programs
    a_transposed: bool
    b_transposed: bool
    b_copies: int | None  # of a step's, how many are needed where a row-major B is narrowed
    stage_bytes: int
    small: bool  # leaves room for the next kernel to start beside it, and registers for prefetching ahead
    asynchronous: bool  # whether the sum stays in the tensor cores from step to step
    activation: str | None
    store: str  # "tma"; "staged": pointers, by way of shared memory; "direct": pointers, from the accumulator
    store_width: int  # elements in one staged store
    store_buffers: int
    chunk_n: int
    late_stores: bool

    @classmethod
    def of(cls, plan: Plan, tile: Sizes, a: Matrix, b: Matrix) -> "Config":
        problem, c = plan.problem, plan.c
        block_m, block_n, block_k = tile["block_m"], tile["block_n"], tile["block_k"]
        padded_n, itemsize = next_power_of_2(block_n), ITEMSIZE[problem.dtype]
        b_copies = None if b.column_major or block_n == padded_n else cdiv(block_n * itemsize, _ROW_BYTES)
        loaded_n = block_n if b_copies is None else b_copies * _ROW_BYTES // itemsize

        store = "direct" if tile["swap"] or c.strides[2] != 1 else "tma" if c.takes_tma_stores else "staged"
        widths = [width for width in (4, 2) if not any(size % width for size in (*c.strides[:2], c.shape[2]))]
        chunks = block_n // _chunk_n(problem, tile)
        ring, staging = _ring_bytes(problem, tile), _staging_bytes(problem, tile)
        limit = _HALF_A_MULTIPROCESSOR if ring + staging <= _HALF_A_MULTIPROCESSOR else plan.device.shared_bytes
        asynchronous = problem.dtype in (*HALF_DTYPES, "float32", "int8")
        small = block_m * padded_n <= 64 * 128
        # Late stores need registers for one and a half tiles, which an activation or a third consumer would take.
        spare_registers = not problem.activation and (tile["consumers"] < 3 or block_n <= 128)
        return cls(
            block_m=block_m,
            block_n=block_n,
            padded_n=padded_n,
            block_k=block_k,
            stages=tile["num_stages"],
            consumers=tile["consumers"],
            alternate=bool(tile["alternate"]),
            strips=block_m // rows_of(tile),
            rows=rows_of(tile),
            cluster_m=tile["cluster_m"],
            cluster_n=tile["cluster_n"],
            paired=tile["cluster_m"] * tile["cluster_n"] - 1,
            a_transposed=a.column_major,
            b_transposed=b.column_major,
            b_copies=b_copies,
            stage_bytes=(block_m + loaded_n) * block_k * itemsize,
            small=small,
            asynchronous=asynchronous,
            activation=problem.activation,
            store=store,
            store_width=widths[0] if widths and store == "staged" and not c.misalignment else 1,
            store_buffers=max(n for n in range(1, chunks + 1) if chunks % n == 0 and ring + n * staging <= limit),
            chunk_n=_chunk_n(problem, tile),
            late_stores=(store, c.dtype.itemsize) == ("tma", 2)
            and asynchronous
            and spare_registers
            and not small
            and problem.k >= chunks * block_k,
        )

    def for_kernel(self) -> str:
        """A string, since Triton's hooks need JSON, with attributes that are marked as constants."""
        constants = _Text(self)
        vars(constants).update({name: tl.constexpr(value) for name, value in vars(self).items()})
        return constants


class _Text(str):
    """A string that can have attributes."""


def rows_of(tile: Sizes) -> int:
    """Of the tile, for one consumer."""
    return tile["block_m"] // (1 if tile["alternate"] else tile["consumers"])


def least_shared_bytes(problem: Problem, tile: Sizes) -> int:
    return _ring_bytes(problem, tile) + _staging_bytes(problem, tile)


def _chunk_n(problem: Problem, tile: Sizes) -> int:
    return min(tile["block_n"] & -tile["block_n"], _ROW_BYTES // ITEMSIZE[problem.c_dtype])


def _ring_bytes(problem: Problem, tile: Sizes) -> int:
    stage = (tile["block_m"] + next_power_of_2(tile["block_n"])) * tile["block_k"] * ITEMSIZE[problem.dtype]
    return tile["num_stages"] * stage + _BARRIER_BYTES


def _staging_bytes(problem: Problem, tile: Sizes) -> int:
    """For one buffer of each consumer."""
    if tile["swap"]:
        return 0
    return tile["consumers"] * rows_of(tile) * _chunk_n(problem, tile) * ITEMSIZE[problem.c_dtype]
