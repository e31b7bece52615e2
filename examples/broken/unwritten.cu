// unwritten: the grid's axes are exchanged, so it covers C only if C is square.

__global__ void kernel(const float* a, const float* b, float* c, int m, int n, int k) {
    int row = blockIdx.y * blockDim.y + threadIdx.y, col = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= m || col >= n) return;
    float sum = 0;
    for (int i = 0; i < k; i++) sum += a[row * k + i] * b[i * n + col];
    c[row * n + col] = sum;
}

void matmul(const float* a, const float* b, float* c, int m, int n, int k) {
    dim3 block(16, 16), grid((m + 15) / 16, (n + 15) / 16);  // BUG: x runs over columns, so n comes first
    kernel<<<grid, block>>>(a, b, c, m, n, k);
}
