"""Shows that a sweep's time and memory grow in line with its trials. It hides any GPU, so that the trials are cheap.

python -m benchmarks.sweep_scaling [TRIALS ...]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def sweep(folder: Path) -> tuple[float, float]:
    """Seconds, and the parent's peak memory in MB."""
    command = [sys.executable, "-m", "invoke", "sweep", "--config", folder / "sweep.toml", "--out", folder / "run"]
    began = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""}, **quiet)
    peak_kb = 0
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak_kb = int((status.partition("VmHWM:")[2] or str(peak_kb)).split()[0])
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"the sweep exited with {process.returncode}")
    return round(time.perf_counter() - began, 1), round(peak_kb / 1024, 1)


def main(counts: list[int]) -> None:
    for count in counts:
        shapes = [f"{1 + i % 32}x{1 + i // 32 % 32}x{1 + i // 1024}" for i in range(count)]
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "sweep.toml").write_text(f'kernels = ["torch"]\ndtypes = ["fp32"]\nshapes = {json.dumps(shapes)}')
            (seconds, megabytes), (again_s, again_mb) = sweep(folder), sweep(folder)
        figures = {"seconds": seconds, "parent_mb": megabytes, "resume_seconds": again_s, "resume_mb": again_mb}
        print(json.dumps({"trials": count, "cores": len(os.sched_getaffinity(0)), **figures}), flush=True)


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]] or [1000, 10_000])
