// Products with 8-bit weights: a norm and the input's rounding before, and bias, activation, gate and residual after.
// Every row is rounded and summed on its own, so its result doesn't depend on the rest of the batch.
#include <stdlib.h>

#include "norm.h"
#include "pool.h"
#include "quantise.h"

enum { PLAIN, GELU, SWIGLU };
enum {
    BAND = 20 * ROWS,  // rows of digits that a task takes through its panels; they stay in the second cache
    DEPTH = 16 / PANELS,  // blocks of each panel that all of a band's rows meet in turn; they stay in the first cache
    STRETCH = 8,  // blocks of a row that take each stage of rounding together, so that their waits overlap
};

typedef struct {
    WeightBlock *blocks;  // [weight_digits][panels][blocks]
    float *scales;  // [panels·LANES]
    const float *balance;  // [width]: inputs are multiplied by it, and weights were divided
    word width, columns, input_digits, weight_digits;
} Weights;

typedef struct {
    Weights weights;
    const float *plain;  // [columns][width]
} Packing;

INLINE void read_weights(const Packing *of, word column, word block, vec x[PARTS]) {
    const Weights *w = &of->weights;
    UNROLL for (int i = 0; i < PARTS; i++) {
        word at = block * BLOCK + i * LANES, left = column < w->columns ? w->width - at : 0;
        vec balance = load_some(w->balance + at, left);
        // The two rotations together multiply by BLOCK.
        x[i] = load_some(of->plain + column * w->width + at, left) / ((balance == 0 ? (vec)1 : balance) * (float)BLOCK);
    }
    rotate(x);
}

static void pack_column(const Packing *of, word column) {
    const Weights *w = &of->weights;
    word blocks = ceil_div(w->width, BLOCK), panels = ceil_div(w->columns, LANES), lane = column % LANES;
    float length = weight_length(w->input_digits), unit = 0;
    vec x[PARTS];
    for (word block = 0; block < blocks; block++) {
        read_weights(of, column, block, x);
        unit = __builtin_fmaxf(unit, finest_scale(x, length, false) / (INT16_MAX - 2));
    }
    w->scales[column] = unit;
    for (word block = 0; block < blocks; block++) {
        read_weights(of, column, block, x);
        for (word d = 0; d < w->weight_digits; d++) {
            WeightBlock *to = w->blocks + (d * panels + column / LANES) * blocks + block;
            int16_t steps = __builtin_fminf(finest_scale(x, length, false) / unit + 1, INT16_MAX);
            InputBlock digit;
            take_digit(x, steps * unit, &digit);
            for (int q = 0; q < QUADS; q++) memcpy(to->values[q][lane], &(uint32_t){digit.quads[q] ^ 0x80808080}, 4);
            to->steps[lane][0] = to->steps[lane][1] = steps;
        }
    }
}

static void pack_panel(const void *job, word panel) {
    for (word lane = 0; lane < LANES; lane++) pack_column(job, panel * LANES + lane);
}

EXPORT int pack(Pool *pool, const Packing *of) {
    share(pool, pack_panel, of, ceil_div(of->weights.columns, LANES), 16 * of->weights.columns * of->weights.width);
    return 0;
}

typedef struct {
    Weights weights;
    const float *bias;
    const float *x;  // [rows][width]
    word rows;
    Norm norm;
    word activation;  // SwiGLU halves the columns, which must then be whole panels
    const float *gate, *residual;  // out = residual + gate·result; either may be NULL
    float *out;
} Linear;

typedef struct {
    const Linear *of;
    // [bands][tiles][blocks][ROWS]. A band holds all its rows' first digits, and then any second ones.
    InputBlock *inputs;
    word blocks, band_rows, outputs, groups;
} Job;

static word rows_in_band(const Job *job, word band) {
    return MIN(job->band_rows, job->of->rows - band * job->band_rows);
}

// One block of a row, normed, balanced and rotated. `left` is the row's length from there on.
INLINE void read_inputs(const Linear *of, Moments moments, const float *row, word start, word left, vec to[PARTS]) {
    vec x[PARTS];
    UNROLL for (int i = 0; i < PARTS; i++, start += LANES, left -= LANES)
        x[i] = normed(&of->norm, moments, row, start, left) * load_some(of->weights.balance + start, left);
    rotate(x);
    UNROLL for (int i = 0; i < PARTS; i++) to[i] = x[i];
}

static void round_row(const void *argument, word index) {
    const Job *job = argument;
    const Linear linear = *job->of, *of = &linear;  // a copy, which the stores below can't change
    const Weights *w = &of->weights;
    const float *row = of->x + index * w->width;
    word band = index / job->band_rows;
    InputBlock *digits[2];
    for (word d = 0; d < w->input_digits; d++) {
        word place = band * job->band_rows * w->input_digits + d * rows_in_band(job, band) + index % job->band_rows;
        digits[d] = job->inputs + place / ROWS * ROWS * job->blocks + place % ROWS;
    }
    Moments moments = moments_of(&of->norm, row, w->width);
    for (word first = 0; first < job->blocks; first += STRETCH) {
        word count = MIN(STRETCH, job->blocks - first);
        vec x[STRETCH][PARTS];
        float scales[STRETCH];
        for (word block = 0; block < count; block++) {
            word start = (first + block) * BLOCK, left = w->width - start;
            if (left >= BLOCK) read_inputs(of, moments, row, start, BLOCK, x[block]);  // with no tests for the end
            else read_inputs(of, moments, row, start, left, x[block]);
        }
        for (word d = 0; d < w->input_digits; d++) {
            for (word block = 0; block < count; block++)
                scales[block] = finest_scale(x[block], input_length(w->input_digits), true);
            for (word block = 0; block < count; block++)
                take_digit(x[block], scales[block], digits[d] + (first + block) * ROWS);
        }
    }
}

// Leaves a band's products with some panels, bias included, in the first rows of c.
static void multiply(const Job *job, word band, word first_panel, word panel_count, float c[BAND][TILE_WIDTH]) {
    const Weights *w = &job->of->weights;
    word own = rows_in_band(job, band), blocks = job->blocks, lines = sizeof(WeightBlock) / LINE;
    memset(c, 0, own * w->input_digits * sizeof c[0]);
    for (word d = 0; d < w->weight_digits; d++) {
        const WeightBlock *panel = w->blocks + (d * ceil_div(w->columns, LANES) + first_panel) * blocks;
        word count = d ? own : own * w->input_digits;  // two second digits' product is too small to matter
        const InputBlock *inputs = job->inputs + band * job->band_rows * w->input_digits * blocks;
        if (count <= ROWS) {  // bound by memory, which is quickest read in one run
            for (word p = 0; p < panel_count; p++, panel += blocks)
                FOR_SIZE(count, 1, integer_tile(rows, panels, inputs, panel, blocks, blocks, ALONE, c[0] + p * LANES))
            continue;
        }
        word each = ceil_div(lines, ceil_div(count, ROWS));  // the tiles prefetch the blocks that they meet next
        for (word first = 0; first < blocks; first += DEPTH) {
            word depth = MIN(DEPTH, blocks - first);
            word distance = first + depth < blocks ? depth : PANELS * blocks - first;
            for (word row = 0, line = 0; row < count; row += ROWS, line += each) {
                const InputBlock *x = inputs + row * blocks + first * ROWS;
                Ahead ahead = {distance, line, MIN(lines, line + each)};
                FOR_SIZE(MIN(ROWS, count - row), panel_count,
                         integer_tile(rows, panels, x, panel + first, blocks, depth, ahead, c[row]))
            }
        }
    }
    for (word p = 0; p < panel_count; p++) {
        word column = (first_panel + p) * LANES;
        vec bias = job->of->bias ? load_some(job->of->bias + column, w->columns - column) : (vec)0;
        for (word row = 0; row < own; row++) {
            vec sum = load(c[row] + p * LANES);
            if (w->input_digits == 2) sum += load(c[own + row] + p * LANES);
            store(c[row] + p * LANES, fused(sum, load(w->scales + column), bias));
        }
    }
}

static void run_group(const void *argument, word index) {
    const Job copy = *(const Job *)argument, *job = &copy;  // copies, which the stores below can't change
    const Linear linear = *job->of, *of = &linear;
    word band = index / job->groups, first = index % job->groups * PANELS, panels = ceil_div(job->outputs, LANES);
    word count = MIN(PANELS, panels - first), own = rows_in_band(job, band);
    _Alignas(LINE) float c[BAND][TILE_WIDTH], up[BAND][TILE_WIDTH];
    for (word row = 0; row < own; row++) {  // for the last loop, whose rows lie too far apart for the CPU to foresee
        for (word p = 0; p < count; p++) {
            word at = (band * job->band_rows + row) * job->outputs + (first + p) * LANES;
            if (of->residual) prefetch(of->residual + at);
            prefetch(of->out + at);
        }
    }
    multiply(argument, band, first, count, c);
    if (of->activation == SWIGLU) multiply(argument, band, panels + first, count, up);
    for (word row = 0; row < own; row++) {
        for (word p = 0; p < count; p++) {
            word column = (first + p) * LANES, left = job->outputs - column;
            word at = (band * job->band_rows + row) * job->outputs + column;
            vec v = load(c[row] + p * LANES);
            if (of->activation == GELU) v = gelu(v);
            if (of->activation == SWIGLU) v = silu(v) * load(up[row] + p * LANES);
            if (of->gate) v *= load_some(of->gate + column, left);
            if (of->residual) v += load_some(of->residual + at, left);
            store_some(of->out + at, v, left);
        }
    }
}

EXPORT int linear(Pool *pool, const Linear *of) {
    const Weights *w = &of->weights;
    // One stream's two guidance branches get a band each, so that a thread mostly reads rows that it wrote itself.
    word band = of->rows * w->input_digits <= BAND ? BAND / 2 : BAND;
    Job job = {of, .blocks = ceil_div(w->width, BLOCK), .band_rows = band / w->input_digits};
    job.outputs = of->activation == SWIGLU ? w->columns / 2 : w->columns;
    job.groups = ceil_div(job.outputs, TILE_WIDTH);
    job.inputs = malloc((of->rows * w->input_digits + ROWS) * job.blocks * sizeof(InputBlock));
    if (!job.inputs) return 1;
    share(pool, round_row, &job, of->rows, 16 * of->rows * w->width);
    share(pool, run_group, &job, ceil_div(of->rows, job.band_rows) * job.groups, of->rows * w->width * w->columns);
    free(job.inputs);
    return 0;
}

typedef struct {
    const float *x, *delta;  // `total` gets x + delta, or x alone where delta is NULL
    word rows, width;
    Norm norm;
    float *total, *out;
} Normalising;

EXPORT int normalise(Pool *pool, const Normalising *of) {
    for (word start = 0; start < of->rows * of->width; start += of->width) {
        float *row = of->total + start;
        for (word at = 0; at < of->width; at++) row[at] = of->x[start + at] + (of->delta ? of->delta[start + at] : 0);
        Moments moments = moments_of(&of->norm, row, of->width);
        for (word at = 0; at < of->width; at += LANES)
            store_some(of->out + start + at, normed(&of->norm, moments, row, at, of->width - at), of->width - at);
    }
    return 0;
}
