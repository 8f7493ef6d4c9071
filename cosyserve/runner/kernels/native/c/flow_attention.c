// The flow's attention over its pages, which hold whole numbers of 16 or 8 bits, with a scale for each frame.
// A tile is one head's keys or values in one page. The products take two numbers at a time, so keys lie as
// [channel / 2][frame][2], and values as [frame / 2][channel][2].
#include "pool.h"
#include "tile.h"

enum {
    FRAMES = 50,
    HEAD = 64,
    TILE = FRAMES * HEAD,
    HEAD_PARTS = HEAD / LANES,
    SPAN_PAGES = 4,  // whose scores are held at a time
    SPAN = SPAN_PAGES * FRAMES,
    SPAN_ROOM = (SPAN + LANES - 1) / LANES * LANES,
    // With these, a head's sum of queries times keys fits 32 bits, and so does a page's sum of weights times values.
    KEY_PEAK = 5792,
    WEIGHT_PEAK = INT16_MAX,
    VALUE_PEAK = 1310,
};

typedef struct {
    const float *qkv;  // [rows][frames][3][heads][HEAD]
    const float *cos, *sin;  // [rows][frames][HEAD / 2]
    word rows, frames, heads;
    void *pages;
    word size;  // of a number there, in bytes
    float *scales;  // [tiles][FRAMES]
    word page_tiles, first_tile;  // in a page, and before this step's and block's
    const word *table;  // [rows][table_width]
    word table_width;
    const word *first_chunk;  // [rows]: the place in the table of the first new frame
    const word *lengths;  // [rows]: how many keys, the new ones included
    float *out;  // [rows][frames][heads][HEAD]
} Attention;

// A task is one head of up to FRAMES new frames.
typedef struct {
    word row, head, chunk, frames;
} Place;

static Place place_of(const Attention *of, word index) {
    word chunks = ceil_div(of->frames, FRAMES), chunk = index % chunks, head = index / chunks;
    return (Place){head / of->heads, head % of->heads, chunk, MIN(FRAMES, of->frames - chunk * FRAMES)};
}

static word tile_of(const Attention *of, Place at, word chunk, bool values) {
    return of->table[at.row * of->table_width + chunk] * of->page_tiles + of->first_tile + values * of->heads + at.head;
}

// A new frame's query (0), key (1) or value (2). Rotary turns head 0 alone, in adjacent pairs.
INLINE void read_new(const Attention *of, Place at, word frame, word kind, float to[HEAD]) {
    frame += at.row * of->frames + at.chunk * FRAMES;
    const float *from = of->qkv + ((frame * 3 + kind) * of->heads + at.head) * HEAD;
    for (int i = 0; i < HEAD; i += LANES) prefetch(from + HEAD + i);  // the next head's, which is the next task's
    if (at.head || kind == 2) return (void)memcpy(to, from, HEAD * sizeof(float));
    const float *cos = of->cos + frame * HEAD / 2, *sin = of->sin + frame * HEAD / 2;
    for (int i = 0; i < HEAD / 2; i++) {
        to[2 * i] = from[2 * i] * cos[i] - from[2 * i + 1] * sin[i];
        to[2 * i + 1] = from[2 * i + 1] * cos[i] + from[2 * i] * sin[i];
    }
}

// x·factor, to the nearest whole numbers.
INLINE void store_whole(int16_t *to, vec x, float factor) {
    hvec whole = __builtin_convertvector((uvec)fused(x, factor, ROUNDER), hvec);
    memcpy(to, &whole, sizeof whole);
}

// Rounds a frame so that its largest number is `peak`, and returns their scale, which carries any NaN.
INLINE float round_frame(const float from[HEAD], float peak, int16_t to[HEAD]) {
    vec peaks = 1e-20f, spoiled = 0;
    for (int at = 0; at < HEAD; at += LANES)
        peaks = larger(peaks, magnitude(load(from + at))), spoiled += load(from + at) * 0;
    float scale = largest(peaks) / peak;
    for (int at = 0; at < HEAD; at += LANES) store_whole(to + at, load(from + at), 1 / scale);
    return scale + total(spoiled);
}

// Fills the whole page, so that nothing of an earlier owner's is left.
static void write_page(const void *job, word index) {
    const Attention own = *(const Attention *)job, *of = &own;  // which the stores below can't change
    Place at = place_of(of, index);
    word chunk = of->first_chunk[at.row] + at.chunk, frames = MIN(at.frames, of->lengths[at.row] - chunk * FRAMES);
    for (word kind = 1; kind <= 2; kind++) {
        word tile = tile_of(of, at, chunk, kind == 2);
        float peak = of->size == 1 ? INT8_MAX : kind == 1 ? KEY_PEAK : VALUE_PEAK;
        _Alignas(LINE) int16_t rounded[FRAMES][HEAD], paired[TILE];
        for (word frame = 0; frame < FRAMES; frame++) {
            float plain[HEAD] = {0};
            if (frame < frames) read_new(of, at, frame, kind, plain);
            of->scales[tile * FRAMES + frame] = round_frame(plain, peak, rounded[frame]);
        }
        int16_t *to = of->size == 1 ? paired : (int16_t *)of->pages + tile * TILE;
        for (word i = 0; kind == 1 && i < HEAD; i += 2)
            for (word frame = 0; frame < FRAMES; frame++) memcpy(to + i * FRAMES + 2 * frame, rounded[frame] + i, 4);
        for (word frame = 0; kind == 2 && frame < FRAMES; frame += 2, to += 2 * HEAD)
            for (word i = 0; i < HEAD; i++) to[2 * i] = rounded[frame][i], to[2 * i + 1] = rounded[frame + 1][i];
        for (word i = 0; of->size == 1 && i < TILE; i++) ((int8_t *)of->pages)[tile * TILE + i] = paired[i];
    }
}

// Sixteen pairs.
INLINE void read_pairs(const Attention *of, word at, Pair *to) {
    if (of->size == 2) return (void)memcpy(to, (const int16_t *)of->pages + at, LANES * sizeof(Pair));
    int8_t __attribute__((ext_vector_type(32))) bytes;
    memcpy(&bytes, (const int8_t *)of->pages + at, sizeof bytes);
    __auto_type wide = __builtin_convertvector(bytes, int16_t __attribute__((ext_vector_type(32))));
    memcpy(to, &wide, sizeof wide);
}

typedef struct {
    Pair keys[HEAD / 2][SPAN_ROOM], widened[SPAN_PAGES][TILE / 2];
    float key_scales[SPAN_ROOM], value_scales[SPAN_ROOM];
    const Pair *values[SPAN_PAGES];  // in their pages, or in `widened` if those hold bytes
} Span;

static void read_page(const Attention *shared, Place at, word chunk, Span *span) {
    const Attention own = *shared, *of = &own;
    word keys = tile_of(of, at, chunk, false), values = tile_of(of, at, chunk, true);
    word page = chunk % SPAN_PAGES, start = page * FRAMES;
    for (word pair = 0; pair < HEAD / 2; pair++) {
        UNROLL for (word next = 0; next < FRAMES; next += LANES) {
            word frame = MIN(next, FRAMES - LANES);
            read_pairs(of, keys * TILE + 2 * (pair * FRAMES + frame), span->keys[pair] + start + frame);
        }
    }
    span->values[page] = of->size == 1 ? span->widened[page] : (const Pair *)of->pages + values * TILE / 2;
    for (word i = 0; of->size == 1 && i < TILE / 2; i += LANES)
        read_pairs(of, values * TILE + 2 * i, span->widened[page] + i);
    for (word frame = 0; frame < FRAMES; frame++) {
        float scale = span->value_scales[start + frame] = of->scales[values * FRAMES + frame];
        span->key_scales[start + frame] = of->scales[keys * FRAMES + frame] + 0 * scale;  // with a value's NaN too
    }
}

// One frame's share of the tiles in a span.
INLINE void prefetch_span(const Attention *of, Place at, word first, word frame) {
    for (word key = first; key < MIN(first + SPAN, of->lengths[at.row]); key += FRAMES) {
        for (word values = 0; values < 2; values++) {
            word place = tile_of(of, at, key / FRAMES, values) * FRAMES + frame;
            const char *start = (const char *)of->pages + place * HEAD * of->size;
            prefetch(start), prefetch(start + HEAD * of->size - 1), prefetch(of->scales + place);
        }
    }
}

// 2^x for x up to 0, good to one part in 10⁴. It stops at 2^-40, far above the subnormal numbers.
INLINE vec rough_power(vec x) {
    x = larger(-40.0f, x);
    vec shifted = x + ROUNDER, r = x - (shifted - ROUNDER);
    vec series = fused(fused(fused(0.05517167f, r, 0.24261112f), r, 0.69326099f), r, 0.99992807f);
    return series * (vec)(((uvec)shifted + 127) << 23);
}

// One query's softmax, which is given its scores a span at a time. `scale` makes them into powers of 2.
typedef struct {
    vec sum;
    float scale, best;
    // Weights are multiplied by their values' scales, and a span's largest, `top`, is rounded to WEIGHT_PEAK. So the
    // others stay fine beside a key that takes most of the weight, as one often does in a trained network.
    float top, most;  // the last span's, which is the sums' unit, and the largest so far
} Softmax;

// Turns `count` scores into rounded weights. Returns what the sum so far of weights times values must be multiplied by.
INLINE float weigh(Softmax *state, const Span *span, float *scores, word count, int16_t *weights) {
    const vec lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    vec peaks = state->best, sums = 0;
    for (word at = 0; at < count; at += LANES) {
        vec some = load(scores + at) * load(span->key_scales + at) * state->scale;
        if (at + LANES > count) some = lanes < (float)(count - at) ? some : (vec)-__builtin_inff();
        store(scores + at, some);
        peaks = larger(peaks, some);
    }
    float best = largest(peaks), kept = exponential((state->best - best) * 0.693147181f).x;
    float before = state->top * kept, most = state->most * kept;
    peaks = most / 1024;  // so that the sums so far can't overflow in the new unit
    for (word at = 0; at < count; at += LANES) {
        vec plain = rough_power(load(scores + at) - best), scaled = plain * load(span->value_scales + at);
        store(scores + at, scaled);
        sums += plain, peaks = larger(peaks, scaled);
    }
    float top = largest(peaks);
    for (word at = 0; at < count; at += LANES) store_whole(weights + at, load(scores + at), WEIGHT_PEAK / top);
    *state = (Softmax){fused(state->sum, kept, sums), state->scale, best, top, top > most ? top : most};
    return before / top;
}

static void attend_head(const void *job, word index) {
    const Attention *of = job;
    Place at = place_of(of, index);
    _Alignas(LINE) Span span;
    _Alignas(LINE) Pair queries[FRAMES][HEAD / 2], weights[FRAMES][SPAN_ROOM / 2];
    _Alignas(LINE) float scores[FRAMES][SPAN_ROOM], sums[FRAMES][HEAD] = {0};
    Softmax softmax[FRAMES];
    for (word frame = 0; frame < at.frames; frame++) {
        float plain[HEAD];
        read_new(of, at, frame, 0, plain);
        float scale = round_frame(plain, KEY_PEAK, (int16_t *)queries[frame]) * 0.180336880f;  // log₂e / √HEAD
        softmax[frame] = (Softmax){.scale = scale, .best = -__builtin_inff()};
    }
    for (word first = 0, length = of->lengths[at.row]; first < length; first += SPAN) {
        word count = MIN(SPAN, length - first), panels = ceil_div(count, LANES), end = (panels - 1) * LANES;
        for (word pair = 0; pair < HEAD / 2; pair++) memset(span.keys[pair] + end, 0, LANES * sizeof(Pair));
        store(span.key_scales + end, 0), store(span.value_scales + end, 0);
        for (word key = first; key < first + count; key += FRAMES) read_page(of, at, key / FRAMES, &span);
        PairProduct by_keys = {queries[0], span.keys[0], scores[0], HEAD / 2, HEAD / 2, SPAN_ROOM, SPAN_ROOM};
        multiply_pairs(by_keys, at.frames, panels);
        bool last = first + SPAN >= length;  // then the next head's first span is read next
        Place next = {at.row, MIN(at.head + last, of->heads - 1)};
        for (word frame = 0; frame < at.frames; frame++) {
            prefetch_span(of, next, last ? 0 : first + SPAN, frame);
            float kept = weigh(&softmax[frame], &span, scores[frame], count, (int16_t *)weights[frame]);
            for (int i = 0; i < HEAD; i++) sums[frame][i] *= kept;
        }
        for (word page = 0; page * FRAMES < count; page++) {
            word depth = ceil_div(MIN(FRAMES, count - page * FRAMES), 2);
            PairProduct by_values = {weights[0] + page * FRAMES / 2, span.values[page], sums[0], depth,
                                     SPAN_ROOM / 2, HEAD, HEAD, true};
            multiply_pairs(by_values, at.frames, HEAD_PARTS);
        }
    }
    for (word frame = 0; frame < at.frames; frame++) {
        float *to = of->out + ((at.row * of->frames + at.chunk * FRAMES + frame) * of->heads + at.head) * HEAD;
        float factor = softmax[frame].top / (WEIGHT_PEAK * total(softmax[frame].sum));
        for (int i = 0; i < HEAD; i += LANES) store(to + i, load(sums[frame] + i) * factor);
    }
}

EXPORT int flow_attend(Pool *pool, const Attention *of) {
    word tasks = of->rows * of->heads * ceil_div(of->frames, FRAMES);
    share(pool, write_page, of, tasks, tasks * TILE * 16);
    share(pool, attend_head, of, tasks, tasks * TILE * 2 * of->lengths[0]);
    return 0;
}
