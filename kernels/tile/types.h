/* The descriptors that stand in for template parameters. The prelude defines one constant of these types for each
 * thing that the host binds. Kernels pass them by value to inlined functions, and the compiler folds them away. */
#ifndef TW_TILE_TYPES_H
#define TW_TILE_TYPES_H

#include "arch/arch.h"
#include "tile/index.h"

/* As in tilewave.h. */
enum { TW_F16 = 1, TW_BF16, TW_F32, TW_F64, TW_F8E4M3, TW_F8E5M2, TW_F8E4M3_FNUZ, TW_I8, TW_I32, TW_I64 };

/* A position in a view of rank three. In an operand of a product, the column is the depth. */
typedef struct {
    tw_index batch, row, column;
} tw_point;

/* A position in a tile. */
typedef struct {
    int row, column;
} tw_cell;

typedef struct {
    char *at;
    bool valid;
    bool is_buffered; /* all of the view lies in the TW_BUFFER_BYTES from `buffer` on */
    const char *buffer;
} tw_place;

/* Where the copy engine finds a box. */
typedef struct {
    const tw_map *map; /* if the window trims lines, then a second, whose box ends with the last row */
    int at[5], tap[3];
    tw_index rows; /* of the view, if the window trims */
    bool streams;  /* nothing will read it again while the cache could hold it */
} tw_box;

typedef struct {
    int id;
    int dtype, bytes;
    int vector;        /* elements along the last axis that one access may take */
    int step;          /* along the last axis, in elements: 0 or 1, or -1 for anything else */
    bool ignores_rows; /* of rank three, and broadcast along its rows */
} tw_view;

/* A tile in shared memory: *lines* (rows, or columns if transposed) cut into *slabs* of `swizzle` bytes, the 16-byte
 * pieces of each xor-ed with address bits so that a column of them spreads over the banks. */
typedef struct {
    int rows, columns, bytes;
    int swizzle;
    bool is_transposed;
} tw_layout;

/* A product reads a tile's rows in blocks of 64, each 8 groups of 8 lines. In a plain tile they follow each other. In
 * patches of an image a block is 8x8 pixels, with a halo round it. */
typedef struct {
    int group_lines, block_lines; /* from one to the next */
    int box_lines;                /* of one patch; 0 for a plain tile */
} tw_patches;

typedef struct {
    tw_layout layout;
    tw_shared at;
    tw_patches patches;
    int first_line;
} tw_tile;

enum { TW_BY_LANES, TW_BY_BOX, TW_BY_IM2COL };

/* A tile-sized part of a view, and how it travels between global and shared memory. */
typedef struct {
    tw_view view;
    tw_layout layout;
    int mover;
    int vector;   /* by lanes: elements along a line that one access may take */
    int map_rank; /* by the engine */
    int sharers;  /* blocks of the cluster that each fetch some lines for all */
    int offset;   /* loads: in a stage. Stores: of the waves' buffers, in the block's shared memory */
    int buffers;  /* stores: for each wave. With none, lanes store what they hold */
    tw_patches patches;
    bool trims;      /* the engine leaves out rows past the view's last, where the tile then holds anything */
    int held;        /* stores: pieces that may wait in an outbox */
    bool holds_sums; /* they wait before their epilogue */
} tw_window;

typedef struct {
    int stages, stage_bytes;
    int offset, barriers; /* in the block's shared memory */
    int load_threads;     /* 1 if the copy engine does all the loading */
    int math_waves;       /* that read each stage */
    int crews;            /* sets of that many waves, which take turns */
    bool is_shared;       /* the cluster's blocks write each other's stages */
    int lead;             /* steps that one team may get ahead of the others; fewer than the stages */
    bool always_leads;    /* in every tile, not only the last */
    bool fences_reads;    /* threads read what TMA loads, so a release needs a proxy fence */
} tw_ring_shape;

/* How a lane fills one atom's operand, if that is in registers, from a tile. */
typedef struct {
    int elements;
    int vector, vector_step; /* that many elements, that far apart among the lane's, are neighbours in the tile */
    bool by_matrices;        /* each of its words is what tw_read_matrices gives */
} tw_atom_input;

/* A tile of sums, spread over teams of waves. Each team repeats one matrix atom over its part. */
typedef struct {
    int id;
    int m, n, k;    /* of the atom */
    int team_waves; /* that issue it together */
    int sums;       /* a thread's, in one atom */
    int run;        /* consecutive sums of a thread that are neighbours in a row */
    bool is_async;
    bool promotes;   /* the atom adds too coarsely (fp8), so each stage's sums are added in f32 */
    bool is_grouped; /* column atom j reads its own slice of A: columns from j * B's depth */
    int first_wave;
    int row_teams, column_teams;
    int row_atoms, column_atoms; /* of one team */
    tw_atom_input a, b;
    int unrolled_depth; /* the depth loop stays a loop beyond it; 0 for no limit */
} tw_product;

enum { TW_ATOM_A, TW_ATOM_B, TW_ATOM_D };

/* The constant half of a schedule. A cluster's blocks take neighbouring tiles. */
typedef struct {
    int rows, columns; /* of a tile */
    int row_blocks, column_blocks;
    bool splits;         /* the last tiles may be cut along the depth */
    bool streams;        /* and then unevenly, so that every cluster gets as many steps */
    bool joins;          /* or every tile is cut, between the blocks of a cluster that TW_CLUSTER does not count */
    bool batch_is_inner; /* neighbours in the batch run together, as the groups of a convolution should */
    bool keeps_columns;  /* all of a block's tiles have the same batch and columns */
} tw_tiling;

/* The half that depends on sizes. Tiles are counted in clusters. */
typedef struct {
    int items, whole_tiles, steps, streamed_steps;
    int row_tiles, column_tiles;
    tw_divisor32 cut; /* parts of a split tile, or streamed steps of a cluster */
    tw_divisor32 batches, batch_tiles, band_tiles, band_rows, last_band_rows;
} tw_schedule;

#endif
