"""Seeded operands for a problem, laid out inside guard bands."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from triton_mm.checking.buffers import Buffer, poison
from triton_mm.checking.suite import VALUES
from triton_mm.device import Device
from triton_mm.errors import Unsupported
from triton_mm.operands import Operands, torch_dtype
from triton_mm.problem import Problem, parse_choice

_ROW_GAP = 8  # elements after each row of a sliced view
_WIDEST_TILE = 256
_LARGEST_MARGIN = 1 << 22
_FINITE_PADDING = 3
_COPIES = 2  # of the matrices: a run keeps what they held before it


@dataclass
class GuardedOperands:
    operands: Operands
    buffers: dict[str, Buffer]  # "A", "B" and "C"
    margin: int

    def reset(self, finite: str = "") -> None:
        """Poisons C and its guard bands. Surrounds A and B with NaN, or with a number if `finite` names them."""
        poison(self.operands.out)
        self.buffers["C"].pad_with_poison()
        for name in "AB":
            if name in finite:
                self.buffers[name].pad_with(_FINITE_PADDING)
            else:
                self.buffers[name].pad_with_nan()


def make_operands(problem: Problem, device: Device, seed: int = 0) -> Operands:
    """Filled operands in the problem's layout and view, and a poisoned output."""
    return guarded_operands(problem, device, seed, margin=1).operands


def require_memory(problem: Problem, device: Device) -> None:
    """Refuses at once what would otherwise fill the host's memory until something is killed."""
    needed = _COPIES * problem.bytes
    total = torch.cuda.get_device_properties(device.index).total_memory if device.backend == "gpu" else _host_memory()
    if needed > total:
        raise Unsupported(
            f"checking this shape takes {needed / 2**30:,.1f} GiB, and the {device.name} has {total / 2**30:,.1f} GiB."
        )


def _host_memory() -> int:
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):  # a container may have less
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def guard_margin(problem: Problem) -> int:
    """Spare elements enough to catch an unmasked tile, or rows walked with any of the problem's sizes as pitch."""
    longest = max(problem.shape)
    return min((longest + _WIDEST_TILE) * (longest + _ROW_GAP), _LARGEST_MARGIN)


def guarded_operands(problem: Problem, device: Device, seed: int, margin: int) -> GuardedOperands:
    m, n, k = problem.shape
    batch = () if problem.batch == 1 else (problem.batch,)
    gap, shift = _ROW_GAP * (problem.view == "sliced"), int(problem.view == "offset")
    buffers = {}

    def matrix(name: str, rows: int, cols: int, order: str, dtype: str) -> Tensor:
        stored = (rows, cols) if order == "n" else (cols, rows)
        buffers[name] = Buffer((*batch, *stored), torch_dtype(dtype), device.torch_name, margin, gap, shift)
        return buffers[name].tensor if order == "n" else buffers[name].tensor.mT

    operands = Operands(
        a=matrix("A", m, k, problem.layout[0], problem.dtype),
        b=matrix("B", k, n, problem.layout[1], problem.dtype),
        out=matrix("C", m, n, "n", problem.c_dtype),
    )
    generator = torch.Generator(device.torch_name).manual_seed(seed)
    _fill(operands.a, operands.b.mT, parse_choice("values", problem.values, VALUES), generator)
    _add_epilogue(operands, problem, generator)
    guarded = GuardedOperands(operands, buffers, margin)
    guarded.reset()
    return guarded


def _fill(a: Tensor, b_transposed: Tensor, values: str, generator: torch.Generator) -> None:
    """Both arguments have K as their last dimension."""
    for matrix in a, b_transposed:
        draft = torch.empty(matrix.shape, dtype=_draft_dtype(matrix.dtype), device=matrix.device)
        if values == "ones":
            draft.fill_(1)
        elif matrix.dtype == torch.int8:
            draft.random_({"normal": -128, "positive": 0, "large": 120}[values], 128, generator=generator)
        elif values == "positive":
            draft.uniform_(generator=generator)
        else:
            draft.normal_(generator=generator)
            if values == "large":
                _make_cancelling(draft, matrix is a, torch.finfo(matrix.dtype).max, generator)
        matrix.copy_(draft)


def _draft_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype in (torch.int8, torch.float64) else torch.float32


def _make_cancelling(matrix: Tensor, negate: bool, limit: float, generator: torch.Generator) -> None:
    """The first half of K sums to about twice float16's largest value, and the second takes most of it back."""
    half = matrix.shape[-1] // 2
    if not half:
        return
    size = min(math.sqrt(2 * torch.finfo(torch.float16).max / half) / 0.75, limit)
    rising, falling = matrix[..., :half], matrix[..., half : 2 * half]
    rising.uniform_(size / 2, size, generator=generator)
    falling.copy_(rising)
    if negate:
        falling *= torch.empty_like(falling).uniform_(-1, -0.9, generator=generator)


def _add_epilogue(operands: Operands, problem: Problem, generator: torch.Generator) -> None:
    m, n, k = problem.shape
    device = operands.a.device
    if problem.bias:
        # As large as the sums, or a forgotten bias would hide in their rounding.
        size = math.sqrt(max(k, 1)) * (1000 if problem.exact else 0.5)
        operands.bias = (torch.randn(n, generator=generator, device=device) * size).to(operands.out.dtype)
    if problem.scale:
        size = 1 / 64 if problem.dtype == "int8" else 1
        shapes = ((m, 1), (1, n)) if problem.scale == "row" else ((), ())
        operands.scale_a, operands.scale_b = (
            (torch.rand(shape, generator=generator, device=device) + 0.5) * size for shape in shapes
        )
