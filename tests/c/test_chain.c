/* Views as a user builds them. test_view_emit.c holds the transforms against their laws. */
#include "support/check.h"
#include "support/host_compiler.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tilewave/view.h>

static const int32_t rows[] = {4, 0, 9}, starts[] = {0, 1, 3};
static const void *const tables[] = {rows, starts};

static tw_chain *every_transform(void) {
    tw_chain *chain = NULL;
    tw_tensor tensor = tw_tensor_packed(TW_F32, 3, (int64_t[]){5, 6, 8});
    CHECK_OK(tw_chain_create(&tensor, 1U << 2, 0, &chain));
    CHECK_OK(tw_chain_xor(chain, 2, 1));
    CHECK_OK(tw_chain_lookup(chain, 0, tw_argument(3), 0, TW_I32));                          /* (3, 6, 8) */
    CHECK_OK(tw_chain_pad(chain, 1, tw_constant(1), tw_argument(0)));                        /* (3, 7, 8) */
    CHECK_OK(tw_chain_extend(chain, 1, tw_constant(0), tw_constant(2), TW_PADDING_REFLECT)); /* (3, 9, 8) */
    CHECK_OK(tw_chain_embed(chain, 1, 2, (tw_number[]){tw_argument(4), tw_constant(3)},
                            (tw_number[]){tw_constant(2), tw_constant(1)})); /* (3, 4, 3, 8) */
    CHECK_OK(tw_chain_reverse(chain, 2));
    CHECK_OK(tw_chain_unmerge(chain, 3, 2, (tw_number[]){tw_constant(2), tw_constant(4)})); /* (3, 4, 3, 2, 4) */
    CHECK_OK(tw_chain_freeze(chain, 3, tw_argument(1)));                                    /* (3, 4, 3, 4) */
    CHECK_OK(tw_chain_slice(chain, 3, tw_constant(1), tw_argument(3)));                     /* (3, 4, 3, 3) */
    CHECK_OK(tw_chain_offset(chain, 1, tw_argument(1)));
    CHECK_OK(tw_chain_modulo(chain, 2, tw_argument(5)));              /* (3, 4, 5, 3) */
    CHECK_OK(tw_chain_reorder(chain, (int32_t[]){0, 2, 1, 3}));       /* (3, 5, 4, 3) */
    CHECK_OK(tw_chain_segments(chain, 3, tw_constant(2), 1, TW_I32)); /* (3, 5, 4, 2, 3) */
    CHECK_OK(tw_chain_insert(chain, 0, tw_argument(2)));
    CHECK_OK(tw_chain_replicate(chain, 0, 1, (tw_number[]){tw_constant(1)}));
    CHECK_OK(tw_chain_merge(chain, 0, 7));
    CHECK(tw_chain_rank(chain) == 1 && tw_chain_extent(chain, 0) == 720 && tw_chain_extent(chain, 1) == -1);
    return chain;
}

static void test_locate_and_print(const tw_chain *chain) {
    /* Digits (0, 4, 1, 1, 2) lead to row 4, line 2 * 2 + 1 - 1, and column (4 + 1 + 2) ^ 4. */
    int64_t offset;
    bool valid;
    CHECK_OK(tw_chain_locate(chain, (int64_t[]){((4 * 4 + 1) * 2 + 1) * 3 + 2}, tables, &offset, &valid));
    CHECK(valid && offset == 4 * 48 + 4 * 8 + 3);

    char text[2048], start[8];
    size_t length, same_length;
    CHECK_OK(tw_chain_print(chain, text, sizeof text, &length));
    CHECK_OK(tw_chain_print(chain, start, sizeof start, &same_length));
    CHECK(length == strlen(text) && same_length == length && strcmp(start, "  strid") == 0);
    CHECK(strstr(text, "  embed axis 1 by (2, 1) -> (3, 4, 3, 8)\n"));
}

static void test_emitted_code(const tw_chain *chain) {
    char source[16384];
    size_t length;
    if (!CHECK_OK(tw_chain_emit(chain, "place", source, sizeof source, &length))) return;
    snprintf(source + length, sizeof source - length,
             "const unsigned long size = sizeof(struct place_arguments);\n"
             "int call(void *args, long long at, long long *offset) { return place(args, &at, offset); }\n");
    void *library = compile_for_host(source);
    if (!library) return;
    size_t size = *(const unsigned long *)dlsym(library, "size");
    int (*call)(void *, long long, long long *) = (int (*)(void *, long long, long long *))dlsym(library, "call");
    void *arguments = malloc(size);
    CHECK_FAILS(tw_chain_fill_arguments(chain, tables, arguments, size - 1), TW_INVALID_ARGUMENT, "size is");
    CHECK_OK(tw_chain_fill_arguments(chain, tables, arguments, size));
    int valid_count = 0;
    for (int64_t at = 0; at < 730; at++) {
        int64_t offset;
        long long emitted;
        bool valid;
        CHECK_OK(tw_chain_locate(chain, &at, tables, &offset, &valid));
        CHECK(call(arguments, at, &emitted) == valid && (!valid || emitted == offset));
        valid_count += valid;
    }
    CHECK(valid_count == 2 * 2 * 5 * 3 * 3);
    free(arguments);
}

static void test_refusals(tw_chain *chain) {
    int64_t at = 0;
    bool valid;
    CHECK_FAILS(tw_chain_slice(chain, 0, tw_constant(1), tw_constant(720)), TW_INVALID_ARGUMENT, "leave axis 0");
    CHECK_FAILS(tw_chain_pad(chain, 0, tw_argument(INT64_MAX), tw_constant(1)), TW_INVALID_ARGUMENT, "overflows");
    CHECK_FAILS(tw_chain_unmerge(chain, 0, 17, NULL), TW_INVALID_ARGUMENT, "count is 17");
    CHECK_FAILS(tw_chain_merge(chain, 0, INT32_MAX), TW_INVALID_ARGUMENT, "rank 1");
    CHECK_FAILS(tw_chain_lookup(chain, 0, tw_constant(4), 0, TW_I32), TW_INVALID_ARGUMENT, "already has 3 entries");
    CHECK_FAILS(tw_chain_reverse(NULL, 0), TW_INVALID_ARGUMENT, "chain is NULL");
    CHECK_FAILS(tw_chain_locate(chain, &at, NULL, &at, &valid), TW_INVALID_ARGUMENT, "table 0");
    CHECK_FAILS(tw_chain_emit(chain, "a b", NULL, 0, NULL), TW_INVALID_ARGUMENT, "identifier");
}

int main(void) {
    tw_chain *chain = every_transform();
    test_refusals(chain); /* first, as they must leave the chain as it was */
    test_locate_and_print(chain);
    test_emitted_code(chain);
    tw_chain_destroy(chain);
    return check_finish();
}
