// Control of warpgroups, clusters and grids (sm_90a).
#pragma once

// True in one lane of the warp, always the same. Unlike a test of the lane's number, it tells the compiler so.
__device__ inline bool elect_one() {
    int elected;
    asm volatile("{ .reg .pred chosen; elect.sync _|chosen, 0xffffffff; selp.b32 %0, 1, 0, chosen; }" : "=r"(elected));
    return elected;
}

// For a value that all lanes share. The compiler then keeps it in a uniform register, and does not work it out again at
// each use: every instruction between two wgmmas is a chance for the tensor cores to run dry.
__device__ inline unsigned keep_uniform(unsigned value) { return __shfl_sync(0xffffffff, value, 0); }

// Moves registers between warpgroups. Every warp of a warpgroup makes the same call.
template <int COUNT>
__device__ inline void shrink_registers_to() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}
template <int COUNT>
__device__ inline void grow_registers_to() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// A barrier for all of a cluster's threads, in two halves. Arriving orders no memory accesses.
__device__ inline void arrive_in_cluster() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
__device__ inline void wait_for_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// Dependent launch: a grid may start while the one before it in the stream is ending, and must then wait for it before
// it touches global memory.
__device__ inline void let_next_grid_start() { asm volatile("griddepcontrol.launch_dependents;"); }
__device__ inline void wait_for_previous_grid() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
