/* SSD on a GPU: the instances, how one is fitted to a problem, and the launches that carry it out. */
#ifndef TW_OPS_SSD_GPU_H
#define TW_OPS_SSD_GPU_H

#include "builder/builder.h"
#include "ops/ssd/ssd.h"

enum {
    TW_SSD_STREAMS = 1 << TW_SSD_X | 1 << TW_SSD_B | 1 << TW_SSD_C | 1 << TW_SSD_Z | 1 << TW_SSD_OUT,
    TW_SSD_TABLES = 6,         /* of a chunk and head: those of kernels/ssd/decay.h, and one of the kernel's own */
    TW_SSD_MOST_ENTRIES = 9,   /* of one kind, in a builder */
    TW_SSD_MOST_RECURRENT = 4, /* a packed sequence of no more tokens is cheaper token by token */
};

typedef struct tw_ssd_instance {
    const char *name;
    const struct tw_ssd_kernel *kernel; /* the chunked one; NULL if the recurrent one does everything */
    int heads, channels;                /* of a block's tile */
    bool splits;                        /* long sequences are cut into parts */
} tw_ssd_instance;

/* A chunked instance on one problem and target. kernels/ssd/piece.h and work.h explain the words. */
typedef struct tw_ssd_fit {
    const tw_task *task;
    const tw_ssd *ssd;
    const tw_target *target;
    const tw_ssd_instance *instance;
    int64_t channel_tiles, tiles;

    /* The kernel's `fit` sets these. */
    int chunk, state_size; /* the latter padded */
    int state_threads, blocks_per_sm;
    double chunk_clocks, summary_clocks; /* that one block takes for a chunk, in each kind of launch */

    int64_t most_pieces, most_carries;
    tw_address pieces, carries;
} tw_ssd_fit;

typedef struct tw_ssd_kernel {
    bool (*is_offered)(const tw_ssd *ssd, const tw_target *target);

    /* Returns why it cannot serve, or NULL. */
    const char *(*fit)(tw_ssd_fit *fit);

    /* Declares its crews, tiles and products. */
    tw_kernel_spec (*declare)(const tw_ssd_fit *fit, bool summarizes, tw_builder *builder);

    bool turns_state; /* the columns of its sums STATE are the channels, not their rows */
} tw_ssd_kernel;

extern const tw_ssd_kernel tw_ssd_fused, tw_ssd_tensor_kernel, tw_ssd_portable;

/* ---- bind.c ---- */

/* Binds what kernels/ssd/inputs.h reads, and a view of every tensor. */
void tw_ssd_bind_inputs(tw_prelude *prelude, const tw_task *task);

/* x, b, c, z or out, as (batch and head or group, token, column). */
void tw_ssd_geometry(const tw_task *task, tw_ssd_buffer buffer, tw_geometry *geometry);

/* A chunk's tile of one of those. Its columns are always its lines. An absent z is x again. */
tw_box_shape tw_ssd_box(const tw_ssd_fit *fit, tw_ssd_buffer buffer, int columns);
tw_tile_entry *tw_ssd_add_tile(tw_builder *builder, const tw_ssd_fit *fit, tw_ssd_buffer buffer, tw_kernel_tile tile);

/* Why TMA cannot move them all, with so many channels to a tile; or NULL. */
const char *tw_ssd_tma_refusal(const tw_ssd_fit *fit, int channels);

/* A product whose atom, and grid of teams, the kernel's source counts on. */
tw_product_entry *tw_ssd_add_product(tw_builder *builder, tw_kernel_product product, const tw_atom *atom, int row_teams,
                                     int column_teams);

/* ---- recurrent.c ---- */

const char *tw_ssd_recurrent_refusal(const tw_ssd *ssd, const tw_target *target);

/* What kernels/ssd/recurrence.h reads, in a chunked kernel. */
void tw_ssd_bind_redo(tw_prelude *prelude, const tw_ssd_fit *fit);

/* It takes the sequences of at most `most_tokens`, and zeroes the tokens of none. */
tw_status tw_ssd_lower_recurrent(const tw_task *task, int64_t most_tokens, tw_program *program);

#endif
