// launch-error: the block is larger than any GPU allows, and nobody asks whether the launch worked.

__global__ void kernel(const float* a, const float* b, float* c, int m, int n, int k) {
    int row = blockIdx.y * blockDim.y + threadIdx.y, col = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= m || col >= n) return;
    float sum = 0;
    for (int i = 0; i < k; i++) sum += a[row * k + i] * b[i * n + col];
    c[row * n + col] = sum;
}

void matmul(const float* a, const float* b, float* c, int m, int n, int k) {
    dim3 block(64, 64), grid((n + 63) / 64, (m + 63) / 64);  // BUG: a block has at most 1,024 threads
    kernel<<<grid, block>>>(a, b, c, m, n, k);
}
