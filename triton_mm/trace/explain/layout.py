"""Row-major matrices and column-major cuBLAS: why the plain call is wrong, and why swapping the operands is right."""

import torch
from msgspec import Struct
from torch import Tensor

from triton_mm.checking.verify import verify
from triton_mm.device import CPU, Device
from triton_mm.trace.explain.source import Source, check_product, corner, counting

_SET_MATRIX, _GEMM = 0, 1
_MEMORY_SHOWN = 32


class Gemm(Struct, frozen=True):
    """One call of cublasDgemm with no transposes, and its result read as a row-major matrix."""

    operands: tuple[str, str]
    m: int
    n: int
    k: int
    lda: int
    ldb: int
    ldc: int
    c: list[list[float]]
    right: bool


class Layouts(Struct, frozen=True):
    backend: str
    library: str  # "cuBLAS", or with no GPU "stand-in"
    shape: tuple[int, int, int]
    a: list[list[float]]  # matrices are cut to their top left corner, and memory to its start
    b: list[list[float]]
    row_major: list[float]
    column_major: list[float]
    on_device: list[float]  # after cublasSetMatrix
    copy_is_identical: bool
    cublas_sees: list[list[float]]
    expected: list[list[float]]
    naive: Gemm
    swapped: Gemm


def explain_layout(shape: tuple[int, int, int], device: Device) -> Layouts:
    check_product(shape, device)
    m, n, k = shape
    source = Source("layout.cu", device)
    # B goes on counting where A stops. With B equal to A, the wrong call would come out right.
    host = {"A": counting(m, k, CPU, torch.float64), "B": counting(k, n, CPU, torch.float64, first=m * k + 1)}
    copies = {name: torch.zeros_like(matrix, device=device.torch_name) for name, matrix in host.items()}
    for name, matrix in host.items():
        source.run(_SET_MATRIX, *matrix.shape, matrix, copies[name])
    a, b = (matrix.to(device.torch_name) for matrix in host.values())

    def gemm(first: str, second: str, rows: int, cols: int) -> Gemm:
        c = a.new_zeros((m, n))
        lda, ldb, ldc = rows, k, rows
        source.run(_GEMM, rows, cols, k, copies[first], lda, copies[second], ldb, c, ldc)
        return Gemm((first, second), rows, cols, k, lda, ldb, ldc, corner(c), right=verify(a, b, c).ok)

    return Layouts(
        backend=device.backend,
        library="cuBLAS" if device.backend == "gpu" else "stand-in",
        shape=shape,
        a=corner(a),
        b=corner(b),
        row_major=_memory(a),
        column_major=_memory(a.T.contiguous()),
        on_device=_memory(copies["A"]),
        copy_is_identical=torch.equal(copies["A"], a),
        cublas_sees=corner(copies["A"].view(k, m).T),
        expected=corner(a @ b),
        naive=gemm("A", "B", m, n),
        swapped=gemm("B", "A", n, m),
    )


def _memory(matrix: Tensor) -> list[float]:
    return matrix.view(-1)[:_MEMORY_SHOWN].tolist()
