/* Random chains of transforms, built twice: as a view, and as a naive model that lists every element's offset. */
#ifndef TESTS_VIEW_MODEL_H
#define TESTS_VIEW_MODEL_H

#include "view/view.h"

enum { MODEL_MAX_RANK = 6, MODEL_MAX_LINKS = 10 };
#define MODEL_INVALID INT64_MIN

/* The view at one value of its variable. */
typedef struct model {
    int rank;
    int64_t extents[MODEL_MAX_RANK], count;
    int64_t *offsets; /* row-major; MODEL_INVALID where the element is */
} model;

typedef struct chain {
    tw_arena *arena;
    const tw_view *view;
    int64_t variables[TW_MAX_VARIABLES]; /* the values that the model is for */
    void *tables[MODEL_MAX_LINKS];
    model model;
} chain;

typedef struct chain_options {
    bool favours_vectors; /* packed strides and sizes with many factors of two */
    bool is_huge;         /* strides that need 64 bits */
} chain_options;

chain random_chain(tw_arena *arena, chain_options options);

void model_index(const model *m, int64_t position, int64_t *index);
int64_t model_offset(const model *m, const int64_t *index); /* any index, outside the extents too */

#endif
