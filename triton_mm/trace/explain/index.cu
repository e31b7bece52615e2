// Every thread works out its element. The threads of one block write theirs down.
#include <stdint.h>

struct Place {
    int64_t block_x, block_y, thread_x, thread_y, row, col, offset, in_bounds;
};

__global__ void locate(Place* places, int rows, int cols, int block_x, int block_y) {
    // x runs along a row, so that neighbouring threads touch neighbouring addresses.
    const int row = blockIdx.y * blockDim.y + threadIdx.y;
    const int col = blockIdx.x * blockDim.x + threadIdx.x;
    const int64_t offset = int64_t(row) * cols + col;
    const bool in_bounds = row < rows && col < cols;

    if (blockIdx.x == block_x && blockIdx.y == block_y) {
        const Place place = {blockIdx.x, blockIdx.y, threadIdx.x, threadIdx.y, row, col, offset, in_bounds};
        places[threadIdx.y * blockDim.x + threadIdx.x] = place;
    }
}

void run(const int64_t* args) {
    const dim3 grid(args[3], args[4]), block(args[5], args[6]);
    locate<<<grid, block>>>(reinterpret_cast<Place*>(args[0]), int(args[1]), int(args[2]), int(args[7]), int(args[8]));
}
