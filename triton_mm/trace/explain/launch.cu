// A naive product, launched with as much dynamic shared memory as the caller says. It uses none.
#include <stdint.h>
#include <stdio.h>

__global__ void multiply(const double* a, const double* b, double* c, int m, int n, int k) {
    const int row = blockIdx.y * blockDim.y + threadIdx.y, col = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= m || col >= n) return;
    double sum = 0;
    for (int i = 0; i < k; i++) sum += a[row * k + i] * b[i * n + col];
    c[row * n + col] = sum;
}

struct Report {
    int limit, raised_limit;
    char after_sync[64], after_launch[64];
};

void run(const int64_t* args) {
    const auto matrix = [=](int index) { return reinterpret_cast<double*>(args[index]); };
    const int m = args[3], n = args[4], k = args[5];
    const dim3 grid(args[6], args[7]), block(args[8], args[8]);
    const size_t shared_bytes = args[9];
    Report* report = reinterpret_cast<Report*>(args[10]);

    multiply<<<grid, block, shared_bytes>>>(matrix(0), matrix(1), matrix(2), m, n, k);
    // A launch that never started has nothing to wait for, so only the second of these knows of it.
    snprintf(report->after_sync, sizeof report->after_sync, "%s", cudaGetErrorString(cudaDeviceSynchronize()));
    snprintf(report->after_launch, sizeof report->after_launch, "%s", cudaGetErrorString(cudaGetLastError()));

    int device = 0;
    cudaGetDevice(&device);
    cudaDeviceGetAttribute(&report->limit, cudaDevAttrMaxSharedMemoryPerBlock, device);
    cudaDeviceGetAttribute(&report->raised_limit, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
}
