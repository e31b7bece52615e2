"""`torch.ops.triton_mm.matmul`: the product as autograd, `torch.compile` and tensor subclasses see it."""

from typing import Any

import torch
from torch import Tensor

from triton_mm.errors import InputError
from triton_mm.runtime import arguments, products

_NAME = "triton_mm::matmul"

# Not torch.library.custom_op, which imports the compiler, for two seconds, on its first call.
torch.library.define(
    _NAME,
    "(Tensor a, Tensor b, Tensor? bias=None, Tensor? scale_a=None, Tensor? scale_b=None, ScalarType? out_dtype=None, "
    "str? activation=None, str precision='float32') -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag,),
)
product = torch.ops.triton_mm.matmul.default

_DEFAULTS = (None, None, None, None, None, "float32")


def _with_defaults(given: tuple[Any, ...]) -> tuple[Any, ...]:
    """torch leaves out the last arguments where they have their default values."""
    return given + _DEFAULTS[len(given) - 2 :]


@torch.library.impl(_NAME, ("cpu", "cuda"))
def _run(*given: Any) -> Tensor:
    return products.run(*_with_defaults(given))


@torch.library.register_fake(_NAME)
def _fake(*given: Any) -> Tensor:
    shape, dtype = arguments.check_product(*_with_defaults(given))
    result: Tensor = given[0].new_empty(shape, dtype=dtype)
    return result


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, bias, scale_a, _, _, ctx.activation, ctx.precision = inputs
    ctx.narrow = scale_a is not None or a.element_size() == 1
    ctx.save_for_backward(a, b, bias, output if ctx.activation == "relu" else None)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    if ctx.narrow:
        raise InputError("int8 and fp8 products have no gradient. Detach their operands, scales and bias.")
    a, b, bias, output = ctx.saved_tensors

    def multiply(left: Tensor, right: Tensor, bias: Tensor | None = None, dtype: torch.dtype | None = None) -> Tensor:
        result: Tensor = product(left, right, bias, None, None, dtype, None, ctx.precision)
        return result

    if ctx.activation == "relu":
        grad = torch.ops.aten.threshold_backward(grad, output, 0)
    elif ctx.activation:
        # Computing the activation's input again keeps the forward pass from writing it.
        grad = _through_activation(grad, multiply(a, b, bias, grad.dtype), ctx.activation)

    left, right = a.unsqueeze(0) if a.ndim == 1 else a, b.unsqueeze(-1) if b.ndim == 1 else b
    grad = grad.unsqueeze(-1) if b.ndim == 1 else grad
    grad = grad.unsqueeze(-2) if a.ndim == 1 else grad
    grad_a = grad_b = grad_bias = None
    if bias is not None and ctx.needs_input_grad[2]:
        grad_bias = grad.sum_to_size(bias.shape).to(bias.dtype)
    grad = grad.to(a.dtype)
    if ctx.needs_input_grad[0]:
        grad_a = multiply(grad, right.mT).sum_to_size(left.shape).view(a.shape)
    if ctx.needs_input_grad[1]:
        if right.ndim == 2:  # one deep product, not a batch and a sum
            left, grad = left.flatten(0, -2), grad.flatten(0, -2)
        grad_b = multiply(left.mT, grad).sum_to_size(right.shape).view(b.shape)
    return grad_a, grad_b, grad_bias, None, None, None, None, None


def _through_activation(grad: Tensor, x: Tensor, activation: str) -> Tensor:
    result: Tensor
    if activation != "silu":
        result = torch.ops.aten.gelu_backward(grad, x, approximate="tanh" if activation == "gelu_tanh" else "none")
    elif torch.is_grad_enabled():  # silu_backward has no gradient of its own
        result = grad * x.sigmoid() * (1 + x * (1 - x.sigmoid()))
    else:
        result = torch.ops.aten.silu_backward(grad, x)
    return result


torch.library.register_autograd(_NAME, _backward, setup_context=_remember)
