// One line in a CUDA kernel that adds a tile to the view of `invoke tiles`. Anywhere else the macros are empty.
//
//   PRINT_TILE(name, tile, rows, cols, step);              a 2-D array, or a pointer to rows that follow each other.
//                                                          The block's first thread prints it: call it after a barrier
//   PRINT_CELL(name, value, row, col, rows, cols, step);   a tile in registers: each thread prints its own cell
//   PRINT_AS_PROGRAM(row, col);                            this block's place in C's grid of tiles, for the rest of
//                                                          the scope. By default it is blockIdx.y, blockIdx.x
//
// The first two also take `top, left`, the tile's origin in its matrix, and then `height, width`, the matrix's size,
// which marks the cells outside it. The lines are those of Triton's print_tile: see triton_mm/trace/tagged.py.
#pragma once

#ifndef TRACE_STEP

#define PRINT_TILE(...)
#define PRINT_CELL(...)
#define PRINT_AS_PROGRAM(...)

#else

#include <stdio.h>
#include <string.h>

#define PRINT_TILE(...) tile_print::tile(tile_print_program(), __VA_ARGS__)
#define PRINT_CELL(...) tile_print::cell(tile_print_program(), __VA_ARGS__)
#define PRINT_AS_PROGRAM(row, col) \
    const auto tile_print_program = [=] { return tile_print::Program{int(row), int(col)}; }

namespace tile_print {

using Word = unsigned long long;
constexpr int UNKNOWN = -1;

struct Program {
    int row, col;
};

struct Bits {
    const char* dtype;
    Word word;
    bool wide;
};

__device__ inline Bits bits_of(float value) {
    unsigned word;
    memcpy(&word, &value, sizeof word);
    return {"fp32", word, false};
}
__device__ inline Bits bits_of(double value) {
    Word word;
    memcpy(&word, &value, sizeof word);
    return {"fp64", word, true};
}
__device__ inline Bits bits_of(int value) { return {"int32", unsigned(value), false}; }
__device__ inline Bits bits_of(unsigned value) { return {"uint32", value, false}; }
__device__ inline Bits bits_of(long value) { return {"int64", Word(value), true}; }
__device__ inline Bits bits_of(long long value) { return {"int64", Word(value), true}; }
__device__ inline Bits bits_of(unsigned long value) { return {"uint64", value, true}; }
__device__ inline Bits bits_of(unsigned long long value) { return {"uint64", value, true}; }
// A float holds every half-precision, fp8 and short integer value exactly.
template <class Narrow>
__device__ Bits bits_of(Narrow value) { return bits_of(float(value)); }

template <class T, int PITCH>
__device__ T element(T (*tile)[PITCH], int, int row, int col) { return tile[row][col]; }
template <class T>
__device__ T element(T* tile, int cols, int row, int col) { return tile[row * cols + col]; }

__device__ inline bool is_chosen(Program program, int step) {
    return (TRACE_ROW < 0 || program.row == TRACE_ROW) && (TRACE_COL < 0 || program.col == TRACE_COL) &&
           (TRACE_STEP < 0 || step == TRACE_STEP);
}

template <class T>
__device__ void cell(Program program, const char* name, T value, int row, int col, int rows, int cols, int step,
                     int top = UNKNOWN, int left = UNKNOWN, int height = UNKNOWN, int width = UNKNOWN) {
    if (!is_chosen(program, step)) return;
    const Word tag = Word(step) << 36;
    if (row == 0 && col == 0) {
        const int place[] = {program.row, program.col, top, left};
        for (int field = 0; field < 4; field++) {
            printf("pid (%u, %u, %u) idx (%d) tile<place> %s: 0x%016llx\n", blockIdx.x, blockIdx.y, blockIdx.z, field,
                   name, tag | unsigned(place[field]));
        }
    }
    const Bits bits = bits_of(value);
    const bool has_mask = width != UNKNOWN, masked = has_mask && (top + row >= height || left + col >= width);
    for (int high = 0; high <= bits.wide; high++) {
        const Word word = tag | Word(high) << 33 | Word(masked) << 32 | unsigned(bits.word >> 32 * high);
        printf("pid (%u, %u, %u) idx (%d, %d) tile<%dx%d,%s%s> %s: 0x%016llx\n", blockIdx.x, blockIdx.y, blockIdx.z,
               row, col, rows, cols, bits.dtype, has_mask ? ",masked" : "", name, word);
    }
}

template <class Pointer, class... Place>
__device__ void tile(Program program, const char* name, Pointer tile, int rows, int cols, int step, Place... place) {
    if (threadIdx.x || threadIdx.y || threadIdx.z || !is_chosen(program, step)) return;
    for (int row = 0; row < rows; row++) {
        for (int col = 0; col < cols; col++) {
            cell(program, name, element(tile, cols, row, col), row, col, rows, cols, step, place...);
        }
    }
}

}  // namespace tile_print

__device__ inline tile_print::Program tile_print_program() { return {int(blockIdx.y), int(blockIdx.x)}; }

#endif
