/* The positional arguments of Composable Kernel's ckProfiler. Its switches for verifying and timing are passed over. */
#include "input/input.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_ARGUMENTS = 12 + 6 * TW_MAX_SPATIAL_RANK };

/* The output has the inputs' type, int8 and fp8 too. */
static tw_status add_dtype(cli_words *ours, int64_t code, bool is_convolution) {
    static const char *const dtypes[] = {"f32", "f16", "bf16", "i8", "f8e4m3"};
    bool is_tf32 = is_convolution && code == 8;
    if (!is_tf32 && (code < 0 || code >= COUNT(dtypes)))
        return set_failure("data type %" PRId64 " is not one of 0 (f32), 1 (f16), 2 (bf16), 3 (int8), 4 (fp8)%s", code,
                           is_convolution ? ", 8 (tf32)" : ""),
               NO_COUNTERPART;
    add_word(ours, keep_text("--dtype=%s", is_tf32 ? "tf32" : dtypes[code]));
    if (code == 3 || code == 4) add_word(ours, keep_text("--out-dtype=%s", dtypes[code]));
    return TW_OK;
}

static tw_status translate_gemm(const int64_t *arguments, int count, cli_words *ours) {
    static const char *const layouts[] = {"nn", "nt", "tn", "tt"}, *const sizes[] = {"m",   "n",   "k",
                                                                                     "lda", "ldb", "ldc"};
    if (count != 12 && count != 14)
        return fail("gemm takes DTYPE LAYOUT VERIFY INIT PRINT TIME M N K STRIDE_A STRIDE_B STRIDE_C [WARMUP ITERS]: "
                    "12 or 14 numbers, not %d",
                    count);
    if (arguments[1] < 0 || arguments[1] >= COUNT(layouts))
        return fail("layout %" PRId64 " is not one of 0 (nn), 1 (nt), 2 (tn), 3 (tt)", arguments[1]);
    add_word(ours, "gemm");
    add_word(ours, keep_text("--layout=%s", layouts[arguments[1]]));
    for (int i = 0; i < COUNT(sizes); i++)
        if (i < 3 || arguments[6 + i] >= 0) add_flag(ours, sizes[i], &arguments[6 + i], 1); /* negative: packed */
    return add_dtype(ours, arguments[0], false);
}

static tw_status translate_conv(const int64_t *arguments, int count, cli_words *ours) {
    static const char *const per_axis[] = {"filter", "size", "stride", "dilation", "pad", "pad_high"};
    static const char *const layouts[][2] = {{"nhwc", "nhwc"}, {"nhwc", "nhwc"}, {"nchw", "nhwc"}, {"nchw", "nchw"}};
    int rank_at = count % 6 == 0 ? 7 : 6; /* some releases have no INDEX */
    int64_t rank = arguments[rank_at], layout = arguments[1];
    if (rank < 1 || rank > TW_MAX_SPATIAL_RANK || count != rank_at + 5 + 6 * rank)
        return fail(
            "grouped_conv_fwd takes DTYPE LAYOUT [INDEX] VERIFY INIT PRINT TIME NDIM G N K C, then NDIM each of "
            "filter, input, stride, dilation, left pad and right pad; these %d numbers do not fit",
            count);
    if (layout < 0 || layout >= COUNT(layouts))
        return fail("layout %" PRId64 " is not one of 0 (GNHWC), 1 (NHWGC), 2 and 3 (NGCHW)", layout);
    const int64_t *sizes = arguments + rank_at + 1; /* G N K C */
    int64_t k = saturating_product(sizes[0], sizes[2]), c = saturating_product(sizes[0], sizes[3]);
    if (layout == 0 && sizes[0] > 1)
        print_note("groups cannot be stored outermost (GNHWC), so this problem is laid out as NHWGC");
    add_word(ours, "conv");
    add_flag(ours, "groups", &sizes[0], 1);
    add_flag(ours, "n", &sizes[1], 1);
    add_flag(ours, "k", &k, 1);
    add_flag(ours, "c", &c, 1);
    for (int i = 0; i < COUNT(per_axis); i++) add_flag(ours, per_axis[i], sizes + 4 + i * rank, (int)rank);
    add_word(ours, keep_text("--layout=%s", layouts[layout][0]));
    add_word(ours, keep_text("--w-layout=%s", layouts[layout][1]));
    return add_dtype(ours, arguments[0], true);
}

bool is_ck_operation(const char *name) { return strcmp(name, "gemm") == 0 || strcmp(name, "grouped_conv_fwd") == 0; }

/* ckProfiler's own --instance is a number, where ours is a name. */
static cli_words without_instance_flags(cli_words given) {
    cli_words kept = {0};
    for (int at = 0; at < given.count; at++) {
        const char *word = given.items[at], *next = at + 1 < given.count ? given.items[at + 1] : "";
        if (strcmp(word, "--instance") == 0 && *next && !next[strspn(next, "-0123456789")])
            at++;
        else if (strcmp(word, "--list-instances") != 0)
            add_word(&kept, word);
    }
    return kept;
}

tw_status translate_ck(cli_words given, cli_words *ours) {
    static const cli_field integer_field = {.kind = INTEGER, .least = -INT64_MAX};
    const char *name = given.count ? given.items[0] : "";
    if (!is_ck_operation(name)) return fail("'%s' is not gemm or grouped_conv_fwd", name);
    given = without_instance_flags(given);
    int64_t arguments[MAX_ARGUMENTS] = {0};
    int at = 1;
    for (; at < given.count && strncmp(given.items[at], "--", 2) != 0; at++) {
        cli_value parsed;
        if (parse_value(&integer_field, given.items[at], &parsed))
            return fail("argument %d: %s", at + 1, failure_message(BAD_INPUT));
        if (at <= MAX_ARGUMENTS) arguments[at - 1] = parsed.integer;
    }
    TRY((strcmp(name, "gemm") == 0 ? translate_gemm : translate_conv)(arguments, at - 1, ours));
    while (at < given.count) add_word(ours, given.items[at++]);
    return TW_OK;
}
