// The flow's attention over its pages, which hold bfloat16, or bytes with a scale for each frame.
// A tile is one head's keys or values in one page. Values lie as [frame][channel], and keys the other way round.
#include "pool.h"
#include "softmax.h"
#include "tile.h"

enum {
    FRAMES = 50,
    HEAD = 64,
    TILE = FRAMES * HEAD,
    HEAD_PARTS = HEAD / LANES,
    SPAN_PAGES = 4,  // widened to float32 at a time
    SPAN = SPAN_PAGES * FRAMES,
    SPAN_ROOM = (SPAN + LANES - 1) / LANES * LANES,
};

typedef struct {
    const float *qkv;  // [rows][frames][3][heads][HEAD]
    const float *cos, *sin;  // [rows][frames][HEAD / 2]
    word rows, frames, heads;
    void *pages;
    float *scales;  // [tiles][FRAMES], or NULL for bfloat16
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

// Rounds a frame to bytes, and returns their scale, which carries any NaN.
INLINE float to_bytes(const float from[HEAD], int8_t to[HEAD]) {
    vec peaks = 1e-30f, spoiled = 0;
    for (int at = 0; at < HEAD; at += LANES)
        peaks = larger(peaks, magnitude(load(from + at))), spoiled += load(from + at) * 0;
    float scale = largest(peaks) / 127 + total(spoiled);
    for (int at = 0; at < HEAD; at += LANES) {
        bvec bytes = __builtin_convertvector((ivec)fused(load(from + at), 1 / scale, ROUNDER), bvec);
        memcpy(to + at, &bytes, sizeof bytes);
    }
    return scale;
}

INLINE void to_bfloat16(const float from[HEAD], uint16_t to[HEAD]) {
    for (int at = 0; at < HEAD; at += LANES) {
        vec v = load(from + at);
        uvec bits = (uvec)v, rounded = v == v ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : (uvec)0x7fc0;
        hvec halves = __builtin_convertvector(rounded, hvec);
        memcpy(to + at, &halves, sizeof halves);
    }
}

// Fills the whole page, so that nothing of an earlier owner's is left.
static void write_page(const void *job, word index) {
    const Attention *of = job;
    Place at = place_of(of, index);
    for (word kind = 1; kind <= 2; kind++) {
        word tile = tile_of(of, at, of->first_chunk[at.row] + at.chunk, kind == 2);
        int8_t *bytes = (int8_t *)of->pages + tile * TILE;
        uint16_t *halves = (uint16_t *)of->pages + tile * TILE;
        for (word frame = 0; frame < FRAMES; frame++) {
            float plain[HEAD] = {0};
            if (frame < at.frames) read_new(of, at, frame, kind, plain);
            if (of->scales) {
                int8_t key[HEAD];
                of->scales[tile * FRAMES + frame] = to_bytes(plain, kind == 2 ? bytes + frame * HEAD : key);
                for (int i = 0; kind == 1 && i < HEAD; i++) bytes[i * FRAMES + frame] = key[i];
            } else {
                uint16_t key[HEAD];
                to_bfloat16(plain, kind == 2 ? halves + frame * HEAD : key);
                for (int i = 0; kind == 1 && i < HEAD; i++) halves[i * FRAMES + frame] = key[i];
            }
        }
    }
}

// Sixteen stored numbers, before any scale.
INLINE vec widen(const Attention *of, word at) {
    if (of->scales) {
        bvec bytes;
        memcpy(&bytes, (const int8_t *)of->pages + at, sizeof bytes);
        return __builtin_convertvector(bytes, vec);
    }
    hvec halves;
    memcpy(&halves, (const uint16_t *)of->pages + at, sizeof halves);
    return (vec)(__builtin_convertvector(halves, uvec) << 16);
}

typedef struct {
    float keys[HEAD][SPAN_ROOM], values[HEAD_PARTS][SPAN][LANES];
} Span;

static void read_page(const Attention *shared, Place at, word chunk, Span *span) {
    const Attention own = *shared, *of = &own;  // which the stores below can't change
    word keys = tile_of(of, at, chunk, false), values = tile_of(of, at, chunk, true);
    word start = chunk % SPAN_PAGES * FRAMES;
    for (word channel = 0; channel < HEAD; channel++) {
        UNROLL for (word next = 0; next < FRAMES; next += LANES) {
            word frame = MIN(next, FRAMES - LANES);
            vec v = widen(of, keys * TILE + channel * FRAMES + frame);
            store(span->keys[channel] + start + frame, of->scales ? v * load(of->scales + keys * FRAMES + frame) : v);
        }
    }
    for (word frame = 0; frame < FRAMES; frame++) {
        UNROLL for (word part = 0; part < HEAD_PARTS; part++) {
            vec v = widen(of, values * TILE + frame * HEAD + part * LANES);
            store(span->values[part][start + frame], of->scales ? v * of->scales[values * FRAMES + frame] : v);
        }
    }
}

// One frame's share of the tiles in a span.
INLINE void prefetch_span(const Attention *of, Place at, word first, word frame) {
    word size = of->scales ? sizeof(int8_t) : sizeof(uint16_t);
    for (word key = first; key < MIN(first + SPAN, of->lengths[at.row]); key += FRAMES) {
        for (word values = 0; values < 2; values++) {
            word start = (tile_of(of, at, key / FRAMES, values) * TILE + frame * HEAD) * size;
            for (word byte = 0; byte < HEAD * size; byte += LINE) prefetch((const char *)of->pages + start + byte);
        }
    }
}

static void attend_head(const void *job, word index) {
    const Attention *of = job;
    Place at = place_of(of, index);
    _Alignas(LINE) Span span;
    _Alignas(LINE) float queries[FRAMES][HEAD], scores[FRAMES][SPAN_ROOM], sums[FRAMES][HEAD] = {0};
    Softmax softmax[FRAMES];
    for (word frame = 0; frame < at.frames; frame++) {
        read_new(of, at, frame, 0, queries[frame]);
        for (int i = 0; i < HEAD; i++) queries[frame][i] *= 0.125f;  // 1 / √HEAD
        softmax[frame] = NO_SCORES;
    }
    for (word first = 0, length = of->lengths[at.row]; first < length; first += SPAN) {
        word count = MIN(SPAN, length - first), panels = ceil_div(count, LANES);
        for (word channel = 0; channel < HEAD; channel++) store(span.keys[channel] + (panels - 1) * LANES, 0);
        for (word key = first; key < first + count; key += FRAMES) read_page(of, at, key / FRAMES, &span);
        memset(scores, 0, at.frames * sizeof scores[0]);
        FloatProduct by_keys = {queries[0], span.keys[0], scores[0], HEAD, HEAD, SPAN_ROOM, LANES, SPAN_ROOM};
        multiply_floats(by_keys, at.frames, panels);
        bool last = first + SPAN >= length;  // then the next head's first span is read next
        Place next = {at.row, MIN(at.head + last, of->heads - 1)};
        for (word frame = 0; frame < at.frames; frame++) {
            prefetch_span(of, next, last ? 0 : first + SPAN, frame);
            float kept = weigh(&softmax[frame], scores[frame], count);
            for (int i = 0; i < HEAD; i++) sums[frame][i] *= kept;
        }
        FloatProduct by_values = {scores[0], span.values[0][0], sums[0], count, SPAN_ROOM, LANES, SPAN * LANES, HEAD};
        multiply_floats(by_values, at.frames, HEAD_PARTS);
    }
    for (word frame = 0; frame < at.frames; frame++) {
        float *to = of->out + ((at.row * of->frames + at.chunk * FRAMES + frame) * of->heads + at.head) * HEAD;
        for (int i = 0; i < HEAD; i += LANES) store(to + i, load(sums[frame] + i) * (1 / softmax[frame].sum));
    }
}

EXPORT int flow_attend(Pool *pool, const Attention *of) {
    word tasks = of->rows * of->heads * ceil_div(of->frames, FRAMES);
    share(pool, write_page, of, tasks, tasks * TILE * 16);
    share(pool, attend_head, of, tasks, tasks * TILE * 2 * of->lengths[0]);
    return 0;
}
