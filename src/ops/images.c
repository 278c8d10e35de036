#include "ops/images.h"

const char *const tw_image_layouts[] = {"nhwc|nwc|ndhwc|channels_last", "nchw|ncw|ncdhw|channels_first", NULL};

static tw_tensor channels_last(const tw_tensor *tensor) {
    return tensor->dtype ? tw_tensor_channels_last(tensor->dtype, tensor->rank, tensor->extents) : *tensor;
}

void tw_images_arrange(tw_statement *statement, int layout, uint32_t images) {
    for (int i = 0; i < statement->schema->tensor_count && statement->values[layout].integer == TW_CHANNELS_LAST; i++)
        if (images >> i & 1) *tw_tensor_in(statement, i) = channels_last(tw_tensor_in(statement, i));
}

void tw_images_spell(tw_statement *statement, int layout, uint32_t images, tw_tensor *usual) {
    const int first = __builtin_ctz(images);
    const tw_tensor last = channels_last(&usual[first]);
    const bool is_last = tw_is_stored_as(tw_tensor_in(statement, first), &last);
    if (!is_last) statement->values[layout] = tw_integer_value(TW_CHANNELS_FIRST);
    for (int i = 0; i < statement->schema->tensor_count && is_last; i++)
        if (images >> i & 1) usual[i] = channels_last(&usual[i]);
}
