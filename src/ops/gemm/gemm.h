/* GEMM: out = epilogue(a @ b). docs/gemm.md has the rules. */
#ifndef TW_OPS_GEMM_H
#define TW_OPS_GEMM_H

#include "ops/contraction/problem.h"

#include <tilewave/inspect.h>

extern const tw_operator tw_gemm_operator;

/* Checks a caller's problem. */
tw_status tw_gemm_check(tw_arena *arena, const tw_gemm_problem *theirs, tw_problem *problem);

/* A tw_task_builder, for a tw_gemm_problem. */
tw_status tw_gemm_task(const void *theirs, tw_task *task);

tw_status tw_gemm_sample(const tw_problem *problem, const tw_problem_args *args, tw_sample *samples, size_t count);

#endif
