/* A linear layer on a GPU: the instances of kernels/linear.c, and one of them fitted to a problem. */
#ifndef TW_OPS_LINEAR_GPU_H
#define TW_OPS_LINEAR_GPU_H

#include "builder/builder.h"
#include "ops/linear/linear.h"

/* Kinds of weights, and of matrix units. */
enum { TW_PLAIN = 1, TW_SCALED = 2, TW_PACKED = 4 };
enum { TW_FOR_WGMMA = 1, TW_FOR_MMA = 2, TW_FOR_AMD = 4 };

typedef enum tw_split { TW_WHOLE, TW_STREAM, TW_JOIN } tw_split;

typedef struct tw_linear_instance {
    const char *name;
    unsigned units, weights;
    int tokens, width; /* of a piece */
    int pieces;        /* without a gate; with one, there are two */
    int depth_bytes;   /* of a token in a stage */
    int waves;         /* that multiply */
    bool is_swapped;
    int token_blocks, channel_blocks; /* of a cluster; default 1 */
    tw_split split;
    int blocks_per_sm; /* default 1 */
    bool takes_turns;  /* its teams start their multiplies one after another */
} tw_linear_instance;

extern const tw_linear_instance tw_linear_instances[];
extern const int tw_linear_instance_count;

/* The operands as the kernel sees them, which every instance shares. */
typedef struct tw_linear_views {
    const tw_linear *linear;
    unsigned weights;
    tw_geometry x, w[2], out[2]; /* the last as it is, and swapped */
} tw_linear_views;

typedef struct tw_linear_fit {
    const tw_linear_views *views;
    const tw_linear_instance *instance;
    tw_atom atom; /* on AMD the builder chooses it */
    int pieces, depth;
    int row_teams, column_teams;
    bool channels_share_scale;
    tw_tile_spec out;
    int stages, stage_bytes;
    int weight_bytes; /* of one piece in a stage */
    int load_waves, load_registers, math_registers;
    tw_schedule_spec schedule;
    int64_t steps;
} tw_linear_fit;

/* `staged` is where the columns of a lie once they are in order, if they need that. */
void tw_linear_view(const tw_linear *linear, tw_address staged, tw_linear_views *views);
int64_t tw_linear_staged_bytes(const tw_linear *linear);

/* Returns why the instance cannot serve, or NULL. */
const char *tw_linear_fit_instance(const tw_linear_views *views, const tw_linear_instance *instance,
                                   const tw_target *target, tw_linear_fit *it);

/* Returns the estimate, and sets `schedule.parts` to the best for these sizes. */
double tw_linear_seconds(tw_linear_fit *it, const tw_target *target, const int64_t *variables);

/* For stream-K's partial sums, and their counters. */
int64_t tw_linear_partials_bytes(const tw_linear_fit *it);
int64_t tw_linear_counters_bytes(const tw_linear_fit *it);

enum { TW_LINE_WORDS = 32, TW_SHORTEST_TABLE = 4 };

#endif
