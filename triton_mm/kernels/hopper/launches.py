"""The launches of one product on the Hopper kernel: copies to align it, the main launch, and the last wave."""

import dataclasses
import hashlib
from functools import partial
from pathlib import Path

from triton.experimental.gluon.language import NVMMASharedLayout
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from triton_mm.kernels.dot_loop import operand_arguments
from triton_mm.kernels.fusion import fusion_arguments
from triton_mm.kernels.hopper import ptx_edits
from triton_mm.kernels.hopper.config import Config
from triton_mm.kernels.hopper.division import Division, tail_tile
from triton_mm.kernels.hopper.pipeline import hopper_matmul
from triton_mm.kernels.plan import Call, Matrix, Plan, cdiv
from triton_mm.kernels.repack import aligned
from triton_mm.kernels.slices import Sharing, add_slices, partial_sums
from triton_mm.kernels.triton_kernel import Sizes

# Part of Triton's cache key, so that a change to the edits is not answered with an old binary.
_EDITS = hashlib.sha256(Path(ptx_edits.__file__).read_bytes()).hexdigest()[:16]


def write(plan: Plan, tile: Sizes) -> None:
    division = Division.of(plan.problem, tile, plan.device)
    if tile["swap"]:
        plan.swap()
    # wgmma transposes only 16-bit operands. The 8-bit and tf32 ones must have K contiguous.
    along_k = plan.a.dtype.itemsize in (1, 4)
    a, b = aligned(plan, plan.a, False if along_k else None), aligned(plan, plan.b, True if along_k else None)
    group = -cdiv(tile["group_n"], tile["cluster_n"]) or cdiv(tile["group_m"], tile["cluster_m"])
    partial_c = partial_sums(plan, division.sharing, division.rows, division.cols)

    def launch(tile: Sizes, clusters: int, sharing: Sharing, first: int) -> None:
        config = Config.of(plan, tile, a, b)
        cuts = (
            (division.rows // (config.block_m * config.cluster_m)).bit_length() - 1,
            (division.cols // (config.block_n * config.cluster_n)).bit_length() - 1,
        )
        arguments = (
            descriptor(a, config.rows, config.block_k), descriptor(b, config.block_k, config.padded_n),
            descriptor(plan.c, config.rows, config.chunk_n) if config.store == "tma" else None,
            operand_arguments(plan.c), partial_c, fusion_arguments(plan), *plan.c.shape[1:], tile["prefetch"],
            division.tiles_m, division.tiles_n, group, cdiv(plan.problem.k, config.block_k), first, *cuts,
            *dataclasses.astuple(sharing), sharing.slices,
        )  # fmt: skip
        keywords = {"CONFIG": config.for_kernel(), "EDITS": _EDITS, "OVERLAP": True, "num_warps": 4}
        if config.small and config.consumers == 1:
            keywords["maxnreg"] = 128
        plan.calls.append(
            Call(
                hopper_matmul, clusters << config.paired, arguments, keywords, cluster=1 + config.paired,
                edit_ptx=partial(ptx_edits.edit, config), box_rows={1: config.block_n} if b.column_major else {},
            )
        )  # fmt: skip

    launch(tile, division.clusters, division.sharing, 0)
    if division.tail_pieces:
        programs = min(division.tail_pieces, plan.device.multiprocessors)
        launch(tail_tile(plan.problem, tile), programs, Sharing.none(division.tail_pieces), division.sharing.whole)
    add_slices(plan, partial_c, division.sharing, group)


def descriptor(matrix: Matrix, rows: int, cols: int) -> TensorDescriptor:
    block = [1, cols, rows] if matrix.column_major else [1, rows, cols]
    row_bytes = block[2] * matrix.dtype.itemsize
    layout = NVMMASharedLayout(min(row_bytes, 128) if row_bytes >= 32 else 0, 8 * matrix.dtype.itemsize, rank=3)
    return TensorDescriptor(matrix, *matrix.stored.for_tma(), block, layout)
