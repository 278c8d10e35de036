/* A validated SSD problem, and what its back ends share. include/tilewave/ssd.h defines the operator. */
#ifndef TW_OPS_SSD_H
#define TW_OPS_SSD_H

#include "ops/sequences.h"

#include <tilewave/ssd.h>

/* The task's buffers. */
typedef enum tw_ssd_buffer {
    TW_SSD_X,
    TW_SSD_DT,
    TW_SSD_A,
    TW_SSD_B,
    TW_SSD_C,
    TW_SSD_OUT,
    TW_SSD_D, /* always (heads, head_dim): a value per head is broadcast */
    TW_SSD_Z,
    TW_SSD_DT_BIAS,
    TW_SSD_CU_SEQLENS,
    TW_SSD_INITIAL_STATES,
    TW_SSD_FINAL_STATES,
    TW_SSD_READ_SLOTS,
    TW_SSD_WRITE_SLOTS,
    TW_SSD_BUFFERS,

    /* The backward pass has these too. Two of its tensors lie in the places of the forward results. */
    TW_SSD_DOUT = TW_SSD_BUFFERS,
    TW_SSD_DX,
    TW_SSD_DDT,
    TW_SSD_DA,
    TW_SSD_DB,
    TW_SSD_DC,
    TW_SSD_DD,
    TW_SSD_DDT_BIAS,
    TW_SSD_D_INITIAL_STATES,
    TW_SSD_BACKWARD_BUFFERS,
    TW_SSD_DZ = TW_SSD_OUT,
    TW_SSD_D_FINAL_STATES = TW_SSD_FINAL_STATES,
} tw_ssd_buffer;

typedef struct tw_ssd {
    const tw_buffer *buffers;
    tw_dtype dtype; /* of x, b, c, z and out */
    int64_t heads, head_dim, groups, state;
    tw_term sequences, length;
    bool is_packed;
    bool is_step; /* every sequence has one token, at every size */
    bool dt_softplus;
    double dt_min, dt_max;

    /* For the backward pass, which makes dz so: z is the gate itself. In f16 it has a unit for each sequence and head.
     */
    bool gate_is_linear;
    tw_access gate_units;
} tw_ssd;

static inline const tw_tensor *tw_ssd_tensor(const tw_ssd *ssd, tw_ssd_buffer buffer) {
    return &ssd->buffers[buffer].tensor;
}
static inline bool tw_ssd_has(const tw_ssd *ssd, tw_ssd_buffer buffer) {
    return tw_ssd_tensor(ssd, buffer)->dtype != TW_DTYPE_NONE;
}

extern const tw_schema tw_ssd_schema, tw_ssd_backward_schema;

/* reference.c: samples of TW_SSD_OUT or TW_SSD_FINAL_STATES. */
tw_status tw_ssd_sample(const tw_task *task, const tw_call *call, int result, tw_sample *samples, size_t count);

/* The operator's hooks, in gpu.c and cpu.c. */
int tw_ssd_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices);
tw_status tw_ssd_lower(const tw_task *task, const tw_choice *choice, tw_program *program);
tw_status tw_ssd_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job);

/* The same for the gradients, in backward_reference.c, backward_gpu.c and backward_cpu.c. */
tw_status tw_ssd_backward_sample(const tw_task *task, const tw_call *call, int result, tw_sample *samples,
                                 size_t count);
int tw_ssd_backward_assess(const tw_task *task, const tw_target *target, const int64_t *variables, tw_choice *choices);
tw_status tw_ssd_backward_lower(const tw_task *task, const tw_choice *choice, tw_program *program);
tw_status tw_ssd_backward_prepare_cpu(const tw_task *task, int max_threads, tw_cpu_job *job);

#endif
