// TMA, mbarriers and wgmma (sm_90a): threads stop touching the operands.
//
// One thread asks TMA for a whole tile, an mbarrier says when it has landed, and wgmma reads it where it lies. The
// address arithmetic, the bounds tests and the trip through registers are all gone, and only wgmma reaches Hopper's
// full rate.
#include "wgmma.cuh"

constexpr int THREADS = BLOCK_M / 64 * 128;

struct Shared {
    Stage stages[NUM_STAGES];
    Barrier landed[NUM_STAGES];
};

__global__ void __launch_bounds__(THREADS)
    wgmma_kernel(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b, Matrix c, int steps) {
    extern __shared__ Shared memory[];
    Shared& shared = memory[0];
    const Origin origin = tile_origin(c, BLOCK_M, BLOCK_N);

    const auto start_load = [&](int step) {
        if (threadIdx.x != 0 || step >= steps) return;
        Stage& stage = shared.stages[step % NUM_STAGES];
        Barrier& landed = shared.landed[step % NUM_STAGES];
        landed.arrive_expecting(sizeof(Stage));
        load_box(stage.a, a, origin.row, step * BLOCK_K, landed);
        if (B_TRANSPOSED) return load_box(stage.b, b, origin.col, step * BLOCK_K, landed);
        for (int box = 0; box < BLOCK_N / BOX_COLS; box++) {
            load_box(stage.b[box], b, step * BLOCK_K, origin.col + box * BOX_COLS, landed);
        }
    };

    if (threadIdx.x == 0) {
        for (Barrier& landed : shared.landed) landed.init(1);
        publish_barriers();
    }
    __syncthreads();
    for (int step = 0; step < NUM_STAGES - 1; step++) start_load(step);

    Sums sums;
    Cursor<NUM_STAGES> cursor;
    for (int step = 0; step < steps; step++, cursor.advance()) {
        shared.landed[cursor.stage].wait(cursor.phase);
        start_products(sums, shared.stages[cursor.stage], threadIdx.x / 128, step > 0);
        // While this step runs, the one before it ends, and its buffer can be filled again.
        wait_for_products<1>();
        __syncthreads();
        start_load(step + NUM_STAGES - 1);
    }
    finish_products(sums);
    store_sums(c, origin.row + threadIdx.x / 32 * 16, origin.col, sums);
}

void matmul(Matrix a, Matrix b, Matrix c, cudaStream_t stream) {
    cudaFuncSetAttribute(wgmma_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared));
    const CUtensorMap a_map = tensor_map(a, BLOCK_M);
    const CUtensorMap b_map = B_TRANSPOSED ? tensor_map(b.transposed(), BLOCK_N) : tensor_map(b, BLOCK_K);
    wgmma_kernel<<<count_tiles(c, BLOCK_M, BLOCK_N), THREADS, sizeof(Shared), stream>>>(a_map, b_map, c,
                                                                                        ceil_div(a.width, BLOCK_K));
}
