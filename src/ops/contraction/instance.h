/* Instances of the contraction kernels: one row of data each, in a table for each family of targets. */
#ifndef TW_OPS_CONTRACTION_INSTANCE_H
#define TW_OPS_CONTRACTION_INSTANCE_H

#include "jit/atom.h"
#include "ops/contraction/contraction.h"

typedef enum tw_loader {
    TW_TMA,    /* TMA moves both operands, as tiles or im2col boxes */
    TW_GATHER, /* the load waves move A, and B unless TMA can: any view */
    TW_PATCH,  /* TMA moves patches of an image, each of which serves many taps: kernels/patch.c */
} tw_loader;

typedef struct tw_instance {
    const char *name;
    unsigned inputs;                /* a bit for each size of input element, in bytes, that it serves */
    int rows, columns, depth_bytes; /* of a stage */
    int row_teams, column_teams;
    tw_loader loader;
    int crews;                     /* default 1; 2 is ping-pong */
    int row_blocks, column_blocks; /* of a cluster; default 1 */
    int blocks_per_sm;             /* default 1 */
    int slab_bytes;                /* default: the widest */
    bool splits;                   /* may cut tiles along the depth */
    bool is_stream_k;              /* with `splits`: stream-K */
    bool splits_in_cluster;        /* with `splits`: cuts every tile, between the blocks of a cluster */
    bool leaves_parts;             /* with `splits`: another launch adds them up (parts.h) */
    bool is_paired;                /* with two `row_blocks`: they issue one atom, and each loads half of B */
    bool is_swapped;               /* computes the transpose, so that few rows cost a narrow atom */
    bool leaves_room;              /* takes half the shared memory, so that the next kernel can start beside it */
    bool filter_stays;             /* with patches: a block loads its filter once */
    int group_width;               /* narrow groups are merged into block-diagonal atoms this wide */
    bool is_outer_product;         /* multiply-adds, from tiles whose lines run along m and n */
    bool reads_ahead;              /* has the registers for two slices: kernels/tile/slice.h */
    bool alternates;               /* the crew's halves take turns to multiply: kernels/alternate.c */
    tw_form form;                  /* of AMD's 32x32 atom */
    bool stores_directly;          /* from registers, with no shuffle through shared memory */
} tw_instance;

typedef struct tw_instance_table {
    const tw_instance *instances;
    int count;
    int load_waves; /* with none, the math waves load too: kernels/uniform.c */

    /* False if the target has no instruction for the contraction's types. */
    bool (*find_atom)(const tw_instance *instance, const tw_contraction *contraction, const tw_target *target,
                      tw_atom *atom);
} tw_instance_table;

extern const tw_instance_table tw_wgmma_instances, tw_tcgen05_instances, tw_wave_instances, tw_uniform_instances;
extern const tw_instance_table tw_cdna_instances, tw_cdna_uniform_instances, tw_rdna_instances;

#endif
