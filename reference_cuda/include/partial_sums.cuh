// Hands one warp's sums to the same warp of another block, through global memory. They keep their register order, so
// both sides move whole lines. Adding them in the order of their slots gives the same bits on every run.
#pragma once

#include "wgmma.cuh"

struct PartialSums {
    // Whether the sums are there. The reader lowers it again, so memory that starts as zeros serves launch after
    // launch.
    alignas(128) int ready;
    alignas(128) float4 quads[256 / 8][32];  // for the widest tile, so that every build finds `ready` in the same place

    __device__ void write(const Sums& sums) {
        const int lane = threadIdx.x % 32;
#pragma unroll
        for (int i = 0; i < BLOCK_N / 8; i++) {
            __stcg(&quads[i][lane], make_float4(sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]));
        }
        __syncwarp();
        if (lane == 0) asm volatile("st.release.gpu.global.b32 [%0], 1;" ::"l"(&ready) : "memory");
    }

    __device__ void add_to(Sums& sums) {
        const int lane = threadIdx.x % 32;
        for (int seen = 0, tries = 0; !seen; tries++) {
            asm volatile("ld.acquire.gpu.global.b32 %0, [%1];" : "=r"(seen) : "l"(&ready) : "memory");
            if (tries == 1 << 25) __trap();  // about ten seconds
        }
        __syncwarp();
        if (lane == 0) ready = 0;
#pragma unroll
        for (int i = 0; i < BLOCK_N / 8; i++) {
            const float4 quad = __ldcg(&quads[i][lane]);
            sums[4 * i] += quad.x;
            sums[4 * i + 1] += quad.y;
            sums[4 * i + 2] += quad.z;
            sums[4 * i + 3] += quad.w;
        }
    }
};
