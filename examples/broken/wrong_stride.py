"""wrong-stride: rows are taken to be as far apart as they are long, which a slice of columns is not."""

import torch
import triton
import triton.language as tl


@triton.jit
def kernel(a_ptr, b_ptr, c_ptr, M, N, K, BLOCK: tl.constexpr):
    offs_m = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    offs_n = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    for step in range(tl.cdiv(K, BLOCK)):
        offs_k = step * BLOCK + tl.arange(0, BLOCK)
        a_ptrs = a_ptr + offs_m * K + offs_k[None, :]  # BUG: K should be a.stride(0)
        b_ptrs = b_ptr + offs_k[:, None] * N + offs_n  # BUG: N should be b.stride(0)
        a = tl.load(a_ptrs, mask=(offs_m < M) & (offs_k[None, :] < K), other=0)
        b = tl.load(b_ptrs, mask=(offs_k[:, None] < K) & (offs_n < N), other=0)
        acc += tl.dot(a, b, input_precision="ieee")
    tl.store(c_ptr + offs_m * N + offs_n, acc, mask=(offs_m < M) & (offs_n < N))


def matmul(a, b, block=32):
    assert a.stride(1) == 1 and b.stride(1) == 1, "rows must be contiguous"
    (M, K), (_, N) = a.shape, b.shape
    c = torch.empty((M, N), dtype=a.dtype, device=a.device)
    grid = triton.cdiv(M, block), triton.cdiv(N, block)
    kernel[grid](a, b, c, M, N, K, block)
    return c
