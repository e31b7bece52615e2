// Tensor cores, through ldmatrix and mma.sync (sm_80 and newer).
//
// One mma.sync does a warp's 16x8x16 product: 64 times the work of a multiply-add instruction. Feeding it is now the
// whole problem. ldmatrix fetches four fragments at once, from tiles whose 16-byte chunks are swizzled so that the
// eight rows of a fragment lie in different banks, and cp.async keeps several steps in flight.
#include "async_copy.cuh"
#include "fragments.cuh"

constexpr int WARPS_N = BLOCK_N / WARP_N;
constexpr int THREADS = 32 * (BLOCK_M / WARP_M) * WARPS_N;

template <int ROWS, int COLS>
struct SwizzledTile {
    static constexpr int ACROSS = COLS / 8;
    uint4 chunks[ROWS][ACROSS];

    // The banks repeat every 8 chunks. XOR with the row spreads a column of chunks over all of them, and wastes no
    // space.
    __device__ uint4* chunk(unsigned row, unsigned col) {
        return &chunks[row][col / 8 ^ (ACROSS >= 8 ? row % 8 : row / 2 % 4)];
    }

    __device__ void start_copy(Matrix from, int row0, int col0) {
        const int row = threadIdx.x / ACROSS, col = threadIdx.x % ACROSS * 8;
        const Element* first = from.data + (row0 + row) * from.row_stride + col0 + col;
#pragma unroll
        for (int i = 0; i < ROWS; i += THREADS / ACROSS) {
            if (ALIGNED) {
                copy_async<16>(chunk(row + i, col), first + i * from.row_stride,
                               from.contains(row0 + row + i, col0 + col));
                continue;
            }
            // cp.async needs an aligned source. Other rows come an element at a time.
            Element* elements = reinterpret_cast<Element*>(chunk(row + i, col));
#pragma unroll 1
            for (int j = 0; j < 8; j++) elements[j] = Element(from.at_or_zero(row0 + row + i, col0 + col + j));
        }
    }
};

// B's tile keeps the order that B has in memory; ldmatrix transposes it where needed.
struct Stage {
    SwizzledTile<BLOCK_M, BLOCK_K> a;
    SwizzledTile<B_TRANSPOSED ? BLOCK_N : BLOCK_K, B_TRANSPOSED ? BLOCK_K : BLOCK_N> b;
};

// One warp's share of 16 of K.
struct Fragments {
    uint32_t a[WARP_M / 16][4], b[WARP_N / 16][4];

    __device__ void load(Stage& stage, int row, int col, int k) {
        const int lane = threadIdx.x % 32;
#pragma unroll
        for (int i = 0; i < WARP_M / 16; i++) {
            load_fragments<false>(a[i], stage.a.chunk(row + 16 * i + lane % 16, k + lane / 16 * 8));
        }
#pragma unroll
        for (int j = 0; j < WARP_N / 16; j++) {
            const int n = col + 16 * j + lane / 16 * 8;
            load_fragments<!B_TRANSPOSED>(b[j], B_TRANSPOSED ? stage.b.chunk(n + lane % 8, k + lane / 8 % 2 * 8)
                                                             : stage.b.chunk(k + lane % 16, n));
        }
    }

    __device__ void multiply_into(float (&sums)[WARP_M / 16][WARP_N / 2]) const {
#pragma unroll
        for (int i = 0; i < WARP_M / 16; i++) {
#pragma unroll
            for (int j = 0; j < WARP_N / 8; j++) mma(&sums[i][4 * j], a[i], &b[j / 2][j % 2 * 2]);
        }
    }
};

__global__ void __launch_bounds__(THREADS) mma_kernel(Matrix a, Matrix b, Matrix c) {
    extern __shared__ __align__(128) Stage stages[];
    const Origin origin = tile_origin(c, BLOCK_M, BLOCK_N);
    const int warp = threadIdx.x / 32, row = warp / WARPS_N * WARP_M, col = warp % WARPS_N * WARP_N;
    const unsigned steps = ceil_div(a.width, BLOCK_K);
    float sums[WARP_M / 16][WARP_N / 2] = {};

    // Steps past the end copy zeros. With no branch in the loop, the compiler can weave the copies between the
    // products.
    const auto start_copy = [&](unsigned step) {
        Stage& stage = stages[step % NUM_STAGES];
        stage.a.start_copy(a, origin.row, step * BLOCK_K);
        if (B_TRANSPOSED) {
            stage.b.start_copy(b.transposed(), origin.col, step * BLOCK_K);
        } else {
            stage.b.start_copy(b, step * BLOCK_K, origin.col);
        }
        commit_copies();
    };
    const auto wait_for_step = [] {
        wait_for_copies<NUM_STAGES - 2>();
        __syncthreads();
    };

    // Fragments are double-buffered too: each set is loaded while the one before it is multiplied.
    constexpr int SETS = BLOCK_K / 16;
    Fragments fragments[2];
    for (int step = 0; step < NUM_STAGES - 1; step++) start_copy(step);
    wait_for_step();
    fragments[0].load(stages[0], row, col, 0);
    for (unsigned step = 0; step < steps; step++) {
#pragma unroll
        for (int next = 1; next <= SETS; next++) {
            if (next == SETS) wait_for_step();
            fragments[next % 2].load(stages[(step + next / SETS) % NUM_STAGES], row, col, next % SETS * 16);
            if (next == 1) start_copy(step + NUM_STAGES - 1);
            fragments[(next - 1) % 2].multiply_into(sums);
        }
    }
    wait_for_copies<0>();
#pragma unroll
    for (int i = 0; i < WARP_M / 16; i++) store_sums(c, origin.row + row + 16 * i, origin.col + col, sums[i]);
}

void matmul(Matrix a, Matrix b, Matrix c, cudaStream_t stream) {
    constexpr int SHARED_BYTES = NUM_STAGES * sizeof(Stage);
    cudaFuncSetAttribute(mma_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, SHARED_BYTES);
    mma_kernel<<<count_tiles(c, BLOCK_M, BLOCK_N), THREADS, SHARED_BYTES, stream>>>(a, b, c);
}
