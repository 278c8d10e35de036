/* An SSD problem's tensors and settings, as every one of its kernels sees them. */
#include "ops/ssd/gpu.h"

#include <string.h>

static const struct {
    const char *name, *flag; /* the latter says whether it is present, where kernels ask */
    bool is_stream;
} names[TW_SSD_BUFFERS] = {
    [TW_SSD_X] = {"X", NULL, true},
    [TW_SSD_DT] = {"DT", NULL, false},
    [TW_SSD_A] = {"A", NULL, false},
    [TW_SSD_B] = {"B", NULL, true},
    [TW_SSD_C] = {"C", NULL, true},
    [TW_SSD_OUT] = {"OUT", NULL, true},
    [TW_SSD_D] = {"D", "HAS_D", false},
    [TW_SSD_Z] = {"Z", "HAS_Z", true},
    [TW_SSD_DT_BIAS] = {"DT_BIAS", NULL, false},
    [TW_SSD_CU_SEQLENS] = {"CU_SEQLENS", "HAS_CU_SEQLENS", false},
    [TW_SSD_INITIAL_STATES] = {"INITIAL_STATES", "HAS_INITIAL_STATES", false},
    [TW_SSD_FINAL_STATES] = {"FINAL_STATES", "HAS_FINAL_STATES", false},
    [TW_SSD_READ_SLOTS] = {"READ_SLOTS", "HAS_READ_SLOTS", false},
    [TW_SSD_WRITE_SLOTS] = {"WRITE_SLOTS", "HAS_WRITE_SLOTS", false},
};

tw_access tw_ssd_access(const tw_task *task, tw_ssd_buffer buffer) {
    const tw_buffer *source = &task->buffers[buffer];
    if (!tw_ssd_has(task->detail, buffer)) {
        tw_term zero = tw_term_constant(task->arena, 0);
        return (tw_access){tw_strided(task->arena, 1, &zero, &zero), TW_F32, {buffer, 0}, sizeof(float)};
    }
    /* head_dim and the state size shape the kernels anyway. As constants, they spare a thread a test for each column.
     */
    tw_term extents[TW_MAX_RANK];
    memcpy((void *)extents, (const void *)source->variables, sizeof extents);
    if (source->tensor.rank == 4) extents[3] = tw_term_constant(task->arena, source->tensor.extents[3]);
    const tw_view *view = tw_tensor_view(task->arena, &source->tensor, extents);
    return (tw_access){view, source->tensor.dtype, {buffer, 0}, source->tensor.alignment};
}

void tw_ssd_geometry(const tw_task *task, tw_ssd_buffer buffer, tw_geometry *geometry) {
    tw_access access = tw_ssd_access(task, buffer);
    access.view = tw_reorder(access.view, (const int[]){0, 2, 1, 3});
    tw_geometry_of(task->arena, &access, 2, 1, geometry);
}

static void bind_argument(tw_prelude *prelude, const char *name, tw_slot_kind kind, int64_t value) {
    tw_bind_slot(prelude, name, kind, tw_term_argument(prelude->arena, value));
}

static int64_t pool_size(const tw_ssd *ssd, tw_ssd_buffer states) {
    return tw_ssd_has(ssd, states) ? tw_ssd_tensor(ssd, states)->extents[0] : 0;
}

void tw_ssd_bind_inputs(tw_prelude *prelude, const tw_task *task, bool streams) {
    const tw_ssd *ssd = task->detail;
    for (tw_ssd_buffer buffer = 0; buffer < TW_SSD_BUFFERS; buffer++) {
        if (names[buffer].flag) tw_bind_constant(prelude, names[buffer].flag, tw_ssd_has(ssd, buffer));
        if (names[buffer].is_stream && !streams) continue;
        tw_access access = tw_ssd_access(task, buffer);
        tw_bind_view(prelude, names[buffer].name, &access);
    }
    tw_bind_slot(prelude, "length", TW_SLOT_I64, ssd->length);
    bind_argument(prelude, "initial_pool", TW_SLOT_I64, pool_size(ssd, TW_SSD_INITIAL_STATES));
    bind_argument(prelude, "final_pool", TW_SLOT_I64, pool_size(ssd, TW_SSD_FINAL_STATES));
    tw_bind_slot(prelude, "sequences", TW_SLOT_I32, ssd->sequences);
    bind_argument(prelude, "heads", TW_SLOT_I32, ssd->heads);
    bind_argument(prelude, "head_dim", TW_SLOT_I32, ssd->head_dim);
    bind_argument(prelude, "groups", TW_SLOT_I32, ssd->groups);
    bind_argument(prelude, "group_heads", TW_SLOT_I32, ssd->heads / ssd->groups);
    bind_argument(prelude, "dt_softplus", TW_SLOT_I32, ssd->dt_softplus);
    tw_bind_real(prelude, "dt_min", ssd->dt_min);
    tw_bind_real(prelude, "dt_max", ssd->dt_max);
}
