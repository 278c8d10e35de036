/* Kernels of your own, written in C against the tile API (docs/tile-api.md), for any GPU target and the simulator.
 *
 * Each name below becomes a name in the kernel. Unlike the rest of Tilewave, this header and the tile API may still
 * change: they have a version of their own, and a problem states the one that it was written for. */
#ifndef TILEWAVE_KERNEL_H
#define TILEWAVE_KERNEL_H

#include <tilewave/view.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TW_TILE_API_VERSION 1

#define TW_MAX_KERNEL_TENSORS 16
#define TW_MAX_KERNEL_PRODUCTS 4

/* In the kernel, a tw_window if a product names it, and otherwise a tw_view. */
typedef struct tw_kernel_tensor {
    const char *name;
    tw_tensor tensor;     /* seen as it is, unless there is a `view` */
    const tw_chain *view; /* which brings its own tensor */
    bool is_output;       /* the kernel may write it, and read it */
} tw_kernel_tensor;

/* A tw_constant is the macro `name`. A tw_argument is `args->name`, and another value compiles nothing. */
typedef struct tw_kernel_number {
    const char *name;
    tw_number number;
} tw_kernel_number;

/* sums (rows x columns) += a (rows x depth) * b (columns x depth)^T, a tile at a time. The library picks the target's
 * matrix atom, spreads the tile over the waves, and works out how each operand travels.
 *
 * The operands name tensors of rank two, or of rank three with the batch first. If `a` names no tensor, it is a scratch
 * tile of b's type, which the kernel fills: that is how one product's sums become the next one's operand. */
typedef struct tw_kernel_product {
    const char *name;
    const char *a, *b;
    const char *out; /* NULL if the sums are not stored */
    int32_t rows, columns, depth;
    bool reduces; /* reserves shared memory for tw_reduce_rows and tw_reduce_columns */
} tw_kernel_product;

typedef struct tw_kernel_problem {
    size_t struct_size;
    int32_t version;    /* TW_TILE_API_VERSION */
    const char *source; /* has one line that starts with TW_KERNEL(name) */
    const char *file;   /* what errors call the source; default "kernel.c" */

    const tw_kernel_tensor *tensors;
    int32_t tensor_count;
    const tw_kernel_number *numbers;
    int32_t number_count;       /* up to TW_MAX_OPERANDS */
    const char *const *scalars; /* each is `args->name`, a real number that a run supplies */
    int32_t scalar_count;       /* up to TW_MAX_OPERANDS */
    const tw_kernel_product *products;
    int32_t product_count;
    tw_precision precision; /* of the products */

    /* Of a block; default 4. With products these are the math waves, and load waves come before them. */
    int32_t waves;

    /* Of RING, each of whose stages holds one tile of every product's inputs; default as many as fit.
     * AMD's GPUs take two at most. */
    int32_t stages;

    /* The grid. By default, that of a persistent schedule (args->schedule) over the tiles of the first
     * product that has an `out`; without one, a block for each multiprocessor. */
    int32_t blocks;

    int32_t shared_bytes;    /* for the kernel's own use, at tw_own_shared() */
    int64_t workspace_bytes; /* at args->workspace */
} tw_kernel_problem;

typedef struct tw_kernel_args {
    size_t struct_size;
    void *const *tensors;      /* in the problem's order */
    const void *const *tables; /* by the numbers that the views' lookups gave them */
    const double *scalars;
    void *workspace;
    size_t workspace_size;
    int32_t blocks; /* default: as planned */
} tw_kernel_args;

/* As for the operators. A compile error gives TW_COMPILE_FAILED, and a message with the source's file and line. */
TW_API tw_status tw_kernel_plan(tw_device *device, const tw_kernel_problem *problem, const tw_plan_options *options,
                                tw_plan **plan);
TW_API tw_status tw_kernel_run(const tw_plan *plan, const tw_kernel_args *args, void *stream);

/* ---- Distributions: which thread holds which element of a matrix atom's operand, or of a tile of sums ---- */

/* Writes the name of atom number `index`, from 0, as snprintf does. False past the last. Of the wgmma atoms, whose
 * width may be any multiple of 8 (for int8 past 32, of 16), only the widest are listed. */
TW_API bool tw_atom_name(int32_t index, char *buffer, size_t capacity);

typedef struct tw_distribution_query {
    size_t struct_size;
    const char *atom; /* "wgmma_64x256x16_bf16" */
    char operand;     /* 'A' (m x k), 'B' (n x k) or 'D' (m x n); default 'D' */

    /* For 'D', a whole product: a grid of teams, each of which repeats the atom. All default to 1. */
    int32_t row_teams, column_teams, row_atoms, column_atoms;
} tw_distribution_query;

typedef struct tw_distribution_info {
    size_t struct_size;
    char instruction[80];
    tw_dtype dtype;
    int32_t rows, columns;
    int32_t threads, wave_size;
    int32_t elements; /* of each thread; 0 if the instruction reads this operand from shared memory */
} tw_distribution_info;

typedef struct tw_position {
    int32_t row, column;
} tw_position;

/* Element e of thread t lies at positions[t * elements + e]. Writes at most `capacity` of them. */
TW_API tw_status tw_distribution_describe(const tw_distribution_query *query, tw_distribution_info *info,
                                          tw_position *positions, size_t capacity);

#ifdef __cplusplus
}
#endif
#endif
