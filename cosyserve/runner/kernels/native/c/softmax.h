// A softmax that is given its scores a span at a time.
#pragma once

#include "vector.h"

typedef struct {
    float best, sum;
} Softmax;

#define NO_SCORES ((Softmax){-__builtin_inff(), 0})

// Turns `count` scores into weights, and returns what the sum so far of weights times values must be multiplied by.
// `scores` has room to the next multiple of LANES.
INLINE float weigh(Softmax *state, float *scores, word count) {
    for (word at = count; at % LANES; at++) scores[at] = -__builtin_inff();
    vec peaks = state->best, sums = 0;
    for (word at = 0; at < count; at += LANES) peaks = larger(peaks, load(scores + at));
    float best = largest(peaks), kept = exponential(state->best - best).x;
    for (word at = 0; at < count; at += LANES) {
        // Weights stop at e^-50, because products with tinier ones would be subnormal, and slow.
        vec weights = exponential(larger(-50.0f, load(scores + at) - best));
        store(scores + at, weights);
        sums += weights;
    }
    *state = (Softmax){best, state->sum * kept + total(sums)};
    return kept;
}
