// RAS, the twin of `sampling/ras.py`. It takes the ids in order of rank, only as far as top-k and top-p reach.
#include <math.h>
#include <stdlib.h>

#include "pool.h"

enum { HISTORY = 128, INVALID = -1, REDRAWN = 1 << 30 };
#define MIN_TEMPERATURE 1e-6f

typedef struct {
    word slot, position, limit, top_k, window, repeats, key, replacement_key;
} Draw;

typedef struct {
    const float *logits;  // [rows][width]
    word rows, width;
    word *history;  // [slots][HISTORY]
    const Draw *draws;
    const float (*floats)[2];  // temperature and top_p
    word *tokens;
} Sampling;

static uint32_t mix(uint32_t x) {
    x = (x ^ x >> 16) * 0x21F0AAADu;
    x = (x ^ x >> 15) * 0x735A2D97u;
    return x ^ x >> 15;
}

static float gumbel(word key, word id) { return -logf(-logf(((mix(mix(id) ^ key) >> 9) + 0.5f) / (1 << 23))); }

// The first of the largest. `x` is padded to whole vectors, and has no NaN.
static word argmax(const float *x, word count) {
    vec peaks = -INFINITY;
    ivec starts = 0;
    for (int at = 0; at < count; at += LANES) {
        starts = load(x + at) > peaks ? (ivec)at : starts;
        peaks = larger(load(x + at), peaks);
    }
    float peak = largest(peaks);
    word first = count;
    for (int lane = 0; lane < LANES; lane++) first = peaks[lane] == peak ? MIN(first, starts[lane] + lane) : first;
    return first;
}

// `left` is room for a row, padded to whole vectors.
static word draw(const float *logits, word width, const Draw *of, const word *ring, const float floats[2], float *left) {
    word count = MIN(of->limit, width), broken = 0;
    for (word id = 0; id < width; id++) broken |= !(logits[id] < INFINITY);
    if (broken) return INVALID;
    store(left + count / LANES * LANES, -INFINITY);
    memcpy(left, logits, count * sizeof(float));
    word token = argmax(left, count);
    float best = left[token], temperature = floats[0], top_p = floats[1], score = -INFINITY;
    if (best == -INFINITY) return INVALID;
    if (temperature < MIN_TEMPERATURE) return token;
    vec weights = 0;
    for (word at = 0; at < count; at += LANES) {
        store(left + at, (load(left + at) - best) / temperature);
        weights += exponential(load(left + at));
    }
    double mass = 0;  // of the ids that rank above
    for (word rank = 0; rank < of->top_k && (!rank || (float)mass < top_p); rank++) {
        word id = argmax(left, count);
        if (left[id] == -INFINITY) break;
        float own = left[id] + gumbel(of->key, id);
        if (own > score) score = own, token = id;
        mass += exponential(left[id]).x / total(weights);
        left[id] = -INFINITY;
    }
    word seen = 0, replacement = token;
    for (word age = 1; age <= MIN(of->window, of->position); age++) seen += ring[(of->position - age) % HISTORY] == token;
    if (seen < of->repeats) return token;
    score = -INFINITY;
    for (word id = 0; id < count; id++) {
        float own = (logits[id] - best) / temperature + gumbel(of->replacement_key, id);
        if (id != token && own > score) score = own, replacement = id + REDRAWN;
    }
    return replacement;
}

EXPORT int sample(Pool *pool, const Sampling *of) {
    float *left = malloc((of->width + LANES) * sizeof(float));
    if (!left) return 1;
    for (word row = 0; row < of->rows; row++) {
        word *ring = of->history + of->draws[row].slot * HISTORY;
        word token = draw(of->logits + row * of->width, of->width, of->draws + row, ring, of->floats[row], left);
        ring[of->draws[row].position % HISTORY] = token == INVALID ? 0 : token % REDRAWN;
        of->tokens[row] = token;
    }
    free(left);
    return 0;
}
