"""The time and memory that `verify` takes, for a right C and for wrong ones, against the float64 product.

python -m benchmarks.verify_cost [MxNxK ...]
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from triton_mm import verify
from triton_mm.device import current_device
from triton_mm.problem import parse_shape


def results(a: Tensor, b: Tensor) -> dict[str, Callable[[], Tensor]]:
    def misplaced() -> Tensor:
        return (a @ b).roll(128, 0)

    def unknown() -> Tensor:  # the dearest case: every hypothesis is tried
        return torch.empty_like(a @ b).normal_(0, a.shape[1] ** 0.5)

    def missing() -> Tensor:
        return a[:, :-32] @ b[:-32]

    return {"right": lambda: a @ b, "missing-k": missing, "misplaced-tiles": misplaced, "unknown": unknown}


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    times = []
    for _ in range(repeats):
        wait()
        began = time.perf_counter()
        work()
        wait()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def main() -> None:
    device = current_device()
    on_gpu = device.backend == "gpu"
    shapes = ["2048x2048x2048", "4096x4096x4096", "8192x8192x8192", "8192x50257x768"] if on_gpu else ["1024x1024x1024"]
    dtype = torch.bfloat16 if on_gpu else torch.float32
    print(f"{device.name}, {dtype}")
    for shape in sys.argv[1:] or shapes:
        m, n, k = parse_shape(shape)
        a, b = (torch.randn(size, dtype=dtype, device=device.torch_name) for size in ((m, k), (k, n)))
        product = seconds(partial(torch.matmul, a.double(), b.double()))
        print(f"{shape}: the float64 product takes {product * 1e3:.1f} ms")
        for name, make in results(a, b).items():
            c = make()
            if on_gpu:
                torch.cuda.reset_peak_memory_stats()
            held = torch.cuda.memory_allocated() if on_gpu else 0
            fault = verify(a, b, c).fault or "right"
            memory = f", {(torch.cuda.max_memory_allocated() - held) / 1e6:,.0f} MB" if on_gpu else ""
            took = seconds(partial(verify, a, b, c))
            print(
                f"  {name:16} {took * 1e3:7.1f} ms, {took / product:5.1f} products{memory}; judged {fault}", flush=True
            )


if __name__ == "__main__":
    main()
