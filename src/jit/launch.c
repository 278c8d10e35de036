#include "jit/launch.h"

#include "jit/field.h"

#include <string.h>

static char *resolve(tw_address address, const tw_call *call) {
    char *base = address.buffer == TW_WORKSPACE ? call->workspace : call->buffers[address.buffer];
    return base ? base + address.bytes : NULL;
}

static tw_status pack_map(const tw_map_plan *plan, bool is_edge, const tw_call *call, tw_map_encoder encode,
                          const void *device, char *map) {
    tw_map_layout layout = plan->layout;
    if (is_edge) layout.box[1] = (int)(tw_term_evaluate(plan->rows, call->variables) % layout.box[1]);
    if (is_edge && layout.box[1] == 0) { /* no box is cut, but the kernel prefetches the map */
        memcpy(map, map - TW_MAP_BYTES, TW_MAP_BYTES);
        return TW_OK;
    }
    layout.base = resolve(plan->address, call) + tw_term_evaluate(plan->origin, call->variables) * layout.element_bytes;
    for (int i = 0; i < layout.rank; i++) {
        layout.extents[i] = tw_term_evaluate(plan->extents[i], call->variables);
        layout.stride_bytes[i] = tw_term_evaluate(plan->strides[i], call->variables) * layout.element_bytes;
        if (layout.extents[i] == 0 && plan->is_unused_if_empty) { /* no map describes that */
            memset(map, 0, TW_MAP_BYTES);
            return TW_OK;
        }
    }
    for (int i = 0; i < TW_COUNT(plan->upper_corner); i++)
        if (plan->upper_corner[i])
            layout.upper_corner[i] = (int)tw_term_evaluate(plan->upper_corner[i], call->variables);
    return encode(device, &layout, map);
}

tw_status tw_launch_pack(const tw_launch *launch, const tw_call *call, tw_map_encoder encode, const void *device,
                         void *arguments) {
    for (int i = 0; i < launch->field_count; i++) {
        const tw_field *field = &launch->fields[i];
        char *to = (char *)arguments + field->offset;
        if (field->kind == TW_FIELD_SLOT) {
            tw_slot_fill(&field->slot, call->variables, call->buffers, to);
        } else if (field->kind == TW_FIELD_POINTER) {
            char *pointer = resolve(field->address, call);
            memcpy(to, &pointer, sizeof pointer);
        } else if (field->kind == TW_FIELD_MAP || field->kind == TW_FIELD_EDGE_MAP) {
            TW_TRY(pack_map(field->map, field->kind == TW_FIELD_EDGE_MAP, call, encode, device, to));
        } else {
            double wide = field->real.scalar < 0 ? field->real.value : call->scalars[field->real.scalar];
            float narrow = (float)wide;
            if (field->kind == TW_FIELD_F64) memcpy(to, &wide, sizeof wide);
            if (field->kind == TW_FIELD_F32) memcpy(to, &narrow, sizeof narrow);
        }
    }
    return TW_OK;
}
