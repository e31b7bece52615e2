"""A tiled Triton matmul to start from. Copy it, change it, and run: triton-mm check --kernel matmul.py"""

import torch
import triton
import triton.language as tl


@triton.jit
def matmul_kernel(
    a_ptr, b_ptr, c_ptr, M, N, K, stride_am, stride_ak, stride_bk, stride_bn, stride_cm, stride_cn,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    # Each program owns one tile of C.
    offs_m = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    offs_n = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]

    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, K, BLOCK_K):
        offs_k = start + tl.arange(0, BLOCK_K)
        # Past an edge the loads give 0, which adds nothing to the sum.
        a = tl.load(a_ptr + offs_m * stride_am + offs_k[None, :] * stride_ak, (offs_m < M) & (offs_k[None, :] < K), 0)
        b = tl.load(b_ptr + offs_k[:, None] * stride_bk + offs_n * stride_bn, (offs_k[:, None] < K) & (offs_n < N), 0)
        # Without "ieee", float32 operands are cut to tf32.
        acc = tl.dot(a, b, acc, input_precision="ieee")

    tl.store(c_ptr + offs_m * stride_cm + offs_n * stride_cn, acc, (offs_m < M) & (offs_n < N))


def matmul(a, b, block_m=64, block_n=64, block_k=32, num_warps=4, num_stages=3):
    """The keyword arguments are the tile: `--tile 128x128x64:num_warps=8`, `sweep` and `tune` set them."""
    assert a.dtype in (torch.float16, torch.bfloat16, torch.float32), "the accumulator is float32"
    (M, K), (_, N) = a.shape, b.shape
    c = torch.empty((M, N), dtype=a.dtype, device=a.device)
    grid = triton.cdiv(M, block_m), triton.cdiv(N, block_n)
    matmul_kernel[grid](
        a, b, c, M, N, K, *a.stride(), *b.stride(), *c.stride(),
        block_m, block_n, block_k, num_warps=num_warps, num_stages=num_stages,
    )  # fmt: skip
    return c
