/* The descriptors that stand in for template parameters. The prelude defines one constant of these types for each
 * name that the host declares. Kernels pass them by value to inlined functions, and the compiler folds them away. */
#ifndef TW_TILE_TYPES_H
#define TW_TILE_TYPES_H

#include "arch/arch.h"
#include "tile/index.h"

/* What the builder defines for a kernel that has crews or tiles. */
#ifndef TW_HAS_TILES
#define TW_HAS_TILES 0
#define TW_HAS_BARRIERS 0
#define TW_IN_LOCKSTEP 0
#define TW_EACH_CREW(X)
#define TW_EACH_RING(X)
#define TW_EACH_TILE(X)
#define TW_EACH_REGISTER_COUNT(X)
#endif
#ifndef TW_MOST_REGISTERS
#define TW_MOST_REGISTERS 256 /* of a thread in any crew */
#endif

/* As in tilewave.h. */
enum { TW_F16 = 1, TW_BF16, TW_F32, TW_F64, TW_F8E4M3, TW_F8E5M2, TW_F8E4M3_FNUZ, TW_I8, TW_I32, TW_I64 };

/* f32 in a tile that wgmma reads. The instruction would truncate, so whoever writes the tile rounds. */
enum { TW_TF32 = 32 };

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

/* Where TMA finds a box. */
typedef struct {
    const tw_map *map; /* if the tile trims lines, then a second, whose box ends with the last row */
    int at[5], tap[3];
    tw_index rows;     /* of the view, if the tile trims */
    bool evicts_first; /* nothing will read it again while the cache could hold it */
} tw_box;

typedef struct {
    int id;
    int dtype, bytes;
    int vector;        /* elements along the last axis that one access may take */
    int step;          /* along the last axis, in elements: 0 or 1, or -1 for anything else */
    bool ignores_rows; /* of rank three, and broadcast along its rows */
} tw_view;

/* ---- Tiles ---- */

/* A tile in shared memory: *lines* (rows, or columns if transposed) cut into *slabs* of `swizzle` bytes, the 16-byte
 * chunks of each xor-ed with address bits so that a column of them spreads over the banks. */
typedef struct {
    int rows, columns;
    int dtype, bytes;
    int swizzle;
    bool is_transposed;
} tw_layout;

/* wgmma reads a tile's rows in blocks of 64, each 8 groups of 8 lines. In patches of an image a block is 8x8 pixels,
 * with a halo round it. All zero for a plain tile. */
typedef struct {
    int group_lines, block_lines; /* from one to the next */
    int box_lines;                /* of one patch */
} tw_patches;

/* A tile at an address. */
typedef struct {
    tw_layout layout;
    tw_shared at;
    tw_patches patches;
    int first_line;
} tw_operand;

enum { TW_BY_LANES, TW_BY_BOX, TW_BY_IM2COL };

/* A declared tile: its place in shared memory, and how it travels from or to its view, if it has one. */
typedef struct {
    tw_view view;
    tw_layout layout; /* of one that stores sums, that of a subtile */
    int offset;       /* in a stage of its ring; without a ring, in the block's shared memory */
    int ring;         /* its id, or 0 */
    int mover;
    int vector;     /* by lanes: elements along a line that one access may take */
    int map_rank;   /* by TMA */
    int strip_rows; /* by TMA: of each box, if tw_load_strip loads it; or 0 */
    int sharers;    /* blocks of the cluster that each load a part, and multicast it */
    tw_patches patches;
    bool turns;          /* by lanes: the tensor is contiguous across its lines, and `vector` counts that way */
    bool is_separable;   /* it is read from a buffer, and an address is a row's part plus a column's */
    bool steps_are_runs; /* and each of its rows is contiguous there, and valid or not as a whole */
    bool trims;          /* TMA leaves out rows past the view's last, where the tile then holds anything */
    bool has_expression; /* the prelude's prologue, or its epilogue */
    bool stores;
    int crew;         /* stores: the id of the one whose sums it takes */
    int buffers;      /* stores: subtiles for each wave. With none, lanes store what they hold */
    int deferred;     /* stores: subtiles that may wait in an outbox */
    bool defers_sums; /* they wait before their epilogue */
    bool adds;        /* stores add to what is there */
    bool is_clipped;  /* it may end at `end_row`. Lanes store through `addresses` what TMA would take past that */
    tw_view addresses;
    bool has_end;
    bool ends_columns; /* stores by lanes: `end_row` is a column */
    tw_index end_row;
    bool is_halved; /* each block of a pair has half the rows */
} tw_tile;

/* ---- Crews and rings ---- */

/* Waves that run the same code. Its copies follow each other. */
typedef struct {
    int id;
    int first_wave, waves, copies;
    int spare_waves; /* after the last copy: they only give up their registers */
    int registers;   /* of a thread, if they move */
    bool gains_registers;
    bool alternates;                 /* each stage of a ring, and each tile of the schedule, is for one copy */
    int barrier;                     /* of the first copy: a named barrier, or the offset of a counter */
    int turns;                       /* the offset of a barrier for each copy, if they take turns */
    bool issues;                     /* it is one wave, which multiplies into other crews' tensor memory */
    int issuer_waves;                /* after its own: the pipeline's issuer, which runs its code too */
    int teams, ledger, ledger_bytes; /* of a copy that multiplies into tensor memory for itself: tensor_memory.h */
} tw_crew;

enum { TW_MOST_LEGS = 4 };

/* Stages that go round. Each *leg* of the way is one or more crews'; the first fills the stage. */
typedef struct {
    int id; /* from 1 */
    int stages, stage_bytes;
    int offset, barriers; /* in the block's shared memory; the barriers are [leg][stage] */
    int legs;
    unsigned crews[TW_MOST_LEGS]; /* a bit for each */
    int waves[TW_MOST_LEGS];      /* that pass a stage on */
    int loader, load_waves;       /* the crew that loads the tiles, and its waves that take part */
    int load_turns;               /* or so many of them take a stage each, in turn */
    bool gathers;                 /* the loader's lanes move some tile */
    bool is_multicast;            /* the cluster's blocks write each other's stages */
    bool is_touched;              /* threads read or write stages that TMA or wgmma does too */
    unsigned paired_legs;         /* a bit for each that both blocks of a pair leave at the leader's barrier */
} tw_ring;

/* ---- Sums and products ---- */

/* A tile of sums, spread over a grid of teams. Each team repeats one matrix atom over its part. */
typedef struct {
    tw_crew crew;
    int atom;
    int m, n;       /* of the atom */
    int team_waves; /* that issue it together */
    int values;     /* a thread's, in one atom */
    int rows;       /* that they lie in */
    int run;        /* consecutive values that are neighbours in a row */
    bool is_async;
    int row_teams, column_teams;
    int row_atoms, column_atoms; /* of one team */
    bool joins_rows, joins_columns;
    int exchange, exchange_bytes; /* where a copy of the crew joins its waves' lines */
    int id;                       /* from 1, if they lie in tensor memory */
    int column;                   /* their first there */
} tw_sums;

/* One side of a product, and how a lane fills one atom's operand from a tile if the atom reads registers. */
typedef struct {
    int bytes;
    bool is_transposed;
    int elements;
    int vector, vector_step; /* that many elements, that far apart among the lane's, are neighbours in the tile */
    bool by_matrices;        /* each of its words is what tw_read_matrices gives */
    bool rounds_to_tf32;
} tw_atom_input;

typedef struct {
    tw_sums sums;
    int atom;
    int k, depth; /* of the atom, and of one multiply */
    tw_atom_input a, b;
    int promoted_depth; /* the atom adds too coarsely (fp8), so sums of that many terms are added in f32; or 0 */
    int unrolled_depth; /* the depth loop stays a loop beyond it; 0 for no limit */
    bool reads_ahead;   /* in the pipeline, a slice before it multiplies */
    bool is_grouped;    /* column atom j reads its own slice of A: columns from j * B's depth */
    bool holds_a;       /* in registers */
    tw_layout a_layout; /* of an A that a kernel would hold, and this target cannot */
    int a_offset;       /* of its tile, if it is made from sums */
    int kind, instruction, a_column; /* in tensor memory: as in tw_tensor_atom, and the first column of a held A */
} tw_product;

/* What tw_atom_cell gives: where an element of A, B or D lies; in which of the thread's rows and columns a value of D
 * lies; and where the thread's n-th row, and n-th column, lie. */
enum { TW_ATOM_A, TW_ATOM_B, TW_ATOM_D, TW_ATOM_LINE_OF, TW_ATOM_LINES };

/* ---- Schedules ---- */

enum { TW_WHOLE_TILES, TW_SPLIT_K, TW_STREAM_K, TW_CLUSTER_SPLIT_K, TW_LEAVE_PARTS };

/* The constant half. A cluster's blocks take neighbouring tiles. */
typedef struct {
    int rows, columns; /* of a tile */
    int row_blocks, column_blocks;
    int split;
    bool batch_is_inner;   /* neighbours in the batch run together, as the groups of a convolution should */
    bool keeps_columns;    /* all of a block's tiles have the same batch and columns */
    int stagger;           /* steps that one team may get ahead of the others; fewer than the stages */
    bool always_staggers;  /* in every tile, not only the last */
    bool teams_take_turns; /* two, to start their multiplies */
    int barriers;          /* of cluster split-K */
    int grain;             /* of the rows of segments' tiles, if they are to be even */
    int chiplets;          /* that the blocks are dealt to in turn; 0 for a single one */
} tw_tiling;

/* The half that depends on sizes. Tiles are counted in clusters. */
typedef struct {
    int items, whole_tiles, steps, streamed_steps;
    int row_tiles, column_tiles;
    tw_divisor32 cut; /* parts of a split tile, or streamed steps of a cluster */
    tw_divisor32 batches, batch_tiles, band_tiles, band_rows, last_band_rows;
} tw_schedule;

#endif
