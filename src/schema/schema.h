/* An operator, described once. Checking, binding, the tuning key, the command's flags, the Python function, fuzzing and
 * the test harness all read these tables. docs/operators.md shows how to write them. */
#ifndef TW_SCHEMA_SCHEMA_H
#define TW_SCHEMA_SCHEMA_H

#include "core/arena.h"
#include "core/tensor.h"

#include <tilewave/inspect.h>

enum { TW_MAX_TENSORS = 32, TW_MAX_PARAMETERS = 48, TW_MAX_ARGS_BYTES = 512 };

/* Sets of dtypes, a bit for each. The empty set allows any. */
enum {
    TW_ACTIVATION_TYPES = 1 << TW_F16 | 1 << TW_BF16 | 1 << TW_F32,
    TW_FP8_TYPES = 1 << TW_F8E4M3 | 1 << TW_F8E5M2 | 1 << TW_F8E4M3_FNUZ,
    TW_FLOAT_TYPES = TW_ACTIVATION_TYPES | TW_FP8_TYPES | 1 << TW_F64,
    TW_INDEX_TYPES = 1 << TW_I32 | 1 << TW_I64,
};

/* ---- Parameters: all that a problem has besides its tensors ---- */

typedef enum tw_parameter_kind {
    /* The tensors give these their values. */
    TW_TYPE,
    TW_AXIS,
    TW_AXES, /* any number of neighbouring axes */

    /* With a `member` of that C type, these are attributes. Without one, they are flags for the hooks to read. */
    TW_INTEGER,    /* int32_t, int64_t, or tw_size if it may be unset */
    TW_LIST,       /* int64_t[] */
    TW_ORDER,      /* const int32_t *, with NULL for 0, 1, 2... */
    TW_AXIS_SET,   /* uint32_t, with bit (axis + 32) % 32 for each, and zero for the last alone */
    TW_NUMBER,     /* double */
    TW_SWITCH,     /* bool */
    TW_CHOICE,     /* an enum */
    TW_EXPRESSION, /* const char * */

    TW_LENGTHS, /* a flag such as "8192,1x200", which fills a tensor of offsets */
} tw_parameter_kind;

typedef struct tw_member {
    const char *name;
    size_t offset, size;
} tw_member;

/* Lets each run choose an axis, or the first of several. Where axes share a variable, the last that is there has it. */
typedef struct tw_range {
    const char *name;
    size_t min_offset, size_offset; /* of a tw_size in the problem, and of one in the args */
    int variable;
} tw_range;

typedef struct tw_parameter {
    tw_parameter_kind kind;
    const char *name;
    const char *help;     /* NULL if it is no flag */
    const char *fallback; /* its default as a flag and in Python; in C that is zero. A number has no point: 1e-1 */
    const char *like;     /* else, the parameter whose value is its default */
    bool is_required;
    tw_member member;
    tw_range range;
    uint32_t types;
    int64_t least, most;        /* of each integer, unless `most` is zero. In C, a zero below `least` stands for it */
    int least_rank, most_rank;  /* of TW_AXES, unless `most_rank` is zero */
    const char *along;          /* the axes that a list has one entry for, or the axis that lengths cut up */
    const char *follows;        /* the axes whose first is also the first of these, if it is as long */
    const char *const *choices; /* in the enum's order, each as "usual|other|spellings"; NULL ends them */
    const char *subject;        /* the name that an expression has for an element of */
    int tensor;                 /* this tensor */
    bool may_assign;            /* operands, which are then side results */
} tw_parameter;

typedef struct tw_value {
    bool is_set;
    union {
        int64_t integer; /* also a tw_dtype, a choice's index, a switch's 0 or 1, and a count of lengths */
        int64_t list[TW_MAX_RANK];
    };
    int count;   /* of the list */
    tw_size min; /* of a range */
    double number;
    const char *text;
    const double *offsets; /* of lengths: one more than there are, from 0 */
    const char *source;    /* the first tensor that has this type or axis */
    bool is_open;          /* only tensors that broadcast have the axis so far */
} tw_value;

static inline tw_value tw_integer_value(int64_t integer) { return (tw_value){true, {integer}, .count = 1}; }
tw_value tw_list_value(int count, const int64_t *list);

/* ---- Tensors ---- */

/* How the command and the tests fill a tensor, and what it costs. */
typedef struct tw_fill {
    double center, spread; /* the mean and deviation of normal values; by default 0 and 1 */
    bool is_uniform;       /* over center - spread to center + spread instead */
    bool has_specials;     /* tests scatter NaN and infinities in it */

    /* These are for a `workload` hook to set. */
    const double *contents; /* in row-major order, in place of random values */
    int64_t period;         /* after which those repeat; 0 for never */
    double cost;            /* the reference's multiplications for one element of a result */
    double untouched_share; /* of its bytes, which a run neither reads nor writes */
    int vector_axis;        /* along which an operand of rank 1 lies; by default the last */
    int holder;             /* the tensor whose memory it is in; by default itself */
    bool is_read;           /* true of inputs, and of results that a run updates or leaves partly as they were */
} tw_fill;

typedef struct tw_tensor_rule {
    const char *name;
    size_t offset, pointer_offset; /* in the problem and in the args */
    const char *type;              /* a TW_TYPE parameter or a dtype, which it must have */
    const char *shape;             /* "batch, length, heads, head_dim": schema/shape.h has the grammar */
    uint32_t types;                /* if set, it may have any of these, and `type` is only the default */
    bool is_optional;
    const char *flag; /* which gives a command the optional tensor; without one, commands have it by default */
    bool is_output;
    bool is_updated;    /* an output that is read too, so that the caller always supplies it */
    bool has_holes;     /* an output that a run may leave partly unwritten, so that Python makes it of zeros */
    bool may_be_output; /* an input that may be an output itself, with the same pointer and strides */
    bool is_weights;    /* it may be packed ahead */
    bool names_product; /* if it is there, expressions have its product under its name, which is then no operand's */
    const char *like;   /* a new result's axes lie in memory as this tensor's do; by default row-major */
    tw_fill fill;
} tw_tensor_rule;

/* ---- Schemas ---- */

/* A tensor's named axes. One that broadcasts may lack the first of them, or have extent 1 on any. */
typedef struct tw_shape {
    int rank;
    int64_t extents[TW_MAX_RANK];
    struct tw_named_axis {
        int8_t parameter; /* negative for an axis that is the tensor's own affair */
        int8_t index;     /* among a TW_AXES parameter's */
        int8_t plus;      /* what the extent has over the parameter */
    } axes[TW_MAX_RANK];
} tw_shape;

/* One problem: the library's own copy of the C struct, and a value for each parameter. It lives in the arena. */
typedef struct tw_statement {
    tw_arena *arena;
    const struct tw_schema *schema;
    void *problem;
    tw_value *values;
    const char **patterns; /* for each tensor that is there, the pattern of its shape that applies */
    tw_shape *shapes;      /* and the axes that this names */
} tw_statement;

typedef struct tw_workload {
    tw_fill fills[TW_MAX_TENSORS];
    double flops; /* zero if only memory bounds a run */
} tw_workload;

struct tw_task;
struct tw_call;

typedef struct tw_schema {
    const char *name;
    size_t problem_size, least_problem_size, args_size, least_args_size;
    size_t workspace_offset, workspace_size_offset;                /* in the args */
    size_t operands_offset, operand_count_offset, operands_values; /* zero without expressions */
    const tw_tensor_rule *tensors;                                 /* in the order of a run's buffers */
    int tensor_count;
    const tw_parameter *parameters; /* in the order of the tuning key */
    int parameter_count;
    const int *key_order; /* of the tensors in the tuning key, if not the table's */

    const char *help;
    const char *positional;      /* "x, axis": Python's positional arguments. NULL if its function is written by hand */
    const char *const *examples; /* flags, which --help shows and the tests run; NULL ends them */

    /* Optional. Checks the values against each other, and works out the axes and types that only results have. It
     * reads values and not tensors, since some of those may not be made yet. */
    tw_status (*derive)(tw_statement *statement);

    /* Sets the task's `detail`. Its buffers and variables are filled already. */
    tw_status (*prepare)(const tw_statement *statement, struct tw_task *task);
    const struct tw_operator *op;

    /* The plain float64 loop. Sizes, pointers and the samples' indices have been checked. */
    tw_status (*reference)(const struct tw_task *task, const struct tw_call *call, int result, tw_sample *samples,
                           size_t count);

    /* Optional, for flags that are neither attributes nor axes. `arrange` applies them to the packed tensors that the
     * others gave. `spell` is its inverse: it sets them, and makes `usual` the tensors that the flags then give. */
    tw_status (*arrange)(tw_statement *statement);
    void (*spell)(tw_statement *statement, tw_tensor *usual);

    /* Optional. Refines the fills of a problem that flags gave, and counts its flops. */
    tw_status (*workload)(tw_statement *statement, tw_workload *work);
} tw_schema;

/* For the tables of an operator whose structs are tw_OP_problem and tw_OP_args. */
/* clang-format off */
#define TW_MEMBER(op, field) \
    .member = {#field, offsetof(tw_##op##_problem, field), sizeof(((tw_##op##_problem *)0)->field)}
#define TW_RANGE(op, size, variable) \
    .range = {#size, offsetof(tw_##op##_problem, min_##size), offsetof(tw_##op##_args, size), variable}
#define TW_TENSOR(op, field) .name = #field, offsetof(tw_##op##_problem, field), offsetof(tw_##op##_args, field)
#define TW_OPERANDS(op) \
    .operands_offset = offsetof(tw_##op##_problem, operands), offsetof(tw_##op##_problem, operand_count), \
    offsetof(tw_##op##_args, operands)

/* Given the last field that each struct had in its first release, and tables called `tensors` and `parameters`. */
#define TW_SCHEMA(op, last_of_problem, last_of_args) \
    .name = #op, sizeof(tw_##op##_problem), TW_SIZE_THROUGH(tw_##op##_problem, last_of_problem), \
    sizeof(tw_##op##_args), TW_SIZE_THROUGH(tw_##op##_args, last_of_args), \
    offsetof(tw_##op##_args, workspace), offsetof(tw_##op##_args, workspace_size), \
    .tensors = tensors, TW_COUNT(tensors), parameters, TW_COUNT(parameters)
/* clang-format on */

/* ---- Reading the tables ---- */

/* Each gives an index, or -1. A name ends at the first character that no C name has. Axes have names of their own, so
 * the first looks among them, and the second among the other parameters. */
int tw_find_axis(const tw_schema *schema, const char *name);
int tw_find_parameter(const tw_schema *schema, const char *name);
int tw_find_tensor(const tw_schema *schema, const char *name);

/* The parameter that is this one's default, or -1. */
int tw_find_like(const tw_schema *schema, const tw_parameter *parameter);

/* The index of a choice, by its usual spelling, or -1. */
int tw_find_choice(const tw_parameter *parameter, const char *name);

/* Not set if the parameter has none. */
tw_value tw_fallback(const tw_parameter *parameter);

static inline tw_tensor *tw_tensor_in(const tw_statement *statement, int tensor) {
    return (tw_tensor *)((char *)statement->problem + statement->schema->tensors[tensor].offset);
}

#endif
