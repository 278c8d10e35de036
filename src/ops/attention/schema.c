/* What an attention problem is, and how its command spells it. Only this pass has pages and an fp8 cache. */
#include "ops/attention/schema.h"

#include "core/integer.h"
#include "schema/shape.h"

enum { KV_TYPE = SHARED_PARAMETERS, SCALES, PAGED, PAGE_SIZE, PAGES, SEQUENCE_PAGES, HAS_LSE };

static const tw_parameter parameters[] = {
    ATTENTION_PARAMETERS(attention),
    [KV_TYPE] = {.kind = TW_TYPE,
                 "kv_dtype",
                 "of k and v: dtype, or fp8 beside 16 bits",
                 .like = "dtype",
                 .types = TW_ACTIVATION_TYPES | TW_FP8_TYPES},
    [SCALES] = {.kind = TW_SWITCH, "kv_scales", "each head of k and of v has a factor"},
    [PAGED] = {.kind = TW_INTEGER, "page_size", "k and v lie in pages of so many tokens", .least = 1},
    [PAGE_SIZE] = {.kind = TW_AXIS, "page_size"},
    [PAGES] = {.kind = TW_AXIS, "pages", "in the pool; default: as many as the sequences fill"},
    [SEQUENCE_PAGES] = {.kind = TW_AXIS, "sequence_pages"},
    [HAS_LSE] = {.kind = TW_SWITCH, "lse", "also write each query's log-sum-exp"},
};

#define CACHE(channels) "page_table: pages, page_size, kv_heads, " channels " | " KEYS(channels)
#define FACTORS \
    "f32", "kv_heads?", TW_ACTIVATION_TYPES, .is_optional = true, .flag = "kv_scales", \
                                             .fill = {1, 0.5, .is_uniform = true}

enum { Q, K, V, OUT, LSE, PAGE_TABLE };

static const tw_tensor_rule tensors[] = {
    [Q] = {TW_TENSOR(attention, q), "dtype", QUERIES("head_dim")},
    [K] = {TW_TENSOR(attention, k), "kv_dtype", CACHE("head_dim")},
    [V] = {TW_TENSOR(attention, v), "kv_dtype", CACHE("v_head_dim")},
    [OUT] = {TW_TENSOR(attention, out), "dtype", QUERIES("v_head_dim"), .is_output = true, .like = "q"},
    [LSE] = {TW_TENSOR(attention, lse), "f32", "batch, heads, q_length", .is_optional = true, .flag = "lse",
             .is_output = true},
    [PAGE_TABLE] = {TW_TENSOR(attention, page_table), "i32",
                    "cu_seqlens_q: sequences, sequence_pages | batch, sequence_pages", TW_INDEX_TYPES,
                    .is_optional = true, .flag = "page_size"},
    ATTENTION_OPTIONS(attention),
    {TW_TENSOR(attention, k_scales), FACTORS},
    {TW_TENSOR(attention, v_scales), FACTORS},
};

static tw_status derive_pages(tw_statement *statement) {
    tw_value *values = statement->values, *length = &values[KV_LENGTH];
    if (values[PAGED].is_set) values[PAGE_SIZE] = tw_integer_value(values[PAGED].integer);
    const long long size = values[PAGE_SIZE].integer;
    if (!values[PAGE_SIZE].is_set)
        return values[PAGES].is_set ? tw_fail(TW_INVALID_ARGUMENT, "pages needs page_size") : TW_OK;
    if (size < 1 || size & (size - 1))
        return tw_fail(TW_INVALID_ARGUMENT, "k has pages of %lld tokens, but that must be a power of two", size);
    if (!values[SEQUENCE_PAGES].is_set && length->integer % size)
        return tw_fail(TW_INVALID_ARGUMENT, "kv_length is %lld, which is not whole pages of %lld",
                       (long long)length->integer, size);
    if (!values[SEQUENCE_PAGES].is_set) values[SEQUENCE_PAGES] = tw_integer_value(length->integer / size);

    const long long each = values[SEQUENCE_PAGES].integer;
    int64_t pool = 0;
    if (each > TW_ATTENTION_LONGEST / size ||
        __builtin_mul_overflow(each, values[values[SEQUENCES].is_set ? SEQUENCES : BATCH].integer, &pool))
        return tw_fail(TW_INVALID_ARGUMENT, "a sequence has %lld pages of %lld tokens, but may have at most %d tokens",
                       each, size, TW_ATTENTION_LONGEST);
    if (!values[PAGES].is_set) values[PAGES] = tw_integer_value(pool);
    if (length->is_open && length->integer == 1) length->is_set = false; /* a mask that broadcasts along the keys */
    return tw_derive_axes(statement, KV_LENGTH, tw_integer_value(each * size));
}

static tw_status derive(tw_statement *statement) {
    const tw_dtype dtype = tw_usual_dtype(statement, Q), cached = tw_usual_dtype(statement, K);
    if (cached != dtype && !(tw_dtype_is_fp8(cached) && tw_dtype_bits(dtype) == 16))
        return tw_fail(TW_INVALID_ARGUMENT, "k has dtype %s, but must have q's, which is %s%s", tw_dtype_name(cached),
                       tw_dtype_name(dtype), tw_dtype_bits(dtype) == 16 ? ", or be fp8" : "");
    TW_TRY(derive_pages(statement));
    return tw_attention_derive(statement);
}

static tw_status prepare(const tw_statement *statement, tw_task *task) {
    const tw_attention_problem *problem = statement->problem;
    if (problem->page_table.dtype && problem->min_kv_length.is_set &&
        problem->min_kv_length.value < statement->values[KV_LENGTH].integer)
        return tw_fail(TW_INVALID_ARGUMENT, "min_kv_length is %lld, but with pages only kv_lengths may vary",
                       (long long)problem->min_kv_length.value);
    return tw_attention_prepare(statement, task);
}

/* ---- The command ---- */

static void spell(tw_statement *statement, tw_tensor *usual) {
    tw_value *values = statement->values;
    (void)usual;
    values[PAGED] = values[PAGE_SIZE];
    values[KV_TYPE].is_set = values[KV_TYPE].integer != values[TYPE].integer;
}

/* Pages are dealt out by a large prime step, so that neighbours lie apart. */
static tw_status workload(tw_statement *statement, tw_workload *work) {
    enum { MOST_ENTRIES = 1 << 24, STEP = 15485863 };
    const tw_tensor *table = tw_tensor_in(statement, PAGE_TABLE);
    TW_TRY(tw_attention_workload(statement, work));
    if (!table->dtype) return TW_OK;
    const int64_t entries = tw_tensor_count(table), pool = tw_max(statement->values[PAGES].integer, 1);
    if (entries > MOST_ENTRIES)
        return tw_fail(TW_INVALID_ARGUMENT, "a page table has at most %d entries", MOST_ENTRIES);
    double *pages = TW_NEW(statement->arena, double, entries);
    for (int64_t i = 0; pages && i < entries; i++) pages[i] = (double)((i + 1) * STEP % pool);
    work->fills[PAGE_TABLE].contents = pages;
    const double read = (1 - work->fills[K].untouched_share) * (double)tw_min(entries, pool) / (double)pool;
    work->fills[K].untouched_share = work->fills[V].untouched_share = 1 - read;
    return TW_OK;
}

const tw_schema tw_attention_schema = {
    TW_SCHEMA(attention, min_sequences, sequences),
    .help = "attend to keys and values, for prompts and for decoding",
    .examples =
        (const char *const[]){
            "--batch 2 --heads 2 --q-length 70 --kv-length 150 --head-dim 64",
            "--heads 2 --kv-heads 1 --q-length 150 --head-dim 128 --mask causal --lse",
            "--batch 3 --heads 8 --kv-heads 2 --q-length 1 --kv-length 700 --head-dim 64 --mask causal --kv-lengths",
            "--heads 2 --q-length 260 --head-dim 40 --v-head-dim 72 --window-left 70 --window-right 9 --softcap 2",
            "--heads 2 --q-length 90 --kv-length 140 --head-dim 32 --mask-dtype i8 --alibi --sinks --lse",
            "--batch 2 --heads 2 --q-length 60 --head-dim 64 --mask top_left --mask-dtype f32 --dropout 0.25",
            "--heads 4 --kv-heads 2 --sequences 70,0,1x3,40 --kv-sequences 70,5,90x3,20 --head-dim 64 --mask causal",
            "--heads 4 --kv-heads 1 --sequences 30,1x4 --kv-length 256 --page-size 16 --kv-lengths --head-dim 64",
            "--batch 2 --heads 4 --kv-heads 2 --q-length 2 --kv-length 320 --head-dim 128 --kv-dtype f8e4m3 --kv-scales",
            NULL},
    .derive = derive,
    .prepare = prepare,
    .op = &(const tw_operator)ATTENTION_OPERATOR("attention"),
    .reference = tw_attention_sample,
    .spell = spell,
    .workload = workload,
};

TW_ENTRY_POINTS(attention)
TW_REFERENCE_ENTRY_POINT(attention, OUT)
