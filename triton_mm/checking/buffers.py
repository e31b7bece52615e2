"""Tensors that sit inside guard bands, so that stray reads and writes leave a trace."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from triton_mm.words import counted

_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# NaNs that no arithmetic makes, so that an element which still holds one was never stored. Unlikely integers, too.
_POISON = {1: 0x7F, 2: 0x7FDE, 4: 0x7FDEAD00, 8: 0x7FFDEAD0_00000000}
_NAN_IN_EVERY_FLOAT = -1  # all bits set
_ALIGNMENT = 512  # elements; keeps the allocator's alignment


def bits(tensor: Tensor) -> Tensor:
    """The same memory as integers, which compare equal even where they spell NaN."""
    return tensor.view(_BITS[tensor.itemsize])


def poison(tensor: Tensor) -> None:
    bits(tensor).fill_(_POISON[tensor.itemsize])


def is_poison(tensor: Tensor) -> Tensor:
    return bits(tensor) == _POISON[tensor.itemsize]


class Buffer:
    """A row-major tensor with `margin` spare elements on both sides, and `gap` spare elements after each row."""

    def __init__(
        self,
        shape: Sequence[int],
        dtype: torch.dtype,
        device: str | torch.device,
        margin: int,
        gap: int = 0,
        shift: int = 0,
    ) -> None:
        margin = -(-margin // _ALIGNMENT) * _ALIGNMENT
        *rows, self.width = shape
        self.pitch = self.width + gap
        self.start, size = margin + shift, math.prod(rows) * self.pitch
        self.memory = torch.empty(self.start + size + margin, dtype=dtype, device=device)
        body = self.memory[self.start : self.start + size].view(*rows, self.pitch)
        self.tensor = body[..., : self.width]
        bands = {
            "before": self.memory[: self.start],
            "between": body[..., self.width :],
            "after": self.memory[self.start + size :],
        }
        self._bands = {place: bits(band) for place, band in bands.items() if band.numel()}
        self._padding = 0

    def pad_with_nan(self) -> None:
        self._pad(_NAN_IN_EVERY_FLOAT)

    def pad_with_poison(self) -> None:
        self._pad(_POISON[self.memory.itemsize])

    def pad_with(self, value: int) -> None:
        self._pad(int(bits(torch.tensor([float(value)]).to(self.memory.dtype))))

    def _pad(self, pattern: int) -> None:
        self._padding = pattern
        for band in self._bands.values():
            band.fill_(pattern)

    def damage(self) -> str | None:
        """Where the guard bands were written to, in words."""
        places = []
        for place, band in self._bands.items():
            changed = band != self._padding
            if not (count := int(changed.count_nonzero())):
                continue
            spots = changed.flatten().nonzero()[:, 0]
            elements = counted(count, "element")
            if place == "between":
                places.append(f"{elements} in the gaps between its rows")
            elif place == "before":
                places.append(f"{elements} up to {len(band) - int(spots[0]):,} before its start")
            else:
                places.append(f"{elements} up to {int(spots[-1]) + 1:,} past its end")
        return "; ".join(places) or None
