// CUDA's vector and half-precision types.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#define VECTOR_TYPES(name, T)                                                     \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                            \
    struct name##3 { T x, y, z; };                                                \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                    \
    inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }            \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTOR_TYPES(float, float)
VECTOR_TYPES(double, double)
VECTOR_TYPES(int, int)
VECTOR_TYPES(uint, unsigned)
VECTOR_TYPES(short, short)
VECTOR_TYPES(char, signed char)
VECTOR_TYPES(uchar, unsigned char)
#undef VECTOR_TYPES

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
    constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
};

namespace cuda_on_cpu {

template <class To, class From>
To bits_as(From from) {
    To to{};
    memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

// A 16-bit float with this many fraction bits: 10 for half, 7 for bfloat16. Arithmetic rounds after every operation.
template <int FRACTION>
struct Float16 {
    static constexpr int BIAS = (1 << (14 - FRACTION)) - 1;
    static constexpr uint16_t INFINITE = 0x7fff >> FRACTION << FRACTION;
    uint16_t bits;

    Float16() = default;
    Float16(double value) {
        const double size = fabs(value);
        const int exponent = size < ldexp(1.0, 1 - BIAS) ? 1 - BIAS : ilogb(size);
        if (value != value) {
            bits = 0x7fff;
        } else if (exponent > BIAS) {
            bits = INFINITE;
        } else {
            // The leading 1, and any carry from rounding, spill into the exponent's bits.
            bits = ((exponent + BIAS - 1) << FRACTION) + int(rint(ldexp(size, FRACTION - exponent)));
        }
        if (signbit(value)) bits |= 0x8000;
    }

    operator float() const {
        const uint32_t sign = uint32_t(bits & 0x8000) << 16, rest = uint32_t(bits & 0x7fff) << (23 - FRACTION);
        if ((bits & INFINITE) == INFINITE) return bits_as<float>(sign | rest | 0x7f800000);
        return bits_as<float>(sign | rest) * bits_as<float>(uint32_t(254 - BIAS) << 23);
    }

    friend Float16 operator+(Float16 a, Float16 b) { return double(a) + double(b); }
    friend Float16 operator-(Float16 a, Float16 b) { return double(a) - double(b); }
    friend Float16 operator*(Float16 a, Float16 b) { return double(a) * double(b); }
    friend Float16 operator/(Float16 a, Float16 b) { return double(a) / double(b); }
    Float16 operator-() const { return -float(*this); }
    Float16& operator+=(Float16 other) { return *this = *this + other; }
    Float16& operator-=(Float16 other) { return *this = *this - other; }
    Float16& operator*=(Float16 other) { return *this = *this * other; }
    Float16& operator/=(Float16 other) { return *this = *this / other; }

    friend Float16 __hadd(Float16 a, Float16 b) { return a + b; }
    friend Float16 __hsub(Float16 a, Float16 b) { return a - b; }
    friend Float16 __hmul(Float16 a, Float16 b) { return a * b; }
    friend Float16 __hfma(Float16 a, Float16 b, Float16 c) { return double(a) * double(b) + double(c); }
};

}  // namespace cuda_on_cpu

using __half = cuda_on_cpu::Float16<10>;
using half = __half;
using __nv_bfloat16 = cuda_on_cpu::Float16<7>;
using nv_bfloat16 = __nv_bfloat16;

inline float __half2float(__half value) { return value; }
inline __half __float2half(float value) { return value; }
inline __half __float2half_rn(float value) { return value; }
inline float __bfloat162float(__nv_bfloat16 value) { return value; }
inline __nv_bfloat16 __float2bfloat16(float value) { return value; }
inline __nv_bfloat16 __float2bfloat16_rn(float value) { return value; }
