// Arithmetic on sixteen floats, which the compiler fits to the CPU's registers.
// The build forbids it to fuse or reorder anything, so a value never depends on which copy of a loop computed it.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("clang loop unroll(full)")
#define MIN(a, b) ((a) < (b) ? (a) : (b))

enum { LANES = 16 };

typedef int64_t word;  // every argument from Python is eight bytes: a word, a double or a pointer
typedef float vec __attribute__((ext_vector_type(16)));
typedef float vec4 __attribute__((ext_vector_type(4)));
typedef int32_t ivec __attribute__((ext_vector_type(16)));
typedef uint32_t uvec __attribute__((ext_vector_type(16)));
typedef uint16_t hvec __attribute__((ext_vector_type(16)));
typedef int8_t bvec __attribute__((ext_vector_type(16)));

INLINE word ceil_div(word a, word b) { return (a + b - 1) / b; }

INLINE vec load(const float *from) {
    vec v;
    memcpy(&v, from, sizeof v);
    return v;
}

// Into the second cache.
INLINE void prefetch(const void *address) { __builtin_prefetch(address, 0, 2); }

INLINE void store(float *to, vec v) { memcpy(to, &v, sizeof v); }

// For a row's end: lanes from `count` on are read as zero, and not written.
INLINE vec load_some(const float *from, word count) {
    if (__builtin_expect(count >= LANES, 1)) return load(from);
    float some[LANES] = {0};
    if (count > 0) memcpy(some, from, count * sizeof(float));
    return load(some);
}

INLINE void store_some(float *to, vec v, word count) {
    if (__builtin_expect(count >= LANES, 1)) return store(to, v);
    float all[LANES];
    store(all, v);
    memcpy(to, all, count * sizeof(float));
}

INLINE vec fused(vec a, vec b, vec c) { return __builtin_elementwise_fma(a, b, c); }
INLINE vec magnitude(vec v) { return __builtin_elementwise_abs(v); }

// Both give `b` if either is NaN.
INLINE vec larger(vec a, vec b) { return a > b ? a : b; }
INLINE vec smaller(vec a, vec b) { return a < b ? a : b; }

INLINE vec4 fold(vec v) {
    __auto_type half = v.lo + v.hi;
    return half.lo + half.hi;
}

INLINE float total(vec v) {
    vec4 four = fold(v);
    return (four.x + four.z) + (four.y + four.w);
}

INLINE float largest(vec v) {
    __auto_type half = v.lo > v.hi ? v.lo : v.hi;
    vec4 four = half.lo > half.hi ? half.lo : half.hi;
    __auto_type two = four.lo > four.hi ? four.lo : four.hi;
    return two.x > two.y ? two.x : two.y;
}

// Adding this rounds a float to a whole number, and leaves that number in the sum's low bits.
#define ROUNDER 12582912.0f
enum { ROUNDER_BITS = 0x4B400000 };

// Good to two units in the last place. It stops at e^-87 and e^88, so that a quotient of two stays finite.
INLINE vec exponential(vec x) {
    x = smaller(88.0f, larger(-87.0f, x));
    vec shifted = fused(x, 1.44269504f, ROUNDER), n = shifted - ROUNDER;
    vec r = fused(n, 2.12194440e-4f, fused(n, -0.693359375f, x));
    vec series = fused(fused(fused(1.0f / 720, r, 1.0f / 120), r, 1.0f / 24), r, 1.0f / 6);
    series = fused(fused(fused(series, r, 0.5f), r, 1.0f), r, 1.0f);
    return series * (vec)(((uvec)shifted + 127) << 23);
}

INLINE vec sine_squared(vec x) {
    vec turns = fused(x, 0.318309886f, ROUNDER) - ROUNDER;
    vec r = fused(turns, 8.74227766e-8f, fused(turns, -3.14159274f, x)), square = r * r;
    vec series = fused(fused(-1.0f / 39916800, square, 1.0f / 362880), square, -1.0f / 5040);
    vec sine = fused(fused(fused(series, square, 1.0f / 120), square, -1.0f / 6) * square, r, r);
    return sine * sine;
}

INLINE vec silu(vec x) { return x / (1.0f + exponential(-x)); }
INLINE vec gelu(vec x) { return x / (1.0f + exponential(x * fused(x * x, -0.0713548163f, -1.59576912f))); }
INLINE vec snake(vec x, vec alpha) { return x + sine_squared(x * alpha) / (alpha + 1e-9f); }

INLINE vec mish(vec x) {
    vec power = exponential(smaller(20.0f, x)), n = power * (power + 2.0f);
    return x * (n / (n + 2.0f));
}
