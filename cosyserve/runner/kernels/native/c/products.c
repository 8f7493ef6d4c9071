// The products that convolutions and the flow's attention are made of.
#include "tile.h"

void multiply_floats(FloatProduct of, word row_count, word panel_count) {
    for (word panel = 0; panel < panel_count; panel += PANELS) {
        for (word row = 0; row < row_count; row += ROWS) {
            const float *a = of.a + row * of.a_row, *b = of.b + panel * of.b_panel;
            float *c = of.c + row * of.c_row + panel * LANES;
            FOR_SIZE(MIN(ROWS, row_count - row), MIN(PANELS, panel_count - panel),
                     float_tile(rows, panels, &of, a, b, c))
        }
    }
}

void multiply_pairs(PairProduct of, word row_count, word panel_count) {
    for (word panel = 0; panel < panel_count; panel += PANELS) {
        for (word row = 0; row < row_count; row += ROWS) {
            const Pair *a = of.a + row * of.a_row, *b = of.b + panel * LANES;
            float *c = of.c + row * of.c_row + panel * LANES;
            FOR_SIZE(MIN(ROWS, row_count - row), MIN(PANELS, panel_count - panel),
                     pair_tile(rows, panels, &of, a, b, c))
        }
    }
}
