// A's tile stays in registers, and lanes pass it to each other with __shfl_sync.
//
// The threads of one row of C all need the same row of A. Each loads a piece and lends it to the others, so only B
// needs shared memory. A shuffle reaches no further than a warp, so a row of the tile must lie within one.
#include "matrix.cuh"

static_assert(32 % BLOCK_N == 0, "a tile row must lie within a warp");
constexpr int PIECES = ceil_div(BLOCK_K, BLOCK_N);

__global__ void __launch_bounds__(BLOCK_M* BLOCK_N) shuffle_kernel(Matrix a, Matrix b, Matrix c) {
    __shared__ Accumulator b_tile[BLOCK_K][BLOCK_N];
    const Origin origin = tile_origin(c, BLOCK_M, BLOCK_N);
    const int row = threadIdx.y, col = threadIdx.x;
    // The block's last warp may be short, and a shuffle's mask must name only lanes that exist.
    const int lanes = min(32, BLOCK_M * BLOCK_N - (row * BLOCK_N + col) / 32 * 32);
    const unsigned mask = 0xffffffffu >> (32 - lanes);
    Accumulator sum = 0;

    // Threads past the edge of C stay to the end: their neighbours need their pieces.
    for (int step = 0; step < ceil_div(a.width, BLOCK_K); step++) {
        const Matrix a_part = a.sub(origin.row, step * BLOCK_K, BLOCK_M, BLOCK_K);
        const Matrix b_part = b.sub(step * BLOCK_K, origin.col, BLOCK_K, BLOCK_N);
        Accumulator pieces[PIECES];
        for (int piece = 0; piece < PIECES; piece++) pieces[piece] = a_part.at_or_zero(row, piece * BLOCK_N + col);
        for (int k = row; k < BLOCK_K; k += BLOCK_M) b_tile[k][col] = b_part.at_or_zero(k, col);
        __syncthreads();

#pragma unroll
        for (int k = 0; k < BLOCK_K; k++) {
            // With a width of BLOCK_N, lane numbers count from the start of this row, not of the warp.
            sum += __shfl_sync(mask, pieces[k / BLOCK_N], k % BLOCK_N, BLOCK_N) * b_tile[k][col];
        }
        __syncthreads();
    }
    if (c.contains(origin.row + row, origin.col + col)) c.at(origin.row + row, origin.col + col) = Element(sum);
}

void matmul(Matrix a, Matrix b, Matrix c, cudaStream_t stream) {
    shuffle_kernel<<<count_tiles(c, BLOCK_M, BLOCK_N), dim3(BLOCK_N, BLOCK_M), 0, stream>>>(a, b, c);
}
