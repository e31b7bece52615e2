"""Is C the product of A and B, and if not, what went wrong?"""

from typing import Any

from torch import Tensor

from triton_mm.checking.compare import compare
from triton_mm.checking.diagnosis import diagnose, diagnose_within_bound
from triton_mm.checking.product import Product
from triton_mm.checking.verdict import Verdict
from triton_mm.errors import InputError
from triton_mm.operands import Operands
from triton_mm.problem import Problem


def verify(
    a: Any,
    b: Any,
    c: Any,
    *,
    tile: tuple[int, int] | None = None,
    precision: str = "float32",
    bias: Any = None,
    activation: str | None = None,
    scale_a: Any = None,
    scale_b: Any = None,
) -> Verdict:
    """Judges c = activation(scale_a · scale_b · a @ b + bias) against float64, and names the fault of a wrong c.

    The arguments are tensors or numpy arrays, batched or not, in the dtypes that the kernel saw: the dtypes decide how
    much rounding is allowed. `tile` is the kernel's (block_m, block_n), and is inferred if it is not given.
    """
    return judge_product(Product.of(a, b, c, precision, bias, activation, scale_a, scale_b), _checked_tile(tile))


def assert_matmul(a: Any, b: Any, c: Any, **options: Any) -> None:
    """As `verify`, but a wrong c raises an AssertionError that holds the verdict."""
    __tracebackhide__ = True
    if not (verdict := verify(a, b, c, **options)).ok:
        raise AssertionError(f"C is not the product of A and B.\n{verdict}")


def verify_operands(
    problem: Problem, operands: Operands, c: Tensor | None = None, tile: tuple[int, int] | None = None
) -> Verdict:
    """Judges `c`, or else `operands.out`."""
    product = Product.of(
        operands.a,
        operands.b,
        operands.out if c is None else c,
        problem.precision,
        operands.bias,
        problem.activation,
        operands.scale_a,
        operands.scale_b,
    )
    return judge_product(product, tile)


def judge_product(product: Product, tile: tuple[int, int] | None = None) -> Verdict:
    found = compare(product, tile)
    if found.wrong:
        return diagnose(product, found, tile)
    if (hidden := diagnose_within_bound(product, found, tile)) is not None:
        return hidden
    note = (
        f"the differences from float64, up to {found.largest_error:.3g}, are rounding, whatever a tight allclose "
        f"says. The worst uses {found.bound_used:.0%} of its bound."
    )
    evidence = note if found.largest_error else ""
    return Verdict(ok=True, elements=product.c.numel(), tile=tile, bound_used=found.bound_used, evidence=evidence)


def _checked_tile(tile: Any) -> tuple[int, int] | None:
    if tile is None:
        return None
    try:
        rows, cols = (side.__index__() for side in tile)
    except (AttributeError, TypeError, ValueError):
        rows = cols = 0
    if min(rows, cols) < 1:
        raise InputError(f"tile must be (block_m, block_n), two whole numbers of at least 1, not {tile!r}.")
    return rows, cols
