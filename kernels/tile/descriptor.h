/* How wgmma and tcgen05 are told where an operand lies in shared memory. */
#ifndef TW_TILE_DESCRIPTOR_H
#define TW_TILE_DESCRIPTOR_H

#include "tile/layout.h"

/* The descriptor, as two words, of the atom-sized part of `tile` whose corner is (row, depth). */
TW_DEVICE void tw_describe(tw_operand tile, tw_u32 row, tw_u32 depth, tw_u32 *words) {
    const tw_layout layout = tile.layout;
    const bool has_patches = tile.patches.box_lines;
    const tw_u32 mode = layout.swizzle == 128 ? 1 : layout.swizzle == 64 ? 2 : layout.swizzle == 32 ? 3 : 0;
    const tw_u32 line = tile.first_line + (has_patches ? row / 64 * tile.patches.block_lines : row);
    const tw_u32 offset = layout.is_transposed ? tw_unswizzled(layout, depth, row * layout.bytes)
                                               : tw_unswizzled(layout, line, depth * layout.bytes);
    /* An atom's depth lies in one swizzled slab. wgmma is known to ignore the field then; tcgen05 gets what CuTe gives.
     */
    const tw_u32 between_slabs = TW_HAS_TCGEN05 && mode && !layout.is_transposed ? TW_CHUNK : tw_slab_bytes(layout);
    const tw_u32 between_groups = (has_patches ? tile.patches.group_lines : 8) * layout.swizzle;
    words[0] = ((tile.at & 0x3ffff) >> 4) + (offset >> 4) + (between_slabs >> 4 << 16);
    words[1] = between_groups >> 4 | TW_HAS_TCGEN05 << 14 | mode << 30;
}

#endif
