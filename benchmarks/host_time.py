"""Host time of a warm `triton_mm.matmul` call, beside `torch.matmul`'s, as JSON lines. Run it on a GPU."""

import statistics
import time
from collections.abc import Callable

import torch

import triton_mm
from triton_mm.device import current_device
from triton_mm.problem import Problem
from triton_mm.records import to_json
from triton_mm.runtime.choice import choose

CALLS = 200  # few enough that the launch queue never fills
SHAPES = [(512, 512, 512), (16, 4096, 4096), (2048, 2048, 2048), (64, 64, 16384), (1001, 1001, 1001)]


def host_us(multiply: Callable[..., torch.Tensor], pairs: list[tuple[torch.Tensor, torch.Tensor]]) -> float:
    torch.cuda.synchronize()
    kept = [None] * 3  # so that the result's address changes on every call too
    start = time.perf_counter()
    for call in range(CALLS):
        kept[call % 3] = multiply(*pairs[call % len(pairs)])  # type: ignore[call-overload]
    return (time.perf_counter() - start) / CALLS * 1e6


def main() -> None:
    device = current_device()
    for m, n, k in SHAPES:
        pairs = [(torch.randn(m, k).cuda().bfloat16(), torch.randn(k, n).cuda().bfloat16()) for _ in range(4)]
        triton_mm.assert_matmul(*pairs[0], triton_mm.matmul(*pairs[0]))
        rounds = [(host_us(triton_mm.matmul, pairs), host_us(torch.matmul, pairs)) for _ in range(9)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        problem = Problem(m, n, k, "bfloat16")
        choice = choose(problem, device)
        launches = len(choice.kernel.compile(problem, choice.tile, device))
        times = {"torch": round(theirs, 1), "auto": round(ours, 1)}
        print(to_json({"problem": problem, "gpu": device.name, "launches": launches, "host_us": times}))


if __name__ == "__main__":
    main()
