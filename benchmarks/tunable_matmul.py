"""A plain Triton matmul, as a user would hand it to either tuner."""

import torch
import triton
import triton.language as tl


@triton.jit
def matmul_kernel(
    a_ptr, b_ptr, c_ptr, M, N, K, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr
):  # fmt: skip
    pid_m, pid_n = tl.swizzle2d(tl.program_id(1), tl.program_id(0), tl.num_programs(1), tl.num_programs(0), 8)
    offs_m = pid_m * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    offs_n = pid_n * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, K, BLOCK_K):
        offs_k = start + tl.arange(0, BLOCK_K)
        a = tl.load(a_ptr + offs_m * K + offs_k[None, :], (offs_m < M) & (offs_k[None, :] < K), other=0)
        b = tl.load(b_ptr + offs_k[:, None] * N + offs_n, (offs_k[:, None] < K) & (offs_n < N), other=0)
        acc = tl.dot(a, b, acc, input_precision="ieee")
    tl.store(c_ptr + offs_m * N + offs_n, acc.to(c_ptr.dtype.element_ty), (offs_m < M) & (offs_n < N))


def launch(kernel: triton.KernelInterface, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, **tile: int) -> None:
    assert a.is_contiguous() and b.is_contiguous() and out.is_contiguous(), "row-major matrices only"
    (m, k), n = a.shape, b.shape[1]

    def grid(meta: dict[str, int]) -> tuple[int, int]:
        return triton.cdiv(n, meta["BLOCK_N"]), triton.cdiv(m, meta["BLOCK_M"])

    kernel[grid](a, b, out, m, n, k, **tile)


def matmul(
    a: torch.Tensor, b: torch.Tensor, out: torch.Tensor,
    BLOCK_M: int = 64, BLOCK_N: int = 128, BLOCK_K: int = 32, num_warps: int = 4, num_stages: int = 3,
) -> None:  # fmt: skip
    blocks = {"BLOCK_M": BLOCK_M, "BLOCK_N": BLOCK_N, "BLOCK_K": BLOCK_K}
    launch(matmul_kernel, a, b, out, **blocks, num_warps=num_warps, num_stages=num_stages)
