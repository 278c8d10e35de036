/* The two ends of a step: inputs come in through the prologue, and results leave through the epilogue and the scales.
 */
#ifndef NORMALIZE_ENDS_H
#define NORMALIZE_ENDS_H

#include "normalize/step.h"

/* HOLD: where inputs wait for their line's total. In registers, a block has one step, and with LOADS_EARLY the weights
 * wait there too, which saves a trip to memory but leaves room for fewer threads. */
enum { IN_REGISTERS, IN_SHARED, NOWHERE };

/* ---- In ---- */

TW_DEVICE void apply_prologue(const tw_args *args, spot at, tw_real *x) {
#ifdef TW_PROLOGUE_TENSORS
    loaded operands[TW_PROLOGUE_TENSORS + 1];
#define LOAD_FOR_PROLOGUE(t, view) load(args, view, at, &operands[t]);
#define PROLOGUE_VALUE(t, view) value_of(view, &operands[t], v, 0),
    TW_EACH_PROLOGUE_TENSOR(LOAD_FOR_PROLOGUE)
    EACH(v, VALUES) {
        const tw_real tensors[] = {TW_EACH_PROLOGUE_TENSOR(PROLOGUE_VALUE) 0};
        x[v] = tw_prologue(args, x[v], tensors);
    }
#endif
}

/* What is kept is normalized as it was stored, so that a backward pass sees the same. */
TW_DEVICE void keep(const tw_args *args, spot at, tw_real *x) {
    store(args, KEPT, at, x);
    EACH(access, VALUES / width_of(KEPT)) {
        tw_real *values = x + access * width_of(KEPT);
        const tw_bytes stored = tw_pack(KEPT.dtype, values, width_of(KEPT));
        EACH(i, width_of(KEPT)) values[i] = tw_unpack(KEPT.dtype, stored, i);
    }
}

TW_DEVICE void find_valid(const tw_args *args, spot at, step *s) {
    EACH(n, UNROLL) s->valid[n] = place_of(args, X, at, n * VECTOR).valid;
}

/* A prologue's operand may have been overwritten by what was kept, so a second reading takes that. */
TW_DEVICE void read_step(const tw_args *args, spot at, bool is_second, step *s) {
    const bool was_kept = is_second && has(KEPT);
    const bool is_last = YIELDS_CACHE && APPLIES && (HOLD != NOWHERE || is_second || !FOLDS);
    loaded x, dy;
    load_as(args, was_kept ? KEPT : X, at, is_last, &x);
    load_as(args, DY, at, is_last, &dy);
    EACH(v, VALUES) s->x[v] = value_of(was_kept ? KEPT : X, &x, v, 0), s->dy[v] = value_of(DY, &dy, v, 0);
    if (!was_kept) apply_prologue(args, at, s->x);
    if (!was_kept && has(KEPT)) keep(args, at, s->x);
    find_valid(args, at, s);
}

TW_DEVICE void prefetch_step(const tw_args *args, spot at) {
    EACH(n, UNROLL) {
        const tw_place x = place_of(args, X, at, n * VECTOR), dy = place_of(args, DY, at, n * VECTOR);
        tw_prefetch_global(x.at, x.valid);
        if (has(DY)) tw_prefetch_global(dy.at, dy.valid);
    }
}

/* ---- Waiting in shared memory, as (step, input, access, thread). Only the thread that put a value there reads it.
 * ---- */

TW_DEVICE void move_held(tw_shared at, int dtype, tw_real *values, bool puts) {
    const int bytes = dtype == TW_F32 ? 4 : 2, width = tw_least(VECTOR, 16 / bytes);
    EACH(access, VALUES / width) {
        const tw_shared own = at + (access * TW_THREADS + tw_thread()) * width * bytes;
        if (puts) {
            tw_write_shared(own, tw_pack(dtype, values + access * width, width), width * bytes);
        } else {
            const tw_bytes data = tw_read_shared(own, width * bytes);
            EACH(i, width) values[access * width + i] = tw_unpack(dtype, data, i);
        }
    }
}

TW_DEVICE void move_step(int round, step *s, bool puts) {
    const int x_bytes = VALUES * TW_THREADS * (HELD_DTYPE == TW_F32 ? 4 : 2);
    const int dy_bytes = has(DY) ? VALUES * TW_THREADS * DY.bytes : 0;
    const tw_shared at = tw_shared_base() + HELD + round * (x_bytes + dy_bytes);
    move_held(at, HELD_DTYPE, s->x, puts);
    if (has(DY)) move_held(at + x_bytes, DY.dtype, s->dy, puts);
}

/* ---- Out ---- */

typedef struct {
    loaded tensors[TW_EPILOGUE_TENSORS + 1];
} epilogue_operands;

TW_DEVICE void load_for_epilogue(const tw_args *args, spot at, epilogue_operands *operands) {
#define LOAD_FOR_EPILOGUE(t, view) load(args, view, at, &operands->tensors[t]);
    TW_EACH_TENSOR(LOAD_FOR_EPILOGUE)
}

/* Of SCALE_THREADS neighbours. */
TW_DEVICE tw_real greatest_of_neighbours(tw_real size) {
    size = tw_lanes_max(size, tw_least(SCALE_THREADS, TW_WAVE_SIZE));
    const int waves = SCALE_THREADS / TW_WAVE_SIZE, wave = tw_thread() / TW_WAVE_SIZE;
    if (waves <= 1) return size;
    const tw_shared table = tw_shared_base() + SIZES;
    if (tw_lane() == 0) tw_write_shared(table + 4 * wave, tw_word(tw_f32_bits(size)), 4);
    tw_block_sync();
    EACH(i, waves) size = tw_maximum(size, tw_bits_f32(tw_read_shared(table + 4 * ((wave & -waves) + i), 4).word[0]));
    tw_block_sync();
    return size;
}

/* One scale serves SCALE_VECTORS of each of those threads, and takes their greatest magnitude to the type's. */
TW_DEVICE void apply_scales(const tw_args *args, spot at, const bool *valid, tw_real *results) {
    const int count = SCALE_VECTORS * VECTOR;
    EACH(set, VALUES / count) {
        tw_real size = args->least_size, *values = results + set * count;
        EACH(v, count) size = valid[(set * count + v) / VECTOR] ? tw_maximum(size, tw_abs(values[v])) : size;
        const tw_real scale = greatest_of_neighbours(size) * args->scale_per_size, factor = tw_reciprocal(scale);
        const tw_place place = place_of(args, SCALES, at, set * count);
        tw_write_global(place.at, tw_word(tw_f32_bits(scale)), 4, place.valid && tw_thread() % SCALE_THREADS == 0);
        EACH(v, count) values[v] *= factor;
    }
}

TW_DEVICE void write_step(const tw_args *args, spot at, const bool *valid, const epilogue_operands *operands,
                          tw_real *results) {
#define EPILOGUE_VALUE(t, view) value_of(view, &operands->tensors[t], v, 0),
    EACH(v, VALUES) {
        const tw_real tensors[] = {TW_EACH_TENSOR(EPILOGUE_VALUE) 0};
        results[v] = tw_epilogue(args, results[v], tensors, 0);
    }
    if (has(SCALES)) apply_scales(args, at, valid, results);
    store(args, OUT, at, results);
}

#endif
