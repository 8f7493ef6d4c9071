// The LM's attention over its paged cache. Each token is worked out on its own, so it doesn't matter what shares its
// step, nor how its input was cut into steps.
#include "pool.h"
#include "vector.h"

enum { BLOCK_SIZE = 32 };

// A softmax that is given its scores a block at a time.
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

typedef struct {
    float *qkv;  // [tokens][heads + 2·kv_heads][size]; rotary turns it in place
    const float *cos, *sin;  // [tokens][size / 2]
    float *cache;  // [layers][places][2][kv_heads][size]
    word layer;
    float *out;  // [tokens][heads][size]
    word tokens, heads, kv_heads, size, places;
    const word *positions, *rows;  // [tokens]
    const int32_t *table;  // [rows][table_width]
    word table_width;
} Attention;

static float *cached(const Attention *of, word token, word position) {
    word block = of->table[of->rows[token] * of->table_width + position / BLOCK_SIZE];
    word place = of->layer * of->places + block * BLOCK_SIZE + position % BLOCK_SIZE;
    return of->cache + place * 2 * of->kv_heads * of->size;
}

static void write_token(const void *job, word token) {
    const Attention *of = job;
    word half = of->size / 2;
    float *heads = of->qkv + token * (of->heads + 2 * of->kv_heads) * of->size;
    const float *cos = of->cos + token * half, *sin = of->sin + token * half;
    for (float *x = heads; x < heads + (of->heads + of->kv_heads) * of->size; x += of->size) {
        for (word i = 0; i < half; i++) {
            float first = x[i], second = x[half + i];
            x[i] = first * cos[i] - second * sin[i], x[half + i] = second * cos[i] + first * sin[i];
        }
    }
    const float *keys_values = heads + of->heads * of->size;
    memcpy(cached(of, token, of->positions[token]), keys_values, 2 * of->kv_heads * of->size * sizeof(float));
}

// One query against the first `count` positions of a block, which lie `step` floats apart.
INLINE void attend_block(word size, const float *query, const float *keys, word step, word count,
                         Softmax *softmax, float *sums) {
    const float *values = keys + step / 2;
    float scores[BLOCK_SIZE], scale = 1 / __builtin_sqrtf(size);
    for (word key = 0; key < count; key++) {
        vec products = 0;
        for (word at = 0; at < size; at += LANES)
            products = fused(load_some(query + at, size - at), load_some(keys + key * step + at, size - at), products);
        scores[key] = total(products) * scale;
    }
    float kept = weigh(softmax, scores, count);
    for (word at = 0; at < size; at += LANES) {
        vec even = load_some(sums + at, size - at) * kept, odd = 0;  // two chains, which the CPU runs side by side
        for (word key = 0; key < count; key += 2) {
            even = fused(load_some(values + key * step + at, size - at), scores[key], even);
            if (key + 1 < count)
                odd = fused(load_some(values + (key + 1) * step + at, size - at), scores[key + 1], odd);
        }
        store_some(sums + at, even + odd, size - at);
    }
}

// The query heads that share a key head take each block in turn, while it is in the first cache.
static void attend_group(const void *job, word index) {
    const Attention *of = job;
    word token = index / of->kv_heads, kv_head = index % of->kv_heads;
    word group = of->heads / of->kv_heads, size = of->size;
    word length = of->positions[token] + 1, step = 2 * of->kv_heads * size;
    const float *queries = of->qkv + (token * (of->heads + 2 * of->kv_heads) + kv_head * group) * size;
    float *out = of->out + index * group * size;
    Softmax softmax[group];
    for (word head = 0; head < group; head++) softmax[head] = NO_SCORES;
    memset(out, 0, group * size * sizeof(float));
    for (word first = 0; first < length; first += BLOCK_SIZE) {
        const float *keys = cached(of, token, first) + kv_head * size;
        word count = MIN(BLOCK_SIZE, length - first);
        for (word head = 0; head < group; head++) {
            const float *query = queries + head * size;
            if (size == 64) attend_block(64, query, keys, step, count, &softmax[head], out + head * size);  // unrolled
            else if (size == 32) attend_block(32, query, keys, step, count, &softmax[head], out + head * size);
            else attend_block(size, query, keys, step, count, &softmax[head], out + head * size);
        }
    }
    for (word head = 0; head < group; head++)
        for (word i = 0; i < size; i++) out[head * size + i] /= softmax[head].sum;
}

EXPORT int lm_attend(Pool *pool, const Attention *of) {
    word width = of->heads * of->size, keys = 0;
    for (word token = 0; token < of->tokens; token++) keys += of->positions[token] + 1;
    share(pool, write_token, of, of->tokens, 4 * of->tokens * width);
    share(pool, attend_group, of, of->tokens * of->kv_heads, 8 * keys * width);
    return 0;
}
