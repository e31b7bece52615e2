// A thread per element of C: it walks one row of A and one column of B.
//
// Neighbouring threads take neighbouring columns, so a warp's reads of B fall in one line of memory. Nothing else is
// shared: each multiply-add costs two loads.
#include "matrix.cuh"

__global__ void naive_kernel(Matrix a, Matrix b, Matrix c) {
    const Origin origin = tile_origin(c, BLOCK_M, BLOCK_N);
    const int row = origin.row + threadIdx.y;
    const int col = origin.col + threadIdx.x;
    if (!c.contains(row, col)) return;

    constexpr int UNROLL = BLOCK_K;
    Accumulator sum = 0;
#pragma unroll UNROLL
    for (int k = 0; k < a.width; k++) sum += Accumulator(a.at(row, k)) * Accumulator(b.at(k, col));
    c.at(row, col) = Element(sum);
}

void matmul(Matrix a, Matrix b, Matrix c, cudaStream_t stream) {
    naive_kernel<<<count_tiles(c, BLOCK_M, BLOCK_N), dim3(BLOCK_N, BLOCK_M), 0, stream>>>(a, b, c);
}
