#include "ops/images.h"
#include "ops/pool/pool.h"

#include <math.h>

enum { IMAGES = 1 << TW_POOL_SOURCE | 1 << TW_POOL_RESULT | 1 << TW_POOL_INDICES };

static const tw_parameter parameters[] = {TW_POOL_PARAMETERS(pool_backward)};

static const tw_tensor_rule tensors[] = {
    [TW_POOL_SOURCE] = {TW_TENSOR(pool_backward, dy), "dtype", "n, c, *out_size", .fill.has_specials = true},
    [TW_POOL_RESULT] = {TW_TENSOR(pool_backward, out), "dtype", "n, c, *size", .is_output = true, .like = "dy"},
    [TW_POOL_INDICES] = {TW_TENSOR(pool_backward, indices), "index_dtype", "n, c, *out_size", .is_optional = true},
};

static tw_status prepare(const tw_statement *statement, tw_task *task) {
    (void)statement;
    return tw_pool_prepare(task, true);
}

static tw_status arrange(tw_statement *statement) {
    if (statement->values[TW_POOL_OP].integer != TW_POOL_MAX)
        tw_tensor_in(statement, TW_POOL_INDICES)->dtype = TW_DTYPE_NONE;
    tw_images_arrange(statement, TW_POOL_LAYOUT, IMAGES);
    return TW_OK;
}

static void spell(tw_statement *statement, tw_tensor *usual) {
    if (statement->values[TW_POOL_OP].integer != TW_POOL_MAX) usual[TW_POOL_INDICES].dtype = TW_DTYPE_NONE;
    tw_images_spell(statement, TW_POOL_LAYOUT, IMAGES, usual);
}

/* Each index is of some tap of its window, or of the element nearest to that. */
static tw_status workload(tw_statement *statement, tw_workload *work) {
    const tw_tensor *indices = tw_tensor_in(statement, TW_POOL_INDICES);
    const tw_value *values = statement->values, *size = &values[TW_POOL_SIZE];
    const int64_t count = indices->dtype ? tw_tensor_count(indices) : 0;
    if (count == 0 || count > 1 << 25) return TW_OK; /* then random ones will do */
    double *contents = TW_NEW(statement->arena, double, count);
    for (int64_t place = 0; contents && place < count; place++) {
        int64_t rest = place, pitch = 1;
        uint64_t bits = (uint64_t)place * 0x9e3779b97f4a7c15U >> 32;
        for (int axis = size->count - 1; axis >= 0; pitch *= size->list[axis--], bits >>= 8) {
            const int64_t tap = (int64_t)bits % values[TW_POOL_FILTER].list[axis];
            const int64_t at = rest % indices->extents[2 + axis] * values[TW_POOL_STRIDE].list[axis] +
                               tap * values[TW_POOL_DILATION].list[axis] - values[TW_POOL_PAD].list[axis];
            contents[place] += (double)pitch * fmin(fmax((double)at, 0), (double)size->list[axis] - 1);
            rest /= indices->extents[2 + axis];
        }
    }
    work->fills[TW_POOL_INDICES].contents = contents;
    return TW_OK;
}

static const char *const examples[] = {
    "--op max --n 2 --c 32 --size 14x14 --filter 3 --stride 2 --pad 1",
    "--op max --n 2 --c 8 --size 6x7x8 --filter 2 --dilation 1x1x2 --ceil-mode --dtype bf16 --index-dtype i32",
    "--op average --n 2 --c 24 --size 11x12 --filter 3 --stride 1 --pad 1 --excludes-pad",
    "--op average --n 3 --c 5 --size 200 --filter 7 --stride 3 --layout nchw --dtype f32",
    NULL,
};

const tw_schema tw_pool_backward_schema = {
    TW_SCHEMA(pool_backward, min_batch, batch),
    .help = "the gradient of pooling",
    .examples = examples,
    .derive = tw_pool_derive,
    .prepare = prepare,
    .op = &(const tw_operator){"pool_backward", tw_pool_assess, tw_pool_lower, tw_pool_prepare_cpu, tw_task_explain},
    .reference = tw_pool_sample,
    .arrange = arrange,
    .spell = spell,
    .workload = workload,
};

TW_ENTRY_POINTS(pool_backward)
TW_REFERENCE_ENTRY_POINT(pool_backward, TW_POOL_RESULT)
