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

static void convolve_band(const void *job, word index) {
    const Conv *of = job;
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
        word column = group * width + (first + p) * LANES, left = width - (first + p) * LANES;
        vec bias = load_some(of->bias + column, left), alpha = of->alpha ? load_some(of->alpha + column, left) : (vec)1;
        for (word row = 0; row < rows; row++) {
            word at = (item * of->times + time + row) * of->outputs + column;
            vec v = load(c[row] + p * LANES) + bias;
            if (of->mish) v = mish(v);
            if (of->residual) v += load_some(of->residual + at, left);
            if (of->out) store_some(of->out + at, v, left);
            if (of->alpha) store_some(of->joined + at + (item + 1) * of->history * of->outputs, snake(v, alpha), left);
        }
    }
}

EXPORT int convolve(Pool *pool, const Conv *of) {
    word tasks = of->batch * ceil_div(of->times, BAND) * of->groups * ceil_div(of->outputs / of->groups, TILE_WIDTH);
    share(pool, convolve_band, of, tasks, of->batch * of->times * of->outputs * of->taps * of->inputs / of->groups);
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
