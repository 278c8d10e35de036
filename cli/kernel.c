/* `tilewave compile FILE.c`: a user's kernel, with flags in place of the host's tw_kernel_problem. */
#include "commands.h"
#include "input/own_flags.h"

#include <tilewave/inspect.h>
#include <tilewave/kernel.h>

#include <errno.h>
#include <stdio.h>

enum {
    INPUT,
    OUTPUT,
    PRODUCT,
    CONSTANT,
    ARGUMENT,
    SCALAR,
    WAVES,
    STAGES,
    SHARED,
    TF32,
    TARGET,
    IS_STRICT,
    EMITS,
    FIELDS
};

const cli_field kernel_fields[] = {
    [INPUT] = {"input", TEXT, "a row-major tensor: NAME=DTYPE:4096x4096; like the next five, it may repeat"},
    [OUTPUT] = {"output", TEXT, "the same, for one that the kernel writes"},
    [PRODUCT] = {"product", TEXT, "NAME=A,B[,OUT]:ROWSxCOLUMNSxDEPTH[:reduces]"},
    [CONSTANT] = {"constant", TEXT, "a macro: NAME=INTEGER"},
    [ARGUMENT] = {"argument", TEXT, "the integer args->NAME: NAME=INTEGER"},
    [SCALAR] = {"scalar", TEXT, "the real number args->NAME: NAME"},
    [WAVES] = {"waves", INTEGER, "of a block; with products, its math waves", "4", .least = 1},
    [STAGES] = {"stages", INTEGER, "of the ring; default: as many as fit", .least = 1},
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
    tw_kernel_product *products;
    const char **scalars;
} description;

static int32_t narrow(int64_t value) { return (int32_t)smaller(value, INT32_MAX); }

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

static tw_status parse_product(char *text, tw_kernel_product *product) {
    cli_value tile = {0};
    product->name = strsep(&text, "=");
    char *operands = strsep(&text, ":");
    product->a = strsep(&operands, ",");
    product->b = strsep(&operands, ",");
    product->out = operands;
    TRY(parse_part(LIST, strsep(&text, ":"), &tile));
    if (tile.count != 3) return fail("the tile has %d sides", tile.count);
    if (text && strcmp(text, "reduces") != 0) return fail("'%s' follows the tile", text);
    product->rows = narrow(tile.list[0]), product->columns = narrow(tile.list[1]),
    product->depth = narrow(tile.list[2]);
    product->reduces = text != NULL;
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
    case PRODUCT: return parse_product(text, &kernel->products[problem->product_count++]);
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
    problem->stages = narrow(values[STAGES].integer);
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
