/* A transformer block and a residual block of convolutions, each planned once for every size up to a limit. */
#ifndef MODEL_H
#define MODEL_H

#include <tilewave/device.h>

enum { HEADS = 2, HEAD_WIDTH = 64, WIDTH = HEADS * HEAD_WIDTH, HIDDEN = 2 * WIDTH, CHANNELS = 32 };

typedef struct shape {
    int64_t tokens, height, width;
} shape;

/* Of f16, with the strides of the largest shape. A smaller request uses its first corner. */
typedef struct buffer {
    tw_tensor tensor;
    void *data;
} buffer;

typedef enum layer_kind { NORM, SOFTMAX, LINEAR, SCORES, MIX, CONV } layer_kind;

typedef struct layer {
    layer_kind kind;
    tw_plan *plan;
    void *x, *w, *out;
    tw_operand_value operands[2];
} layer;

typedef struct model {
    tw_device *device;
    tw_plan_options options;
    shape least, largest;
    buffer tokens, image; /* (tokens, WIDTH) and (1, CHANNELS, height, width), which a run updates in place */
    layer layers[16];
    void *allocations[32], *workspace;
    int layer_count, allocation_count;
    size_t workspace_size;
} model;

/* Stops the program on an error. */
void must(tw_status status);

/* From -1 to 1, and the same for the same seed. */
double noise(uint64_t seed);

/* Given the first four fields, makes the weights and the plans. An `offline` device only compiles. */
void model_open(model *it);
void model_close(model *it);

/* Only launches, so a graph can capture it. */
void model_run(const model *it, shape now, void *stream);

#endif
