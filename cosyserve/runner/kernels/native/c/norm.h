// The norms that come before a product.
#pragma once

#include "vector.h"

typedef struct {
    const float *gain;  // NULL for no norm
    const float *shift;  // NULL for an RMS norm, else it is a layer norm
    double eps;
} Norm;

typedef struct {
    float mean, factor;
} Moments;

INLINE Moments moments_of(const Norm *norm, const float *row, word width) {
    if (!norm->gain) return (Moments){0, 1};
    enum { CHAINS = 4 };  // of sums, which don't wait for each other
    word whole = width - width % (CHAINS * LANES), at;
    vec sums[CHAINS] = {0}, squares[CHAINS] = {0};
    float mean = 0;
    if (norm->shift) {
        for (at = 0; at < whole;) UNROLL for (int i = 0; i < CHAINS; i++, at += LANES) sums[i] += load(row + at);
        for (mean = total((sums[0] + sums[1]) + (sums[2] + sums[3])); at < width; at++) mean += row[at];
        mean /= width;
    }
    for (at = 0; at < whole;) UNROLL for (int i = 0; i < CHAINS; i++, at += LANES)
        squares[i] = fused(load(row + at) - mean, load(row + at) - mean, squares[i]);
    float sum = total((squares[0] + squares[1]) + (squares[2] + squares[3]));
    for (; at < width; at++) sum += (row[at] - mean) * (row[at] - mean);
    // Squares that overflow must give NaN, not a row of zeros.
    return (Moments){mean, 1 / __builtin_sqrtf(sum / width + (float)norm->eps) + (sum - sum)};
}

// Sixteen of the normed row's values from `at` on, of which `left` are before its end. The rest are zeros.
INLINE vec normed(const Norm *norm, Moments moments, const float *row, word at, word left) {
    vec x = load_some(row + at, left);
    if (!norm->gain) return x;
    vec shift = norm->shift ? load_some(norm->shift + at, left) : (vec)0;
    return fused((x - moments.mean) * moments.factor, load_some(norm->gain + at, left), shift);
}
