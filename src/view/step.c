#include "view/node.h"

tw_term tw_term_step(tw_term term, int axis) {
    tw_term step = &tw_zero;
    for (int i = 0; i < tw_part_count(term, TW_STAGE_INDEXED); i++) {
        tw_part part = tw_part_of(term, i);
        if (!(part.atom->axes >> axis & 1)) continue;
        if (part.atom->kind != TW_TERM_INDEX || step != &tw_zero) return NULL;
        step = part.factor;
    }
    return step;
}

bool tw_term_separates(tw_term term, int axis, int other_axis) {
    for (int i = 0; i < tw_part_count(term, TW_STAGE_INDEXED); i++) {
        uint32_t axes = tw_part_of(term, i).atom->axes;
        if (axes >> axis & axes >> other_axis & 1) return false;
    }
    return true;
}
