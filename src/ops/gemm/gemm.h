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
} tw_gemm;

void tw_gemm_recipes(tw_problem problem, tw_recipes *recipes);

/* For a grouped GEMM, given the contraction of every group with every row. */
void tw_limit_to_groups(const tw_problem *problem, tw_contraction *contraction);
tw_status tw_grouped_prepare_cpu(const tw_task *task, const tw_problem *grouped, int max_threads, tw_cpu_job *job);

tw_status tw_gemm_sample(const tw_task *task, const tw_call *call, int result, tw_sample *samples, size_t count);

#endif
