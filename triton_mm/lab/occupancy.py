"""How many blocks of a kernel a multiprocessor holds at once, and how evenly a grid fills the card."""

import math
from dataclasses import dataclass

from triton_mm.device import Device

RESERVED_SHARED_BYTES = 1024  # that the driver takes for each block
_REGISTER_FILES = 4  # a multiprocessor has four, and a warp lives in one
_FILE_REGISTERS = 16384
_REGISTER_GRAIN = 256  # for a warp


@dataclass(frozen=True)
class Occupancy:
    blocks: int
    share: float  # of the warps that a multiprocessor can hold
    limit: str


def occupancy(device: Device, threads: int, registers: int, shared_bytes: int) -> Occupancy:
    data_centre = device.capability in (80, 90, 100, 103)
    most_warps = 64 if data_centre else 48
    warps = math.ceil(threads / 32)
    warp_registers = math.ceil(32 * max(registers, 1) / _REGISTER_GRAIN) * _REGISTER_GRAIN
    block_shared = math.ceil((shared_bytes + RESERVED_SHARED_BYTES) / 128) * 128
    limits = {
        "threads": most_warps // warps,
        "blocks": 32 if data_centre else 16 if device.capability < 89 else 24,
        "shared memory": (device.shared_bytes + RESERVED_SHARED_BYTES) // block_shared,
        "registers": _REGISTER_FILES * (_FILE_REGISTERS // warp_registers) // warps,
    }
    limit = min(limits, key=limits.__getitem__)
    return Occupancy(limits[limit], limits[limit] * warps / most_warps, limit)


def waves(work: int, slots: int) -> tuple[float, float]:
    """How many times `work` fills `slots`, and the share of the slots that idle in the last wave."""
    return work / slots, -work % slots / slots
