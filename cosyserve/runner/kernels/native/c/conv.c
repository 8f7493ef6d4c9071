// Convolutions over [batch][time][channel] in float32, and the joining of their inputs to a history.
#include "pool.h"
#include "tile.h"

enum { BAND = 20 * ROWS };  // output columns of time in a task

typedef struct {
    const float *weights;  // [groups][panels][taps][inputs / groups][LANES]
    const float *bias;
    word inputs, outputs, groups, taps, stride, dilation;
    const float *x;  // [batch][given][inputs]
    word batch, given, times, mish;
    const float *residual;  // added to the result, or NULL
    float *out;  // [batch][times][outputs], or NULL
    const float *alpha;  // if given, the result's snake goes to `joined`, after room for a history
    float *joined;  // [batch][history + times][outputs]
    word history;
} Conv;

// Stores sixteen channels of the result from `column` on, or the `left` that there are.
INLINE void finish(const Conv *of, word item, word time, word column, word left, vec v) {
    word at = (item * of->times + time) * of->outputs + column;
    v += load_some(of->bias + column, left);
    if (of->mish) v = mish(v);
    if (of->residual) v += load_some(of->residual + at, left);
    if (of->out) store_some(of->out + at, v, left);
    if (!of->alpha) return;
    v = snake(v, load_some(of->alpha + column, left));
    store_some(of->joined + at + (item + 1) * of->history * of->outputs, v, left);
}

static void convolve_band(const void *job, word index) {
    const Conv own = *(const Conv *)job, *of = &own;  // which the stores below can't change
    word depth = of->inputs / of->groups, width = of->outputs / of->groups, bands = ceil_div(of->times, BAND);
    word panels = ceil_div(width, LANES), tiles = ceil_div(panels, PANELS);
    word first = index % tiles * PANELS, count = MIN(PANELS, panels - first), group = index / tiles % of->groups;
    word band = index / tiles / of->groups, item = band / bands, time = band % bands * BAND;
    word rows = MIN(BAND, of->times - time), panel_size = of->taps * depth * LANES;
    _Alignas(LINE) float c[BAND][TILE_WIDTH];
    memset(c, 0, rows * sizeof c[0]);
    for (word tap = 0; tap < of->taps; tap++) {
        word column = item * of->given + time * of->stride + tap * of->dilation;
        const float *a = of->x + column * of->inputs + group * depth;
        const float *b = of->weights + (group * panels + first) * panel_size + tap * depth * LANES;
        FloatProduct product = {a, b, c[0], depth, of->stride * of->inputs, LANES, panel_size, TILE_WIDTH};
        multiply_floats(product, rows, count);
    }
    for (word p = 0; p < count; p++) {
        word column = (first + p) * LANES;
        for (word row = 0; row < rows; row++)
            finish(of, item, time + row, group * width + column, width - column, load(c[row] + p * LANES));
    }
}

EXPORT int convolve(Pool *pool, const Conv *of) {
    word tasks = of->batch * ceil_div(of->times, BAND) * of->groups * ceil_div(of->outputs / of->groups, TILE_WIDTH);
    share(pool, convolve_band, of, tasks, of->batch * of->times * of->outputs * of->taps * of->inputs / of->groups);
    return 0;
}

// Winograd's method gets four outputs of four taps from 7 multiplications, not 16: those of polynomials' values at the
// points 0, ±1, ±2 and ±½. A longer filter is a sum of such pieces. The weights come already evaluated, with
// [pieces][POINTS] in place of [taps]. There is one group, and no stride.
enum {
    FOUR = 4,
    POINTS = 7,
    FOURS = 5 * ROWS,  // in a task. With a dilation, they are of times that lie that far apart.
    MOST_PIECES = 4,
    CHANNELS = 64,  // outputs in a task, and inputs that are evaluated at a time
};

INLINE void evaluate(const vec x[POINTS], vec at[POINTS]) {
    at[0] = fused(x[2] - x[4], 5.25f, x[6] - x[0]);
    vec even = fused(x[4], -4.25f, x[2] + x[6]), odd = fused(x[3], -4.25f, x[1] + x[5]);
    at[1] = even + odd, at[2] = even - odd;
    even = fused(x[4], -1.25f, fused(x[2], 0.25f, x[6])), odd = fused(x[3], -2.5f, fused(x[1], 0.5f, x[5] + x[5]));
    at[3] = even + odd, at[4] = even - odd;
    even = fused(x[4], -5.0f, fused(x[2], 4.0f, x[6])), odd = fused(x[3], -2.5f, fused(x[5], 0.5f, x[1] + x[1]));
    at[5] = even + odd, at[6] = even - odd;
}

INLINE void combine(const vec at[POINTS], vec y[FOUR]) {
    vec one = at[1] + at[2], two = at[3] + at[4], half = at[5] + at[6];
    y[0] = (at[0] + one) + (two + half), y[2] = fused(two, 4.0f, fused(half, 0.25f, one));
    one = at[1] - at[2], two = at[3] - at[4], half = at[5] - at[6];
    y[1] = fused(two, 2.0f, fused(half, 0.5f, one)), y[3] = fused(two, 8.0f, fused(half, 0.125f, one));
}

static word winograd_bands(const Conv *of) { return ceil_div(of->times, FOURS * FOUR * of->dilation) * of->dilation; }

static void winograd_band(const void *job, word index) {
    const Conv own = *(const Conv *)job, *of = &own;
    word step = of->dilation, bands = winograd_bands(of), band = index % bands, item = index / bands % of->batch;
    word first = index / bands / of->batch * CHANNELS, panels = ceil_div(MIN(CHANNELS, of->outputs - first), LANES);
    word time = band / step * FOURS * FOUR * step + band % step;
    if (time >= of->times) return;
    word fours = MIN(FOURS, ceil_div(of->times - time, FOUR * step)), pieces = ceil_div(of->taps, FOUR);
    word panel_size = pieces * POINTS * of->inputs * LANES;
    _Alignas(LINE) float a[POINTS][FOURS + MOST_PIECES - 1][CHANNELS], c[POINTS][FOURS][CHANNELS] = {0};
    for (word input = 0; input < of->inputs; input += CHANNELS) {
        word depth = MIN(CHANNELS, of->inputs - input);
        for (word four = 0; four < fours + pieces - 1; four++) {
            for (word channel = 0; channel < depth; channel += LANES) {
                vec x[POINTS], at[POINTS];
                UNROLL for (word i = 0; i < POINTS; i++) {
                    word column = time + (four * FOUR + i) * step;
                    const float *from = of->x + (item * of->given + column) * of->inputs + input + channel;
                    x[i] = column < of->given ? load_some(from, depth - channel) : (vec)0;
                }
                evaluate(x, at);
                UNROLL for (word i = 0; i < POINTS; i++) store(a[i][four] + channel, at[i]);
            }
        }
        for (word i = 0; i < POINTS; i++) {
            for (word piece = 0; piece < pieces; piece++) {
                word row = (piece * POINTS + i) * of->inputs + input;
                const float *b = of->weights + first / LANES * panel_size + row * LANES;
                FloatProduct product = {a[i][piece], b, c[i][0], depth, CHANNELS, LANES, panel_size, CHANNELS};
                multiply_floats(product, fours, panels);
            }
        }
    }
    for (word four = 0; four < fours; four++, time += FOUR * step) {
        for (word column = first; column < first + panels * LANES; column += LANES) {
            vec at[POINTS], y[FOUR];
            UNROLL for (word i = 0; i < POINTS; i++) at[i] = load(c[i][four] + column - first);
            combine(at, y);
            for (word i = 0; i < FOUR && time + i * step < of->times; i++)
                finish(of, item, time + i * step, column, of->outputs - column, y[i]);
        }
    }
}

EXPORT int winograd(Pool *pool, const Conv *of) {
    word tasks = ceil_div(of->outputs, CHANNELS) * of->batch * winograd_bands(of);
    share(pool, winograd_band, of, tasks, of->batch * of->times * of->outputs * of->taps * of->inputs / 2);
    return 0;
}

typedef struct {
    const float *before;  // [batch][history][width]
    const float *x;  // [batch][times][width], or NULL if `joined` already holds it
    const float *alpha;  // for snake, or NULL
    const word *advance;  // [batch], from 0 to `times`
    word batch, history, times, width;
    float *joined, *after;
} Extension;

static void copy_band(const void *job, word index) {
    const Extension *of = job;
    word bands = ceil_div(of->times, BAND), item = index / bands, time = index % bands * BAND;
    word size = MIN(BAND, of->times - time) * of->width, start = (item * of->times + time) * of->width;
    const float *from = of->x + start;
    float *to = of->joined + start + (item + 1) * of->history * of->width;
    if (!of->alpha) return (void)memcpy(to, from, size * sizeof(float));
    for (word row = 0; row < size; row += of->width) {
        for (word at = 0, left = of->width; left > 0; at += LANES, left -= LANES)
            store_some(to + row + at, snake(load_some(from + row + at, left), load_some(of->alpha + at, left)), left);
    }
}

EXPORT int extend(Pool *pool, const Extension *of) {
    if (of->x) share(pool, copy_band, of, of->batch * ceil_div(of->times, BAND), 4 * of->batch * of->times * of->width);
    word size = of->history * of->width;
    for (word item = 0; item < of->batch; item++) {
        float *joined = of->joined + item * (of->history + of->times) * of->width;
        memcpy(joined, of->before + item * size, size * sizeof(float));
        memcpy(of->after + item * size, joined + MIN(of->advance[item], of->times) * of->width, size * sizeof(float));
    }
    return 0;
}
