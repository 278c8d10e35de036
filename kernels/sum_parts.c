/* The last launch of a contraction whose blocks each summed some of the depth: adds their parts in a fixed order,
 * and applies the epilogue.
 *
 *     PARTS (part, element)     OUT (element)     BIAS (channel)     X, DY (element, pixel)
 *
 * A part has the elements of OUT, then those of BIAS. A block is rows of `lanes` threads: lanes take neighbouring
 * vectors of elements, and rows take the parts in turn. */
#include "tile/api.h"

enum { VECTOR = 4, TOGETHER = 8 }; /* elements of one read, and reads in flight */

#if HAS_TERMS
/* Tiles that reach past the image hold zeros of DY, which turn an infinity or NaN of X into a NaN that the true sum
 * does not have. So a sum that is NaN is added again, term by term. */
TW_DEVICE float exact_sum(const tw_args *args, tw_index element) {
    float sum = 0;
    TW_NO_UNROLL
    for (tw_index first = 0; first < args->pixels && sum == sum; first += TOGETHER) {
        TW_UNROLL
        for (int i = 0; i < TOGETHER; i++) {
            const tw_index at[] = {element, first + i};
            sum += tw_read(args, X, at) * tw_read(args, DY, at);
        }
    }
    return sum;
}
#endif

TW_DEVICE float through_epilogue(const tw_args *args, tw_index element, float sum) {
#define READ_OPERAND(t, view) tw_epilogue_needs(args, t) ? tw_read(args, view, &element) : 0,
    const float tensors[] = {TW_EACH_TENSOR(READ_OPERAND) 0};
    float sides[TW_SIDE_RESULTS + 1];
    const float result = tw_epilogue(args, sum, tensors, sides);
#define WRITE_SIDE(s, view) tw_write(args, view, &element, sides[s]);
    TW_EACH_SIDE_RESULT(WRITE_SIDE)
    return result;
}

TW_DEVICE void store_element(const tw_args *args, tw_index element, float sum) {
    if (element >= args->elements) {
#if HAS_BIAS
        const tw_index channel = element - args->elements;
        tw_write(args, BIAS, &channel, sum);
#endif
        return;
    }
#if HAS_TERMS
    if (sum != sum) sum = exact_sum(args, element);
#endif
    tw_write(args, OUT, &element, through_epilogue(args, element, sum));
}

#define IS_IN_VECTORS (!HAS_BIAS && !HAS_TERMS && OUT.vector >= VECTOR)

/* Where one thread has added all the parts. */
TW_DEVICE void store_vector(const tw_args *args, tw_index first, float *sums) {
    TW_UNROLL
    for (int i = 0; i < VECTOR; i++) sums[i] = through_epilogue(args, first + i, sums[i]);
    const tw_place to = tw_locate(args, OUT, &first);
    if (IS_IN_VECTORS) tw_write_global(to.at, tw_pack(OUT.dtype, sums, VECTOR), VECTOR * OUT.bytes, to.valid);
}

TW_KERNEL(sum_parts) {
    const int width = VECTOR * (int)args->lanes.value, row = (int)tw_divide32(tw_thread(), args->lanes);
    const tw_index first = (tw_index)tw_block() * width, element = first + VECTOR * tw_thread() - row * width;
    tw_await_predecessor();
    tw_admit_successor();

    float sums[VECTOR] = {0};
    TW_NO_UNROLL
    for (int part = row; part < args->parts; part += TOGETHER * args->rows) {
        tw_bytes data[TOGETHER];
        TW_UNROLL
        for (int i = 0; i < TOGETHER; i++) {
            const tw_index at[] = {part + i * args->rows, element};
            const tw_place from = tw_locate(args, PARTS, at);
            data[i] = tw_read_global(from.at, sizeof sums, from.valid);
        }
        TW_UNROLL
        for (int i = 0; i < TOGETHER * VECTOR; i++) sums[i % VECTOR] += tw_unpack(TW_F32, data[i / VECTOR], i % VECTOR);
    }
    if (args->rows == 1 && IS_IN_VECTORS) {
        store_vector(args, element, sums);
        return;
    }
    tw_write_shared(tw_own_shared() + tw_thread() * (int)sizeof sums, tw_pack(TW_F32, sums, VECTOR), sizeof sums);
    tw_block_sync();

    TW_NO_UNROLL
    for (int i = tw_thread(); i < width; i += TW_THREADS) {
        float sum = 0;
        for (int other = 0; other < args->rows; other++) sum += tw_read_real(tw_own_shared() + 4 * (other * width + i));
        store_element(args, first + i, sum);
    }
}
