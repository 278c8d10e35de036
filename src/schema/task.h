/* From a schema to the planner: tasks, calls, and the C entry points of every operator. */
#ifndef TW_SCHEMA_TASK_H
#define TW_SCHEMA_TASK_H

#include "epilogue/epilogue.h"
#include "plan/plan.h"
#include "schema/statement.h"
#include "view/access.h"

/* Checks a caller's problem and fills a task whose arena is set. Its buffers are the tensors, then the operands. */
tw_status tw_schema_task(const tw_schema *schema, const void *problem, tw_task *task);

tw_status tw_schema_plan(const tw_schema *schema, tw_device *device, const void *problem,
                         const tw_plan_options *options, tw_plan **plan);
tw_status tw_schema_plan_for(const tw_schema *schema, tw_device *device, tw_target target, const void *problem,
                             const tw_plan_options *options, tw_plan **plan);
tw_status tw_schema_run(const tw_schema *schema, const tw_plan *plan, const void *args, void *stream);

/* Samples of the tensor numbered `result`. */
tw_status tw_schema_reference(const tw_schema *schema, const void *problem, const void *args, int result,
                              tw_sample *samples, size_t count);

/* Room for any operator's args. */
typedef struct tw_any_args {
    _Alignas(max_align_t) char bytes[TW_MAX_ARGS_BYTES];
    tw_operand_value operands[TW_MAX_OPERANDS];
} tw_any_args;

/* The args of a call with these buffers, scalars and workspace. The second then chooses the size of a range. */
void tw_statement_args(const tw_statement *statement, const tw_call *call, tw_any_args *args);
void tw_args_set_size(tw_any_args *args, const tw_range *range, int64_t size);

/* Defines tw_OP_plan and tw_OP_run, from tw_OP_schema. */
#define TW_ENTRY_POINTS(op) \
    _Static_assert(sizeof(tw_##op##_args) <= TW_MAX_ARGS_BYTES, "a run copies its args to the stack"); \
    _Static_assert(TW_COUNT(tensors) <= TW_MAX_TENSORS && TW_COUNT(parameters) <= TW_MAX_PARAMETERS, "too many"); \
    tw_status tw_##op##_plan(tw_device *device, const tw_##op##_problem *problem, const tw_plan_options *options, \
                             tw_plan **plan) { \
        return tw_schema_plan(&tw_##op##_schema, device, problem, options, plan); \
    } \
    tw_status tw_##op##_run(const tw_plan *plan, const tw_##op##_args *args, void *stream) { \
        return tw_schema_run(&tw_##op##_schema, plan, args, stream); \
    }

/* Defines tw_OP_reference, for an operator whose only result is the tensor numbered `result`. */
#define TW_REFERENCE_ENTRY_POINT(op, result) \
    tw_status tw_##op##_reference(const tw_##op##_problem *problem, const tw_##op##_args *args, tw_sample *samples, \
                                  size_t count) { \
        return tw_schema_reference(&tw_##op##_schema, problem, args, result, samples, count); \
    }

/* The same, for one with several results, which the caller names. */
#define TW_NAMED_REFERENCE_ENTRY_POINT(op) \
    tw_status tw_##op##_reference(const tw_##op##_problem *problem, const tw_##op##_args *args, const char *result, \
                                  tw_sample *samples, size_t count) { \
        TW_REQUIRE(result); \
        int tensor = tw_find_tensor(&tw_##op##_schema, result); \
        if (tensor < 0 || !tensors[tensor].is_output) \
            return tw_fail(TW_INVALID_ARGUMENT, #op " has no result called \"%s\"", result); \
        return tw_schema_reference(&tw_##op##_schema, problem, args, tensor, samples, count); \
    }

/* ---- For an operator's hooks ---- */

/* The extent of a TW_AXIS parameter: the run's choice if it has a range, and else an argument. */
tw_term tw_task_extent(const tw_task *task, int parameter);

/* A tensor that is there, along all the axes of its pattern, with stride zero where it broadcasts. */
tw_access tw_task_access(const tw_task *task, int tensor);

/* An `explain` hook that lists the tensors. */
void tw_task_explain(const tw_task *task, tw_text *text);

typedef struct tw_bound_expression {
    const tw_expression *expression;

    /* One for each operand, of the subject's rank, with stride zero where it is broadcast. Scalars, and tensors that
     * the expression does not read, have no dtype. */
    tw_tensor *operands;
} tw_bound_expression;

/* For `prepare`: parses a TW_EXPRESSION attribute, broadcasts its operands against `subject`, and declares their
 * buffers. One of rank 1 lies along `vector_axis`. */
tw_status tw_task_bind_expression(tw_task *task, int parameter, const tw_buffer *subject, int vector_axis,
                                  tw_bound_expression *bound);

#endif
