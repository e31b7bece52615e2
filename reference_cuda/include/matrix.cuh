// What every reference kernel shares: its element type, a view of a matrix, and the cutting of C into tiles.
// The build defines one of FLOAT16, BFLOAT16, FLOAT32 and FLOAT64, and each tile parameter in capitals.
#pragma once

#include <stdint.h>

#if defined(FLOAT16)
#include <cuda_fp16.h>
using Element = __half;
#elif defined(BFLOAT16)
#include <cuda_bf16.h>
using Element = __nv_bfloat16;
#elif defined(FLOAT64)
using Element = double;
#else
using Element = float;
#endif

#if defined(FLOAT64)
using Accumulator = double;
#else
using Accumulator = float;
#endif

// A view: it owns nothing. Strides count elements, and are 64 bits wide because an offset can pass 2**31.
struct Matrix {
    Element* data;
    int height, width;
    int64_t row_stride, col_stride;

    __host__ __device__ bool contains(int row, int col) const { return row < height && col < width; }
    __host__ __device__ Element& at(int row, int col) const { return data[row * row_stride + col * col_stride]; }

    // Zero past the edge, which adds nothing to a product.
    __device__ Accumulator at_or_zero(int row, int col) const {
        return contains(row, col) ? Accumulator(at(row, col)) : Accumulator(0);
    }

    // The part that starts at (row, col), cut short where this matrix ends.
    __device__ Matrix sub(int row, int col, int rows, int cols) const {
        return {&at(row, col), min(rows, height - row), min(cols, width - col), row_stride, col_stride};
    }

    __host__ __device__ Matrix transposed() const { return {data, width, height, col_stride, row_stride}; }
};

// A matrix as Python passes it.
inline Matrix unpack(const int64_t* fields) {
    return {reinterpret_cast<Element*>(fields[0]), int(fields[1]), int(fields[2]), fields[3], fields[4]};
}

__host__ __device__ constexpr int ceil_div(int size, int step) { return size / step + (size % step != 0); }

// For __launch_bounds__: with few sums, a thread is held to 128 registers, so that 512 threads share a multiprocessor.
constexpr int blocks_to_fit(int threads, int sums_each) { return sums_each <= 64 ? ceil_div(512, threads) : 1; }

struct Origin {
    int row, col;
};

// The grid is one-dimensional, since its other dimensions stop at 65,535 blocks.
inline unsigned count_tiles(Matrix c, int rows, int cols) { return ceil_div(c.height, rows) * ceil_div(c.width, cols); }

// Where this block's tile of C starts, with the tiles in reading order.
__device__ inline Origin tile_origin(Matrix c, int rows, int cols) {
    const int across = ceil_div(c.width, cols);
    return {int(blockIdx.x) / across * rows, int(blockIdx.x) % across * cols};
}
