"""Prints one of the captures in this folder: `python record.py NAME | gzip -9n > gpu-NAME.log.gz`.

The gpu-* files come from an H100 with Triton 3.6. With TRITON_INTERPRET=1 it gives the interpreter-* files.
gpu-2x2-blocks and gpu-k-loop come from smaller kernels of the same kind, and *-tagged needs TRITON_MM_TRACE=all.
"""

import sys

import torch
import triton
import triton.language as tl

from triton_mm import print_tile


@triton.jit
def loop(x_ptr, steps, ROWS: tl.constexpr, COLS: tl.constexpr, TAGGED: tl.constexpr):
    """Program p prints x[p, 0], x[p, 1] and so on. No barrier holds its warps together."""
    offsets = tl.arange(0, ROWS)[:, None] * COLS + tl.arange(0, COLS)[None, :]
    for step in range(steps):
        x = tl.load(x_ptr + (tl.program_id(0) * steps + step) * ROWS * COLS + offsets)
        if TAGGED:
            print_tile("x", x, step)
        else:
            tl.device_print("x", x)


@triton.jit
def mixed():
    pid = tl.program_id(0)
    vector = tl.arange(0, 4) + 10 * pid
    tl.device_print("just words")
    tl.device_print("a vector: with spaces", vector)
    tl.device_print("pair", vector, -vector)
    tl.device_print("odd floats", (vector - 10 * pid - 1.0) / tl.where(vector % 10 < 3, 0.0, 8.0))
    tl.device_print("cube", tl.arange(0, 8).reshape(2, 2, 2))
    tl.device_print("in hex", vector + 250, hex=True)
    for k in range(3):
        tl.device_print("k", k + pid)


def loop_values(programs, steps, rows, cols, modulus):
    """With a small modulus, a cell holds the same value in several steps."""
    counting = torch.arange(programs * steps * rows * cols)
    return (counting * counting // 7 % modulus if modulus else counting).view(programs, steps, rows, cols).float()


# programs, steps, rows, columns, modulus
LOOPS = {
    "repeats": (2, 5, 4, 4, 3),
    "8x8": (2, 4, 8, 8, 5),
    "32x32": (2, 3, 32, 32, 0),
    "overflow": (1, 12, 64, 64, 0),  # more lines than the default FIFO holds
    "tagged": (2, 3, 4, 4, 0),
}

if __name__ == "__main__":
    name, place = sys.argv[1], "cpu" if triton.knobs.runtime.interpret else "cuda"
    print("starting", name, flush=True)
    if name == "mixed":
        mixed[(2,)]()
    else:
        programs, steps, rows, cols, _ = LOOPS[name]
        loop[(programs,)](loop_values(*LOOPS[name]).to(place), steps, rows, cols, name == "tagged")
    if place == "cuda":
        torch.cuda.synchronize()
    print("done: loss [0.25]")
