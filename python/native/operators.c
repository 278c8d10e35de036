/* The public problem and args structs as tables, so that one function plans every operator and one runs it. */
#include "native.h"

#include <string.h>

#include <tilewave/permute.h>
#include <tilewave/reduce.h>
#include <tilewave/ssd.h>

#define MEMBER(type, member) .name = #member, .offset = offsetof(type, member), .size = sizeof(((type *)0)->member)
#define VALUE(op, member, of_kind) \
    { MEMBER(tw_##op##_problem, member), .kind = FIELD_##of_kind }
#define TENSOR(op, member) \
    { MEMBER(tw_##op##_problem, member), .kind = FIELD_TENSOR, .args_offset = offsetof(tw_##op##_args, member) }
#define OPERANDS(op) \
    { \
        MEMBER(tw_##op##_problem, operands), .kind = FIELD_OPERANDS, \
                                             .args_offset = offsetof(tw_##op##_args, operands), \
                                             .count_offset = offsetof(tw_##op##_problem, operand_count) \
    }

#define BIND(op) \
    _Static_assert(sizeof(tw_##op##_args) <= MAX_ARGS_SIZE, "launch() keeps the args on its stack"); \
    static tw_status plan_##op(tw_device *device, const void *problem, const tw_plan_options *options, \
                               tw_plan **plan) { \
        return tw_##op##_plan(device, problem, options, plan); \
    } \
    static tw_status run_##op(const tw_plan *plan, const void *args, void *stream) { \
        return tw_##op##_run(plan, args, stream); \
    } \
    static const operator_binding op##_binding = { \
        .name = #op, \
        .fields = op##_fields, \
        .problem_size = sizeof(tw_##op##_problem), \
        .args_size = sizeof(tw_##op##_args), \
        .workspace_offset = offsetof(tw_##op##_args, workspace), \
        .workspace_size_offset = offsetof(tw_##op##_args, workspace_size), \
        .plan = plan_##op, \
        .run = run_##op, \
    }

const field plan_option_fields[] = {
    {MEMBER(tw_plan_options, no_compile), .kind = FIELD_BOOL},
    {MEMBER(tw_plan_options, max_sms), .kind = FIELD_INT32},
    {MEMBER(tw_plan_options, max_workspace), .kind = FIELD_SIZE},
    {MEMBER(tw_plan_options, instance), .kind = FIELD_STRING},
    {0},
};

static const field gemm_fields[] = {
    TENSOR(gemm, a),
    TENSOR(gemm, b),
    TENSOR(gemm, out),
    TENSOR(gemm, group_offsets),
    OPERANDS(gemm),
    VALUE(gemm, epilogue, STRING),
    VALUE(gemm, precision, INT32),
    VALUE(gemm, prologue_a, STRING),
    VALUE(gemm, prologue_b, STRING),
    {0},
};
BIND(gemm);

static const field conv_fields[] = {
    TENSOR(conv, x),
    TENSOR(conv, w),
    TENSOR(conv, out),
    OPERANDS(conv),
    VALUE(conv, groups, INT64),
    VALUE(conv, stride, INT64_ARRAY),
    VALUE(conv, dilation, INT64_ARRAY),
    VALUE(conv, pad_low, INT64_ARRAY),
    VALUE(conv, pad_high, INT64_ARRAY),
    VALUE(conv, epilogue, STRING),
    VALUE(conv, precision, INT32),
    VALUE(conv, kind, INT32),
    VALUE(conv, padding_mode, INT32),
    VALUE(conv, output_padding, INT64_ARRAY),
    VALUE(conv, prologue_x, STRING),
    VALUE(conv, prologue_w, STRING),
    {0},
};
BIND(conv);

static const field ssd_fields[] = {
    TENSOR(ssd, x),
    TENSOR(ssd, dt),
    TENSOR(ssd, a),
    TENSOR(ssd, b),
    TENSOR(ssd, c),
    TENSOR(ssd, out),
    TENSOR(ssd, d),
    TENSOR(ssd, z),
    TENSOR(ssd, dt_bias),
    TENSOR(ssd, cu_seqlens),
    TENSOR(ssd, initial_states),
    TENSOR(ssd, final_states),
    TENSOR(ssd, read_slots),
    TENSOR(ssd, write_slots),
    VALUE(ssd, dt_softplus, BOOL),
    VALUE(ssd, has_dt_limit, BOOL),
    VALUE(ssd, dt_min, DOUBLE),
    VALUE(ssd, dt_max, DOUBLE),
    {0},
};
BIND(ssd);

static const field reduce_fields[] = {TENSOR(reduce, x), TENSOR(reduce, out), VALUE(reduce, op, INT32), {0}};
BIND(reduce);

static const field permute_fields[] = {TENSOR(permute, x), TENSOR(permute, out), {0}};
BIND(permute);

const operator_binding *find_operator(const char *name) {
    static const operator_binding *const bindings[] = {&gemm_binding, &conv_binding, &ssd_binding, &reduce_binding,
                                                       &permute_binding};
    for (size_t i = 0; i < COUNT(bindings); i++)
        if (strcmp(bindings[i]->name, name) == 0) return bindings[i];
    PyErr_Format(PyExc_KeyError, "no operator is named %s", name);
    return NULL;
}
