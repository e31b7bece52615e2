// Reads a sub-matrix through a view, with the right stride and with two wrong ones.
#include <stdint.h>

struct Matrix {
    int height, width;
    int stride;           // elements from one row's start to the next
    const int* elements;  // device memory
};

// A new start and size. The rows are still the parent's rows, so the stride stays.
__device__ Matrix sub_matrix(Matrix parent, int row, int col, int height, int width) {
    return {height, width, parent.stride, parent.elements + row * parent.stride + col};
}

// `parent` arrives by value: the launch copies its four fields, and not the elements that it points to.
__global__ void read_sub(Matrix parent, int top, int left, bool use_width, int* values, int* strides) {
    const Matrix sub = sub_matrix(parent, top, left, blockDim.y, blockDim.x);
    const int row = threadIdx.y, col = threadIdx.x;
    values[row * sub.width + col] = sub.elements[row * (use_width ? sub.width : sub.stride) + col];
    if (row == 0 && col == 0) strides[0] = parent.stride, strides[1] = sub.stride;
}

void run(const int64_t* args) {
    const bool set_stride = args[7], use_width = args[8];
    Matrix parent = {};  // without the braces, a stride that nobody sets is whatever lay on the stack
    parent.elements = reinterpret_cast<const int*>(args[0]);
    parent.height = args[1];
    parent.width = args[2];
    if (set_stride) parent.stride = parent.width;

    const dim3 block(args[6], args[5]);
    read_sub<<<1, block>>>(parent, int(args[3]), int(args[4]), use_width, reinterpret_cast<int*>(args[9]),
                           reinterpret_cast<int*>(args[10]));
}
