/* The members of a kernel's argument struct: the prelude declares them, and a run fills them. */
#ifndef TW_JIT_FIELD_H
#define TW_JIT_FIELD_H

#include "jit/map.h"
#include "view/emit.h"

typedef enum tw_field_kind {
    TW_FIELD_SLOT,
    TW_FIELD_POINTER,
    TW_FIELD_MAP,
    TW_FIELD_EDGE_MAP, /* follows its map, and differs in a box that ends with the last row */
    TW_FIELD_F32,
    TW_FIELD_F64,
} tw_field_kind;

typedef struct tw_field {
    tw_field_kind kind;
    int offset; /* in the struct */
    union {
        tw_slot slot;
        tw_address address;
        const tw_map_plan *map;
        struct {
            int scalar; /* the run's, or -1 for `value` */
            double value;
        } real;
    };
} tw_field;

#endif
