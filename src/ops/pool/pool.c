#include "ops/pool/pool.h"

#include "ops/images.h"

enum { IMAGES = 1 << TW_POOL_SOURCE | 1 << TW_POOL_RESULT | 1 << TW_POOL_INDICES };

static const tw_parameter parameters[] = {
    TW_POOL_PARAMETERS(pool),
    [TW_POOL_PARAMETER_COUNT] = {.kind = TW_SWITCH, "indices", "max pooling also gives where it found each result"},
};

static const tw_tensor_rule tensors[] = {
    [TW_POOL_SOURCE] = {TW_TENSOR(pool, x), "dtype", "n, c, *size", .fill.has_specials = true},
    [TW_POOL_RESULT] = {TW_TENSOR(pool, out), "dtype", "n, c, *out_size", .is_output = true, .like = "x"},
    [TW_POOL_INDICES] = {TW_TENSOR(pool, indices), "index_dtype", "n, c, *out_size", .is_optional = true, "indices",
                         .is_output = true, .like = "x"},
};

static tw_status prepare(const tw_statement *statement, tw_task *task) {
    (void)statement;
    return tw_pool_prepare(task, false);
}

static tw_status arrange(tw_statement *statement) {
    tw_images_arrange(statement, TW_POOL_LAYOUT, IMAGES);
    return TW_OK;
}

static void spell(tw_statement *statement, tw_tensor *usual) {
    tw_images_spell(statement, TW_POOL_LAYOUT, IMAGES, usual);
}

static const char *const examples[] = {
    "--op max --n 2 --c 32 --size 14x14 --filter 3 --stride 2 --pad 1 --indices",
    "--op max --n 2 --c 8 --size 6x7x8 --filter 2 --dilation 1x1x2 --ceil-mode --dtype bf16",
    "--op average --n 2 --c 24 --size 11x12 --filter 3 --stride 1 --pad 1 --excludes-pad",
    "--op average --n 3 --c 5 --size 200 --filter 7 --stride 3 --layout nchw --dtype f32",
    NULL,
};

const tw_schema tw_pool_schema = {
    TW_SCHEMA(pool, min_batch, batch),
    .help = "the greatest or the average of each window",
    .examples = examples,
    .derive = tw_pool_derive,
    .prepare = prepare,
    .op = &(const tw_operator){"pool", tw_pool_assess, tw_pool_lower, tw_pool_prepare_cpu, tw_task_explain},
    .reference = tw_pool_sample,
    .arrange = arrange,
    .spell = spell,
};

TW_ENTRY_POINTS(pool)
TW_NAMED_REFERENCE_ENTRY_POINT(pool)
