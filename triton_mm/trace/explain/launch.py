"""A launch that asks for too much shared memory fails without a word, and leaves C as it was."""

import ctypes

import torch
from msgspec import Struct

from triton_mm.device import Device
from triton_mm.errors import LaunchError
from triton_mm.trace.explain.source import Source, check_product, corner, grid_of

BLOCK = 16
BEFORE = -1.0  # what C holds before each launch
# With no GPU, a small output that is still past every card's limit.
DEFAULT_SHAPES = {"gpu": (4000, 4000, 4000), "cpu": (200, 200, 200)}


class _Report(ctypes.Structure):
    _fields_ = (
        ("limit", ctypes.c_int),
        ("raised_limit", ctypes.c_int),
        ("after_sync", ctypes.c_char * 64),
        ("after_launch", ctypes.c_char * 64),
    )


class Attempt(Struct, frozen=True):
    shared_bytes: int
    failed: bool
    error: str  # from cudaGetLastError
    sync_error: str  # from cudaDeviceSynchronize
    unchanged: int  # how many elements of C hold what they did before
    equal_to_k: int
    c: list[list[float]]  # its top left corner


class Launching(Struct, frozen=True):
    backend: str
    shape: tuple[int, int, int]
    grid: tuple[int, int]
    block: tuple[int, int]
    limit: int  # bytes of shared memory in a block
    raised_limit: int  # the most that cudaFuncSetAttribute can raise it to
    oversized: Attempt
    mended: Attempt


def explain_launch(shape: tuple[int, int, int] | None, device: Device) -> Launching:
    m, n, k = shape = shape or DEFAULT_SHAPES[device.backend]
    check_product(shape, device)
    grid = grid_of((m, n), (BLOCK, BLOCK))
    source, report = Source("launch.cu", device), _Report()
    a, b, c = (torch.ones(size, dtype=torch.float64, device=device.torch_name) for size in ((m, k), (k, n), (m, n)))

    def attempt(shared_bytes: int) -> Attempt:
        c.fill_(BEFORE)
        failed = False
        try:
            source.run(a, b, c, m, n, k, *grid, BLOCK, shared_bytes, ctypes.addressof(report))
        except LaunchError:  # our build checks every launch, even where the source does not
            failed = True
        errors = report.after_launch.decode(), report.after_sync.decode()
        return Attempt(shared_bytes, failed, *errors, int((c == BEFORE).sum()), int((c == k).sum()), corner(c))

    oversized, mended = attempt(c.nbytes), attempt(0)
    return Launching(device.backend, shape, grid, (BLOCK, BLOCK), report.limit, report.raised_limit, oversized, mended)
