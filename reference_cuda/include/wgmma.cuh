// wgmma (sm_90a): four warps together start a 64xNx16 product that reads both operands straight from shared memory,
// and runs while they go on.
#pragma once

#include "tma.cuh"

static_assert(BLOCK_K == BOX_COLS, "a step of K is one swizzled row");

// One step's tiles, as TMA leaves them. The swizzle repeats every 8 rows of 128 bytes, hence the alignment.
struct __align__(1024) Stage {
    Element a[BLOCK_M][BLOCK_K];
#if B_TRANSPOSED
    Element b[BLOCK_N][BLOCK_K];
#else
    Element b[BLOCK_N / BOX_COLS][BLOCK_K][BOX_COLS];
#endif
};

// A warpgroup's 64 x BLOCK_N sums. Each warp has 16 of the rows.
using Sums = float[BLOCK_N / 2];

// Tells wgmma where a tile is: its address, the bytes from one box to the next and from 8 rows to the next 8, all in
// units of 16, and the 128-byte swizzle.
__device__ inline uint64_t describe(const void* tile) {
    constexpr uint64_t BOX_BYTES = BLOCK_K * 128, EIGHT_ROWS_BYTES = 8 * 128, SWIZZLE_128 = 1;
    return (shared_address(tile) & 0x3ffff) / 16 | BOX_BYTES / 16 << 16 | EIGHT_ROWS_BYTES / 16 << 32 |
           SWIZZLE_128 << 62;
}

// The instruction names every register of the sums. The other operands come first, so that the lists can share a start.
#define WGMMA_NAMES_64                                                        \
    "%3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18" \
    ", %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34"
#define WGMMA_NAMES_128                                                                \
    WGMMA_NAMES_64                                                                     \
    ", %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50" \
    ", %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66"
#define WGMMA_NAMES_192                                                                \
    WGMMA_NAMES_128                                                                    \
    ", %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82" \
    ", %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98"
#define WGMMA_NAMES_256                                                                               \
    WGMMA_NAMES_192                                                                                   \
    ", %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114" \
    ", %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127, %128, %129, %130"
#define WGMMA_SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define WGMMA_SUMS_16(i) WGMMA_SUMS_4(i), WGMMA_SUMS_4(i + 4), WGMMA_SUMS_4(i + 8), WGMMA_SUMS_4(i + 12)
#define WGMMA_SUMS_FOR_64 WGMMA_SUMS_16(0), WGMMA_SUMS_16(16)
#define WGMMA_SUMS_FOR_128 WGMMA_SUMS_FOR_64, WGMMA_SUMS_16(32), WGMMA_SUMS_16(48)
#define WGMMA_SUMS_FOR_192 WGMMA_SUMS_FOR_128, WGMMA_SUMS_16(64), WGMMA_SUMS_16(80)
#define WGMMA_SUMS_FOR_256 WGMMA_SUMS_FOR_192, WGMMA_SUMS_16(96), WGMMA_SUMS_16(112)
#if B_TRANSPOSED
#define WGMMA_TRANSPOSE_B "0"  // wgmma's own order has K along the rows of both tiles
#else
#define WGMMA_TRANSPOSE_B "1"
#endif
#define WGMMA_OF_WIDTH(N)                                                             \
    asm volatile(                                                                     \
        "{ .reg .pred add; setp.ne.b32 add, %2, 0;\n"                                 \
        "  wgmma.mma_async.sync.aligned.m64n" #N "k16" PTX_TYPES " {" WGMMA_NAMES_##N \
        "},"                                                                          \
        "  %0, %1, add, 1, 1, 0, " WGMMA_TRANSPOSE_B "; }"                            \
        : "+l"(a), "+l"(b), "+r"(add), WGMMA_SUMS_FOR_##N)
#define WGMMA(N) WGMMA_OF_WIDTH(N)

__device__ inline void wgmma(Sums& sums, uint64_t a, uint64_t b, int add) { WGMMA(BLOCK_N); }

// Starts one step's products for the 64 rows of this warpgroup. Without `add`, they replace the sums.
__device__ inline void start_products(Sums& sums, const Stage& stage, int warpgroup, bool add) {
    const uint64_t a = describe(stage.a[64 * warpgroup]), b = describe(stage.b);
    constexpr int ALONG_ROW = sizeof(Element), DOWN_ROWS = 128;  // bytes from one k to the next
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int k = 0; k < BLOCK_K; k += 16) {
        wgmma(sums, a + k * ALONG_ROW / 16, b + k * (B_TRANSPOSED ? ALONG_ROW : DOWN_ROWS) / 16, add || k > 0);
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until at most this many of the newest steps are still running.
template <int PENDING>
__device__ inline void wait_for_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Waits for all of them, and keeps the compiler from reading the sums any earlier.
__device__ inline void finish_products(Sums& sums) {
    wait_for_products<0>();
#pragma unroll
    for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}
