/* Emitted C, compiled by the host's compiler, against host evaluation and the naive model. */
#include "support/check.h"
#include "support/host_compiler.h"
#include "support/view_model.h"
#include "view/emit.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

typedef void locator(const void *args, const int64_t *index, int64_t *offset, int *valid);

typedef struct subject {
    chain chain;
    tw_slots slots;
    bool is_narrow;
} subject;

static void write_locator(tw_text *source, subject *s, int number, const char *index_type) {
    const tw_view *view = s->chain.view;
    tw_term index[TW_MAX_VIEW_RANK];
    for (int axis = 0; axis < tw_rank(view); axis++)
        index[axis] = tw_term_index(source->arena, axis, tw_extent(view, axis));
    tw_location location = tw_view_lower(view, index);
    s->is_narrow = tw_term_is_narrow(location.offset);
    s->slots = (tw_slots){.arena = source->arena};
    tw_text body = {.arena = source->arena};
    tw_emit(&body, &s->slots, (tw_result[]){{"*offset", location.offset}, {"*valid", location.valid}}, 2);

    tw_print(source, "struct arguments%d {", number);
    for (int i = 0; i < s->slots.count; i++) tw_print(source, " %s s%d;", tw_slot_type(s->slots.items[i].kind), i);
    tw_print(source,
             " char end; };\nvoid locate%d(const void *slots, const int64_t *index, int64_t *offset, int *valid) {\n",
             number);
    tw_print(source, "    const struct arguments%d *args = slots;\n    %s at[%d];\n", number, index_type,
             tw_rank(view));
    tw_print(source, "    for (int i = 0; i < %d; i++) at[i] = index[i];\n%s}\n", tw_rank(view), tw_text_string(&body));
}

static void *pack(const subject *s) {
    char *bytes = tw_arena_allocate(s->chain.arena, 32 * (size_t)(s->slots.count + 1));
    size_t at = 0;
    for (int i = 0; i < s->slots.count; i++) {
        const tw_slot *slot = &s->slots.items[i];
        while (at % tw_slot_alignment(slot->kind)) at++;
        tw_slot_fill(slot, s->chain.variables, s->chain.tables, bytes + at);
        at += tw_slot_size(slot->kind);
    }
    return bytes;
}

static bool agrees_at(const subject *s, locator *locate, const void *args, const int64_t *index) {
    const chain *c = &s->chain;
    int64_t expected = model_offset(&c->model, index), emitted, evaluated;
    int valid;
    locate(args, index, &emitted, &valid);
    if (!tw_view_locate(c->view, index, c->variables, c->tables, &evaluated)) evaluated = MODEL_INVALID;
    if (!valid) emitted = MODEL_INVALID;
    return CHECK_THAT(emitted == expected && evaluated == expected,
                      "the model gives %lld, the host %lld, the code %lld", (long long)expected, (long long)evaluated,
                      (long long)emitted) &&
           CHECK(!valid || !s->is_narrow || expected == (int32_t)expected);
}

static bool agrees(const subject *s, locator *locate, int64_t greatest_index) {
    const model *m = &s->chain.model;
    const void *args = pack(s);
    for (int64_t position = 0; position < m->count; position++) {
        int64_t index[MODEL_MAX_RANK];
        model_index(m, position, index);
        if (!agrees_at(s, locate, args, index)) return false;
        int axis = (int)random_between(0, m->rank - 1);
        int64_t beyond[] = {m->extents[axis], m->extents[axis] + index[axis], greatest_index - index[axis],
                            greatest_index / 2 + 1 + index[axis]};
        index[axis] = beyond[position % 4];
        if (!agrees_at(s, locate, args, index)) return false;
    }
    return true;
}

static void test_random_chains(int count) {
    tw_arena arena = {0};
    subject *subjects = TW_NEW(&arena, subject, count);
    tw_text source = {.arena = &arena};
    tw_print(&source, "#include <stdint.h>\n#define TW_DEVICE static inline\n#include \"tile/index.h\"\n");
    for (int i = 0; i < count; i++) {
        subjects[i].chain = random_chain(&arena, (chain_options){.favours_vectors = i % 5 == 0, .is_huge = i % 3 == 0});
        write_locator(&source, &subjects[i], i, i % 2 ? "long long" : "int");
    }
    void *library = CHECK_OK(arena.status) ? compile_for_host(tw_text_string(&source)) : NULL;
    for (int i = 0; library && i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "locate%d", i);
        if (agrees(&subjects[i], (locator *)dlsym(library, name), i % 2 ? INT64_MAX : INT32_MAX)) continue;
        tw_text text = {.arena = &arena};
        tw_view_print(&text, subjects[i].chain.view);
        write_locator(&text, &subjects[i], i, "int");
        fputs(tw_text_string(&text), stderr);
        break;
    }
    tw_arena_free(&arena);
}

/* Too large for the model: digits and coordinates beyond 32 bits. */
static void test_wide_indices(void) {
    enum { COUNT = 24 };
    tw_arena arena = {0};
    subject subjects[COUNT] = {0};
    int64_t rows[COUNT], columns[COUNT];
    tw_text source = {.arena = &arena};
    tw_print(&source, "#include <stdint.h>\n#define TW_DEVICE static inline\n#include \"tile/index.h\"\n");
    for (int i = 0; i < COUNT; i++) {
        rows[i] = random_between(1, (int64_t)1 << (26 - i));
        columns[i] = random_between(1, (int64_t)1 << (2 * i + 4));
        tw_tensor transposed = {.rank = 2, .extents = {rows[i], columns[i]}, .strides = {1, rows[i]}};
        const tw_view *view = tw_pad(tw_tensor_view(&arena, &transposed, NULL), 1, tw_term_constant(&arena, 1),
                                     tw_term_constant(&arena, 0));
        subjects[i].chain = (chain){.arena = &arena, .view = tw_merge(view, 0, 2)};
        write_locator(&source, &subjects[i], i, "long long");
    }
    void *library = CHECK_OK(arena.status) ? compile_for_host(tw_text_string(&source)) : NULL;
    for (int i = 0; library && i < COUNT * 100; i++) {
        int n = i % COUNT, valid;
        char name[32];
        snprintf(name, sizeof name, "locate%d", n);
        int64_t row = i % 5 ? random_between(0, rows[n] - 1) : rows[n] - 1, offset;
        int64_t column = i % 7 ? random_between(-1, columns[n] - 1) : columns[n] - 1;
        ((locator *)dlsym(library, name))(pack(&subjects[n]), &(int64_t){row * (columns[n] + 1) + column + 1}, &offset,
                                          &valid);
        if (!CHECK(valid == (column >= 0) && (!valid || offset == row + column * rows[n]))) break;
    }
    tw_arena_free(&arena);
}

int main(void) {
    for (int round = 0; round < (getenv("TILEWAVE_TEST_FULL") ? 30 : 1); round++) {
        random_seed((uint64_t)round + 1);
        test_random_chains(900);
    }
    test_wide_indices();
    return check_finish();
}
