"""Checks the arguments of `matmul`, by `torch.matmul`'s rules, and works out the result's shape and dtype."""

import numpy as np
import torch
from torch import Tensor

from triton_mm.errors import InputError
from triton_mm.operands import dtype_name, torch_dtype
from triton_mm.problem import FLOAT_DTYPES, FP8_DTYPES, Problem

_LARGEST_SIDE = 2**31 - 1024  # the kernels count rows and columns in 32 bits, up to the end of the last tile


def result_shape(a: Tensor, b: Tensor) -> tuple[int, ...]:
    if a.ndim == 0 or b.ndim == 0:
        raise InputError("both operands need at least one dimension.")
    depth = b.shape[0] if b.ndim == 1 else b.shape[-2]
    if a.shape[-1] != depth:
        raise InputError(
            f"cannot multiply {_shape(a)} by {_shape(b)}: A has {a.shape[-1]} columns, and B has {depth} rows."
        )
    batch = []
    for axis in range(-max(a.ndim, b.ndim), -2):
        left, right = (each.shape[axis] if each.ndim >= -axis else 1 for each in (a, b))
        if left != right and left != 1 and right != 1:
            raise InputError(f"cannot multiply {_shape(a)} by {_shape(b)}: their batches do not broadcast.")
        batch.append(right if left == 1 else left)
    return (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))


def check_product(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None,
    scale_a: Tensor | None,
    scale_b: Tensor | None,
    out_dtype: torch.dtype | None,
    activation: str | None,
    precision: str,
) -> tuple[tuple[int, ...], torch.dtype]:
    """The result's shape and dtype. It reads no data, so it serves for fake tensors too."""
    for name, tensor in (("b", b), ("bias", bias), ("scale_a", scale_a), ("scale_b", scale_b)):
        if tensor is not None and tensor.device != a.device:
            raise InputError(f"a is on {a.device}, but {name} is on {tensor.device}. Move them to one device.")
    if a.dtype != b.dtype and not {dtype_name(a.dtype), dtype_name(b.dtype)} <= set(FP8_DTYPES):
        raise InputError(f"a is {dtype_name(a.dtype)}, but b is {dtype_name(b.dtype)}. Convert one of them.")
    shape = result_shape(a, b)
    m, n = a.shape[-2] if a.ndim > 1 else 1, b.shape[-1] if b.ndim > 1 else 1
    # The sizes may be symbolic. The rules about dtypes and names do not need them.
    problem = Problem(
        1, 1, 1, dtype_name(a.dtype), precision=precision, out_dtype=dtype_name(out_dtype) if out_dtype else None,
        activation=activation, scale=None if scale_a is None else "row",
    )  # fmt: skip
    if bias is not None:
        if bias.ndim != 1 or bias.shape[0] != n:
            raise InputError(f"bias must be a vector of {n} elements, one for each column, not {_shape(bias)}.")
        if dtype_name(bias.dtype) not in (("int32",) if problem.exact else FLOAT_DTYPES):
            raise InputError(f"a {dtype_name(bias.dtype)} bias cannot be added to a {problem.c_dtype} result.")
    for name, scale, per_row in (("scale_a", scale_a, (m, 1)), ("scale_b", scale_b, (1, n))):
        if scale is None:
            continue
        if scale.dtype != torch.float32:
            raise InputError(f"{name} must be float32, not {dtype_name(scale.dtype)}.")
        if scale.numel() != 1 and tuple(scale.shape) not in (per_row, (per_row[0] * per_row[1],)):
            raise InputError(f"{name} must have one element or the shape {per_row}, not {tuple(scale.shape)}.")
    return shape, torch_dtype(problem.c_dtype)


def check_runnable(a: Tensor, b: Tensor) -> None:
    if a.device.type not in ("cuda", "cpu"):
        raise InputError(f"the operands are on {a.device}. Move them to an NVIDIA GPU or to the CPU.")
    if max(*a.shape[-2:], *b.shape[-2:]) > _LARGEST_SIDE:
        raise InputError(f"M, N and K can be at most {_LARGEST_SIDE:,}. Multiply {_shape(a)} by {_shape(b)} in parts.")


def check_out(out: Tensor, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> None:
    if (tuple(out.shape), out.dtype, out.device) != (shape, dtype, device):
        raise InputError(
            f"out must be {dtype_name(dtype)} of shape {shape} on {device}, "
            f"not {dtype_name(out.dtype)} of shape {tuple(out.shape)} on {out.device}."
        )


def check_distinct_elements(out: Tensor) -> None:
    reach = 0
    for stride, size in sorted(zip(out.stride(), out.shape, strict=True)):
        if size > 1 and stride <= reach and out.numel():
            raise InputError(f"several elements of out, with strides {out.stride()}, share memory. Pass a clone.")
        reach += (size - 1) * stride


def check_apart(out: Tensor, name: str, operand: Tensor) -> None:
    """Exact, so that `out` and an operand can be different columns of one buffer."""
    if np.shares_memory(_footprint(out), _footprint(operand)):
        raise InputError(f"out overlaps {name}, which would be overwritten while it is read. Pass another tensor.")


def _footprint(tensor: Tensor) -> np.ndarray:
    """An array over the tensor's addresses. It is never read, so they may be a GPU's."""
    size = tensor.element_size()

    class Addresses:
        __array_interface__ = {  # noqa: RUF012
            "version": 3,
            "data": (tensor.data_ptr(), True),
            "typestr": f"|V{size}",
            "shape": tuple(tensor.shape),
            "strides": tuple(stride * size for stride in tensor.stride()),
        }

    return np.asarray(Addresses()) if tensor.numel() else np.empty(0)


def _shape(tensor: Tensor) -> str:
    return "×".join(map(str, tensor.shape)) or "a scalar"
