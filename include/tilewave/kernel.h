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

#define TW_TILE_API_VERSION 2

#define TW_MAX_KERNEL_TENSORS 16
#define TW_MAX_KERNEL_SIZES 4
#define TW_MAX_KERNEL_PARTS 32 /* of each kind: crews, rings, tiles, sums and products */

/* A length that each run supplies, and that the kernel reads as `args->name`. Another value compiles nothing. */
typedef struct tw_kernel_size {
    const char *name;
    int64_t min, max;
} tw_kernel_size;

/* A tw_view in the kernel, unless a tile has taken its name. */
typedef struct tw_kernel_tensor {
    const char *name;
    tw_tensor tensor;               /* seen as it is, unless there is a `view` */
    const tw_chain *view;           /* which brings its own tensor */
    bool is_output;                 /* the kernel may write it, and read it */
    const char *sizes[TW_MAX_RANK]; /* the size that is each axis's extent, if any; `tensor` has its largest */
} tw_kernel_tensor;

/* A tw_constant is the macro `name`. A tw_argument is `args->name`, and another value compiles nothing. */
typedef struct tw_kernel_number {
    const char *name;
    tw_number number;
} tw_kernel_number;

/* Waves that run the same code: a role. Crews take the block's waves in order. */
typedef struct tw_kernel_crew {
    const char *name;
    int32_t waves;      /* of one copy. A crew that only drives TMA runs on one of them */
    int32_t copies;     /* default 1. Each has its own sums */
    int32_t registers;  /* of a thread, where they can move; by default, crews that only drive TMA give up theirs */
    bool alternates;    /* each stage, and each tile of the schedule, is for one copy; by default it is for all */
    bool takes_turns;   /* the copies call tw_take_turn */
    const char *within; /* an earlier crew, whose waves and registers this one takes a part of */
} tw_kernel_crew;

/* Stages in shared memory, which pass from crew to crew and back to the first. */
typedef struct tw_kernel_ring {
    const char *name;
    const char *route; /* two to four legs: "LOAD MATH", "COPY+TABULATE MIX SCAN STORE". The first crew loads */
    int32_t stages;    /* default: as many as fit, up to 8 */
    bool in_lockstep;  /* where barriers would be in software (AMD), use the block's instead, and two stages at most */
} tw_kernel_ring;

/* A tile in shared memory. It is *streamed* if it has a tensor and a ring, *resident* with no ring, and *scratch* with
 * no tensor. One of a single row is a *table*. With `sums`, it is the way from those to the tensor.
 *
 * It covers the tensor's last two axes. Any before them are merged into the batch. */
typedef struct tw_kernel_tile {
    const char *name;
    const char *tensor; /* default: the one of the same name, if any */
    const char *ring;
    int32_t rows, columns; /* not with `sums` */
    tw_dtype dtype;        /* default: the tensor's. A wider one converts as it loads */
    int32_t count;         /* default 1: so many side by side, for tw_nth */
    const char *sums;
    const char *reuses; /* an earlier tile, whose memory it takes */
    bool adds;          /* with `sums`: tw_store adds to an f32 tensor, atomically */
    bool is_sent;       /* tw_send stores it, and nothing loads it */
    bool is_clipped;    /* it may end at a row that the kernel gives: tw_until_row */
    bool is_direct;     /* with `sums`: lanes store what they hold, which is slower, but takes no shared memory */
    int32_t strip_rows; /* tw_load_strip loads it, so many rows at a time. It needs TMA, and a multiple of 8 */
} tw_kernel_tile;

/* A tile of sums, spread over the threads of a crew. All of a crew's that have as many rows hold each row in the same
 * threads, and so it is with columns. */
typedef struct tw_kernel_sums {
    const char *name;
    const char *crew;
    int32_t rows, columns;
    bool joins_rows, joins_columns; /* the kernel calls tw_join_rows, or tw_join_columns */
} tw_kernel_sums;

/* sums (rows x columns) += a (rows x depth) * b (columns x depth)^T. The library picks the target's matrix atom.
 * An operand names a tile, with "^T" after it for its transpose; `a` may also name sums, which tw_round converts. */
typedef struct tw_kernel_product {
    const char *name;
    const char *sums, *a, *b;
} tw_kernel_product;

/* A persistent schedule over the tiles of an output: TILING, args->schedule and TW_EACH_WORK. */
typedef struct tw_kernel_schedule {
    const char *out; /* a tile that stores sums; NULL for no schedule */

    /* The product whose depth gives each tile's steps, and which tw_pipeline then runs. The rest need it. */
    const char *product;
    int32_t row_blocks, column_blocks; /* of a cluster, whose blocks share loads where TMA can multicast */
    int32_t parts;                     /* that the last round's tiles may be cut in, along the depth (split-K) */
    int32_t stagger;                   /* steps that the first team may get ahead of the others */
    int32_t deferred;                  /* subtiles that may wait in registers for the next tile's steps */
} tw_kernel_schedule;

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
    const tw_kernel_size *sizes;
    int32_t size_count;

    const tw_kernel_crew *crews;
    int32_t crew_count;
    const tw_kernel_ring *rings;
    int32_t ring_count;
    const tw_kernel_tile *tiles;
    int32_t tile_count;
    const tw_kernel_sums *sums;
    int32_t sums_count;
    const tw_kernel_product *products;
    int32_t product_count;
    tw_precision precision; /* of the products */
    tw_kernel_schedule schedule;

    int32_t waves;           /* of a block that has no crews; default 4 */
    int32_t blocks;          /* the grid; by default the schedule's, or else a block for each multiprocessor */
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
    const int64_t *sizes;
} tw_kernel_args;

/* As for the operators. A compile error gives TW_COMPILE_FAILED, and a message with the source's file and line. */
TW_API tw_status tw_kernel_plan(tw_device *device, const tw_kernel_problem *problem, const tw_plan_options *options,
                                tw_plan **plan);
TW_API tw_status tw_kernel_run(const tw_plan *plan, const tw_kernel_args *args, void *stream);

/* ---- Distributions: which thread holds which element of a matrix atom's operand, or of a tile of sums ---- */

/* Writes the name of atom number `index`, from 0, as snprintf does. False past the last. Of the wgmma and tcgen05
 * atoms, whose width may be any multiple of 8 or 16, only the widest are listed. */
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
