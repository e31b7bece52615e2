// Four floats at a time: one 16-byte access where the build says ALIGNED, and four small ones elsewhere.
// ALIGNED means contiguous rows on 16-byte boundaries, so a quad is wholly inside the matrix or wholly outside.
#pragma once

#include "matrix.cuh"

__device__ inline float4& quad(float* first) { return *reinterpret_cast<float4*>(first); }

__device__ inline float4 load_quad(Matrix from, int row, int col) {
    if (ALIGNED)
        return from.contains(row, col) ? quad(from.data + row * from.row_stride + col) : make_float4(0, 0, 0, 0);
    return make_float4(from.at_or_zero(row, col), from.at_or_zero(row, col + 1), from.at_or_zero(row, col + 2),
                       from.at_or_zero(row, col + 3));
}

__device__ inline void store_quad(Matrix to, int row, int col, const float* values) {
    if (ALIGNED) {
        if (!to.contains(row, col)) return;
        quad(to.data + row * to.row_stride + col) = make_float4(values[0], values[1], values[2], values[3]);
        return;
    }
#pragma unroll
    for (int i = 0; i < 4; i++) {
        if (to.contains(row, col + i)) to.at(row, col + i) = values[i];
    }
}

// A thread's tile of C, made of 4x4 patches that start ROW_GAP rows and COL_GAP columns apart.
template <int ROWS, int COLS, int ROW_GAP, int COL_GAP>
struct Patches {
    float sums[ROWS][COLS] = {};

    // Adds the outer product of a column of A and a row of B. Both pointers are at this thread's first patch.
    __device__ void add_product(float* a_column, float* b_row) {
        alignas(16) float a[ROWS], b[COLS];
#pragma unroll
        for (int i = 0; i < ROWS / 4; i++) quad(a + 4 * i) = quad(a_column + i * ROW_GAP);
#pragma unroll
        for (int j = 0; j < COLS / 4; j++) quad(b + 4 * j) = quad(b_row + j * COL_GAP);
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
#pragma unroll
            for (int j = 0; j < COLS; j++) sums[i][j] += a[i] * b[j];
        }
    }

    __device__ void store(Matrix c, int row, int col) const {
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
#pragma unroll
            for (int j = 0; j < COLS / 4; j++)
                store_quad(c, row + i / 4 * ROW_GAP + i % 4, col + j * COL_GAP, &sums[i][4 * j]);
        }
    }
};
