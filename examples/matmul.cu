// A shared-memory CUDA matmul to start from. Copy it, change it, and run: triton-mm check --kernel matmul.cu

// A macro under #ifndef is a tile parameter: `--tile tile=32`, `sweep` and `tune` set it.
#ifndef TILE
#define TILE 16
#endif

__global__ void matmul_kernel(const float* a, const float* b, float* c, int m, int n, int k) {
    __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
    int y = threadIdx.y, x = threadIdx.x;
    int row = blockIdx.y * TILE + y, col = blockIdx.x * TILE + x;

    float sum = 0;
    for (int start = 0; start < k; start += TILE) {
        // Past an edge the tiles hold 0, which adds nothing to the sum.
        a_tile[y][x] = row < m && start + x < k ? a[row * k + start + x] : 0;
        b_tile[y][x] = start + y < k && col < n ? b[(start + y) * n + col] : 0;
        __syncthreads();  // the tiles are whole
        for (int i = 0; i < TILE; i++) sum += a_tile[y][i] * b_tile[i][x];
        __syncthreads();  // nobody still reads them
    }
    if (row < m && col < n) c[row * n + col] = sum;
}

// The matrices are row-major, contiguous and on the device. The stream is optional.
void matmul(const float* a, const float* b, float* c, int m, int n, int k, cudaStream_t stream) {
    dim3 block(TILE, TILE), grid((n + TILE - 1) / TILE, (m + TILE - 1) / TILE);
    matmul_kernel<<<grid, block, 0, stream>>>(a, b, c, m, n, k);
}
