/* TO = FROM, for two views of args->rows x COLUMNS. All the index arithmetic is in the views. */
#include "tile/api.h"

TW_KERNEL(copy) {
    for (tw_index i = tw_block() * TW_THREADS + tw_thread(); i < args->rows * COLUMNS; i += tw_blocks() * TW_THREADS) {
        const tw_index at[2] = {i / COLUMNS, i % COLUMNS};
        tw_write(args, TO, at, tw_read(args, FROM, at));
    }
}
