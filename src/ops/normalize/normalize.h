/* Normalizations: operators that fold each *line* of a tensor to a few statistics, and apply those to its elements.
 * Softmax and the norms, forward and backward, differ only in a rule and in what each axis is. */
#ifndef TW_OPS_NORMALIZE_H
#define TW_OPS_NORMALIZE_H

#include "schema/task.h"

/* An operator may cut one of its axes in two. The last axis counts the parts of a line that was split. */
enum { TW_PART_AXIS = TW_MAX_RANK + 1, TW_NORMAL_AXES };

/* Kernels know each by this name, less the prefix. */
/* clang-format off */
#define TW_EACH_ARRAY(F) \
    F(X) F(DY) F(OUT) F(KEPT) F(SCALES) \
    F(WEIGHT) F(BIAS) F(MEAN) F(RSTD) F(VARIANCE) F(RUNNING_MEAN) F(RUNNING_VARIANCE) F(DWEIGHT) F(DBIAS)
/* clang-format on */

#define TW_ARRAY_NUMBER(name) TW_##name,
enum { TW_EACH_ARRAY(TW_ARRAY_NUMBER) TW_ARRAY_COUNT };

/* A tensor along the normalization's axes. */
typedef struct tw_array {
    tw_dtype dtype; /* none if it is absent */
    tw_address address;
    int64_t alignment;
    uint32_t axes; /* a bit for each that it has */
    int64_t strides[TW_NORMAL_AXES];
} tw_array;

typedef struct tw_array_expression {
    const tw_expression *program; /* NULL for none */
    tw_array *operands;           /* absent for a scalar */
} tw_array_expression;

typedef struct tw_normalization {
    const struct tw_rule *rule;
    int variant;     /* the rule's own choice */
    int state_words; /* floats, of at most three, that a line comes to */
    double epsilon, momentum;

    int64_t extents[TW_NORMAL_AXES]; /* 1 past the last; the first is the greatest of a range */
    uint32_t reduced;                /* the axes of a line */
    uint32_t features;               /* those of the weights */
    int cut_axis;                    /* or -1: it and the next are one axis of x */
    bool has_range, is_batch_invariant;

    tw_array arrays[TW_ARRAY_COUNT];
    tw_array_expression prologue, epilogue;
    int operand_count;
} tw_normalization;

/* ---- Rules ---- */

/* What a part of a line comes to. */
typedef struct tw_state {
    float words[4];
} tw_state;

/* For the reference: a line's statistics, in an order that is the rule's own affair. */
typedef struct tw_summary {
    tw_estimate items[2];
} tw_summary;

/* An element, as the reference and the CPU's scalar code find it. */
typedef struct tw_spot {
    const tw_normalization *normalization;
    const tw_call *call;
    int64_t index[TW_NORMAL_AXES];
} tw_spot;

struct tw_pass;

typedef struct tw_rule {
    const char *name, *file; /* of the kernel */
    int instructions;        /* for an element, roughly */

    /* The CPU's, as the kernel's. `conclude` also records. */
    const struct tw_cpu_rule *(*cpu)(void);
    void (*conclude)(const struct tw_pass *pass, const tw_spot *line, tw_state *total);

    /* The reference. `summarize` goes along `axes` from a spot where they are zero; a result's are those that it
     * lacks, or for x's shape the reduced ones. */
    tw_summary (*summarize)(tw_spot first, uint32_t axes, int array);
    tw_estimate (*estimate)(const tw_spot *at, const tw_summary *summary, int array);
} tw_rule;

/* ---- For an operator's hooks ---- */

/* Starts the task's detail from x. With a `cut_axis`, that axis becomes (outer, inner). NULL on failure. */
tw_normalization *tw_normalization_open(tw_task *task, int x, int cut_axis, int64_t outer, int64_t inner);

/* Gives the task's buffer a role. It has one axis for each of x's that is in `axes`, perhaps of extent 1. Of a cut
 * axis, it may have the outer part alone. */
void tw_normalization_place(tw_normalization *normalization, const tw_task *task, int array, int buffer, uint32_t axes);

/* Parses a TW_EXPRESSION attribute, whose subject is shaped as x is. */
tw_status tw_normalization_bind(tw_normalization *normalization, tw_task *task, int parameter, int vector_axis,
                                tw_array_expression *expression);

/* Once the rule and the axes are set. */
tw_status tw_normalization_check(const tw_normalization *normalization);

/* The hooks of tw_operator and tw_schema. */
int tw_normalize_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices);
tw_status tw_normalize_lower(const tw_task *task, const tw_choice *choice, tw_program *program);
tw_status tw_normalize_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job);
tw_status tw_normalize_sample(const tw_task *task, const tw_call *call, int result, tw_sample *samples, size_t count);

#define TW_NORMALIZE_OPERATOR(name) \
    { name, tw_normalize_assess, tw_normalize_lower, tw_normalize_prepare_cpu, tw_task_explain }

/* ---- For rules ---- */

static inline bool tw_has_array(const tw_normalization *normalization, int array) {
    return normalization->arrays[array].dtype != TW_DTYPE_NONE;
}

/* Of those axes, at a run's sizes, or with NULL at the greatest. */
int64_t tw_volume_of(const tw_normalization *normalization, uint32_t axes, const int64_t *variables);

/* Moves along `axes` in row-major order. False once it is back at zero. */
bool tw_next_spot(tw_spot *at, uint32_t axes);

int64_t tw_offset_in(const tw_array *array, const int64_t *index);
double tw_read_at(const tw_spot *at, int array, double if_absent);
void tw_write_at(const tw_spot *at, int array, double value); /* unless it is absent */

/* x, after the prologue and as it is kept. */
tw_estimate tw_input_at(const tw_spot *at);

/* The relative error of an f32 sum of so many terms, against the sum of their magnitudes. */
double tw_sum_error(double count);

/* ---- Passes: what any device does, in order ---- */

typedef struct tw_axis_list {
    int count, axes[TW_MAX_RANK]; /* outermost first. A range's axis is the first of its list */
} tw_axis_list;

/* Where a backward pass multiplies its sums by the weights: as late as they allow. */
typedef enum tw_weighing { TW_UNWEIGHED, TW_WEIGHS_ELEMENTS, TW_WEIGHS_PARTS, TW_WEIGHS_TOTALS } tw_weighing;

typedef struct tw_pass {
    tw_normalization of; /* with the parts' axis, and as this pass reads x */
    tw_axis_list lines, depth;
    int64_t count;        /* of the elements that have the same statistics */
    bool is_main;         /* it reads x along the lines that have statistics */
    bool folds;           /* else it reads `totals`, if it has any */
    bool merges;          /* it folds `parts`, and not elements */
    bool merges_own;      /* in place of reading totals, each worker merges its lines' parts */
    int64_t splits;       /* unless zero, so many workers share a line; folding, each leaves one of `parts` */
    bool applies;         /* else it writes `totals`, if it has any */
    bool reads_early;     /* its elements, or parts, are not what the pass before it writes */
    bool gives_gradients; /* its lines are the weights' elements, and its totals their gradients */
    int64_t accumulators; /* unless zero, so many workers share all lines, and leave those gradients' `parts` */
    tw_weighing weighing;
    tw_array parts, totals; /* of states, in the workspace */
} tw_pass;

/* What a device decides. */
typedef struct tw_way {
    int64_t splits, accumulators;
    bool merges_own;         /* those that apply merge the parts, where each line has its own, and no pass has to */
    int64_t gradient_splits; /* of the pass that finds the weights' gradients, where they need one of their own */
} tw_way;

enum { TW_MOST_PASSES = 5 };

typedef struct tw_passes {
    int count;
    tw_pass items[TW_MOST_PASSES];
    int64_t workspace_bytes;
} tw_passes;

void tw_find_passes(const tw_normalization *of, tw_way way, tw_passes *passes);

/* The pass that applies, if the way splits or does not, and the one that would find the gradients. */
tw_pass tw_main_pass(const tw_normalization *of, bool is_split);
tw_pass tw_gradient_pass(const tw_normalization *of);

/* Whether gradients are wanted, of weights that lie along the whole depth and nothing else. */
bool tw_may_accumulate(const tw_normalization *of);

static inline uint32_t tw_axes_in(const tw_axis_list *list) {
    uint32_t axes = 0;
    for (int i = 0; i < list->count; i++) axes |= 1U << list->axes[i];
    return axes;
}

static inline int64_t tw_list_volume(const tw_normalization *of, const tw_axis_list *list, const int64_t *variables) {
    return tw_volume_of(of, tw_axes_in(list), variables);
}

/* Whether x's closest elements are neighbours in the depth. */
bool tw_lies_in_rows(const tw_pass *pass);

static inline int tw_state_bytes(const tw_normalization *of) { return of->state_words == 3 ? 16 : 4 * of->state_words; }

/* A scale is for a greatest magnitude of at least this, so that zeros have one too. */
#define TW_LEAST_SCALED_SIZE 0x1p-100

#endif
