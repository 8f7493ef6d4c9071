// The innermost loops: a tile of a product, up to ROWS rows by PANELS panels, with its sums in registers.
// This is the only code that differs between instruction sets, and all of them give the same bits.
#pragma once

#include "vector.h"

#if defined(KERNELS_AVX2)
#include <immintrin.h>
enum { PANELS = 1, SPARE_REGISTERS = false };
#elif defined(KERNELS_VNNI)
#include <immintrin.h>
enum { PANELS = 2, SPARE_REGISTERS = true };  // for a tile's floats, beside its whole numbers
#elif defined(KERNELS_NEON)
#include <arm_neon.h>
enum { PANELS = 1, SPARE_REGISTERS = false };
#endif

enum {
    ROWS = 5,  // a chunk is 50 frames
    BLOCK = 64,  // numbers that share a scale
    QUADS = BLOCK / 4,
    TILE_WIDTH = PANELS * LANES,
    LINE = 64,
};

// A panel is sixteen of a product's columns, and this is one block of each. Values are stored plus 128.
typedef struct {
    uint8_t values[QUADS][LANES][4];
    int16_t steps[LANES][2];  // a block's scale, as a multiple of its column's; twice, for AVX2's two halves
} WeightBlock;

typedef struct {
    int32_t quads[QUADS];  // four signed bytes each
    int32_t start;  // what the sums start from, to take the weights' 128 out again
    float scale;
} InputBlock;

// From the sums of the quads' first two values and of their last two.
INLINE int32_t start_of_sums(int32_t first, int32_t second) {
#ifdef KERNELS_AVX2
    return (uint32_t)(uint16_t)(-128 * second) << 16 | (uint16_t)(-128 * first);
#else
    return ROUNDER_BITS - 128 * (first + second);
#endif
}

// Sums that began at ROUNDER's bits are floats already, too large by ROUNDER. Its product with a step is exact, so this
// rounds just as AVX2's product of integers does.
INLINE vec times_steps(const void *sixteen_sums, const WeightBlock *w) {
    ivec whole;
    memcpy(&whole, w->steps, sizeof whole);
    vec steps = __builtin_convertvector(whole >> 16, vec);
    return fused(load(sixteen_sums), steps, steps * -ROUNDER);
}

// sum_block gives one block's sums of products, times the weights' steps. Panels lie `stride` blocks apart.
#if defined(KERNELS_AVX2)

// Widening each product would double the multiplications, so a block is summed in 16 bits, in two halves.
// quantise.h keeps those sums in range. The empty asm holds the order that the CPU's ports run best.
INLINE void sum_block(int rows, int panels, const InputBlock *x, const WeightBlock *w, word stride,
                      vec sums[][PANELS]) {
    __m256i left[ROWS], right[ROWS];
    UNROLL for (int r = 0; r < rows; r++) left[r] = right[r] = _mm256_set1_epi32(x[r].start);
    UNROLL for (int q = 0; q < QUADS; q++) {
        __m256i low = _mm256_loadu_si256((const void *)w->values[q]);
        __m256i high = _mm256_loadu_si256((const void *)w->values[q][LANES / 2]);
        UNROLL for (int r = 0; r < rows; r++) {
            __m256i quad = _mm256_set1_epi32(x[r].quads[q]);
            __m256i a = _mm256_maddubs_epi16(low, quad), b = _mm256_maddubs_epi16(high, quad);
            __asm__ volatile("" : "+x"(a), "+x"(b));
            left[r] = _mm256_add_epi16(left[r], a), right[r] = _mm256_add_epi16(right[r], b);
            __asm__ volatile("" : "+x"(left[r]), "+x"(right[r]));
        }
    }
    __m256i low = _mm256_loadu_si256((const void *)w->steps);
    __m256i high = _mm256_loadu_si256((const void *)w->steps[LANES / 2]);
    UNROLL for (int r = 0; r < rows; r++) {
        sums[r][0].lo = _mm256_cvtepi32_ps(_mm256_madd_epi16(left[r], low));
        sums[r][0].hi = _mm256_cvtepi32_ps(_mm256_madd_epi16(right[r], high));
    }
}

#elif defined(KERNELS_VNNI)

INLINE void sum_block(int rows, int panels, const InputBlock *x, const WeightBlock *w, word stride,
                      vec sums[][PANELS]) {
    __m512i held[ROWS][PANELS];
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int p = 0; p < panels; p++) held[r][p] = _mm512_set1_epi32(x[r].start);
    _Pragma("clang loop unroll_count(4)") for (int q = 0; q < QUADS; q++) {
        __m512i values[PANELS];
        UNROLL for (int p = 0; p < panels; p++) values[p] = _mm512_loadu_si512(w[p * stride].values[q]);
        UNROLL for (int r = 0; r < rows; r++) {
            __m512i quad = _mm512_set1_epi32(x[r].quads[q]);
            UNROLL for (int p = 0; p < panels; p++) held[r][p] = _mm512_dpbusd_epi32(held[r][p], values[p], quad);
        }
    }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int p = 0; p < panels; p++) sums[r][p] = times_steps(&held[r][p], w + p * stride);
}

#elif defined(KERNELS_NEON)

// Its dot products want both sides signed, so the 128 comes off the weights as they are read.
INLINE void sum_block(int rows, int panels, const InputBlock *x, const WeightBlock *w, word stride,
                      vec sums[][PANELS]) {
    int32x4_t held[ROWS][4];
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int part = 0; part < 4; part++) held[r][part] = vdupq_n_s32(ROUNDER_BITS);
    _Pragma("clang loop unroll(disable)") for (int q = 0; q < QUADS; q += 4) {
        int8x16_t quads[ROWS];
        UNROLL for (int r = 0; r < rows; r++) quads[r] = vreinterpretq_s8_s32(vld1q_s32(x[r].quads + q));
#define QUAD(i)                                                                                                    \
    UNROLL for (int part = 0; part < 4; part++) {                                                                  \
        int8x16_t values = vreinterpretq_s8_u8(vld1q_u8(w->values[q + i][4 * part]) ^ vdupq_n_u8(128));            \
        UNROLL for (int r = 0; r < rows; r++) held[r][part] = vdotq_laneq_s32(held[r][part], values, quads[r], i); \
    }
        QUAD(0) QUAD(1) QUAD(2) QUAD(3)
    }
    UNROLL for (int r = 0; r < rows; r++) sums[r][0] = times_steps(held[r], w);
}

#endif

typedef int32_t Pair __attribute__((may_alias));  // of 16-bit numbers

// Sixteen pairs, each times `pair`, with both products added to a sum.
INLINE ivec add_pairs(ivec sums, const Pair *pairs, Pair pair) {
#if defined(KERNELS_VNNI)
    __m512i held;
    memcpy(&held, &sums, sizeof held);
    held = _mm512_dpwssd_epi32(held, _mm512_loadu_si512(pairs), _mm512_set1_epi32(pair));
    memcpy(&sums, &held, sizeof held);
#elif defined(KERNELS_AVX2)
    sums.lo += (__v8si)_mm256_madd_epi16(_mm256_loadu_si256((const void *)pairs), _mm256_set1_epi32(pair));
    sums.hi += (__v8si)_mm256_madd_epi16(_mm256_loadu_si256((const void *)(pairs + 8)), _mm256_set1_epi32(pair));
#elif defined(KERNELS_NEON)
    int16x4_t both = vreinterpret_s16_s32(vdup_n_s32(pair));
#define QUARTER(part, at)                                        \
    {                                                            \
        int16x4x2_t apart = vld2_s16((const void *)(pairs + at)); \
        part = vmlal_lane_s16(vmlal_lane_s16(part, apart.val[0], both, 0), apart.val[1], both, 1); \
    }
    QUARTER(sums.lo.lo, 0) QUARTER(sums.lo.hi, 4) QUARTER(sums.hi.lo, 8) QUARTER(sums.hi.hi, 12)
#endif
    return sums;
}

// `call` is compiled once for each size of tile, with the constants `rows` and `panels` set.
#define WITH_SIZE(r, p, call)                          \
    case (r) * 8 + (p):                                \
        if ((p) <= PANELS) {                           \
            enum { rows = r, panels = MIN(p, PANELS) }; \
            call;                                      \
        }                                              \
        break;
#define WITH_ROWS(r, call) WITH_SIZE(r, 1, call) WITH_SIZE(r, 2, call)
#define FOR_SIZE(row_count, panel_count, call)                                                            \
    switch ((row_count) * 8 + (panel_count)) {                                                            \
        WITH_ROWS(1, call) WITH_ROWS(2, call) WITH_ROWS(3, call) WITH_ROWS(4, call) WITH_ROWS(5, call) \
    }

// A tile prefetches these lines of the blocks `distance` after its own, so that a task's tiles fetch them all in turn.
typedef struct {
    word distance, first, end;
} Ahead;

// For a tile that is the only one to read its weights.
#ifdef KERNELS_VNNI
#define ALONE ((Ahead){8, 0, 2})  // enough to lead the CPU's own prefetcher; on Zen 4, every line is a tenth slower
#else
#define ALONE ((Ahead){4, 0, sizeof(WeightBlock) / LINE})
#endif

INLINE void copy_tile(int rows, int panels, const float *from, float *to) {
    UNROLL for (int r = 0; r < rows; r++) UNROLL for (int p = 0; p < panels; p++)
        store(to + r * TILE_WIDTH + p * LANES, load(from + r * TILE_WIDTH + p * LANES));
}

// c += x·w over `depth` of the blocks, for x [blocks][ROWS], w [panels][blocks] and c [rows][TILE_WIDTH].
INLINE void integer_tile(int rows, int panels, const InputBlock *x, const WeightBlock *w, word blocks, word depth,
                         Ahead ahead, float *c) {
    float held[ROWS][TILE_WIDTH], *totals = SPARE_REGISTERS ? held[0] : c;
    if (SPARE_REGISTERS) copy_tile(rows, panels, c, totals);
    for (word block = 0; block < depth; block++, x += ROWS, w++) {
        _Pragma("clang loop unroll(disable)") for (word line = ahead.first; line < ahead.end; line++)
            UNROLL for (int p = 0; p < panels; p++)
                prefetch((const char *)(w + p * blocks + ahead.distance) + line * LINE);
        if (!SPARE_REGISTERS) __asm__ volatile("" ::: "memory");  // or the compiler keeps a copy of c all the same
        vec sums[ROWS][PANELS];
        sum_block(rows, panels, x, w, blocks, sums);
        UNROLL for (int r = 0; r < rows; r++) UNROLL for (int p = 0; p < panels; p++) {
            float *to = totals + r * TILE_WIDTH + p * LANES;
            store(to, fused(sums[r][p], x[r].scale, load(to)));
        }
    }
    if (SPARE_REGISTERS) copy_tile(rows, panels, totals, c);
}

// A float32 product: c += a·b, for a [rows][depth] and b [panels][depth][LANES]. Steps are in floats.
typedef struct {
    const float *a, *b;
    float *c;
    word depth, a_row, b_depth, b_panel, c_row;
} FloatProduct;

INLINE void float_tile(int rows, int panels, const FloatProduct *of, const float *a, const float *b, float *c) {
    vec sums[ROWS][PANELS];
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int p = 0; p < panels; p++) sums[r][p] = load(c + r * of->c_row + p * LANES);
    _Pragma("clang loop unroll_count(4 / PANELS)") for (word k = 0; k < of->depth; k++, b += of->b_depth) {
        vec values[PANELS];
        UNROLL for (int p = 0; p < panels; p++) values[p] = load(b + p * of->b_panel);
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int p = 0; p < panels; p++) sums[r][p] = fused(values[p], a[r * of->a_row + k], sums[r][p]);
    }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int p = 0; p < panels; p++) store(c + r * of->c_row + p * LANES, sums[r][p]);
}

void multiply_floats(FloatProduct of, word row_count, word panel_count);

// The same on pairs of 16-bit numbers, which take half the time: c = a·b, or with `add`, c += a·b.
// Sums must fit 32 bits.
typedef struct {
    const Pair *a, *b;
    float *c;
    word depth, a_row, b_depth, c_row;
    bool add;
} PairProduct;

INLINE void pair_tile(int rows, int panels, const PairProduct *of, const Pair *a, const Pair *b, float *c) {
    ivec sums[ROWS][PANELS] = {0};
    _Pragma("clang loop unroll(disable)") for (word k = 0; k < of->depth; k++, b += of->b_depth)
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int p = 0; p < panels; p++)
                sums[r][p] = add_pairs(sums[r][p], b + p * LANES, a[r * of->a_row + k]);
    UNROLL for (int r = 0; r < rows; r++) UNROLL for (int p = 0; p < panels; p++) {
        float *to = c + r * of->c_row + p * LANES;
        vec sum = __builtin_convertvector(sums[r][p], vec);
        store(to, of->add ? sum + load(to) : sum);
    }
}

void multiply_pairs(PairProduct of, word row_count, word panel_count);
