// Turning 64 floats into bytes and a scale.
//
// Weights and inputs are first turned by the same rotation, a Hadamard matrix. That leaves their product as it was, and
// spreads an outlier over its block. A second *digit* is the same again for what the first one's rounding lost.
#pragma once

#include "tile.h"

enum { PARTS = BLOCK / LANES };

// AVX2 sums a block in 16 bits, in two halves: the first two numbers of every four, and the last two. By Cauchy-Schwarz
// such a sum is at most the input's Euclidean length times the weights', so scales keep those lengths under these.
// Rounding adds at most √32 / 2 to a length, and 180.9² and 90.9 × 359.9 are under 2¹⁵.
INLINE float input_length(word input_digits) { return input_digits == 1 ? 178 : 88; }
INLINE float weight_length(word input_digits) { return input_digits == 1 ? 178 : 357; }

// It also makes the block eight times as long.
INLINE void rotate(vec x[PARTS]) {
    vec a = x[0] + x[1], b = x[0] - x[1], c = x[2] + x[3], d = x[2] - x[3];
    x[0] = a + c, x[1] = b + d, x[2] = a - c, x[3] = b - d;
    UNROLL for (int i = 0; i < PARTS; i++) {
        vec v = x[i];
        v = fused(v, (vec){1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1}, v.s1032547698badcfe);
        v = fused(v, (vec){1, 1, -1, -1, 1, 1, -1, -1, 1, 1, -1, -1, 1, 1, -1, -1}, v.s23016745ab89efcd);
        v = fused(v, (vec){1, 1, 1, 1, -1, -1, -1, -1, 1, 1, 1, 1, -1, -1, -1, -1}, v.s45670123cdef89ab);
        x[i] = fused(v, (vec){1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1, -1}, v.s89abcdef01234567);
    }
}

// The finest scale that keeps x in range. It is NaN or infinite if anything in x is.
// An input's neighbours must also sum to at most 128, or AVX2's pairs of products would saturate.
INLINE float finest_scale(const vec x[PARTS], float length, bool is_input) {
    vec squares = 0, peaks = 0;
    UNROLL for (int i = 0; i < PARTS; i++) {
        vec size = magnitude(x[i]);
        squares = fused(x[i], x[i], squares);
        peaks = larger(peaks, is_input ? larger(size, magnitude(x[i] + x[i].s1032547698badcfe)) : size);
    }
    vec4 four = fold(squares);
    float first = four.x + four.y, second = four.z + four.w;  // after the rotation, a NaN is in both
    float by_length = __builtin_sqrtf(first > second ? first : second) * (1 / length);
    float by_peak = largest(peaks) * (1.0f / 127) + 1e-18f;  // below which squares would vanish
    return by_peak > by_length ? by_peak : by_length;
}

// x keeps what was lost.
INLINE void take_digit(vec x[PARTS], float scale, InputBlock *digit) {
    vec inverse = 1 / scale, sums = 0;
    UNROLL for (int i = 0; i < PARTS; i++) {
        vec shifted = fused(x[i], inverse, ROUNDER), whole = shifted - ROUNDER;
        bvec bytes = __builtin_convertvector((ivec)shifted, bvec);
        memcpy(digit->quads + 4 * i, &bytes, sizeof bytes);
        x[i] = fused(whole, -scale, x[i]);
        sums += whole;
    }
    vec4 four = fold(sums);
    __auto_type halves = (int32_t __attribute__((ext_vector_type(4))))(four + four.yxwz + ROUNDER);
    digit->start = start_of_sums((int16_t)halves.x, (int16_t)halves.z);
    digit->scale = scale;
}
