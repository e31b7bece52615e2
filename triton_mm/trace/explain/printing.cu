// Three ways to print a matrix from a kernel.
#include <stdint.h>
#include <stdio.h>

// The first try: it reads like a loop over rows and columns, but nothing makes the threads take turns.
__global__ void every_thread(const int* matrix, int rows, int cols) {
    const int row = blockIdx.y * blockDim.y + threadIdx.y, col = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < rows && col < cols) printf(col == cols - 1 ? "%d\n" : "%d ", matrix[row * cols + col]);
}

__global__ void one_thread(const int* matrix, int rows, int cols) {
    if (blockIdx.x || blockIdx.y || threadIdx.x || threadIdx.y) return;
    for (int row = 0; row < rows; row++) {
        for (int col = 0; col < cols; col++) printf("%d ", matrix[row * cols + col]);
        printf("\n");
    }
}

// One printf is never split, so a line that says where it belongs may arrive at any time.
__global__ void tagged(const int* matrix, int rows, int cols) {
    const int row = blockIdx.y * blockDim.y + threadIdx.y, col = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < rows && col < cols) printf("row %d col %d: %d\n", row, col, matrix[row * cols + col]);
}

void run(const int64_t* args) {
    const int way = args[0], rows = args[2], cols = args[3];
    const int* matrix = reinterpret_cast<const int*>(args[1]);
    const dim3 grid(args[4], args[5]), block(args[6], args[7]);
    if (way == 0) every_thread<<<grid, block>>>(matrix, rows, cols);
    if (way == 1) one_thread<<<grid, block>>>(matrix, rows, cols);
    if (way == 2) tagged<<<grid, block>>>(matrix, rows, cols);
}
