// Warp tiles, and loads that run ahead of the arithmetic.
//
// A warp takes a compact patch of the block's tile, 4 lanes by 8, so its lanes ask shared memory for only 12 different
// quads where a long thin strip asks for 18. And cp.async fills the next buffer while this one is multiplied, so no
// warp waits for global memory, and one barrier a step is enough.
#include "async_copy.cuh"
#include "quads.cuh"

constexpr int WARP_M = 4 * THREAD_M, WARP_N = 8 * THREAD_N;
constexpr int WARPS_N = BLOCK_N / WARP_N;
constexpr int THREADS = 32 * (BLOCK_M / WARP_M) * WARPS_N;

// Both tiles have K down their rows. The padding starts each row 4 banks after the one before.
struct __align__(16) Stage {
    float a[BLOCK_K][BLOCK_M + 4];
    float b[BLOCK_K][BLOCK_N + 4];
};

// A float at a time, which transposes A on the way and takes any strides. A warp covers 8 of K by 4 columns: all 32
// banks.
template <bool RAGGED, int PITCH>
__device__ void copy_floats(float (&tile)[BLOCK_K][PITCH], Matrix from, int k0, int col0) {
    const int k = threadIdx.x % 8, col = threadIdx.x / 8;
    const int64_t k_stride = ALIGNED ? 1 : from.row_stride;
    const float* first = from.data + (k0 + k) * k_stride + (col0 + col) * from.col_stride;
#pragma unroll
    for (int j = 0; j < PITCH - 4; j += THREADS / 8) {
#pragma unroll
        for (int i = 0; i < BLOCK_K; i += 8) {
            const bool inside = !RAGGED || from.contains(k0 + k + i, col0 + col + j);
            copy_async<4>(&tile[k + i][col + j], first + i * k_stride + j * from.col_stride, inside);
        }
    }
}

template <bool RAGGED>
__device__ void copy_quads(float (&tile)[BLOCK_K][BLOCK_N + 4], Matrix from, int k0, int col0) {
    constexpr int ACROSS = BLOCK_N / 4;
    const int k = threadIdx.x / ACROSS, col = threadIdx.x % ACROSS * 4;
    const float* first = from.data + (k0 + k) * from.row_stride + col0 + col;
#pragma unroll
    for (int i = 0; i < BLOCK_K; i += THREADS / ACROSS) {
        copy_async<16>(&tile[k + i][col], first + i * from.row_stride,
                       !RAGGED || from.contains(k0 + k + i, col0 + col));
    }
}

template <bool RAGGED>
__device__ void fill(Stage& stage, Matrix a, Matrix b, Origin origin, int k0) {
    copy_floats<RAGGED>(stage.a, a.transposed(), k0, origin.row);
    if (ALIGNED && !B_TRANSPOSED) {
        copy_quads<RAGGED>(stage.b, b, k0, origin.col);
    } else {
        copy_floats<RAGGED>(stage.b, b, k0, origin.col);
    }
}

__global__ void __launch_bounds__(THREADS, blocks_to_fit(THREADS, THREAD_M* THREAD_N))
    warptiled_kernel(Matrix a, Matrix b, Matrix c) {
    extern __shared__ Stage stages[];
    const Origin origin = tile_origin(c, BLOCK_M, BLOCK_N);
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    // Lanes zigzag over the patch: shared memory serves two neighbours at once when they ask for the same quad.
    const int first_row = warp / WARPS_N * WARP_M + (lane / 16 * 2 + lane % 2) * 4;
    const int first_col = warp % WARPS_N * WARP_N + lane / 2 % 8 * 4;
    Patches<THREAD_M, THREAD_N, 4 * 4, 8 * 4> patches;

    // Most steps lie wholly inside A and B, and skip the bounds tests.
    const int steps = ceil_div(a.width, BLOCK_K);
    const int whole_steps = c.contains(origin.row + BLOCK_M - 1, origin.col + BLOCK_N - 1) ? a.width / BLOCK_K : 0;
    const auto start_copy = [&](unsigned step) {
        if (step < whole_steps) {
            fill<false>(stages[step % NUM_STAGES], a, b, origin, step * BLOCK_K);
        } else if (step < steps) {
            fill<true>(stages[step % NUM_STAGES], a, b, origin, step * BLOCK_K);
        }
        commit_copies();  // even an empty group, so that the count in the wait below always holds
    };

    for (int step = 0; step < NUM_STAGES - 1; step++) start_copy(step);
    for (unsigned step = 0; step < steps; step++) {
        wait_for_copies<NUM_STAGES - 2>();
        __syncthreads();  // this step's tiles have landed, and everyone has left the buffer that is filled next
        start_copy(step + NUM_STAGES - 1);

        Stage& stage = stages[step % NUM_STAGES];
#pragma unroll
        for (int k = 0; k < BLOCK_K; k++) patches.add_product(&stage.a[k][first_row], &stage.b[k][first_col]);
    }
    patches.store(c, origin.row + first_row, origin.col + first_col);
}

void matmul(Matrix a, Matrix b, Matrix c, cudaStream_t stream) {
    constexpr int SHARED_BYTES = NUM_STAGES * sizeof(Stage);
    cudaFuncSetAttribute(warptiled_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, SHARED_BYTES);
    warptiled_kernel<<<count_tiles(c, BLOCK_M, BLOCK_N), THREADS, SHARED_BYTES, stream>>>(a, b, c);
}
