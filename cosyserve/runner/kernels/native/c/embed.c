// The LM's input: each id's row of a bfloat16 table, and its position's rotary angles.
#include <math.h>

#include "pool.h"

typedef struct {
    const uint16_t *table;  // [vocabulary][width]
    const float *rates;  // [half]: radians for each position
    const word *ids, *positions;  // [tokens]
    word tokens, vocabulary, width, half;
    float *x, *cos, *sin;  // [tokens][width], and twice [tokens][half]
} Embedding;

EXPORT int embed(Pool *pool, const Embedding *of) {
    for (word token = 0; token < of->tokens; token++) {
        word id = of->ids[token];
        for (word i = 0; i < of->width; i++) {  // an id outside the table gives NaN, which fails its request
            uint32_t bits = id >= 0 && id < of->vocabulary ? (uint32_t)of->table[id * of->width + i] << 16 : ~0u;
            memcpy(of->x + token * of->width + i, &bits, sizeof bits);
        }
        for (word i = 0; i < of->half; i++) {
            double angle = (float)of->positions[token] * of->rates[i];  // in doubles, every system rounds to one float
            of->cos[token * of->half + i] = cos(angle), of->sin[token * of->half + i] = sin(angle);
        }
    }
    return 0;
}
