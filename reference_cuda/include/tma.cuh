// TMA (sm_90 and newer): an engine that copies a box of a matrix between global and shared memory on one thread's word.
// It fills zeros past the edge when loading and clips when storing, so ragged tiles need no code.
#pragma once

#include <cuda.h>

#include <stdexcept>

#include "mbarrier.cuh"

// A box is 64 elements wide: 128 bytes, the span of the swizzle that both TMA and wgmma know.
constexpr int BOX_COLS = 64;

// Describes a matrix with contiguous, 16-byte aligned rows, and the box that one copy moves.
inline CUtensorMap tensor_map(Matrix matrix, int box_rows) {
    // Fetched through the runtime, so that the library links where there is no driver.
    static const auto encode = [] {
        void* function = nullptr;
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault, nullptr);
        if (!function) throw std::runtime_error("the driver has no cuTensorMapEncodeTiled");
        return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
    }();
    const cuuint64_t sizes[] = {cuuint64_t(matrix.width), cuuint64_t(matrix.height)};
    const cuuint64_t pitch[] = {(matrix.height > 1 ? matrix.row_stride : matrix.width) * sizeof(Element)};
    const cuuint32_t box[] = {BOX_COLS, cuuint32_t(box_rows)}, every_element[] = {1, 1};
    CUtensorMap map;
    if (encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, matrix.data, sizes, pitch, box, every_element,
               CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)) {
        throw std::runtime_error("TMA cannot describe this matrix");
    }
    return map;
}

__device__ inline void prefetch(const CUtensorMap& map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Starts to load the box at (row, col). Its bytes count towards `landed`.
__device__ inline void load_box(void* to, const CUtensorMap& map, int row, int col, Barrier& landed) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
            shared_address(to)),
        "l"(&map), "r"(col), "r"(row), "r"(shared_address(&landed))
        : "memory");
}

// The same, read once and delivered to the same place in every block of the cluster whose bit is set.
__device__ inline void multicast_box(void* to, const CUtensorMap& map, int row, int col, Barrier& landed,
                                     uint16_t blocks) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(to)),
        "l"(&map), "r"(col), "r"(row), "r"(shared_address(&landed)), "h"(blocks)
        : "memory");
}

// Each thread that wrote to shared memory calls this before TMA reads what it wrote.
__device__ inline void fence_for_tma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

__device__ inline void store_box(const CUtensorMap& map, int row, int col, const void* from) {
    asm volatile(
        "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];\n"
        "cp.async.bulk.commit_group;" ::"l"(&map),
        "r"(col), "r"(row), "r"(shared_address(from))
        : "memory");
}

// Waits until at most this many of the thread's newest stores still need their shared memory.
template <int PENDING>
__device__ inline void wait_for_stores() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}
