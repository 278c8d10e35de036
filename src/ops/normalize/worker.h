/* How the CPU goes through a pass: a tile of lines at a time, and a step of their depth at a time. */
#ifndef TW_OPS_NORMALIZE_WORKER_H
#define TW_OPS_NORMALIZE_WORKER_H

#include "cpu/expression.h"
#include "cpu/kernels.h"
#include "ops/normalize/cpu.h"

enum { TW_WIDEST_LANES = TW_MAX_VECTOR_BYTES / sizeof(float) };

/* A list of axes, in pieces. None crosses the end of a *run*, along which every tensor has one stride. */
typedef struct tw_pieces {
    const tw_axis_list *list;
    int64_t run, piece;
    uint32_t uneven; /* those that do not: statistics, which the channels of a group share */
} tw_pieces;

typedef struct tw_tiling {
    bool in_rows;
    tw_pieces lines, depth;
    int64_t rows, pitch; /* of a plane */
    bool is_direct;      /* x, dy and out serve as planes, in steps of whole vectors */
} tw_tiling;

typedef struct tw_normal_job {
    tw_passes passes;
    tw_tiling tilings[TW_MOST_PASSES];
    int workers;
    int64_t plane_floats, line_floats, sum_floats, scratch_bytes;
    int planes[TW_ARRAY_COUNT], plane_count;   /* where in a worker's scratch each is */
    tw_cpu_operand stand_ins[TW_MAX_OPERANDS]; /* by which tw_cpu_evaluate asks for an operand */
    tw_cpu_expression prologue, epilogue;
} tw_normal_job;

typedef struct tw_pass_run {
    const tw_normal_job *job;
    const tw_pass *pass;
    const tw_tiling *tiling;
    const tw_call *call;
    const tw_cpu_rule *rule;
    int64_t lines, depth, tiles, steps, chunks;
} tw_pass_run;

typedef struct tw_worker {
    const tw_pass_run *run;
    float *scratch;
    tw_spot corner, next;  /* of this step, and of the one after */
    int64_t number, lines; /* of the tile */
    tw_cpu_tile tile;
    bool is_direct; /* this step */
    struct {
        const void *data;
        int64_t rows, columns;
    } held[TW_ARRAY_COUNT]; /* what each plane was read from */
    const tw_array_expression *expression;
} tw_worker;

/* ---- tiling.c ---- */

tw_tiling tw_tiling_of(const tw_pass *pass);
int64_t tw_piece_count(const tw_pieces *s, int64_t volume);
int64_t tw_stride_along(const tw_array *array, const tw_pieces *s);

/* Sets the piece's axes of the index, and returns its length. */
int64_t tw_find_piece(const tw_normalization *of, const tw_pieces *s, int64_t volume, int64_t number, int64_t *index);

/* ---- worker.c ---- */

/* To the next in the list's order. */
void tw_advance(tw_spot *at, const tw_axis_list *list);
char *tw_address_of(const tw_spot *at, const tw_array *array);

void tw_open_worker(tw_worker *w, const tw_pass_run *r, int number);
void tw_enter_tile(tw_worker *w, int64_t number, int64_t split);

/* Sets the tile's planes. `is_second` if this pass has read the step before. */
void tw_read_step(tw_worker *w, int64_t step, bool is_second, bool to_apply);
void tw_apply_step(tw_worker *w);

#endif
