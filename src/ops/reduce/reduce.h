/* Reductions. docs/reduce.md has the rules. */
#ifndef TW_OPS_REDUCE_H
#define TW_OPS_REDUCE_H

#include "ops/axes.h"
#include "schema/task.h"

#include <tilewave/reduce.h>

extern const tw_schema tw_reduce_schema;

/* Every op maps each element, folds them, and finishes the result. kernels/reduce.c has the same numbers. */
typedef enum tw_element_map { TW_AS_IS, TW_MAGNITUDE, TW_SQUARE } tw_element_map;
typedef enum tw_fold { TW_FOLD_ADD, TW_FOLD_MULTIPLY, TW_FOLD_LEAST, TW_FOLD_MOST } tw_fold;
typedef enum tw_finish { TW_NO_FINISH, TW_AVERAGE, TW_ROOT } tw_finish;

typedef struct tw_reduce_rule {
    const char *name;
    tw_element_map map;
    tw_fold fold;
    tw_finish finish;
    bool finds_position;
} tw_reduce_rule;

typedef struct tw_reduce {
    tw_tensor x, out; /* checked */
    tw_reduce_op op;
    const tw_reduce_rule *rule;
    tw_dtype number;       /* what is folded: TW_F32, TW_F64 or TW_I64 */
    tw_axes kept, reduced; /* each in the input's order, unless positions count the reduced ones */
    int64_t outputs, depth;
} tw_reduce;

/* The hooks of tw_operator. */
int tw_reduce_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices);
tw_status tw_reduce_lower(const tw_task *task, const tw_choice *choice, tw_program *program);
tw_status tw_reduce_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job);

tw_status tw_reduce_sample(const tw_task *task, const tw_call *call, int result, tw_sample *samples, size_t count);

#endif
