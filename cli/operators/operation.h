/* An operation is an operator's schema as a table of fields. A row of their values gives a workload. */
#ifndef CLI_OPERATION_H
#define CLI_OPERATION_H

#include "input/field.h"
#include "schema/task.h"

/* Every operation's fields start with these. Its flags follow, and last the operands if it has expressions. */
enum { NAME, DTYPES, STRIDES, ALIGNMENT, SHARED_FIELD_COUNT };

typedef struct cli_operation {
    const char *name;
    const tw_schema *schema;
    cli_field fields[SHARED_FIELD_COUNT + TW_MAX_PARAMETERS + 2];
    tw_status (*run)(const tw_schema *schema, const tw_plan *plan, const void *args, void *stream);
} cli_operation;

/* One problem as the user gave it: a table's row, or a command line. */
typedef struct cli_row {
    const cli_operation *operation;
    cli_value *values;        /* in the order of the operation's fields */
    const cli_value *options; /* the common flags on its line in a file of commands, or NULL */
} cli_row;

/* NULL past the last. */
const cli_operation *operation_at(int index);
const cli_operation *find_operation(const char *name);
cli_row new_row(const cli_operation *operation);

/* The flags that give the row, quoted for a shell: "gemm --m 64 ...". */
const char *command_of(const cli_row *row);

/* ---- workload.c ---- */

typedef struct cli_buffer {
    const char *name;
    tw_tensor tensor; /* with no dtype, the slot is unused */
    bool is_output;
    tw_fill fill;
} cli_buffer;

/* A row, worked out: the library's description of it, and the memory that it reads and writes. */
typedef struct cli_workload {
    cli_row row;
    tw_statement statement;
    cli_buffer buffers[TW_MAX_BUFFERS]; /* the schema's tensors, then the operands */
    double scalars[TW_MAX_OPERANDS];    /* for each operand that is no tensor */
    double flops;
    const char *math_dtype; /* whose peak rate bounds the flops; NULL if only memory bounds the run */
} cli_workload;

tw_status describe_workload(const cli_row *row, cli_workload *work);

/* For a call that has a pointer for each slot that is used, and its workspace. */
void write_args(const cli_workload *work, const tw_call *call, tw_any_args *args);

/* Fills a slot, once it has applied the row's dtypes, strides and alignment to `tensor`. */
tw_status add_buffer(cli_workload *work, int slot, const char *name, tw_tensor *tensor);

/* From settings such as "a=2,b=4", the value of `name`, or NULL. */
const char *find_setting(const char *settings, const char *name);

/* Fails on a setting that names no tensor or operand of the workload. */
tw_status check_setting_names(const cli_workload *work, const char *flag, const char *settings);

/* ---- operands.c ---- */

/* Gives the problem an operand for each name in its expressions. */
tw_status add_operands(cli_workload *work);

/* ---- Tensors ---- */

static inline bool is_integer(tw_dtype dtype) { return dtype == TW_I8 || dtype == TW_I32 || dtype == TW_I64; }

int64_t element_count(const tw_tensor *tensor);

/* The bytes that a tensor reaches: `before` of them lie below its pointer. */
typedef struct cli_span {
    int64_t before, bytes;
} cli_span;

cli_span span_of(const tw_tensor *tensor);

/* What a run must read and write at least. */
double bytes_moved(const cli_workload *work);

#endif
