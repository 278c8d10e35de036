/* An operation is a table of fields, and the functions that turn their values into calls of the library. */
#ifndef CLI_OPERATION_H
#define CLI_OPERATION_H

#include "input/field.h"

#include <tilewave/inspect.h>

typedef struct cli_operation cli_operation;

/* One problem as the user gave it: a table's row, or a command line. */
typedef struct cli_row {
    const cli_operation *operation;
    cli_value *values;        /* in the order of the operation's fields */
    const cli_value *options; /* the common flags on its line in a file of commands, or NULL */
} cli_row;

/* Every operation's fields start with these. */
enum { NAME, DTYPES, STRIDES, ALIGNMENT, SHARED_FIELD_COUNT };
/* clang-format off */
#define SHARED_FIELDS \
    [NAME] = {"name", TEXT, "a label for the results"}, \
    [DTYPES] = {"dtypes", TEXT, "of any tensor: b=f8e5m2; none leaves an optional one out"}, \
    [STRIDES] = {"strides", TEXT, "of any tensor, in elements: a=0x64x1,out=..."}, \
    [ALIGNMENT] = {"alignment", TEXT, "bytes that pointers are multiples of: 2, or a=2,out=4"}
/* clang-format on */

/* Inputs are random: normal with this mean and deviation, or uniform over center - spread to center + spread. */
typedef struct cli_distribution {
    double center, spread;
    bool is_uniform;
} cli_distribution;

#define STANDARD_NORMAL ((cli_distribution){.spread = 1})

typedef struct cli_buffer {
    const char *name;
    tw_tensor tensor; /* with no dtype, the slot is unused */
    bool is_input, is_output;
    cli_distribution distribution;
    const double *contents; /* of a rank-1 tensor, instead of random ones */
    double reference_cost;  /* the reference's multiplications for one element of an output */
    double untouched_share; /* of its bytes, which a run neither reads nor writes */
} cli_buffer;

enum { MAX_BUFFERS = 16 + TW_MAX_OPERANDS };

/* A row, worked out: the library's description of it, and the memory that it reads and writes. */
typedef struct cli_workload {
    cli_row row;
    void *problem;
    cli_buffer buffers[MAX_BUFFERS]; /* each operation names its slots */
    double flops;
    const char *math_dtype; /* whose peak rate bounds the flops; NULL if only memory bounds the run */
    tw_operand *operands;
    double *scalars; /* for each operand that is no tensor */
    int operand_count;
} cli_workload;

/* The arguments of one run. */
typedef struct cli_call {
    void *pointers[MAX_BUFFERS];
    void *workspace;
    size_t workspace_size;
} cli_call;

struct cli_operation {
    const char *name;
    const char *help;
    const cli_field *fields;
    tw_status (*describe)(const cli_value *values, cli_workload *work);
    tw_status (*plan)(tw_device *device, const void *problem, const tw_plan_options *options, tw_plan **plan);
    tw_status (*run)(const cli_workload *work, const tw_plan *plan, const cli_call *call, void *stream);
    tw_status (*reference)(const cli_workload *work, const cli_call *host, int slot, tw_sample *samples, size_t count);
};

extern const cli_operation gemm_operation, conv_operation, ssd_operation, reduce_operation, permute_operation;
extern const cli_operation *const operations[]; /* NULL ends them */

const cli_operation *find_operation(const char *name);
cli_row new_row(const cli_operation *operation);

/* The flags that give the row, quoted for a shell: "gemm --m 64 ...". */
const char *command_of(const cli_row *row);

tw_status describe_workload(const cli_row *row, cli_workload *work);

/* ---- For `describe` ---- */

/* A packed tensor whose axes are stored in `order`, outermost first; NULL is row-major. */
tw_tensor stored_as(tw_dtype dtype, int rank, const int64_t *extents, const int *order);

/* Each fills a slot, applies the row's dtypes, strides and alignment to `tensor`, and checks that it can be addressed.
 */
tw_status add_input(cli_workload *work, int slot, const char *name, tw_tensor *tensor, cli_distribution distribution);
tw_status add_output(cli_workload *work, int slot, const char *name, tw_tensor *tensor, double reference_cost);

/* An i32 input that holds `contents`. */
tw_status add_indices(cli_workload *work, int slot, const char *name, tw_tensor *tensor, const double *contents,
                      int64_t count);

/* From "8192,1x200", which is one length of 8192 and 200 of 1, gives count + 1 offsets that start at 0. */
enum { MAX_LENGTHS = 1 << 20 };
tw_status parse_lengths(const char *flag, const char *text, double **offsets, int *count);

/* From settings such as "a=2,b=4", the value of `name`, or NULL. */
const char *find_setting(const char *settings, const char *name);

/* Fails on a setting that names no tensor or operand of the workload. */
tw_status check_setting_names(const cli_workload *work, const char *flag, const char *settings);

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
