/* An SSD problem's tensors and settings, as every one of its kernels sees them. */
#include "ops/ssd/gpu.h"

static const struct {
    const char *name, *flag; /* the latter says whether it is present, where kernels ask */
} names[TW_SSD_CU_SEQLENS] = {
    [TW_SSD_X] = {"X", NULL},    [TW_SSD_DT] = {"DT", NULL},  [TW_SSD_A] = {"A", NULL},
    [TW_SSD_B] = {"B", NULL},    [TW_SSD_C] = {"C", NULL},    [TW_SSD_OUT] = {"OUT", NULL},
    [TW_SSD_D] = {"D", "HAS_D"}, [TW_SSD_Z] = {"Z", "HAS_Z"}, [TW_SSD_DT_BIAS] = {"DT_BIAS", NULL},
};

/* A linear gate lies where dx will. */
static tw_access access_of(const tw_task *task, tw_ssd_buffer buffer) {
    const tw_ssd *ssd = task->detail;
    return tw_buffer_access(task, buffer == TW_SSD_Z && ssd->gate_is_linear ? TW_SSD_DX : (int)buffer);
}

void tw_ssd_geometry(const tw_task *task, tw_ssd_buffer buffer, tw_geometry *geometry) {
    tw_access access = access_of(task, buffer);
    access.view = tw_reorder(access.view, (const int[]){0, 2, 1, 3});
    tw_geometry_of(task->arena, &access, 2, 1, geometry);
}

tw_box_shape tw_ssd_box(const tw_ssd_fit *fit, tw_ssd_buffer buffer, int columns) {
    return (tw_box_shape){
        .slab_bytes = tw_swizzle_for(columns * (int)tw_dtype_size(fit->ssd->dtype)),
        .lines = fit->chunk,
        .is_store = buffer == TW_SSD_OUT,
    };
}

tw_tile_entry *tw_ssd_add_tile(tw_builder *builder, const tw_ssd_fit *fit, tw_ssd_buffer buffer, tw_kernel_tile tile) {
    tw_geometry *geometry = TW_NEW(fit->task->arena, tw_geometry, 1);
    if (geometry) tw_ssd_geometry(fit->task, tw_ssd_has(fit->ssd, buffer) ? buffer : TW_SSD_X, geometry);
    const tw_tile_spec spec = {
        .geometry = geometry,
        .view = geometry ? tw_merge_modes(geometry) : NULL,
        .rows = fit->chunk,
        .columns = tile.columns,
        .box = tw_ssd_box(fit, buffer, tile.columns),
        .by_tma = tile.ring != NULL,
    };
    return tw_add_shaped_tile(builder, tile, &spec);
}

const char *tw_ssd_tma_refusal(const tw_ssd_fit *fit, int channels) {
    for (tw_ssd_buffer buffer = 0; buffer < TW_SSD_BUFFERS; buffer++) {
        if (!(TW_SSD_STREAMS >> buffer & 1) || !tw_ssd_has(fit->ssd, buffer)) continue;
        tw_geometry geometry;
        tw_box_shape box =
            tw_ssd_box(fit, buffer, buffer == TW_SSD_B || buffer == TW_SSD_C ? fit->state_size : channels);
        bool is_im2col;
        tw_ssd_geometry(fit->task, buffer, &geometry);
        const char *refusal = tw_map_refusal(&geometry, &box, &is_im2col);
        if (!refusal) continue;
        tw_text text = {.arena = fit->task->arena};
        tw_print(&text, "TMA cannot move %s: %s", fit->task->buffers[buffer].name, refusal);
        return tw_text_string(&text);
    }
    return NULL;
}

tw_product_entry *tw_ssd_add_product(tw_builder *builder, tw_kernel_product product, const tw_atom *atom, int row_teams,
                                     int column_teams) {
    tw_product_entry *it = tw_add_product(builder, product);
    it->atom = *atom;
    it->sums->atom = &it->atom, it->sums->row_teams = row_teams, it->sums->column_teams = column_teams;
    return it;
}

void tw_ssd_bind_inputs(tw_prelude *prelude, const tw_task *task) {
    const tw_ssd *ssd = task->detail;
    for (tw_ssd_buffer buffer = 0; buffer < TW_SSD_CU_SEQLENS; buffer++) {
        if (names[buffer].flag) tw_bind_constant(prelude, names[buffer].flag, tw_ssd_has(ssd, buffer));
        const tw_access access = access_of(task, buffer);
        tw_bind_view(prelude, names[buffer].name, &access);
    }
    tw_bind_sequences(prelude, task, TW_SSD_CU_SEQLENS, ssd->sequences, ssd->length);
    tw_bind_argument(prelude, "heads", TW_SLOT_I32, ssd->heads);
    tw_bind_argument(prelude, "head_dim", TW_SLOT_I32, ssd->head_dim);
    tw_bind_argument(prelude, "groups", TW_SLOT_I32, ssd->groups);
    tw_bind_argument(prelude, "group_heads", TW_SLOT_I32, ssd->heads / ssd->groups);
    tw_bind_constant(prelude, "GATE_IS_LINEAR", ssd->gate_is_linear);
    tw_bind_constant(prelude, "GATE_HAS_UNITS", ssd->gate_units.view != NULL);
    if (ssd->gate_units.view) tw_bind_view(prelude, "GATE_UNITS", &ssd->gate_units);
    tw_bind_constant(prelude, "DT_SOFTPLUS", ssd->dt_softplus);
    tw_bind_real(prelude, "dt_min", ssd->dt_min);
    tw_bind_real(prelude, "dt_max", ssd->dt_max);
}
