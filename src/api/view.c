/* Reading a view that was built by hand. src/view/chain.c has the transforms. */
#include "jit/embedded.h"
#include "view/chain.h"
#include "view/emit.h"

#include <stdio.h>
#include <string.h>

int32_t tw_chain_rank(const tw_chain *chain) { return chain ? tw_rank(chain->view) : -1; }

int64_t tw_chain_extent(const tw_chain *chain, int32_t axis) {
    return axis >= 0 && axis < tw_chain_rank(chain) ? tw_term_planned(tw_extent(chain->view, axis)) : -1;
}

static tw_status check_tables(const tw_chain *chain, const void *const *tables) {
    if (!chain) return tw_fail(TW_INVALID_ARGUMENT, "chain is NULL");
    for (int i = 0; i < TW_MAX_OPERANDS; i++)
        if (chain->tables[i].dtype && (!tables || (chain->tables[i].extents[0] && !tables[i])))
            return tw_fail(TW_INVALID_ARGUMENT, "table %d is NULL, but the view reads it", i);
    return TW_OK;
}

tw_status tw_chain_locate(const tw_chain *chain, const int64_t *index, const void *const *tables, int64_t *offset,
                          bool *valid) {
    TW_TRY(check_tables(chain, tables));
    if (!index && tw_rank(chain->view)) return tw_fail(TW_INVALID_ARGUMENT, "index is NULL");
    if (!offset || !valid) return tw_fail(TW_INVALID_ARGUMENT, "%s is NULL", offset ? "valid" : "offset");
    *valid = tw_view_locate(chain->view, index, NULL, (void *const *)tables, offset);
    return TW_OK;
}

/* Hands the text over, and frees its arena. */
static tw_status deliver(const tw_text *text, char *buffer, size_t capacity, size_t *length) {
    if (!buffer && capacity)
        tw_arena_fail(text->arena, TW_INVALID_ARGUMENT, "buffer is NULL, but its capacity is %zu", capacity);
    tw_status status = text->arena->status;
    if (status == TW_OK && capacity) (void)snprintf(buffer, capacity, "%s", tw_text_string(text));
    if (status == TW_OK && length) *length = text->length;
    tw_arena_free(text->arena);
    return status;
}

tw_status tw_chain_print(const tw_chain *chain, char *buffer, size_t capacity, size_t *length) {
    if (!chain) return tw_fail(TW_INVALID_ARGUMENT, "chain is NULL");
    tw_text text = {.arena = &(tw_arena){0}};
    tw_view_print(&text, chain->view);
    return deliver(&text, buffer, capacity, length);
}

static tw_text emit_body(const tw_chain *chain, tw_slots *slots) {
    const tw_view *view = tw_chain_view(chain, slots->arena, 0);
    tw_term index[TW_MAX_VIEW_RANK];
    for (int axis = 0; axis < tw_rank(view); axis++)
        index[axis] = tw_term_index(slots->arena, axis, tw_extent(view, axis));
    tw_location location = tw_view_lower(view, index);
    tw_text body = {.arena = slots->arena};
    tw_emit(&body, slots, (tw_result[]){{"*offset", location.offset}, {"valid", location.valid}}, 2);
    return body;
}

static bool is_identifier(const char *name) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
    return *name > '9' && name[strspn(name, letters)] == '\0';
}

tw_status tw_chain_emit(const tw_chain *chain, const char *name, char *buffer, size_t capacity, size_t *length) {
    if (!chain || !name) return tw_fail(TW_INVALID_ARGUMENT, "%s is NULL", chain ? "name" : "chain");
    if (!is_identifier(name)) return tw_fail(TW_INVALID_ARGUMENT, "name '%s' is not a C identifier", name);
    tw_slots slots = {.arena = &(tw_arena){0}};
    tw_text body = emit_body(chain, &slots), text = {.arena = slots.arena};

    tw_print(&text, "#ifndef TW_DEVICE\n#define TW_DEVICE static inline\n#endif\n\n");
    for (int i = 0; i < tw_embedded_file_count; i++)
        if (strcmp(tw_embedded_files[i].name, "tile/index.h") == 0) tw_print(&text, "%s", tw_embedded_files[i].text);
    tw_print(&text, "\nstruct %s_arguments {\n", name);
    for (int i = 0; i < slots.count; i++) tw_print(&text, "    %s s%d;\n", tw_slot_type(slots.items[i].kind), i);
    tw_print(&text, "%s};\n\n", slots.count ? "" : "    char unused;\n");
    tw_print(&text, "TW_DEVICE int %s(const struct %s_arguments *args, const long long *at, long long *offset) {\n",
             name, name);
    tw_print(&text, "    int valid;\n    (void)args, (void)at;\n%s    return valid;\n}\n", tw_text_string(&body));
    return deliver(&text, buffer, capacity, length);
}

/* Lays the slots out as a compiler does, and returns the struct's size. Fills `to` unless it is NULL. */
static size_t lay_out(const tw_slots *slots, const void *const *tables, char *to) {
    size_t size = 0, greatest = 1;
    for (int i = 0; i < slots->count; i++) {
        size_t alignment = tw_slot_alignment(slots->items[i].kind);
        greatest = alignment > greatest ? alignment : greatest;
        size += -size % alignment;
        if (to) tw_slot_fill(&slots->items[i], NULL, (void *const *)tables, to + size);
        size += tw_slot_size(slots->items[i].kind);
    }
    return size ? size + -size % greatest : 1;
}

tw_status tw_chain_fill_arguments(const tw_chain *chain, const void *const *tables, void *arguments, size_t size) {
    TW_TRY(check_tables(chain, tables));
    if (!arguments) return tw_fail(TW_INVALID_ARGUMENT, "arguments is NULL");
    tw_arena arena = {0};
    tw_slots slots = {.arena = &arena};
    emit_body(chain, &slots);
    size_t needed = lay_out(&slots, tables, NULL);
    if (size != needed)
        tw_arena_fail(&arena, TW_INVALID_ARGUMENT, "size is %zu, but this view's arguments take %zu bytes", size,
                      needed);
    tw_status status = arena.status;
    if (status == TW_OK) lay_out(&slots, tables, arguments);
    tw_arena_free(&arena);
    return status;
}
