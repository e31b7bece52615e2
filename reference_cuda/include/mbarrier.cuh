// A barrier in shared memory that counts both arrivals and the bytes that TMA delivers (sm_90 and newer).
// When both counts are met it flips its phase and starts over, so a waiter says which phase it waits to see end.
#pragma once

#include "fragments.cuh"

struct Barrier {
    uint64_t state;

    __device__ void init(int arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
    }

    // Arrives, and holds the phase open until this many bytes have landed.
    __device__ void arrive_expecting(int bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                     : "memory");
    }

    // Arrives at this barrier's twin in a block of the cluster.
    __device__ void arrive_in_block(int rank) {
        asm volatile(
            "{ .reg .b32 twin;\n"
            "  mapa.shared::cluster.u32 twin, %0, %1;\n"
            "  mbarrier.arrive.shared::cluster.b64 _, [twin]; }" ::"r"(shared_address(this)),
            "r"(rank)
            : "memory");
    }

    // After about ten seconds it traps: a mistake in a pipeline should end in an error, not in a card that hangs.
    __device__ void wait(int phase) {
        asm volatile(
            "{ .reg .pred done, patient; .reg .u64 start, waited;\n"
            "  mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
            "  @done bra DONE;\n"
            "  mov.u64 start, %%clock64;\n"
            "AGAIN:\n"
            "  mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
            "  @done bra DONE;\n"
            "  mov.u64 waited, %%clock64;\n"
            "  sub.u64 waited, waited, start;\n"
            "  setp.lt.u64 patient, waited, 0x400000000;\n"
            "  @patient bra AGAIN;\n"
            "  trap;\n"
            "DONE: }" ::"r"(shared_address(this)),
            "r"(phase)
            : "memory");
    }
};

// Makes freshly initialised barriers visible to TMA and to the cluster. A block or cluster barrier must follow.
__device__ inline void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

// A place in a ring of stages, and the phase that their barriers have on this lap.
template <int STAGES>
struct Cursor {
    int stage = 0, phase = 0;

    __device__ void advance() {
        if (++stage < STAGES) return;
        stage = 0;
        phase ^= 1;
    }
};
