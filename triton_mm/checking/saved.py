"""Judges a product from saved files, allowing for the digits that a text file has lost."""

from dataclasses import replace

import msgspec
import torch
from torch import Tensor

from triton_mm.checking.matrix_files import load_matrix
from triton_mm.checking.matrix_text import PrintedMatrix
from triton_mm.checking.product import Product
from triton_mm.checking.verdict import Verdict
from triton_mm.checking.verify import judge_product
from triton_mm.operands import dtype_name, torch_dtype

_SIGMAS = 3.5  # of an error's largest size, whose own spread is 1/√3 of that: six standard deviations


def verify_files(
    a_file: str,
    b_file: str,
    c_file: str,
    *,
    tile: tuple[int, int] | None = None,
    dtype: str | None = None,
    out_dtype: str | None = None,
    precision: str = "float32",
    bias_file: str | None = None,
    activation: str | None = None,
) -> Verdict:
    """`dtype` is the one that the kernel saw, where the files do not say or say otherwise."""
    loaded = [load_matrix(place, role) for place, role in zip((a_file, b_file, c_file), "abc", strict=True)]
    whole = all(isinstance(matrix, PrintedMatrix) and _is_whole(matrix) for matrix in loaded[:2])
    out_dtype = out_dtype or {"int8": "int32"}.get(dtype or "", dtype if dtype and "float8" not in dtype else None)
    (a, a_doubt), (b, b_doubt) = (_typed(matrix, dtype, exact_if_whole=True) for matrix in loaded[:2])
    c, c_doubt = _typed(loaded[2], out_dtype, exact_if_whole=whole, is_result=True)
    bias, bias_doubt = _typed(load_matrix(bias_file, "bias"), None, exact_if_whole=True) if bias_file else (None, None)
    product = Product.of(a, b, c, precision, None if bias is None else bias.flatten(), activation)
    if all(doubt is None for doubt in (a_doubt, b_doubt, c_doubt, bias_doubt)):
        return judge_product(product, tile)

    slack = _slack(product, a_doubt, b_doubt)
    if c_doubt is not None:
        slack += c_doubt
    if bias_doubt is not None:
        slack += bias_doubt.flatten()
    verdict = judge_product(replace(product, slack=slack), tile)
    typical = float(slack.median()) if slack.numel() else 0.0
    note = f"Read as {dtype_name(a.dtype)}; the printed digits leave about ±{typical:.1g} open in each element."
    return msgspec.structs.replace(verdict, evidence=f"{verdict.evidence}\n{note}".strip())


def _typed(
    matrix: Tensor | PrintedMatrix, dtype: str | None, exact_if_whole: bool, is_result: bool = False
) -> tuple[Tensor, Tensor | None]:
    """The matrix in its dtype and, for text, how far each element may be from the true one."""
    if isinstance(matrix, Tensor):
        converted = matrix.to(torch_dtype(dtype)) if dtype else matrix
        # Rounding C would hide the very errors that we look for.
        lossless = converted.double().nan_to_num().equal(matrix.double().nan_to_num())
        return matrix if is_result and not lossless else converted, None
    values, doubt = torch.from_numpy(matrix.values), torch.from_numpy(matrix.uncertainty)
    if exact_if_whole and _is_whole(matrix):
        doubt = doubt.where(doubt > 0.5, 0)  # 1.23457e+06 is whole, and still not exact
    named = dtype or matrix.dtype
    converted = values.to(torch_dtype(named) if named else _likeliest_dtype(values, doubt))
    return converted, doubt + (converted.double() - values).abs().nan_to_num(0, 0)


def _is_whole(matrix: PrintedMatrix) -> bool:
    values = torch.from_numpy(matrix.values).nan_to_num(0, 0, 0)
    return values.equal(values.round())


def _likeliest_dtype(values: Tensor, doubt: Tensor) -> torch.dtype:
    """A half type if every value is one of its numbers, to more digits than luck would give."""
    finite = values.isfinite()
    values, doubt = values[finite], doubt[finite]
    for dtype in torch.bfloat16, torch.float16:
        spacing = values.abs() * torch.finfo(dtype).eps / 2
        telling = (spacing > 4 * doubt) & (doubt > 0)
        if len(values[telling].unique()) >= 12 and ((values.to(dtype) - values).abs() <= 1.01 * doubt).all():
            return dtype
    return torch.float32 if values.float().isfinite().all() else torch.float64


def _slack(product: Product, a_doubt: Tensor | None, b_doubt: Tensor | None) -> Tensor:
    """The most that the operands' lost digits can change an element; or, for deep K, all that is at all likely."""
    a, b = (matrix.double().abs().nan_to_num(0, 0) for matrix in (product.a, product.b))
    da, db = (torch.zeros_like(x) if doubt is None else doubt.expand_as(x) for x, doubt in ((a, a_doubt), (b, b_doubt)))
    worst = da @ (b + db) + a @ db
    likely = _SIGMAS * (da.square() @ (b + db).square() + a.square() @ db.square()).sqrt()
    # Equal values lose equal digits, and those errors do not cancel.
    varied = all(len(x.unique()) >= min(32, x.numel() // 2) or not doubt.any() for x, doubt in ((a, da), (b, db)))
    return torch.minimum(worst, likely) if varied else worst
