"""`matmul` and `scaled_matmul`."""

import torch
from torch import Tensor
from torch.autograd import forward_ad

from triton_mm.errors import InputError
from triton_mm.runtime import arguments, operator, products

_PLAIN = (Tensor, torch.nn.Parameter)


def matmul(
    a: Tensor,
    b: Tensor,
    *,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    bias: Tensor | None = None,
    activation: str | None = None,
    precision: str = "float32",
) -> Tensor:
    """`activation(a @ b + bias)`, by the shape rules of `torch.matmul`, with Triton kernels.

    `activation` is "relu", "gelu", "gelu_tanh" or "silu". float32 operands are multiplied at full accuracy unless
    `precision` is "tf32". int8 operands give an exact int32 result. CPU tensors run in Triton's interpreter, slowly.
    """
    if out is None:
        if torch._C._is_any_autocast_enabled():
            a, b, bias = _autocast(a), _autocast(b), None if bias is None else _autocast(bias)
        multiply = operator.product if _needs_dispatch(a, b, bias) else products.run
        return multiply(a, b, bias, None, None, out_dtype, activation, precision)

    dispatch = _needs_dispatch(a, b, bias, out)
    if (
        dispatch
        and torch.is_grad_enabled()
        and any(each is not None and each.requires_grad for each in (a, b, bias, out))
    ):
        raise InputError("out= records no gradient, and an argument requires one. Drop out=, or use torch.no_grad().")
    if dispatch:
        result = operator.product(a, b, bias, None, None, out_dtype, activation, precision)
        arguments.check_out(out, tuple(result.shape), result.dtype, result.device)
        return out.copy_(result)
    products.run(a, b, bias, None, None, out_dtype, activation, precision, out)
    torch.autograd.graph.increment_version(out)
    return out


def scaled_matmul(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor | float,
    scale_b: Tensor | float,
    *,
    out_dtype: torch.dtype = torch.bfloat16,
    bias: Tensor | None = None,
) -> Tensor:
    """`(a @ b) * scale_a * scale_b + bias` for fp8 or int8 operands.

    A scale is a number or a float32 tensor: one element, or one for each row of `a` (M×1) or column of `b` (1×N).
    """
    scale_a, scale_b = _as_scale(scale_a, a), _as_scale(scale_b, a)
    multiply = operator.product if _needs_dispatch(a, b, bias, scale_a, scale_b) else products.run
    return multiply(a, b, bias, scale_a, scale_b, out_dtype, None, "float32")


def _needs_dispatch(*tensors: Tensor | None) -> bool:
    """Whether anything in torch wants to see this call. Where nothing does, skipping the operator halves its cost."""
    if torch.compiler.is_compiling():
        return True
    if forward_ad._current_level >= 0 and any(
        each is not None and forward_ad.unpack_dual(each)[1] is not None for each in tensors
    ):
        raise InputError("triton_mm has no forward-mode derivative. Use backward(), or torch.matmul.")
    dispatch = bool(torch._C._len_torch_dispatch_stack()) or torch._C._are_functorch_transforms_active()
    for position, tensor in enumerate(tensors):
        if type(tensor) in _PLAIN:
            assert tensor is not None
            if (tensor.requires_grad and torch.is_grad_enabled()) or tensor.is_meta or tensor.is_neg():
                dispatch = True
        elif isinstance(tensor, Tensor):
            dispatch = True
        elif tensor is not None or position < 2:
            raise InputError(f"expected a torch tensor, not {type(tensor).__name__}. Convert it with torch.as_tensor.")
    return dispatch or torch._C._is_tracing()


def _autocast(tensor: Tensor) -> Tensor:
    eligible = isinstance(tensor, Tensor) and tensor.dtype in (torch.float32, torch.float16, torch.bfloat16)
    if eligible and tensor.device.type in ("cpu", "cuda") and torch.is_autocast_enabled(tensor.device.type):
        return tensor.to(torch.get_autocast_dtype(tensor.device.type))
    return tensor


def _as_scale(scale: Tensor | float, a: Tensor) -> Tensor:
    if isinstance(scale, Tensor):
        return scale
    if not isinstance(scale, int | float):
        raise InputError(f"a scale is a number or a float32 tensor, not {type(scale).__name__}.")
    return torch.full((), scale, dtype=torch.float32, device=getattr(a, "device", None))
