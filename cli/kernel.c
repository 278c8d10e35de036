/* `tilewave compile FILE.c`: a user's kernel, with flags in place of the host's tw_kernel_problem. */
#include "commands.h"
#include "input/own_flags.h"

#include <tilewave/inspect.h>
#include <tilewave/kernel.h>

#include <errno.h>
#include <stddef.h>
#include <stdio.h>

enum {
    INPUT,
    OUTPUT,
    CONSTANT,
    ARGUMENT,
    SCALAR,
    CREW,
    RING,
    TILE,
    SUMS,
    PRODUCT,
    SCHEDULE,
    WAVES,
    SHARED,
    TF32,
    TARGET,
    IS_STRICT,
    EMITS,
    FIELDS
};

const cli_field kernel_fields[] = {
    [INPUT] = {"input", TEXT, "a row-major tensor: NAME=DTYPE:4096x4096; like the next nine, it may repeat"},
    [OUTPUT] = {"output", TEXT, "the same, for one that the kernel writes"},
    [CONSTANT] = {"constant", TEXT, "a macro: NAME=INTEGER"},
    [ARGUMENT] = {"argument", TEXT, "the integer args->NAME: NAME=INTEGER"},
    [SCALAR] = {"scalar", TEXT, "the real number args->NAME: NAME"},
    [CREW] = {"crew", TEXT, "a name, then members of tw_kernel_crew: MATH,waves=4,copies=2,takes_turns"},
    [RING] = {"ring", TEXT, "the same of tw_kernel_ring: 'RING,route=LOAD MATH,stages=4'"},
    [TILE] = {"tile", TEXT, "the same of tw_kernel_tile: A,ring=RING,rows=128,columns=64"},
    [SUMS] = {"sums", TEXT, "the same of tw_kernel_sums: S,crew=MATH,rows=128,columns=256"},
    [PRODUCT] = {"product", TEXT, "the same of tw_kernel_product: P,sums=S,a=A,b=B^T"},
    [SCHEDULE] = {"schedule", TEXT, "its out, then members of tw_kernel_schedule: OUT,product=P"},
    [WAVES] = {"waves", INTEGER, "of a block that has no crews; default 4", .least = 1},
    [SHARED] = {"shared_bytes", INTEGER, "for the kernel's own use"},
    [TF32] = {"tf32", SWITCH, "f32 products may use tf32"},
    [TARGET] = {"arch", TEXT, "the architecture to compile for: sm90", .is_required = true},
    [IS_STRICT] = {"strict", SWITCH, "fail on a spill, a stack frame or serialised matrix instructions"},
    [EMITS] = {"emit", SWITCH, "print the source that was compiled"},
    [FIELDS] = {0},
};

/* The arrays have room for one entry a word, and the library enforces its limits. */
typedef struct description {
    tw_kernel_problem problem;
    tw_kernel_tensor *tensors;
    tw_kernel_number *numbers;
    tw_kernel_crew *crews;
    tw_kernel_ring *rings;
    tw_kernel_tile *tiles;
    tw_kernel_sums *sums;
    tw_kernel_product *products;
    const char **scalars;
} description;

static int32_t narrow(int64_t value) { return value < 0 ? -1 : (int32_t)smaller(value, INT32_MAX); }

static tw_status parse_part(cli_field_kind kind, const char *text, cli_value *value) {
    const cli_field field = {"part", kind, "", .least = kind == INTEGER ? -INT64_MAX : 0};
    return text ? parse_value(&field, text, value) : fail("a part is missing");
}

static tw_status parse_tensor(char *text, tw_kernel_tensor *tensor) {
    cli_value dtype = {0}, shape = {0};
    tensor->name = strsep(&text, "=");
    TRY(parse_part(DTYPE, strsep(&text, ":"), &dtype));
    TRY(parse_part(LIST, text, &shape));
    tensor->tensor = tw_tensor_packed((tw_dtype)dtype.integer, shape.count, shape.list);
    return TW_OK;
}

static tw_status parse_number(char *text, bool is_constant, tw_kernel_number *number) {
    cli_value value = {0};
    number->name = strsep(&text, "=");
    TRY(parse_part(INTEGER, text, &value));
    number->number = (tw_number){value.integer, is_constant};
    return TW_OK;
}

typedef struct member {
    const char *name;
    cli_field_kind kind;
    size_t offset;
} member;

#define MEMBER(type, name, kind) \
    { #name, kind, offsetof(tw_kernel_##type, name) }
/* clang-format off */
static const member crew_members[] = {
    MEMBER(crew, waves, INTEGER), MEMBER(crew, copies, INTEGER), MEMBER(crew, registers, INTEGER),
    MEMBER(crew, alternates, SWITCH), MEMBER(crew, takes_turns, SWITCH), MEMBER(crew, within, TEXT), {0}};
static const member ring_members[] = {
    MEMBER(ring, route, TEXT), MEMBER(ring, stages, INTEGER), MEMBER(ring, in_lockstep, SWITCH), {0}};
static const member tile_members[] = {
    MEMBER(tile, tensor, TEXT), MEMBER(tile, ring, TEXT), MEMBER(tile, rows, INTEGER), MEMBER(tile, columns, INTEGER),
    MEMBER(tile, dtype, DTYPE), MEMBER(tile, count, INTEGER), MEMBER(tile, sums, TEXT), MEMBER(tile, reuses, TEXT),
    MEMBER(tile, adds, SWITCH), MEMBER(tile, is_sent, SWITCH), MEMBER(tile, is_clipped, SWITCH),
    MEMBER(tile, is_direct, SWITCH), MEMBER(tile, strip_rows, INTEGER), {0}};
static const member sums_members[] = {
    MEMBER(sums, crew, TEXT), MEMBER(sums, rows, INTEGER), MEMBER(sums, columns, INTEGER),
    MEMBER(sums, joins_rows, SWITCH), MEMBER(sums, joins_columns, SWITCH), {0}};
static const member product_members[] = {
    MEMBER(product, sums, TEXT), MEMBER(product, a, TEXT), MEMBER(product, b, TEXT), {0}};
static const member schedule_members[] = {
    MEMBER(schedule, product, TEXT), MEMBER(schedule, row_blocks, INTEGER), MEMBER(schedule, column_blocks, INTEGER),
    MEMBER(schedule, parts, INTEGER), MEMBER(schedule, stagger, INTEGER), MEMBER(schedule, deferred, INTEGER), {0}};
/* clang-format on */

/* Each of these structs starts with a name. */
static tw_status parse_entry(char *text, const member *members, void *entry) {
    *(const char **)entry = strsep(&text, ",");
    while (text) {
        char *given = strsep(&text, ",");
        const char *name = strsep(&given, "=");
        const member *it = members;
        while (it->name && strcmp(it->name, name) != 0) it++;
        if (!it->name) return fail("there is no member '%s'", name);
        void *to = (char *)entry + it->offset;
        cli_value value = {.integer = 1};
        if (given || it->kind != SWITCH) TRY(parse_part(it->kind, given, &value));
        if (it->kind == TEXT) *(const char **)to = given;
        if (it->kind == SWITCH) *(bool *)to = value.integer;
        if (it->kind == INTEGER) *(int32_t *)to = narrow(value.integer);
        if (it->kind == DTYPE) *(tw_dtype *)to = (tw_dtype)value.integer;
    }
    return TW_OK;
}

static tw_status add_entry(description *kernel, int field, char *text) {
    tw_kernel_problem *problem = &kernel->problem;
    switch (field) {
    case INPUT:
    case OUTPUT:
        kernel->tensors[problem->tensor_count].is_output = field == OUTPUT;
        return parse_tensor(text, &kernel->tensors[problem->tensor_count++]);
    case CONSTANT:
    case ARGUMENT: return parse_number(text, field == CONSTANT, &kernel->numbers[problem->number_count++]);
    case CREW: return parse_entry(text, crew_members, &kernel->crews[problem->crew_count++]);
    case RING: return parse_entry(text, ring_members, &kernel->rings[problem->ring_count++]);
    case TILE: return parse_entry(text, tile_members, &kernel->tiles[problem->tile_count++]);
    case SUMS: return parse_entry(text, sums_members, &kernel->sums[problem->sums_count++]);
    case PRODUCT: return parse_entry(text, product_members, &kernel->products[problem->product_count++]);
    case SCHEDULE: return parse_entry(text, schedule_members, &problem->schedule);
    case SCALAR: kernel->scalars[problem->scalar_count++] = text; return TW_OK;
    default: return TW_OK;
    }
}

static tw_status read_source(tw_kernel_problem *problem) {
    enum { MOST_BYTES = 1 << 20 };
    FILE *file = open_file(problem->file, "rb");
    if (!file) return fail("%s: %s", problem->file, strerror(errno));
    char *text = keep(MOST_BYTES + 2, 1);
    size_t size = fread(text, 1, MOST_BYTES + 1, file);
    int error = ferror(file) ? errno : 0;
    fclose(file);
    problem->source = text;
    if (error) return fail("%s: %s", problem->file, strerror(error));
    return size > MOST_BYTES ? fail("%s is larger than %d bytes", problem->file, MOST_BYTES) : TW_OK;
}

static tw_status describe(cli_words given, cli_value *values, description *kernel) {
    tw_kernel_problem *problem = &kernel->problem;
    size_t room = (size_t)given.count;
    *problem = (tw_kernel_problem){sizeof *problem, TW_TILE_API_VERSION, .file = given.items[0]};
    problem->tensors = kernel->tensors = keep(room, sizeof *kernel->tensors);
    problem->numbers = kernel->numbers = keep(room, sizeof *kernel->numbers);
    problem->crews = kernel->crews = keep(room, sizeof *kernel->crews);
    problem->rings = kernel->rings = keep(room, sizeof *kernel->rings);
    problem->tiles = kernel->tiles = keep(room, sizeof *kernel->tiles);
    problem->sums = kernel->sums = keep(room, sizeof *kernel->sums);
    problem->products = kernel->products = keep(room, sizeof *kernel->products);
    problem->scalars = kernel->scalars = keep(room, sizeof *kernel->scalars);
    for (int at = 1, field = 0; at < given.count;) {
        TRY(take_flag(given, &at, kernel_fields, values, &field));
        if (add_entry(kernel, field, keep_text("%s", values[field].text)) != TW_OK)
            return fail("--%s %s: %s; it takes %s", kernel_fields[field].name, values[field].text,
                        failure_message(BAD_INPUT), kernel_fields[field == OUTPUT ? INPUT : field].help);
    }
    if (complete_values(kernel_fields, values)) return fail("compile needs --arch, such as --arch sm90");
    problem->waves = narrow(values[WAVES].integer);
    problem->shared_bytes = narrow(values[SHARED].integer);
    problem->precision = values[TF32].integer ? TW_PRECISION_TF32 : TW_PRECISION_DEFAULT;
    return read_source(problem);
}

tw_status compile_kernel(cli_words given, int *exit_status) {
    cli_value values[FIELDS] = {0};
    description kernel;
    tw_device *device = NULL;
    tw_plan *plan = NULL;
    TRY(describe(given, values, &kernel));
    TRY(tw_device_open(keep_text("offline:%s", values[TARGET].text), &device));
    TRY(tw_kernel_plan(device, &kernel.problem, NULL, &plan));

    tw_kernel_info info = {.struct_size = sizeof info};
    tw_plan_kernel(plan, 0, &info);
    if (values[EMITS].integer) printf("%s\n", info.source);
    printf("%s for %s: %d threads, %d registers, %d shared bytes, %d spilled bytes, %d stack bytes%s\n", info.name,
           values[TARGET].text, info.threads, info.registers, info.shared_bytes, info.spill_bytes, info.stack_bytes,
           info.is_serialized ? ", matrix instructions serialised" : "");
    bool is_slow = info.spill_bytes > 0 || info.stack_bytes > 0 || info.is_serialized;
    if (is_slow || strstr(info.compiler_log, "warning")) fprintf(stderr, "%s\n", printable(info.compiler_log, "\n\t"));
    if (is_slow && values[IS_STRICT].integer) *exit_status = EXIT_WRONG;
    tw_plan_destroy(plan);
    return TW_OK;
}
