"""A claimed product: operands, epilogue and result, checked for shape and brought to one form."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from triton_mm.errors import InputError
from triton_mm.problem import ACTIVATIONS, PRECISIONS, parse_choice

Index = tuple[int | slice | Tensor, ...]

_ACTIVATE: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
}


@dataclass(frozen=True)
class Product:
    """The claim that c = activation(scale_a · scale_b · a·b + bias).

    `a`, `b` and `c` have the same batch dimensions. The other tensors are expanded to the shape of `c`.
    """

    a: Tensor
    b: Tensor
    c: Tensor
    precision: str = "float32"
    bias: Tensor | None = None
    activation: str | None = None
    scale_a: Tensor | None = None
    scale_b: Tensor | None = None
    strict: bool = False  # whether the sum may be rounded to the dtype of C only once, and to nearest
    slack: Tensor | None = None  # error that is no fault of the kernel: the digits that a text file lacks

    @classmethod
    def of(
        cls,
        a: Any,
        b: Any,
        c: Any,
        precision: str = "float32",
        bias: Any = None,
        activation: str | None = None,
        scale_a: Any = None,
        scale_b: Any = None,
    ) -> "Product":
        """Takes tensors, arrays or nested lists, and broadcasts them as `torch.matmul` does."""
        given = {"a": a, "b": b, "c": c, "bias": bias, "scale_a": scale_a, "scale_b": scale_b}
        tensors = {name: as_tensor(name, x) for name, x in given.items() if x is not None or len(name) == 1}
        device = next((x.device for x in tensors.values() if x.is_cuda), torch.device("cpu"))
        a, b, c = _as_batches(*(tensors.pop(name).to(device) for name in "abc"))
        if "scale_a" in tensors and tensors["scale_a"].dim() == 1:
            tensors["scale_a"] = tensors["scale_a"][:, None]
        epilogue: dict[str, Any] = {name: _expand(name, x.to(device), c.shape) for name, x in tensors.items()}
        return cls(
            a,
            b,
            c,
            precision=parse_choice("precision", precision, PRECISIONS),
            activation=activation and parse_choice("activation", activation, ACTIVATIONS),
            **epilogue,
        )

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.a.shape[-2], self.b.shape[-1], self.a.shape[-1]

    @property
    def fused(self) -> bool:
        return any(part is not None for part in (self.bias, self.activation, self.scale_a, self.scale_b))

    def matrix(self, batch: tuple[int, ...]) -> "Product":
        """One product of the batch."""
        tensors: dict[str, Any] = {name: x[batch] for name, x in vars(self).items() if isinstance(x, Tensor)}
        return replace(self, **tensors)

    def scale(self, sums: Tensor, where: Index) -> Tensor:
        for factor in (self.scale_a, self.scale_b):
            if factor is not None:
                sums = sums * factor[where]
        return sums

    def add_bias(self, scaled: Tensor, where: Index) -> Tensor:
        return scaled if self.bias is None else scaled + self.bias[where]

    def activate(self, values: Tensor) -> Tensor:
        return _ACTIVATE[self.activation](values) if self.activation else values


def as_tensor(name: str, value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        try:
            value = _from_array(np.asarray(value))
        except (TypeError, ValueError):
            raise InputError(f"{name} must be a tensor or an array of numbers, not {type(value).__name__}.") from None
    if value.is_complex() or value.dtype == torch.bool or value.layout != torch.strided or value.is_meta:
        raise InputError(f"{name} must be a dense tensor of real numbers; its dtype is {value.dtype}.")
    tensor: Tensor = value.detach()
    return tensor


def _from_array(array: np.ndarray) -> Tensor:
    if array.dtype.name == "bfloat16":  # from ml_dtypes, which torch does not know
        return _from_array(array.view(np.int16)).view(torch.bfloat16)
    if not (array.flags.writeable and array.dtype.isnative) or any(stride < 0 for stride in array.strides):
        array = array.astype(array.dtype.newbyteorder("="))
    return torch.from_numpy(array)


def _as_batches(a: Tensor, b: Tensor, c: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    shapes = f"A is {_dims(a.shape)} and B is {_dims(b.shape)}"
    if a.dim() == 0 or b.dim() == 0:
        raise InputError(f"{shapes}, but a product needs matrices.")
    rows, cols = a.shape[-2:-1], b.shape[-1:] if b.dim() > 1 else ()
    a, b = a if a.dim() > 1 else a[None], b if b.dim() > 1 else b[:, None]
    if a.shape[-1] != b.shape[-2]:
        hint = " Is B saved transposed?" if a.shape[-1] == b.shape[-1] else ""
        raise InputError(f"{shapes}: A's {a.shape[-1]} columns do not match B's {b.shape[-2]} rows.{hint}")
    try:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise InputError(f"{shapes}: their batch dimensions do not match.") from None
    if c.shape != (expected := (*batch, *rows, *cols)):
        hint = " Is C saved transposed?" if c.shape == expected[::-1] else ""
        raise InputError(f"{shapes}, so C must be {_dims(expected)}, but it is {_dims(c.shape)}.{hint}")
    c = c.reshape(*batch, a.shape[-2], b.shape[-1])
    batch = batch or (1,)
    return a.expand(*batch, -1, -1), b.expand(*batch, -1, -1), c.expand(*batch, -1, -1)


def _expand(name: str, tensor: Tensor, shape: torch.Size) -> Tensor:
    try:
        return tensor.double().expand(shape)
    except RuntimeError:
        raise InputError(f"{name} is {_dims(tensor.shape)}, which does not fit a C of {_dims(shape[-2:])}.") from None


def _dims(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape)) or "a single number"
