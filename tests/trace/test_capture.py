"""Kernels run for real, on the GPU where there is one."""

import math
import struct

import pytest
import torch

from triton_mm.device import CPU
from triton_mm.errors import InputError
from triton_mm.problem import Problem, parse_tile
from triton_mm.trace import capture as capturing
from triton_mm.trace import traced_run
from triton_mm.trace.capture import capture, capture_together
from triton_mm.trace.difference import compare
from triton_mm.trace.fill import filled
from triton_mm.trace.request import TRACED_KERNELS, Request

TRITON_KERNEL = """
import torch, triton, triton.language as tl
from triton_mm import print_tile

@triton.jit
def kernel(x_ptr, NAME: tl.constexpr):
    print_tile(NAME, tl.load(x_ptr + tl.arange(0, 4)), 7)

@triton.jit
def plain(x_ptr):
    for step in range(2):
        tl.device_print("my tile", tl.load(x_ptr + tl.arange(0, 2)[:, None] * 4 + tl.arange(0, 2)[None, :]) + step)
        print_tile("100% scalar", step - 1, step)

def matmul(a, b):
    for name, values in CASES.items():
        kernel[(1,)](torch.tensor(values, dtype=torch.float64 if "float" in name else torch.int64)
                     .to(getattr(torch, name)).to(a.device), name)
    plain[(1,)](a)
    return a @ b
"""
INF = math.inf
CASES = {
    "float64": [1e-7, -5e-324, 1 + 2**-52, -INF],
    "float32": [struct.unpack("f", struct.pack("f", 1e-7))[0], 2.0**-149, -0.0, INF],
    "float16": [2.0**-24, 65504.0, -1 - 2**-10, INF],
    "bfloat16": [2.0**-133, 2.0**127, -1 - 2**-7, -INF],
    "float8_e4m3fn": [2.0**-9, 448.0, -1.125, 0.0],
    "float8_e5m2": [2.0**-16, 57344.0, -1.25, 0.0],
    "int8": [-128, 127, -1, 0],
    "int32": [-(2**31), 2**31 - 1, -1, 0],
    "int64": [-(2**63), 2**63 - 1, -1, 2**53 + 1],
}

# It forgets to clear its tile of A past the edge of K.
CUDA_KERNEL = """
__global__ void kernel(const float* a, int k) {
    __shared__ float tile[2][3];
    for (int step = 0; 2 * step < k; step++) {
        const int col = 2 * step + threadIdx.x;
        if (col < k) tile[threadIdx.y][threadIdx.x] = a[(2 * blockIdx.y + threadIdx.y) * k + col];
        __syncthreads();
        PRINT_TILE("a", tile, 2, 2, step);
        __syncthreads();
    }
}
void matmul(const float* a, const float* b, float* c, int m, int n, int k) {
    kernel<<<dim3(n / 2, m / 2), dim3(2, 2)>>>(a, k);
}
"""


def assert_right(trace, request):
    """Each tile is its slice of the zero-padded operands, or of their product so far."""
    (m, n, k), (rows, cols, depth) = request.problem.shape, list(request.tile.values())[:3]
    a, b = (torch.nn.functional.pad(x.double(), (0, 128, 0, 128)) for x in filled(request.problem, request.fill))
    assert len(trace.tiles) == 3 * request.expected_steps
    assert not trace.notes
    for tile in trace.tiles:
        top, left, start = tile.program[0] * rows, tile.program[1] * cols, tile.step * depth
        matrix, origin, (height, width) = {
            "a": (a, (top, start), (m, k)),
            "b": (b, (start, left), (k, n)),
            "acc": (a[:, : start + depth] @ b[: start + depth], (top, left), (m, n)),
        }[tile.name]
        down, across = (range(first, first + size) for first, size in zip(origin, tile.shape, strict=True))
        assert (tile.origin, tile.missing) == (origin, 0)
        assert tile.values == matrix[down.start : down.stop, across.start : across.stop].tolist()
        assert tile.mask == [[row < height and col < width for col in across] for row in down]


@pytest.mark.parametrize("kernel", TRACED_KERNELS)
def test_all_programs_of_a_ragged_product(kernel, device):
    request = Request(kernel, Problem(5, 7, 5, "float32"), parse_tile("2x2x2"), program=None)
    trace = capture(request)
    assert trace.backend == device.backend
    assert_right(trace, request)


@pytest.mark.parametrize("kernel", TRACED_KERNELS)
def test_one_program_and_step_are_picked_on_the_device(kernel, monkeypatch):
    monkeypatch.setattr(capturing, "MOST_LINES", 2000)  # all of them would print over 30,000
    request = Request(kernel, Problem(40, 30, 40, "float64", "nt"), parse_tile("8x4x16"), "small", (4, 7), step=2)
    assert_right(capture(request), request)


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", TRACED_KERNELS)
def test_four_times_the_default_fifo_comes_back_whole(kernel):
    request = Request(kernel, Problem(128, 128, 128, "bfloat16"), parse_tile("64x64x32"), "small", program=None)
    assert_right(capture(request), request)


def test_a_users_triton_kernel_prints_every_dtype_exactly(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(f"from math import inf\nCASES = {CASES}\n{TRITON_KERNEL}")
    trace = capture(Request(str(file), Problem(4, 4, 4, "float32")))
    assert trace.failure is None
    found = {(tile.name, tile.step): tile.values for tile in trace.tiles}
    assert repr({name: found[name, 7][0] for name in CASES}) == repr(CASES)  # as text, to tell -0.0 from 0.0
    assert [found["my tile", step] for step in (0, 1)] == [[[1, 2], [5, 6]], [[2, 3], [6, 7]]]
    assert [found["100 mod  scalar", step] for step in (0, 1)] == [[[-1]], [[0]]]


def test_a_users_cuda_kernel_differs_where_its_bug_is(tmp_path):
    file = tmp_path / "mine.cu"
    file.write_text(CUDA_KERNEL)
    problem = Problem(4, 4, 3, "float32")
    requests = [Request(kernel, problem, program=(1, 0), compared=True) for kernel in ("cuda.shared", str(file))]
    (request, right), (_, wrong) = capture_together(requests)
    assert request.tile == parse_tile("2x2x2")  # as the user's kernel printed
    difference = compare(right, wrong, problem, "iota").difference
    assert (difference.second.step, difference.at) == (1, (0, 1))
    assert (difference.first.values, difference.second.values) == ([[9, 0], [12, 0]], [[9, 8], [12, 11]])


@pytest.mark.parametrize(("parameters", "printed"), [("TILE=64", 8), ("BM=64, BN=64, BK=64", 8), ("", 64)])
def test_the_tile_reaches_a_users_kernel_in_its_own_words(parameters, printed, tmp_path, capsys, monkeypatch):
    file = tmp_path / "mine.py"
    file.write_text(
        f"def matmul(a, b, {parameters}):\n    print({parameters.partition('=')[0] or 64})\n    return a @ b\n"
    )
    monkeypatch.setattr(traced_run, "print_whole_arrays", lambda: None)
    outcome = traced_run.run(Request(str(file), Problem(4, 4, 4, "float32"), parse_tile("8x8x8"), compared=True), CPU)
    assert capsys.readouterr().out == f"{printed}\n"
    assert ("keeps its own tile" in outcome.message) == (not parameters)


def test_a_crash_keeps_what_was_printed(tmp_path):
    file = tmp_path / "crash.py"
    file.write_text(
        "import os\ndef matmul(a, b):\n    print('pid (0, 0, 0) idx () x: 5', flush=True)\n    os.abort()\n"
    )
    trace = capture(Request(str(file), Problem(4, 4, 4, "float32")))
    assert trace.failure.startswith("crashed")
    assert trace.tiles[0].values == [[5]]


def test_a_kernel_that_prints_without_end_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(capturing, "MOST_LINES", 1000)
    file = tmp_path / "flood.py"
    file.write_text("def matmul(a, b):\n    while True:\n        print('pid (0, 0, 0) idx () x: 5')\n")
    with pytest.raises(InputError, match=r"more than 1,000 elements.*--program"):
        capture(Request(str(file), Problem(4, 4, 4, "float32")))


def test_a_hang_is_a_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(capturing, "TIMEOUT_S", 1)
    file = tmp_path / "hang.py"
    file.write_text("def matmul(a, b):\n    while True:\n        pass\n")
    assert capture(Request(str(file), Problem(4, 4, 4, "float32"))).failure.startswith("timeout")
