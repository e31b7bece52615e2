"""Times `report` on a made-up run of 10,000 results that fills every kind of plot. It needs no GPU.

python benchmarks/report_speed.py
"""

import itertools
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from triton_mm.lab.runs import INFO_FILE, RESULTS_FILE, RunInfo
from triton_mm.records import Result, to_json


def made_up_results() -> list[Result]:
    draw = random.Random(0)
    kernels = [f"kernel{number}.py" for number in range(5)]
    sides = (16, 32, 64, 128, 256)
    axes = kernels, range(512, 5121, 512), ("float16", "bfloat16"), ("nn", "nt"), sides, sides, (4, 8)
    results = []
    for kernel, size, dtype, layout, block_m, block_n, num_warps in itertools.product(*axes):
        tflops = draw.uniform(50, 700)
        timed = {"time_us": 2e-6 * size**3 / tflops, "spread": 0.02, "tflops": tflops, "speedup": tflops / 700}
        wrong = {"status": "wrong", "fault": "missing-k", "message": "wrong: 12 of 4,096 elements", "bound_used": 40.0}
        outcome = wrong if draw.random() < 0.05 else {"status": "ok", "bound_used": draw.random(), **timed}
        tile = {"block_m": block_m, "block_n": block_n, "num_warps": num_warps}
        problem = {"shape": (size,) * 3, "dtype": dtype, "layout": layout}
        results.append(Result(kernel=kernel, tile=tile, backend="gpu", **problem, **outcome))
    return results


if __name__ == "__main__":
    results = made_up_results()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, INFO_FILE).write_text(to_json(RunInfo(backend="gpu", gpu="a made-up GPU", planned=len(results))))
        Path(folder, RESULTS_FILE).write_text("".join(to_json(result) + "\n" for result in results))
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "invoke", "report", "--run", folder], check=True)
        seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
        megabytes = Path(folder, "report.html").stat().st_size / 1e6
    cpu = usage.ru_utime + usage.ru_stime
    print(f"{len(results):,} results: {seconds:.1f} s, of which {cpu:.1f} s on a core; the page is {megabytes:.1f} MB")
