// Row-major matrices through column-major cuBLAS, with no copy.
//
// Row-major C is the same memory as column-major Cᵀ, and Cᵀ = Bᵀ·Aᵀ. So hand cuBLAS B first and A second, swap M and N,
// and what it writes is C.
#include <cublas_v2.h>

#include <stdexcept>

#include "matrix.cuh"

#if defined(FLOAT16)
constexpr cudaDataType TYPE = CUDA_R_16F;
#elif defined(BFLOAT16)
constexpr cudaDataType TYPE = CUDA_R_16BF;
#elif defined(FLOAT64)
constexpr cudaDataType TYPE = CUDA_R_64F;
#else
constexpr cudaDataType TYPE = CUDA_R_32F;
#endif
constexpr cublasComputeType_t COMPUTE = TYPE == CUDA_R_64F ? CUBLAS_COMPUTE_64F
                                        : TF32             ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                           : CUBLAS_COMPUTE_32F;

static void check(cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasGetStatusString(status));
}

static cublasHandle_t handle_of_this_device() {
    static cublasHandle_t handles[64];
    int device = 0;
    cudaGetDevice(&device);
    if (!handles[device]) {
        check(cublasCreate(&handles[device]));
        // Otherwise cuBLAS may add up the slices of a split K in half precision.
        check(cublasSetMathMode(handles[device], CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
    }
    return handles[device];
}

// How cuBLAS must read `matrix` to see its transpose.
struct Transposed {
    cublasOperation_t operation;
    int64_t leading;

    explicit Transposed(Matrix matrix) {
        const bool row_major =
            matrix.width == 1 || (matrix.col_stride == 1 && (matrix.height == 1 || matrix.row_stride >= matrix.width));
        const Matrix stored = row_major ? matrix : matrix.transposed();
        operation = row_major ? CUBLAS_OP_N : CUBLAS_OP_T;
        // The stride of a lone row means nothing, but cuBLAS checks it.
        leading = stored.height > 1 && stored.width > 0 ? stored.row_stride : max(stored.width, 1);
    }
};

void matmul(Matrix a, Matrix b, Matrix c, void* workspace, size_t workspace_bytes, cudaStream_t stream) {
    const cublasHandle_t handle = handle_of_this_device();
    if (c.height == 0 || c.width == 0) return;
    check(cublasSetStream(handle, stream));
    check(cublasSetWorkspace(handle, workspace, workspace_bytes));  // or it would allocate, also inside a graph

    const Transposed a_t(a), b_t(b), c_t(c);
    const Accumulator one = 1, zero = 0;
    check(cublasGemmEx_64(handle, b_t.operation, a_t.operation, c.width, c.height, a.width, &one, b.data, TYPE,
                          b_t.leading, a.data, TYPE, a_t.leading, &zero, c.data, TYPE, c_t.leading, COMPUTE,
                          CUBLAS_GEMM_DEFAULT));
}
