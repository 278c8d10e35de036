/* A tile's shape in shared memory, and how it travels from or to its view. */
#ifndef TW_BUILDER_TILE_H
#define TW_BUILDER_TILE_H

#include "jit/prelude.h"

enum { TW_TILE_ALIGNMENT = 1024 }; /* eight lines of the widest swizzle */

/* The host's half of tw_tile, of kernels/tile/types.h, which explains the fields of the same names. */
typedef struct tw_tile_spec {
    const tw_geometry *geometry; /* NULL for a scratch tile */
    const tw_view *view;         /* (batch, row, column), derived from the geometry's */
    tw_dtype dtype;              /* in shared memory; default the view's */
    int rows, columns;           /* for a store, of one subtile */
    tw_box_shape box;            /* also gives the tile's orientation and swizzle. `lines` may be left zero */
    bool by_tma;                 /* the box must not be refused */
    bool turns, trims;
    int sharers; /* default 1 */
    int offset, ring, crew, buffers, deferred;
    int strip_rows;
    bool defers_sums, has_expression, adds, is_clipped, is_halved;
    bool evicts_first; /* an argument, so it may depend on sizes */
    struct {
        int group_lines, block_lines, box_lines;
    } patches;
} tw_tile_spec;

/* The mode to lay along the lines of a tile: the contiguous one if either is, and else the columns. */
tw_mode tw_line_mode(const tw_geometry *geometry);

/* The widest swizzle that divides a line. */
int tw_swizzle_for(int line_bytes);

tw_dtype tw_tile_dtype(const tw_tile_spec *tile);
int tw_tile_line_bytes(const tw_tile_spec *tile);

/* What tw_layout_bytes gives in the kernel; and the same, rounded up so that another tile may follow. */
int tw_layout_bytes(const tw_tile_spec *tile);
int tw_tile_bytes(const tw_tile_spec *tile);

/* Lays a tile's lines across its tensor's, if lanes can transpose it as they load: kernels/tile/turn.h. */
void tw_turn_tile(tw_tile_spec *tile);

/* Of one box: what tw_share_of gives in the kernel. */
int tw_box_lines(const tw_tile_spec *tile);

/* Shapes a tile for storing sums, of which a team has `column_atoms` side by side. `patch` is as in tw_box_shape.
 * Returns why it cannot, or NULL. */
const char *tw_shape_subtile(const tw_target *target, const tw_geometry *out, bool is_transposed, const tw_atom *atom,
                             int column_atoms, const int *patch, tw_tile_spec *tile);

/* Prints its tw_layout, after `opening`, which ends in a brace. */
void tw_print_layout(tw_text *text, const char *opening, const tw_tile_spec *tile);

void tw_bind_tile(tw_prelude *prelude, const char *name, const tw_tile_spec *tile);

#endif
