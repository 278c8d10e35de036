/* What a mixture of experts needs round its grouped GEMMs (tilewave/linear.h). Nothing is read on the host, so a whole
 * layer can be captured in one graph. docs/experts.md has the details. */
#ifndef TILEWAVE_EXPERTS_H
#define TILEWAVE_EXPERTS_H

#include <tilewave.h>
#include <tilewave/inspect.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Routing: each token's best experts, best first. Of equals, the lower number wins. ---- */

typedef enum tw_scoring {
    TW_SCORING_SOFTMAX = 0,
    TW_SCORING_SIGMOID = 1,
} tw_scoring;

typedef struct tw_route_problem {
    size_t struct_size;
    tw_tensor logits;  /* (tokens, experts): f16, bf16 or f32. At most 2048 experts */
    tw_tensor bias;    /* optional, (experts): added to the scores for choosing, and not to the weights */
    tw_tensor choices; /* (tokens, top_k), TW_I32 or TW_I64 */
    tw_tensor weights; /* (tokens, top_k): the scores of those */
    tw_scoring scoring;
    bool renormalize; /* a token's weights sum to one */
    tw_size min_tokens;
} tw_route_problem;

typedef struct tw_route_args {
    size_t struct_size;
    const void *logits, *bias;
    void *choices, *weights;
    void *workspace;
    size_t workspace_size;
    tw_size tokens;
} tw_route_args;

TW_API tw_status tw_route_plan(tw_device *device, const tw_route_problem *problem, const tw_plan_options *options,
                               tw_plan **plan);
TW_API tw_status tw_route_run(const tw_plan *plan, const tw_route_args *args, void *stream);
TW_API tw_status tw_route_reference(const tw_route_problem *problem, const tw_route_args *args, const char *result,
                                    tw_sample *samples, size_t count);

/* ---- Sorting: a row for each choice, by expert and then in the choices' order ---- */

/* A choice that names no expert is dropped: its place is -1, and so are the rows after the last group. */
typedef struct tw_sort_choices_problem {
    size_t struct_size;
    tw_tensor choices;       /* (tokens, top_k), TW_I32 or TW_I64; so are the results */
    tw_tensor group_offsets; /* (experts + 1) */
    tw_tensor rows;          /* (tokens * top_k): each one's token, for a linear layer's `a_rows` */
    tw_tensor places;        /* (tokens, top_k): each choice's row */
} tw_sort_choices_problem;

typedef struct tw_sort_choices_args {
    size_t struct_size;
    const void *choices;
    void *group_offsets, *rows, *places;
    void *workspace;
    size_t workspace_size;
} tw_sort_choices_args;

TW_API tw_status tw_sort_choices_plan(tw_device *device, const tw_sort_choices_problem *problem,
                                      const tw_plan_options *options, tw_plan **plan);
TW_API tw_status tw_sort_choices_run(const tw_plan *plan, const tw_sort_choices_args *args, void *stream);
TW_API tw_status tw_sort_choices_reference(const tw_sort_choices_problem *problem, const tw_sort_choices_args *args,
                                           const char *result, tw_sample *samples, size_t count);

/* ---- Combining: out[t] = the sum, in f32 and in the order of j, of weights[t, j] * y[places[t, j]] ---- */

typedef struct tw_combine_problem {
    size_t struct_size;
    tw_tensor y;       /* (rows, width): f16, bf16 or f32 */
    tw_tensor places;  /* (tokens, top_k). One that names no row is left out */
    tw_tensor weights; /* optional, (tokens, top_k) */
    tw_tensor out;     /* (tokens, width) */
} tw_combine_problem;

typedef struct tw_combine_args {
    size_t struct_size;
    const void *y, *places, *weights;
    void *out;
    void *workspace;
    size_t workspace_size;
} tw_combine_args;

TW_API tw_status tw_combine_plan(tw_device *device, const tw_combine_problem *problem, const tw_plan_options *options,
                                 tw_plan **plan);
TW_API tw_status tw_combine_run(const tw_plan *plan, const tw_combine_args *args, void *stream);
TW_API tw_status tw_combine_reference(const tw_combine_problem *problem, const tw_combine_args *args,
                                      tw_sample *samples, size_t count);

/* ---- The gradient of a grouped GEMM's b: out[g] = a[rows of g]^T @ dy[rows of g], and zeros for no rows ---- */

typedef struct tw_expert_gradient_problem {
    size_t struct_size;
    tw_tensor a;             /* (M, K): f16, bf16 or f32 */
    tw_tensor dy;            /* (M, N), of the same type */
    tw_tensor group_offsets; /* (G + 1), as in tw_gemm_problem */
    tw_tensor out;           /* (G, K, N) */
    tw_size min_m;
} tw_expert_gradient_problem;

typedef struct tw_expert_gradient_args {
    size_t struct_size;
    const void *a, *dy, *group_offsets;
    void *out;
    void *workspace;
    size_t workspace_size;
    tw_size m;
} tw_expert_gradient_args;

TW_API tw_status tw_expert_gradient_plan(tw_device *device, const tw_expert_gradient_problem *problem,
                                         const tw_plan_options *options, tw_plan **plan);
TW_API tw_status tw_expert_gradient_run(const tw_plan *plan, const tw_expert_gradient_args *args, void *stream);
TW_API tw_status tw_expert_gradient_reference(const tw_expert_gradient_problem *problem,
                                              const tw_expert_gradient_args *args, tw_sample *samples, size_t count);

#ifdef __cplusplus
}
#endif
#endif
