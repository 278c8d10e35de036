/* The public tw_chain: a record of transforms, from which the same view can be built in any arena. */
#ifndef TW_VIEW_CHAIN_H
#define TW_VIEW_CHAIN_H

#include "view/view.h"

#include <tilewave/view.h>

struct tw_chain {
    tw_arena arena;
    tw_tensor tensor; /* checked */
    uint32_t constant_extents, constant_strides;
    struct tw_chain_step *steps;
    int step_count, step_capacity;
    tw_tensor tables[TW_MAX_OPERANDS]; /* of rank one; no dtype for a number that is not used */
    const tw_view *view;               /* in `arena`, so only for calls that allocate nothing */
};

/* The view, with no pointer to the chain. Table i is the run's buffer number first_table + i. */
const tw_view *tw_chain_view(const tw_chain *chain, tw_arena *arena, int first_table);

#endif
