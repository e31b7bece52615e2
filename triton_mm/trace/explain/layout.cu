// Hands matrices to column-major cuBLAS. Python chooses the arguments.
#include <stdint.h>

#ifndef CUDA_ON_CPU

#include <cublas_v2.h>

#include <stdexcept>

static void check(cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasGetStatusString(status));
}

void set_matrix(int rows, int cols, const double* host, double* device) {
    check(cublasSetMatrix(rows, cols, sizeof(double), host, rows, device, rows));
}

void gemm(int m, int n, int k, const double* a, int lda, const double* b, int ldb, double* c, int ldc) {
    const double one = 1, zero = 0;
    cublasHandle_t handle;
    check(cublasCreate(&handle));
    check(cublasDgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, m, n, k, &one, a, lda, b, ldb, &zero, c, ldc));
    check(cublasDestroy(handle));
}

#else  // cuBLAS needs a GPU. These two do what its manual says of them: element (row, col) is at row + col * ld.

void set_matrix(int rows, int cols, const double* host, double* device) {
    for (int col = 0; col < cols; col++) {
        cudaMemcpy(device + col * rows, host + col * rows, rows * sizeof(double), cudaMemcpyHostToDevice);
    }
}

__global__ void by_columns(int m, int k, const double* a, int lda, const double* b, int ldb, double* c, int ldc) {
    const int col = blockIdx.x;
    for (int row = threadIdx.x; row < m; row += blockDim.x) {
        double sum = 0;
        for (int i = 0; i < k; i++) sum += a[row + i * lda] * b[i + col * ldb];
        c[row + col * ldc] = sum;
    }
}

void gemm(int m, int n, int k, const double* a, int lda, const double* b, int ldb, double* c, int ldc) {
    by_columns<<<n, 32>>>(m, k, a, lda, b, ldb, c, ldc);
}

#endif

void run(const int64_t* args) {
    const auto matrix = [=](int index) { return reinterpret_cast<double*>(args[index]); };
    if (args[0] == 0) set_matrix(args[1], args[2], matrix(3), matrix(4));
    if (args[0] == 1) gemm(args[1], args[2], args[3], matrix(4), args[5], matrix(6), args[7], matrix(8), args[9]);
}
