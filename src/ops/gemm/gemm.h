/* GEMM: out = epilogue(a @ b). docs/gemm.md has the rules. */
#ifndef TW_OPS_GEMM_H
#define TW_OPS_GEMM_H

#include "ops/contraction/recipe.h"

extern const tw_schema tw_gemm_schema;
extern const tw_operator tw_gemm_operator;

/* A task's detail. */
typedef struct tw_gemm {
    tw_recipes recipes;
    tw_problem problem;
    tw_task *layer; /* the same problem as a linear layer, or NULL */
} tw_gemm;

void tw_gemm_recipes(tw_problem problem, tw_recipes *recipes);

/* For a grouped GEMM, given the contraction of every group with every row. */
void tw_limit_to_groups(const tw_problem *problem, tw_contraction *contraction);
tw_status tw_grouped_prepare_cpu(const tw_task *task, const tw_problem *grouped, int max_threads, tw_cpu_job *job);

/* Sets `layer`, if the problem is one. The two hooks then offer its instances beside the recipes'. */
tw_status tw_gemm_as_layer(const tw_task *task, tw_gemm *gemm);
int tw_gemm_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices);
tw_status tw_gemm_lower(const tw_task *task, const tw_choice *choice, tw_program *program);

tw_status tw_gemm_sample(const tw_task *task, const tw_call *call, int result, tw_sample *samples, size_t count);

#endif
