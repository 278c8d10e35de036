/* GEMM: out = epilogue(a @ b). docs/gemm.md has the rules. */
#ifndef TW_OPS_GEMM_H
#define TW_OPS_GEMM_H

#include "ops/contraction/recipe.h"

#include <tilewave/inspect.h>

extern const tw_operator tw_gemm_operator;

/* Checks a caller's problem. */
tw_status tw_gemm_check(tw_arena *arena, const tw_gemm_problem *theirs, tw_problem *problem);

/* A tw_task_builder, for a tw_gemm_problem. */
tw_status tw_gemm_task(const void *theirs, tw_task *task);

void tw_gemm_recipes(tw_problem problem, tw_recipes *recipes);

/* For a grouped GEMM, given the contraction of every group with every row. */
void tw_limit_to_groups(const tw_problem *problem, tw_contraction *contraction);
tw_status tw_grouped_prepare_cpu(const tw_task *task, const tw_problem *grouped, int max_threads, tw_cpu_job *job);

tw_status tw_gemm_sample(const tw_problem *problem, const tw_problem_args *args, tw_sample *samples, size_t count);

#endif
