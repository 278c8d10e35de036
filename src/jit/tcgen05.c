/* Blackwell's atoms, whose sums lie in tensor memory. A row gives the threads' layout once they have taken the sums,
 * which is wgmma's: 16 rows to a wave. */
#include "jit/atom.h"

#include "../../kernels/arch/tensor_atom.h"
#include "core/dtype.h"

#include <stdio.h>

static const struct input {
    const char *name, *kind_name;
    int kind;
    uint32_t format; /* in the instruction descriptor */
} inputs[TW_I8 + 1] = {
    [TW_F16] = {"f16", "f16", TW_KIND_F16, 0},       [TW_BF16] = {"bf16", "f16", TW_KIND_F16, 1},
    [TW_F32] = {"tf32", "tf32", TW_KIND_TF32, 2},    [TW_F8E4M3] = {"e4m3", "f8f6f4", TW_KIND_F8, 0},
    [TW_F8E5M2] = {"e5m2", "f8f6f4", TW_KIND_F8, 1}, [TW_I8] = {"s8", "i8", TW_KIND_I8, 1},
};

/* The tile API issues these itself, from the product's descriptor. */
static void emit(tw_text *text, const tw_atom *atom, tw_atom_use use) {
    (void)use;
    tw_print(text, "/* %s */", atom->instruction);
}

/* The steps that suit both forms, by PTX and by CuTe. */
static int width_step(tw_dtype dtype, tw_tcgen05_shape shape) {
    return shape.is_paired ? 32 : shape.m == 128 || (dtype == TW_I8 && shape.n > 32) ? 16 : 8;
}

bool tw_tcgen05_atom(tw_dtype a, tw_dtype b, tw_tcgen05_shape shape, tw_home a_home, tw_atom *atom) {
    if (a > TW_I8 || b > TW_I8 || !inputs[a].kind || inputs[a].kind != inputs[b].kind) return false;
    if (a != b && inputs[a].kind != TW_KIND_F8) return false;
    if (shape.m != 128 && (shape.m != 64 || shape.is_paired)) return false;
    if (shape.n < 8 || shape.n > 256 || shape.n % width_step(a, shape)) return false;
    const int per_word = 4 / (int)tw_dtype_size(a), waves = shape.m / 16;
    *atom = (tw_atom){
        .m = shape.m,
        .n = shape.n,
        .k = 8 * per_word,
        .waves = waves,
        .is_async = true,
        .kind = inputs[a].kind,
        .is_paired = shape.is_paired,
        .operands = {{a, TW_IN_SHARED, {{0}}, {{0}}},
                     {b, TW_IN_SHARED, {{0}}, {{0}}},
                     {tw_dtype_accumulator(a),
                      TW_IN_TENSOR_MEMORY,
                      {{4, 0, 2}, {8, 1, 0}, {waves, 16, 0}},
                      {{2, 0, 1}, {2, 8, 0}, {shape.n / 8, 0, 8}}}},
        .emit = emit,
    };
    if (a_home == TW_IN_TENSOR_MEMORY)
        atom->operands[TW_ATOM_A] = (tw_distribution){a,
                                                      TW_IN_TENSOR_MEMORY,
                                                      {{4, 0, per_word}, {8, 1, 0}, {waves, 16, 0}},
                                                      {{per_word, 0, 1}, {2, 8, 0}, {2, 0, 4 * per_word}}};
    snprintf(atom->name, sizeof atom->name, "tcgen05_%dx%dx%d_%s%s%s%s%s", atom->m, atom->n, atom->k, inputs[a].name,
             a == b ? "" : "_", a == b ? "" : inputs[b].name, a_home == TW_IN_TENSOR_MEMORY ? "_ts" : "",
             shape.is_paired ? "_pair" : "");
    snprintf(atom->instruction, sizeof atom->instruction, "tcgen05.mma.cta_group::%d.kind::%s", 1 + shape.is_paired,
             inputs[a].kind_name);
    return true;
}

bool tw_tcgen05_serves(const tw_target *target, tw_dtype dtype, tw_precision precision) {
    return tw_has(target, dtype == TW_I8 ? TW_HAS_TCGEN05 | TW_HAS_TCGEN05_I8 : TW_HAS_TCGEN05) &&
           (dtype != TW_F32 || precision == TW_PRECISION_TF32);
}

uint32_t tw_instruction_descriptor(const tw_atom *atom, tw_atom_use use) {
    const tw_distribution *operands = atom->operands;
    const uint32_t sums = operands[TW_ATOM_D].dtype == TW_I32 ? 2 : 1, m = (uint32_t)atom->m << atom->is_paired;
    return sums << 4 | inputs[operands[TW_ATOM_A].dtype].format << 7 | inputs[operands[TW_ATOM_B].dtype].format << 10 |
           (uint32_t)use.a_is_transposed << 15 | (uint32_t)use.b_is_transposed << 16 | (uint32_t)atom->n >> 3 << 17 |
           m >> 4 << 24;
}
