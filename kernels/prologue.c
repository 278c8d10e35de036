/* Stages an input through its prologue: TO = prologue(FROM). Each thread takes one piece, of 16 bytes of TO.
 *
 * FROM, TO and the expression's tensors: (piece, element of VECTOR). */
#include "tile/convert.h"
#include "tile/window.h"

TW_DEVICE void read_piece(const tw_args *args, tw_view view, bool is_needed, tw_index piece, tw_real *values) {
    const int vector = tw_least(view.vector, VECTOR);
    TW_UNROLL
    for (int first = 0; first < VECTOR; first += vector) {
        const tw_index at[2] = {piece, first};
        const tw_place from = tw_locate(args, view, at);
        const tw_bytes data = tw_read_global(from.at, vector * view.bytes, is_needed && from.valid);
        TW_UNROLL
        for (int i = 0; i < vector; i++) values[first + i] = tw_unpack(view.dtype, data, i);
    }
}

TW_KERNEL(prologue) {
    const tw_index piece = (tw_index)tw_block() * TW_THREADS + tw_thread();
    tw_real inputs[VECTOR], operands[TW_EPILOGUE_TENSORS + 1][VECTOR];
    tw_await_predecessor();
    read_piece(args, FROM, true, piece, inputs);
#define READ_OPERAND(t, view) read_piece(args, view, tw_epilogue_needs(args, t), piece, operands[t]);
    TW_EACH_TENSOR(READ_OPERAND)
    tw_admit_successor();

    tw_result results[VECTOR];
    TW_UNROLL
    for (int i = 0; i < VECTOR; i++) {
#define OPERAND_VALUE(t, view) operands[t][i],
        const tw_real tensors[] = {TW_EACH_TENSOR(OPERAND_VALUE) 0};
        results[i] = tw_epilogue(args, inputs[i], tensors);
    }

    TW_UNROLL
    for (int first = 0; first < VECTOR; first += TO.vector) {
        const tw_index at[2] = {piece, first};
        const tw_place to = tw_locate(args, TO, at);
        tw_write_global(to.at, tw_pack(TO.dtype, results + first, TO.vector), TO.vector * TO.bytes, to.valid);
    }
}
