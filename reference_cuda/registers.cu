// Each thread keeps a small tile of C in registers.
//
// With one element a thread, every multiply-add reads shared memory twice, and that is the limit. An 8x8 tile is an
// outer product: 16 reads feed 64 multiply-adds.
#include "matrix.cuh"

constexpr int THREADS_N = BLOCK_N / THREAD_N;
constexpr int THREADS = BLOCK_M / THREAD_M * THREADS_N;

template <int ROWS, int COLS>
__device__ void load_tile(float (&tile)[ROWS][COLS], Matrix from) {
    constexpr int PASSES = ceil_div(ROWS * COLS, THREADS);
    // All the loads start before the first store, so that they wait for memory together.
    float values[PASSES];
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
        const unsigned index = pass * THREADS + threadIdx.x;
        values[pass] = from.at_or_zero(index / COLS, index % COLS);
    }
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
        const unsigned index = pass * THREADS + threadIdx.x;
        if (ROWS * COLS % THREADS == 0 || index < ROWS * COLS) tile[index / COLS][index % COLS] = values[pass];
    }
}

__global__ void __launch_bounds__(THREADS, blocks_to_fit(THREADS, THREAD_M* THREAD_N))
    registers_kernel(Matrix a, Matrix b, Matrix c) {
    __shared__ float a_tile[BLOCK_M][BLOCK_K];
    __shared__ float b_tile[BLOCK_K][BLOCK_N];
    const Origin origin = tile_origin(c, BLOCK_M, BLOCK_N);
    const int first_row = threadIdx.x / THREADS_N * THREAD_M;
    const int first_col = threadIdx.x % THREADS_N * THREAD_N;
    // An array stays in registers only while every index is known to the compiler, hence the unrolling.
    float sums[THREAD_M][THREAD_N] = {};

    for (int k0 = 0; k0 < a.width; k0 += BLOCK_K) {
        load_tile(a_tile, a.sub(origin.row, k0, BLOCK_M, BLOCK_K));
        load_tile(b_tile, b.sub(k0, origin.col, BLOCK_K, BLOCK_N));
        __syncthreads();

#pragma unroll
        for (int k = 0; k < BLOCK_K; k++) {
#pragma unroll
            for (int i = 0; i < THREAD_M; i++) {
#pragma unroll
                for (int j = 0; j < THREAD_N; j++) sums[i][j] += a_tile[first_row + i][k] * b_tile[k][first_col + j];
            }
        }
        __syncthreads();
    }

#pragma unroll
    for (int i = 0; i < THREAD_M; i++) {
#pragma unroll
        for (int j = 0; j < THREAD_N; j++) {
            const int row = origin.row + first_row + i, col = origin.col + first_col + j;
            if (c.contains(row, col)) c.at(row, col) = sums[i][j];
        }
    }
}

void matmul(Matrix a, Matrix b, Matrix c, cudaStream_t stream) {
    registers_kernel<<<count_tiles(c, BLOCK_M, BLOCK_N), THREADS, 0, stream>>>(a, b, c);
}
