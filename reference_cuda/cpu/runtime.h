// The part of the CUDA runtime that host functions commonly call. Device memory is host memory, and all work is done
// by the time its call returns. The limits are an H100's.
#pragma once

#include <stdlib.h>
#include <string.h>

enum cudaError_t {
    cudaSuccess = 0,
    cudaErrorInvalidValue = 1,
    cudaErrorMemoryAllocation = 2,
    cudaErrorInvalidConfiguration = 9,
    cudaErrorNotSupported = 801,
    cudaErrorUnknown = 999,
};
using cudaError = cudaError_t;
using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
constexpr unsigned cudaStreamDefault = 0, cudaStreamNonBlocking = 1;
enum cudaMemcpyKind {
    cudaMemcpyHostToHost,
    cudaMemcpyHostToDevice,
    cudaMemcpyDeviceToHost,
    cudaMemcpyDeviceToDevice,
    cudaMemcpyDefault
};
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize, cudaFuncAttributePreferredSharedMemoryCarveout };
constexpr int cudaSharedmemCarveoutMaxShared = 100;

namespace cuda_on_cpu {
constexpr size_t SHARED_ON_CARD = 227 << 10;
static size_t shared_allowed = 48 << 10;  // one value for all of a file's kernels
static cudaError_t last_error;
}  // namespace cuda_on_cpu

struct cudaDeviceProp {
    char name[256] = "CPU";
    int major = 9, minor = 0, multiProcessorCount = 4, warpSize = 32, regsPerBlock = 65536, l2CacheSize = 50 << 20;
    int maxThreadsPerBlock = 1024, maxThreadsPerMultiProcessor = 2048;
    int maxThreadsDim[3] = {1024, 1024, 64}, maxGridSize[3] = {2147483647, 65535, 65535};
    size_t sharedMemPerBlock = 48 << 10, sharedMemPerBlockOptin = cuda_on_cpu::SHARED_ON_CARD;
    size_t sharedMemPerMultiprocessor = 228 << 10, totalGlobalMem = size_t(80) << 30, totalConstMem = 64 << 10;
};

// Each attribute's number is its value.
enum cudaDeviceAttr {
    cudaDevAttrComputeCapabilityMajor = 9,
    cudaDevAttrComputeCapabilityMinor = 0,
    cudaDevAttrMultiProcessorCount = 4,
    cudaDevAttrWarpSize = 32,
    cudaDevAttrMaxThreadsPerBlock = 1024,
    cudaDevAttrMaxSharedMemoryPerBlock = 48 << 10,
    cudaDevAttrMaxSharedMemoryPerBlockOptin = cuda_on_cpu::SHARED_ON_CARD,
};

inline cudaError_t cudaPeekAtLastError() { return cuda_on_cpu::last_error; }
inline cudaError_t cudaGetLastError() {
    const cudaError_t error = cuda_on_cpu::last_error;
    cuda_on_cpu::last_error = cudaSuccess;
    return error;
}
inline const char* cudaGetErrorString(cudaError_t error) {
    if (error == cudaSuccess) return "no error";
    return error == cudaErrorMemoryAllocation ? "out of memory" : "invalid argument";
}
inline const char* cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel*, cudaFuncAttribute attribute, int value) {
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
    if (size_t(value) > cuda_on_cpu::SHARED_ON_CARD) return cuda_on_cpu::last_error = cudaErrorInvalidValue;
    if (size_t(value) > cuda_on_cpu::shared_allowed) cuda_on_cpu::shared_allowed = value;
    return cudaSuccess;
}

template <class T>
cudaError_t cudaMalloc(T** pointer, size_t bytes) {
    if (posix_memalign((void**)pointer, 256, bytes)) return cuda_on_cpu::last_error = cudaErrorMemoryAllocation;
    memset((void*)*pointer, 0xff, bytes);  // NaN in every float type
    return cudaSuccess;
}
template <class T>
cudaError_t cudaMallocAsync(T** pointer, size_t bytes, cudaStream_t) {
    return cudaMalloc(pointer, bytes);
}
template <class T>
cudaError_t cudaMallocHost(T** pointer, size_t bytes) {
    return cudaMalloc(pointer, bytes);
}
template <class T>
cudaError_t cudaMallocManaged(T** pointer, size_t bytes) {
    return cudaMalloc(pointer, bytes);
}
inline cudaError_t cudaFree(void* pointer) { return free(pointer), cudaSuccess; }
inline cudaError_t cudaFreeAsync(void* pointer, cudaStream_t) { return cudaFree(pointer); }
inline cudaError_t cudaFreeHost(void* pointer) { return cudaFree(pointer); }

inline cudaError_t cudaMemset(void* to, int value, size_t bytes) { return memset(to, value, bytes), cudaSuccess; }
inline cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t = 0) {
    return cudaMemset(to, value, bytes);
}
inline cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind) {
    return memmove(to, from, bytes), cudaSuccess;
}
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t = 0) {
    return cudaMemcpy(to, from, bytes, kind);
}
template <class T>
cudaError_t cudaMemcpyToSymbol(T& symbol, const void* from, size_t bytes, size_t offset = 0,
                               cudaMemcpyKind kind = cudaMemcpyHostToDevice) {
    return cudaMemcpy((char*)&symbol + offset, from, bytes, kind);
}

inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
inline cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp* card, int) { return *card = {}, cudaSuccess; }
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
    return *value = attribute, cudaSuccess;
}
inline cudaError_t cudaEventElapsedTime(float* time, cudaEvent_t, cudaEvent_t) { return *time = 0, cudaSuccess; }

#define NOTHING_TO_DO(name)          \
    template <class... Arguments>    \
    cudaError_t name(Arguments...) { \
        return cudaSuccess;          \
    }
NOTHING_TO_DO(cudaSetDevice)
NOTHING_TO_DO(cudaDeviceSynchronize)
NOTHING_TO_DO(cudaStreamCreate)
NOTHING_TO_DO(cudaStreamCreateWithFlags)
NOTHING_TO_DO(cudaStreamDestroy)
NOTHING_TO_DO(cudaStreamSynchronize)
NOTHING_TO_DO(cudaStreamWaitEvent)
NOTHING_TO_DO(cudaEventCreate)
NOTHING_TO_DO(cudaEventDestroy)
NOTHING_TO_DO(cudaEventRecord)
NOTHING_TO_DO(cudaEventSynchronize)
#undef NOTHING_TO_DO
