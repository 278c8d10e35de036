/* The flag --layout, of operators whose tensors are images: (N, C, *size). */
#ifndef TW_OPS_IMAGES_H
#define TW_OPS_IMAGES_H

#include "schema/statement.h"

enum { TW_CHANNELS_LAST, TW_CHANNELS_FIRST };
extern const char *const tw_image_layouts[];

/* For the hooks of those names. `layout` is the parameter, and `images` has a bit for each tensor that it governs. The
 * first of those decides the spelling. */
void tw_images_arrange(tw_statement *statement, int layout, uint32_t images);
void tw_images_spell(tw_statement *statement, int layout, uint32_t images, tw_tensor *usual);

#endif
