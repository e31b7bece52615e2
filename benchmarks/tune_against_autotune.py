"""Times `tune` and `triton.autotune` on the same candidates, each in a new process with an empty compiler cache.

    python -m benchmarks.tune_against_autotune [autotune] [tune] [judge]

`judge` needs `tune` before it. It races every candidate that fits, to see how far each pick is from the best.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from triton_mm.lab import sweep_file
from triton_mm.problem import Tile

CONFIG = Path(__file__).with_name("tunable_matmul.toml")
SPEC = sweep_file.load(CONFIG)
[PROBLEM] = SPEC.problems()
TILES = list(SPEC.tiles_of(SPEC.kernels[0]))


def run_cold(cache: Path, *words: str) -> dict[str, Any]:
    """Runs a tuner whose first line of output has its pick."""
    environment = {**os.environ, "TRITON_CACHE_DIR": str(cache), "TRITON_MM_TABLE": str(cache / "tuned.json")}
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-m", *words], env=environment)
    wall_s, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return {"wall_s": round(wall_s, 1), "cpu_s": round(cpu_s, 1), "pick": json.loads(printed.splitlines()[0])["tile"]}


def autotune() -> None:
    import torch
    import triton

    from benchmarks.tunable_matmul import launch, matmul_kernel

    def config(tile: Tile) -> triton.Config:
        blocks = {name: value for name, value in tile.items() if name.startswith("BLOCK")}
        return triton.Config(blocks, num_warps=tile["num_warps"], num_stages=tile["num_stages"])

    configs = list(map(config, TILES))
    kernel = triton.autotune(configs, key=["M", "N", "K"])(matmul_kernel)
    m, n, k = PROBLEM.shape
    launch(kernel, *(torch.randn(size, dtype=torch.bfloat16, device="cuda") for size in ((m, k), (k, n), (m, n))))
    print(json.dumps({"tile": TILES[configs.index(kernel.best_config)]}))


def judge(picks: dict[str, Tile]) -> dict[str, Any]:
    """The leaders of one race among all candidates race again, longer, with the picks."""
    from triton.runtime.errors import OutOfResources

    from benchmarks.tunable_matmul import matmul
    from triton_mm.checking.inputs import make_operands
    from triton_mm.device import current_device
    from triton_mm.lab.timing import Track

    track, entrants = Track(make_operands(PROBLEM, current_device())), {}
    for index, tile in enumerate(TILES):
        try:
            entrants[index] = track.enter(lambda each, tile=tile: matmul(each.a, each.b, each.out, **tile) or each.out)
        except OutOfResources:
            continue
    times = dict(zip(entrants, track.race(list(entrants.values()), seconds=1.5), strict=True))
    field = {*sorted(times, key=lambda index: times[index].time_us)[:6], *map(TILES.index, picks.values())}
    times = dict(zip(field, track.race([entrants[index] for index in field], seconds=1.5), strict=True))
    best = min(field, key=lambda index: times[index].time_us)
    behind = {name: round(times[best].speedup_over(times[TILES.index(pick)]) - 1, 4) for name, pick in picks.items()}
    return {"gpu": current_device().name, "fitting": len(entrants), "best": TILES[best], "slower_than_best": behind}


def main(steps: list[str]) -> None:
    picks = {}
    with tempfile.TemporaryDirectory() as folder:
        commands = {
            "autotune": ("benchmarks.tune_against_autotune", "--child"),
            "tune": ("invoke", "tune", "--config", str(CONFIG), "--json"),
        }
        for step in steps:
            if step == "judge":
                os.environ["TRITON_CACHE_DIR"] = str(Path(folder, "tune"))
                figures = judge(picks)
            else:
                figures = run_cold(Path(folder, step), *commands[step])
                picks[step] = figures["pick"]
            cores = len(os.sched_getaffinity(0))
            print(json.dumps({"step": step, "candidates": len(TILES), "cores": cores, **figures}), flush=True)


if __name__ == "__main__":
    autotune() if sys.argv[1:] == ["--child"] else main(sys.argv[1:] or ["autotune", "tune", "judge"])
