"""The tensors of one product."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from triton_mm.device import CPU, Device, gpu
from triton_mm.problem import Problem


@dataclass(slots=True)
class Operands:
    """`a`, `b` and `out` are all matrices, or all batches of matrices."""

    a: Tensor
    b: Tensor
    out: Tensor
    bias: Tensor | None = None  # (n,)
    scale_a: Tensor | None = None  # float32: one element, or (m, 1)
    scale_b: Tensor | None = None  # float32: one element, or (1, n)


def torch_dtype(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def device_of(tensor: Tensor) -> Device:
    return gpu(tensor.device.index) if tensor.is_cuda else CPU


def span_of(shape: Sequence[int], strides: Sequence[int]) -> int:
    """Elements from a tensor's first to its last, gaps included."""
    if 0 in shape:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def empty_operands(problem: Problem, device: str | torch.device) -> Operands:
    """Unfilled dense tensors in the problem's layout. On the "meta" device they take no memory."""
    m, n, k = problem.shape
    batch = () if problem.batch == 1 else (problem.batch,)

    def matrix(rows: int, cols: int, order: str, dtype: str) -> Tensor:
        stored = (rows, cols) if order == "n" else (cols, rows)
        tensor = torch.empty((*batch, *stored), dtype=torch_dtype(dtype), device=device)
        return tensor if order == "n" else tensor.mT

    operands = Operands(
        a=matrix(m, k, problem.layout[0], problem.dtype),
        b=matrix(k, n, problem.layout[1], problem.dtype),
        out=matrix(m, n, "n", problem.c_dtype),
    )
    if problem.bias:
        operands.bias = torch.empty(n, dtype=operands.out.dtype, device=device)
    if problem.scale:
        per_row = problem.scale == "row"
        operands.scale_a = torch.empty((m, 1) if per_row else (), dtype=torch.float32, device=device)
        operands.scale_b = torch.empty((1, n) if per_row else (), dtype=torch.float32, device=device)
    return operands
