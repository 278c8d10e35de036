/* What a plan holds. */
#ifndef TW_PLAN_LAYOUT_H
#define TW_PLAN_LAYOUT_H

#include "core/integer.h"
#include "core/tensor.h"
#include "plan/kernels.h"
#include "plan/plan.h"

/* A run packs the arguments of all its launches on its stack before it starts the first. */
enum { TW_MAX_PROGRAM_ARGUMENT_BYTES = 32 * 1024 };

/* A choice that was lowered. */
typedef struct tw_route {
    tw_choice choice;
    tw_program program;
    const char *refusal; /* why it cannot be taken after all */
    bool is_taken;       /* at some size */
    bool spills;
    struct tw_route *next;
} tw_route;

/* A variable's range is cut into buckets, two an octave, which end at 1, 2, 3, 4, 6, 8, 12, 16... */
static inline int tw_bucket_of(int64_t size) {
    if (size <= 2) return size == 2;
    int octave = 63 - __builtin_clzll((unsigned long long)size - 1);
    return 2 * octave + (int)((size - 1) >> (octave - 1) & 1);
}

static inline int64_t tw_bucket_top(int bucket) {
    return bucket < 2 ? bucket + 1 : (int64_t)(3 + bucket % 2) << (bucket / 2 - 1);
}

struct tw_plan {
    tw_arena arena; /* which holds the plan too */
    const tw_device *device;
    tw_target target;
    tw_plan_options options;
    tw_task task;
    size_t workspace_bytes;
    const char *command;        /* NULL if there is none */
    const char *tuned_instance; /* from a record, else NULL */
    const char *advice;         /* why it goes without the target's unproven capabilities, else NULL */

    /* At the largest size. */
    const char *instance;
    tw_choice *candidates;
    int candidate_count;

    tw_cpu_job job;
    tw_tensor unpacked_weights; /* if the task's are packed */

    /* Each combination of buckets is a cell, and has a route. The first variable's bucket varies slowest. */
    int first_buckets[TW_MAX_VARIABLES], bucket_counts[TW_MAX_VARIABLES];
    int bucket_shifts[TW_MAX_VARIABLES]; /* where cells would be too many, 1 << this neighbours count as one bucket */
    int cell_count;
    tw_route **cells;
    tw_route *routes;

    tw_launch **kernels; /* one launch of each distinct kernel */
    int kernel_count;
};

/* Fills the plan's candidates, cells and routes, and gives the launches of the taken routes their kernels. */
tw_status tw_plan_choose(tw_plan *plan);

/* Before and after preparing a plan with `packed_weights`. Afterwards, runs check the packed buffer in their place. */
tw_status tw_plan_request_packing(tw_plan *plan);
void tw_plan_adopt_packing(tw_plan *plan);

/* Refuses NULL and a misaligned pointer, unless the span is empty. */
tw_status tw_check_pointer(const char *name, const void *pointer, tw_span span, int64_t alignment);

/* The largest sizes in a cell. */
void tw_cell_sizes(const tw_plan *plan, int cell, int64_t *variables);

#endif
