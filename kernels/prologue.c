/* Stages an input through its prologue: TO = prologue(FROM). Each thread takes one piece, of 16 bytes.
 *
 * FROM, TO and the expression's tensors: (1, piece, element). */
#include "tile/api.h"

TW_KERNEL(prologue) {
    const tw_point piece = tw_point_at(0, (tw_index)tw_block() * TW_THREADS + tw_thread(), 0);
    tw_await_predecessor();
    const tw_bytes result = tw_read_prologue(args, FROM, piece);
    tw_admit_successor();

    /* Rows of TO are whole pieces apart, so the zeros that end a ragged one have room. */
    const tw_place to = tw_locate_point(args, TO, piece);
    tw_write_global(to.at, result, 16, to.valid);
}
