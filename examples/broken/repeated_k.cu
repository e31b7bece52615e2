// repeated-k: the kernel adds to C, so it is right once, on a C of zeros.

__global__ void kernel(const float* a, const float* b, float* c, int m, int n, int k) {
    int row = blockIdx.y * blockDim.y + threadIdx.y, col = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= m || col >= n) return;
    for (int i = 0; i < k; i++) c[row * n + col] += a[row * k + i] * b[i * n + col];  // BUG: C was never cleared
}

void matmul(const float* a, const float* b, float* c, int m, int n, int k) {
    dim3 block(16, 16), grid((n + 15) / 16, (m + 15) / 16);
    kernel<<<grid, block>>>(a, b, c, m, n, k);
}
