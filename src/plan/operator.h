/* What the planner needs from an operator. */
#ifndef TW_PLAN_OPERATOR_H
#define TW_PLAN_OPERATOR_H

#include "jit/launch.h"

enum { TW_MAX_CHOICES = 384 };

/* A tensor that a run is given a pointer to. The planner checks each for NULL, alignment and overlap. */
typedef struct tw_buffer {
    const char *name;
    tw_tensor tensor;               /* at the largest size; no dtype if absent or not a tensor */
    tw_term variables[TW_MAX_RANK]; /* the extent of each axis that a run chooses, else NULL */
    bool is_output;
    bool may_be_output; /* may be an output itself, with the same pointer and strides */
} tw_buffer;

/* The buffer's tensor at a run's sizes. */
static inline tw_tensor tw_buffer_tensor(const tw_buffer *buffer, const int64_t *variables) {
    tw_tensor tensor = buffer->tensor;
    for (int axis = 0; axis < tensor.rank; axis++)
        if (buffer->variables[axis]) tensor.extents[axis] = tw_term_evaluate(buffer->variables[axis], variables);
    return tensor;
}

typedef struct tw_variable {
    const char *name; /* NULL if the operator has no such size */
    int64_t min, max;
} tw_variable;

/* A validated problem. It lives in `arena`, as does all that is made from it. */
typedef struct tw_task {
    tw_arena *arena;
    const struct tw_operator *op;
    tw_buffer *buffers;
    int buffer_count;
    tw_buffer *weights; /* the one that may be packed ahead, or NULL */
    bool packs_weights; /* set by the planner */

    /* Set by the planner too. Whichever choice is then the cheapest, a line's arithmetic is the same in any batch. */
    bool is_batch_invariant;
    tw_variable variables[TW_MAX_VARIABLES];
    int64_t multiples[TW_MAX_VARIABLES]; /* each, if set, divides that variable in every run */
    const void *detail;                  /* the operator's own */

    /* These are NULL for a task that has no schema. The statement's strings and operands are still the caller's, so
     * they last only as long as planning does. */
    const struct tw_statement *statement;
    const char *family;  /* the schema's name */
    const char *command; /* "gemm --m 64 ...": it reproduces the problem, and keys tuning records */
} tw_task;

/* An instance, assessed for one size. Equal `instance` and `variant` give equal programs. */
typedef struct tw_choice {
    const char *name;
    const char *refusal; /* NULL if it serves the task at every size in its range */
    double seconds;
    size_t workspace_bytes;
    const void *instance;
    int64_t variant;
} tw_choice;

typedef struct tw_cpu_job {
    const char *name;
    size_t workspace_bytes;
    const void *state;
    void (*run)(const void *state, const tw_call *call);

    /* If the task packs its weights. The call has only their buffer. */
    size_t packed_bytes;
    void (*pack)(const void *state, const tw_call *call, void *packed);
} tw_cpu_job;

typedef struct tw_operator {
    const char *name;

    /* Writes up to TW_MAX_CHOICES and returns how many. `target->sms` already obeys the plan's options. */
    int (*assess)(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices);

    /* Adds the choice's launches to the program. They are right at every size in the task's range. */
    tw_status (*lower)(const tw_task *task, const tw_choice *choice, tw_program *program);

    tw_status (*prepare_cpu)(const tw_task *task, int max_threads, tw_cpu_job *job);

    /* Prints the views. */
    void (*explain)(const tw_task *task, tw_text *text);
} tw_operator;

#endif
