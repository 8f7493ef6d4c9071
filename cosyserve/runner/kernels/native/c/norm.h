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
    vec sums = 0, squares = 0;
    if (norm->shift)
        for (word at = 0; at < width; at += LANES) sums += load_some(row + at, width - at);
    float mean = total(sums) / width;
    word at = 0;
    for (; at + LANES <= width; at += LANES) squares = fused(load(row + at) - mean, load(row + at) - mean, squares);
    float sum = total(squares);
    for (; at < width; at++) sum += (row[at] - mean) * (row[at] - mean);
    // Squares that overflow must give NaN, not a row of zeros.
    return (Moments){mean, 1 / __builtin_sqrtf(sum / width + (float)norm->eps) + (sum - sum)};
}

// Sixteen of the normed row's values from `at` on, and zeros past its end.
INLINE vec normed(const Norm *norm, Moments moments, const float *row, word at, word width) {
    vec x = load_some(row + at, width - at);
    if (!norm->gain) return x;
    vec shift = norm->shift ? load_some(norm->shift + at, width - at) : (vec)0;
    return fused((x - moments.mean) * moments.factor, load_some(norm->gain + at, width - at), shift);
}
