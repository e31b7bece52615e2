// Tensor cores hold a matrix spread over a warp, as 8x8 fragments: lane l has two neighbouring elements of row l / 4,
// from column 2 * (l % 4). These are the warp-wide instructions that move and multiply such fragments.
#pragma once

#include "matrix.cuh"

#ifdef FLOAT16
#define PTX_TYPES ".f32.f16.f16"
#else
#define PTX_TYPES ".f32.bf16.bf16"
#endif

__device__ inline uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Rounds two sums to one register of elements.
__device__ inline uint32_t pack_pair(float first, float second) {
    uint32_t pair;
#ifdef FLOAT16
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
#else
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
#endif
    return pair;
}

// Four fragments from shared memory. Lanes 8i to 8i + 7 each give the address of one 16-byte row of fragment i.
template <bool TRANSPOSE>
__device__ inline void load_fragments(uint32_t (&to)[4], const void* row) {
    if constexpr (TRANSPOSE) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(shared_address(row))
                     : "memory");
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(shared_address(row))
                     : "memory");
    }
}

// The reverse, to an address in shared memory (sm_90 and newer).
__device__ inline void store_fragments(uint32_t row, const uint32_t* from) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(from[0]),
                 "r"(from[1]), "r"(from[2]), "r"(from[3])
                 : "memory");
}

// sums (16x8) += a (16x16) · b (16x8).
__device__ inline void mma(float* sums, const uint32_t (&a)[4], const uint32_t* b) {
    asm("mma.sync.aligned.m16n8k16.row.col" PTX_TYPES
        ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// Writes a warp's 16 rows of sums, which start at (row, col), straight from registers. Four sums make a 16x8 piece.
template <int COUNT>
__device__ inline void store_sums(Matrix c, int row, int col, const float (&sums)[COUNT]) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < COUNT; i += 2) {
        const int r = row + lane / 4 + i % 4 * 4, k = col + lane % 4 * 2 + i / 4 * 8;
        if (!c.contains(r, k)) continue;
        if (ALIGNED) {
            *reinterpret_cast<uint32_t*>(c.data + r * c.row_stride + k) = pack_pair(sums[i], sums[i + 1]);
        } else {
            c.at(r, k) = Element(sums[i]);
            if (c.contains(r, k + 1)) c.at(r, k + 1) = Element(sums[i + 1]);
        }
    }
}
