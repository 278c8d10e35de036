/* The frame of a prelude, and the argument struct. jit/bind.c and builder/ write the descriptors into it. */
#include "jit/prelude.h"

#include "core/integer.h"
#include "core/system.h"

enum { WORKSPACE_ALIGNMENT = 256 };

void tw_prelude_open(tw_prelude *prelude, tw_program *program, const tw_kernel_spec *kernel) {
    tw_text empty = {.arena = program->arena};
    *prelude = (tw_prelude){
        .program = program,
        .arena = program->arena,
        .kernel = *kernel,
        .constants = empty,
        .members = empty,
        .maps = empty,
        .descriptors = empty,
        .places = empty,
        .boxes = empty,
        .cells = empty,
        .atoms = empty,
        .epilogue = empty,
        .slots = {.arena = program->arena},
        .argument_alignment = 4,
        .most_values = 1,
    };
    if (!kernel->cluster) prelude->kernel.cluster = 1;
    if (!kernel->joined_blocks) prelude->kernel.joined_blocks = 1;
    if (!kernel->blocks_per_sm) prelude->kernel.blocks_per_sm = 1;
    if (!kernel->sum) prelude->kernel.sum = TW_F32;
    if (tw_environment("TILEWAVE_RACECHECK")) tw_bind_constant(prelude, "TW_RACECHECK", 1);
}

int tw_reserve_shared(tw_prelude *prelude, int bytes, int alignment) {
    int offset = (int)tw_round_up(prelude->shared_bytes, alignment);
    prelude->shared_bytes = offset + bytes;
    return offset;
}

tw_address tw_reserve_workspace(tw_program *program, int64_t bytes) {
    tw_address address = {TW_WORKSPACE, (int64_t)program->workspace_bytes};
    program->workspace_bytes += (size_t)tw_round_up(bytes, WORKSPACE_ALIGNMENT);
    return address;
}

/* ---- The argument struct ---- */

static void align_arguments(tw_prelude *prelude, int alignment) {
    prelude->argument_bytes = (int)tw_round_up(prelude->argument_bytes, alignment);
    prelude->argument_alignment = (int)tw_max(prelude->argument_alignment, alignment);
}

static bool is_map(const tw_field *field) { return field->kind == TW_FIELD_MAP || field->kind == TW_FIELD_EDGE_MAP; }

/* Tensor maps come last. A kernel misses the constant cache once for each line that it reads of the rest. */
static void place_maps(tw_prelude *prelude) {
    for (tw_field *field = prelude->fields; field < prelude->fields + prelude->field_count; field++) {
        if (!is_map(field)) continue;
        align_arguments(prelude, TW_MAP_BYTES);
        field->offset = prelude->argument_bytes;
        prelude->argument_bytes += TW_MAP_BYTES;
    }
}

void tw_add_field(tw_prelude *prelude, const char *type, const char *name, tw_field field) {
    static const int sizes[] = {[TW_FIELD_POINTER] = 8, [TW_FIELD_F32] = 4, [TW_FIELD_F64] = 8};
    bool is_slot = field.kind == TW_FIELD_SLOT;
    tw_field *fields =
        tw_arena_grow(prelude->arena, prelude->fields, sizeof field, prelude->field_count, &prelude->field_capacity);
    if (!fields) return;
    if (!is_map(&field)) {
        align_arguments(prelude, is_slot ? (int)tw_slot_alignment(field.slot.kind) : sizes[field.kind]);
        field.offset = prelude->argument_bytes;
        prelude->argument_bytes += is_slot ? (int)tw_slot_size(field.slot.kind) : sizes[field.kind];
    }
    fields[prelude->field_count++] = field;
    prelude->fields = fields;
    if (type) tw_print(&prelude->members, "    %s %s;\n", type, name);
}

void tw_bind_constant(tw_prelude *prelude, const char *name, int64_t value) {
    tw_print(&prelude->constants, value < 0 ? "#define %s (%lld)\n" : "#define %s %lld\n", name, (long long)value);
}

void tw_bind_slot(tw_prelude *prelude, const char *name, tw_slot_kind kind, tw_term term) {
    tw_add_field(prelude, tw_slot_type(kind), name, (tw_field){.kind = TW_FIELD_SLOT, .slot = {kind, term, 0}});
}

void tw_bind_pointer(tw_prelude *prelude, const char *name, tw_address address) {
    tw_add_field(prelude, "char *", name, (tw_field){.kind = TW_FIELD_POINTER, .address = address});
}

static bool has_doubles(const tw_kernel_spec *kernel) { return kernel->sum == TW_F64 || kernel->has_wide_reals; }

static void bind_real(tw_prelude *prelude, const char *name, int scalar, double value) {
    tw_field_kind kind = has_doubles(&prelude->kernel) ? TW_FIELD_F64 : TW_FIELD_F32;
    tw_add_field(prelude, "tw_real", name, (tw_field){.kind = kind, .real = {scalar, value}});
}

void tw_bind_real(tw_prelude *prelude, const char *name, double value) { bind_real(prelude, name, -1, value); }
void tw_bind_scalar(tw_prelude *prelude, const char *name, int scalar) { bind_real(prelude, name, scalar, 0); }

void tw_bind_record(tw_prelude *prelude, const char *type, const char *name, const tw_slot *slots, int count) {
    int alignment = 1;
    for (int i = 0; i < count; i++) alignment = (int)tw_max(alignment, (int64_t)tw_slot_alignment(slots[i].kind));
    align_arguments(prelude, alignment);
    for (int i = 0; i < count; i++)
        tw_add_field(prelude, i ? NULL : type, name, (tw_field){.kind = TW_FIELD_SLOT, .slot = slots[i]});
    align_arguments(prelude, alignment);
}

/* ---- The text ---- */

static void append(tw_text *text, const tw_text *part) { tw_text_append(text, tw_text_string(part), part->length); }

void tw_print_fields(tw_text *text, const char *opening, const char *closing, const tw_named_value *fields) {
    const char *before = opening;
    for (; fields->name; fields++) {
        if (!fields->value) continue;
        tw_print(text, "%s.%s = %d", before ? before : ", ", fields->name, fields->value);
        before = NULL;
    }
    if (!before) tw_print(text, "%s", closing);
}

static void print_settings(tw_text *text, const tw_prelude *prelude) {
    const tw_target *target = prelude->program->target;
    const tw_kernel_spec *kernel = &prelude->kernel;
    bool is_f64 = has_doubles(kernel);
    tw_print_target(text, target);
    tw_print(text, "#define TW_THREADS %d\n#define TW_BLOCKS_PER_SM %d\n#define TW_CLUSTER %d\n", kernel->threads,
             kernel->blocks_per_sm, kernel->cluster);
    tw_print(text, "#define TW_MOST_VALUES %d\n#define TW_EPILOGUE_TENSORS %d\n", prelude->most_values,
             prelude->epilogue_tensors);
    tw_print(text, "#define TW_REAL_IS_F64 %d\n#define TW_SUM_IS_INTEGER %d\n", is_f64, kernel->sum == TW_I32);
    if (tw_is_amd(target)) tw_print(text, "#define TW_SHARED_BYTES %d\n", prelude->shared_bytes);
    append(text, &prelude->constants);
    tw_print(text, "\ntypedef %s tw_index;\ntypedef %s tw_real;\ntypedef %s tw_sum;\n",
             prelude->has_wide_index ? "long long" : "int", is_f64 ? "double" : "float",
             kernel->sum == TW_I32 ? "int" : "tw_real");
    tw_print(text, "#include \"tile/types.h\"\n#include \"tile/activation.h\"\n\n");
}

static void print_functions(tw_text *text, const tw_prelude *prelude) {
    tw_print(text, "\nTW_DEVICE tw_place tw_view_place(const tw_args *args, int view, const tw_index *at) {\n"
                   "    tw_place place = {0, false};\n");
    append(text, &prelude->places);
    tw_print(text, "    return place;\n}\n\n"
                   "TW_DEVICE tw_box tw_view_box(const tw_args *args, int view, const tw_index *at) {\n"
                   "    tw_box box = {0, {0, 0, 0, 0, 0}, {0, 0, 0}, 0};\n");
    append(text, &prelude->boxes);
    tw_print(text, "    return box;\n}\n\n"
                   "TW_DEVICE tw_cell tw_atom_cell(int atom, int operand, tw_u32 thread, tw_u32 element) {\n"
                   "    tw_cell cell = {0, 0};\n");
    append(text, &prelude->cells);
    tw_print(text, "    return cell;\n}\n\n"
                   "TW_DEVICE void tw_mma(int atom, tw_sum *d, const tw_u32 *a, const tw_u32 *b, bool accumulate) {\n");
    append(text, &prelude->atoms);
    tw_print(text, "}\n\n");
    append(text, &prelude->epilogue);
}

tw_status tw_prelude_close(tw_prelude *prelude, tw_term blocks) {
    tw_program *program = prelude->program;
    const tw_kernel_spec *kernel = &prelude->kernel;
    if (!prelude->epilogue.length) tw_bind_epilogue(prelude, NULL, NULL, 0);
    for (int i = 0; i < prelude->slots.count; i++) {
        tw_add_field(prelude, NULL, NULL, (tw_field){.kind = TW_FIELD_SLOT, .slot = prelude->slots.items[i]});
        tw_print(&prelude->members, "    %s s%d;\n", tw_slot_type(prelude->slots.items[i].kind), i);
    }
    if (!prelude->field_count) tw_bind_slot(prelude, "unused", TW_SLOT_I32, blocks); /* C has no empty struct */
    place_maps(prelude);
    align_arguments(prelude, prelude->argument_alignment);

    tw_text text = {.arena = prelude->arena};
    print_settings(&text, prelude);
    tw_print(&text, "typedef struct {\n");
    append(&text, &prelude->members);
    append(&text, &prelude->maps);
    tw_print(&text, "} tw_args;\n\n");
    append(&text, &prelude->descriptors);
    print_functions(&text, prelude);
    if (kernel->text) tw_print(&text, "\n#line 1 \"%s\"\n%s\n", kernel->file, kernel->text);
    if (!kernel->text) tw_print(&text, "\n#include \"%s\"\n", kernel->file);

    tw_launch *launch = TW_NEW(prelude->arena, tw_launch, 1);
    const char *name = tw_arena_string(prelude->arena, kernel->name);
    if (!launch || prelude->arena->status != TW_OK) return prelude->arena->status;
    if (prelude->argument_bytes > TW_MAX_ARGUMENT_BYTES)
        return tw_fail(TW_UNSUPPORTED, "kernel %s needs %d bytes of arguments, and the limit is %d", name,
                       prelude->argument_bytes, TW_MAX_ARGUMENT_BYTES);
    if (prelude->shared_bytes > program->target->shared_bytes)
        return tw_fail(TW_UNSUPPORTED, "kernel %s needs %d bytes of shared memory, and %s has %d", name,
                       prelude->shared_bytes, program->target->name, program->target->shared_bytes);
    if (program->launch_count == TW_MAX_LAUNCHES)
        return tw_fail(TW_UNSUPPORTED, "the problem needs more than %d launches", TW_MAX_LAUNCHES);
    *launch = (tw_launch){
        .name = name,
        .source = text.bytes,
        .source_length = text.length,
        .threads = kernel->threads,
        .cluster = kernel->cluster * kernel->joined_blocks,
        .shared_bytes = prelude->shared_bytes,
        .overlaps_predecessor = kernel->overlaps_predecessor,
        .reads_early = kernel->reads_early,
        .blocks = blocks,
        .argument_bytes = (size_t)prelude->argument_bytes,
        .fields = prelude->fields,
        .field_count = prelude->field_count,
    };
    program->launches[program->launch_count++] = launch;
    return TW_OK;
}
