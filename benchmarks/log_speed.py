"""Times `invoke tiles --log` on a million lines, as a whole command: `python benchmarks/log_speed.py`."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path

LINES = 1 << 20
THREADS = 128
# programs, steps, the side of the tile, whether the lines are print_tile's
CASES = [(4, 64, 64, False), (1, 4096, 16, False), (512, 16, 2, False), (4, 64, 64, True)]


def log(programs: int, steps: int, side: int, tagged: bool) -> Iterator[str]:
    cells = side * side
    for pid, step, thread in product(range(programs), range(steps), range(max(cells, THREADS))):
        row, col = divmod(thread % cells, side)
        value = (pid * steps + step) * cells + thread % cells
        tail = f"tile<{side}x{side},int32> x: 0x{step << 36 | value:016x}" if tagged else f"x: {value / 8:f}"
        yield f"pid ({pid}, 0, 0) idx ({row}, {col}) {tail}\n"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "print.log")
        for case in CASES:
            with file.open("w") as out:
                out.writelines(log(*case))
            for flags in [], ["--json"]:
                start = time.perf_counter()
                child = subprocess.Popen(
                    [sys.executable, "-m", "invoke", "tiles", "--log", str(file), *flags], stdout=subprocess.DEVNULL
                )
                _, status, usage = os.wait4(child.pid, 0)
                assert status == 0
                print(
                    f"{LINES:,} {'tagged' if case[3] else 'plain'} lines, {case[0]} programs x {case[1]} steps of "
                    f"{case[2]}x{case[2]} {' '.join(flags):6}  {time.perf_counter() - start:4.1f} s wall, "
                    f"{usage.ru_utime + usage.ru_stime:4.1f} s CPU, {usage.ru_maxrss >> 10} MB"
                )


if __name__ == "__main__":
    main()
