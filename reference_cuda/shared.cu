// Shared-memory tiles: a block copies one tile of A and one of B next to its threads, and all of them use the copy.
//
// Each value now comes from global memory once per block, not once per thread: 32 times less traffic with 32x32 tiles.
// The PRINT lines are for `invoke tiles`, and compile to nothing anywhere else.
#include "matrix.cuh"
#include "print_tile.cuh"

// A thread per element of the tile. A block holds at most 32x32 threads, so in a larger tile each takes several.
constexpr int THREADS_M = BLOCK_M < 32 ? BLOCK_M : 32;
constexpr int THREADS_N = BLOCK_N < 32 ? BLOCK_N : 32;
constexpr int ROWS_EACH = ceil_div(BLOCK_M, THREADS_M);
constexpr int COLS_EACH = ceil_div(BLOCK_N, THREADS_N);

// Past a ragged edge the tile is filled with zeros, so the multiply needs no bounds.
template <int ROWS, int COLS>
__device__ void load_tile(Accumulator (&tile)[ROWS][COLS], Matrix from) {
    for (int row = threadIdx.y; row < ROWS; row += THREADS_M) {
        for (int col = threadIdx.x; col < COLS; col += THREADS_N) tile[row][col] = from.at_or_zero(row, col);
    }
}

__global__ void __launch_bounds__(THREADS_M * THREADS_N) shared_kernel(Matrix a, Matrix b, Matrix c) {
    __shared__ Accumulator a_tile[BLOCK_M][BLOCK_K];
    __shared__ Accumulator b_tile[BLOCK_K][BLOCK_N];
    const Origin origin = tile_origin(c, BLOCK_M, BLOCK_N);
    const Matrix c_part = c.sub(origin.row, origin.col, BLOCK_M, BLOCK_N);
    Accumulator sums[ROWS_EACH][COLS_EACH] = {};
    PRINT_AS_PROGRAM(origin.row / BLOCK_M, origin.col / BLOCK_N);

    for (int step = 0; step < ceil_div(a.width, BLOCK_K); step++) {
        load_tile(a_tile, a.sub(origin.row, step * BLOCK_K, BLOCK_M, BLOCK_K));
        load_tile(b_tile, b.sub(step * BLOCK_K, origin.col, BLOCK_K, BLOCK_N));
        __syncthreads();  // the tiles are whole before anyone reads them
        PRINT_TILE("a", a_tile, BLOCK_M, BLOCK_K, step, origin.row, step * BLOCK_K, a.height, a.width);
        PRINT_TILE("b", b_tile, BLOCK_K, BLOCK_N, step, step * BLOCK_K, origin.col, b.height, b.width);

        for (int i = 0; i < ROWS_EACH; i++) {
            for (int j = 0; j < COLS_EACH; j++) {
                const int row = threadIdx.y + i * THREADS_M, col = threadIdx.x + j * THREADS_N;
                if (row >= BLOCK_M || col >= BLOCK_N) continue;
                for (int k = 0; k < BLOCK_K; k++) sums[i][j] += a_tile[row][k] * b_tile[k][col];
                PRINT_CELL("acc", sums[i][j], row, col, BLOCK_M, BLOCK_N, step,
                           origin.row, origin.col, c.height, c.width);
            }
        }
        __syncthreads();  // everyone has read them before the next step overwrites them
    }

    for (int i = 0; i < ROWS_EACH; i++) {
        for (int j = 0; j < COLS_EACH; j++) {
            const int row = threadIdx.y + i * THREADS_M, col = threadIdx.x + j * THREADS_N;
            if (c_part.contains(row, col)) c_part.at(row, col) = Element(sums[i][j]);
        }
    }
}

void matmul(Matrix a, Matrix b, Matrix c, cudaStream_t stream) {
    shared_kernel<<<count_tiles(c, BLOCK_M, BLOCK_N), dim3(THREADS_N, THREADS_M), 0, stream>>>(a, b, c);
}
