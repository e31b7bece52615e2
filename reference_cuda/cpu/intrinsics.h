// The device functions that plain matmul kernels use.
#pragma once

inline void __syncthreads() { cuda_on_cpu::pause_as(cuda_on_cpu::AT_BARRIER); }
inline void __threadfence() {}
inline void __threadfence_block() {}

namespace cuda_on_cpu {

inline int lane() { return current % 32; }

inline const Exchange& meet_warp(unsigned mask, uint64_t offered, int source_lane) {
    fibers[current].exchange = {mask, source_lane, offered};
    pause_as(AT_EXCHANGE);
    return fibers[current].exchange;
}

// A source outside the lane's own group of `width` lanes gives the lane its own value back.
template <class T>
T shuffle(unsigned mask, T value, int source_lane, int width) {
    const bool inside = source_lane >= 0 && source_lane / width == lane() / width;
    return bits_as<T>(meet_warp(mask, bits_as<uint64_t>(value), inside ? source_lane % 32 : lane()).received);
}

}  // namespace cuda_on_cpu

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
    return cuda_on_cpu::shuffle(mask, value, cuda_on_cpu::lane() / width * width + (source & (width - 1)), width);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
    return cuda_on_cpu::shuffle(mask, value, cuda_on_cpu::lane() - int(delta), width);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
    return cuda_on_cpu::shuffle(mask, value, cuda_on_cpu::lane() + int(delta), width);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask, int width = 32) {
    const int source = (cuda_on_cpu::lane() ^ lane_mask) & 31;
    return cuda_on_cpu::shuffle(mask, value, source,
                                source < cuda_on_cpu::lane() ? 32 : width);  // earlier groups are in reach
}
inline void __syncwarp(unsigned mask = ~0u) { cuda_on_cpu::meet_warp(mask, 0, 0); }
inline unsigned __ballot_sync(unsigned mask, int vote) { return cuda_on_cpu::meet_warp(mask, vote != 0, 0).ballot; }
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

// A fiber is never interrupted, so every update is atomic.
#define ATOMIC(name, updated)                    \
    template <class T, class V>                  \
    T name(T* address, V operand) {              \
        const T old = *address, value = operand; \
        *address = updated;                      \
        return old;                              \
    }
ATOMIC(atomicAdd, old + value)
ATOMIC(atomicSub, old - value)
ATOMIC(atomicExch, value)
ATOMIC(atomicMin, value < old ? value : old)
ATOMIC(atomicMax, value > old ? value : old)
ATOMIC(atomicAnd, old& value)
ATOMIC(atomicOr, old | value)
ATOMIC(atomicInc, old >= value ? 0 : old + 1)
#undef ATOMIC
template <class T, class U, class V>
T atomicCAS(T* address, U expected, V value) {
    return *address == T(expected) ? atomicExch(address, value) : *address;
}

template <class T>
T __ldg(const T* address) {
    return *address;
}
template <class T>
T __ldcg(const T* address) {
    return *address;
}
template <class T>
T __ldcs(const T* address) {
    return *address;
}
template <class T>
void __stcg(T* address, T value) {
    *address = value;
}
template <class T>
void __stcs(T* address, T value) {
    *address = value;
}

template <class A, class B>
auto min(A a, B b) -> decltype(a + b) {
    return b < a ? b : a;
}
template <class A, class B>
auto max(A a, B b) -> decltype(a + b) {
    return a < b ? b : a;
}
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float value) { return 1 / sqrtf(value); }
#define __expf expf
inline int __popc(unsigned value) { return __builtin_popcount(value); }
inline int __ffs(int value) { return __builtin_ffs(value); }
inline int __mul24(int a, int b) { return a * b; }
inline int __float_as_int(float value) { return cuda_on_cpu::bits_as<int>(value); }
inline unsigned __float_as_uint(float value) { return cuda_on_cpu::bits_as<unsigned>(value); }
inline float __int_as_float(int value) { return cuda_on_cpu::bits_as<float>(value); }
inline float __uint_as_float(unsigned value) { return cuda_on_cpu::bits_as<float>(value); }
inline long long __double_as_longlong(double value) { return cuda_on_cpu::bits_as<long long>(value); }
inline double __longlong_as_double(long long value) { return cuda_on_cpu::bits_as<double>(value); }
