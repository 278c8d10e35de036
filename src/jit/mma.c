/* Atoms that one wave issues from its registers: NVIDIA's mma.sync, and plain multiply-adds. */
#include "jit/atom.h"

#include "core/dtype.h"

#include <stdio.h>
#include <string.h>

static const char *const ptx_types[TW_I32 + 1] = {
    [TW_F16] = "f16",     [TW_BF16] = "bf16",   [TW_F32] = "tf32", [TW_F64] = "f64",
    [TW_F8E4M3] = "e4m3", [TW_F8E5M2] = "e5m2", [TW_I8] = "s8",    [TW_I32] = "s32",
};

static int elements_of(const tw_atom *atom, int operand) { return tw_digits_extent(atom->operands[operand].element); }

/* Element `index` of an operand, widened. */
static void print_real(tw_text *text, const tw_atom *atom, int operand, int index) {
    const char *words = operand == TW_ATOM_A ? "a" : "b";
    tw_dtype dtype = atom->operands[operand].dtype;
    if (dtype == TW_F16) {
        tw_print(text, "tw_widen_f16(%s[%d] >> %d)", words, index / 2, index % 2 * 16);
    } else if (dtype == TW_BF16) {
        tw_print(text, "tw_bits_f32(%s[%d] %s)", words, index / 2, index % 2 ? "& 0xffff0000" : "<< 16");
    } else if (dtype == TW_I8) {
        tw_print(text, "(signed char)(%s[%d] >> %d)", words, index / 4, index % 4 * 8);
    } else if (dtype == TW_F32) {
        tw_print(text, "tw_bits_f32(%s[%d])", words, index);
    } else {
        tw_print(text, "tw_bits_f64((tw_u64)%s[%d] << 32 | %s[%d])", words, 2 * index + 1, words, 2 * index);
    }
}

/* ---- mma.sync ---- */

static int registers_of(const tw_atom *atom, int operand) {
    int bytes = (int)tw_dtype_size(atom->operands[operand].dtype);
    return elements_of(atom, operand) * (bytes < 4 ? bytes : 4) / 4;
}

static void print_list(tw_text *text, const char *separator, int first, int count) {
    for (int i = 0; i < count; i++) tw_print(text, "%s%s%d", i ? "" : separator, i ? ",%" : "{%", first + i);
    tw_print(text, "}");
}

/* The fp8 instructions add with fewer bits than f32 has, so each starts from zero, and its result is added in f32. */
static void emit_mma(tw_text *text, const tw_atom *atom, tw_atom_use use) {
    (void)use;
    tw_dtype sum = atom->operands[TW_ATOM_D].dtype;
    bool promotes = tw_dtype_is_fp8(atom->operands[TW_ATOM_A].dtype);
    int sums = elements_of(atom, TW_ATOM_D), a_registers = registers_of(atom, TW_ATOM_A);
    if (promotes) tw_print(text, "float coarse[%d] = {0};\n        ", sums);
    tw_print(text, "asm(\"%s", atom->instruction);
    print_list(text, " ", 0, sums);
    print_list(text, ", ", sums, a_registers);
    print_list(text, ", ", sums + a_registers, registers_of(atom, TW_ATOM_B));
    print_list(text, ", ", 0, sums);
    tw_print(text, ";\"\n            :");
    const char *constraint = sum == TW_I32 ? "r" : sum == TW_F64 ? "d" : "f";
    for (int i = 0; i < sums; i++)
        tw_print(text, "%s \"+%s\"(%s[%d])", i ? "," : "", constraint, promotes ? "coarse" : "d", i);
    tw_print(text, "\n            :");
    for (int operand = TW_ATOM_A; operand <= TW_ATOM_B; operand++) {
        for (int i = 0; i < registers_of(atom, operand); i++) {
            tw_print(text, "%s \"%s\"(", i || operand ? "," : "", sum == TW_F64 ? "d" : "r");
            if (sum == TW_F64) print_real(text, atom, operand, i);
            if (sum != TW_F64) tw_print(text, "%s[%d]", operand == TW_ATOM_A ? "a" : "b", i);
            tw_print(text, ")");
        }
    }
    tw_print(text, ");");
    for (int i = 0; promotes && i < sums; i++) tw_print(text, "\n        d[%d] += coarse[%d];", i, i);
}

/* A register holds `run` neighbours along k, and four lanes' registers continue the run. Every shape is 16 rows by two
 * such runs, but for the f64 one of sm80, which is 8 rows by one. */
static void make_mma(tw_dtype a, tw_dtype b, int m, tw_atom *atom) {
    int bytes = (int)tw_dtype_size(a), run = bytes < 4 ? 4 / bytes : 1, halves = m / 8;
    tw_dtype sum = tw_dtype_accumulator(a);
    *atom = (tw_atom){
        .m = m,
        .n = 8,
        .k = 4 * run * halves,
        .waves = 1,
        .operands =
            {{a, TW_IN_REGISTERS, {{4, 0, run}, {8, 1, 0}}, {{run, 0, 1}, {halves, 8, 0}, {halves, 0, 4 * run}}},
             {b, TW_IN_REGISTERS, {{4, 0, run}, {8, 1, 0}}, {{run, 0, 1}, {halves, 0, 4 * run}}},
             {sum, TW_IN_REGISTERS, {{4, 0, 2}, {8, 1, 0}}, {{2, 0, 1}, {halves, 8, 0}}}},
        .emit = emit_mma,
    };
    const char *sum_type = sum == TW_F32 ? "f32" : ptx_types[sum];
    snprintf(atom->name, sizeof atom->name, "mma_%dx8x%d_%s%s%s", m, atom->k, ptx_types[a], a == b ? "" : "_",
             a == b ? "" : ptx_types[b]);
    snprintf(atom->instruction, sizeof atom->instruction, "mma.sync.aligned.m%dn8k%d.row.col.%s.%s.%s.%s", m, atom->k,
             sum_type, ptx_types[a], ptx_types[b], sum_type);
}

/* ---- Multiply-adds ---- */

static void emit_fma(tw_text *text, const tw_atom *atom, tw_atom_use use) {
    (void)use;
    for (int k = 0; k < atom->k; k++) {
        for (int i = 0; i < elements_of(atom, TW_ATOM_D); i++) {
            tw_print(text, "%sd[%d] += ", k || i ? "\n        " : "", i);
            print_real(text, atom, TW_ATOM_A, i / 2 * atom->k + k);
            tw_print(text, " * ");
            print_real(text, atom, TW_ATOM_B, i % 2 * atom->k + k);
            tw_print(text, ";");
        }
    }
}

/* A lane has 2x2 sums, and up to 16 bytes along k of the two rows and two columns that they need. Its neighbour reads
 * the same rows, and the lane two along the same columns, which halves the passes over shared memory for both. */
static void make_fma(tw_dtype dtype, int wave_size, tw_atom *atom) {
    int k = dtype == TW_F64 ? 2 : 4, outer = wave_size / 16;
    *atom = (tw_atom){
        .m = 16,
        .n = 4 * outer,
        .k = k,
        .waves = 1,
        .is_plain_c = true,
        .operands = {{dtype, TW_IN_REGISTERS, {{2, 0, 0}, {8, 1, 0}, {outer, 0, 0}}, {{k, 0, 1}, {2, 8, 0}}},
                     {dtype, TW_IN_REGISTERS, {{2, 2, 0}, {8, 0, 0}, {outer, 4, 0}}, {{k, 0, 1}, {2, 1, 0}}},
                     {tw_dtype_accumulator(dtype),
                      TW_IN_REGISTERS,
                      {{2, 0, 2}, {8, 1, 0}, {outer, 0, 4}},
                      {{2, 0, 1}, {2, 8, 0}}}},
        .emit = emit_fma,
    };
    snprintf(atom->name, sizeof atom->name, "fma_16x%dx%d_%s", atom->n, k, tw_dtype_name(dtype));
    snprintf(atom->instruction, sizeof atom->instruction, "fma.%s", tw_dtype_name(dtype));
}

/* Up and down the columns of sums, so that each multiply-add shares a factor with the one before. */
static void emit_outer_product(tw_text *text, const tw_atom *atom, tw_atom_use use) {
    (void)use;
    int rows = elements_of(atom, TW_ATOM_A);
    for (int i = 0; i < elements_of(atom, TW_ATOM_D); i++) {
        int column = i / rows, row = column % 2 ? rows - 1 - i % rows : i % rows;
        tw_print(text, "%sd[%d] += ", i ? "\n        " : "", column * rows + row);
        print_real(text, atom, TW_ATOM_A, row);
        tw_print(text, " * ");
        print_real(text, atom, TW_ATOM_B, column);
        tw_print(text, ";");
    }
}

/* A lane reads eight rows and four columns at one depth. Vectors along the depth, as above, put both factors of every
 * product in one bank of registers, and a third of the multiply-adds then take a second clock. The sums run down the
 * columns, so that no vector store ties them to banks either. */
const tw_atom tw_outer_product_atom = {
    .name = "fma_64x16x1_f32",
    .instruction = "fma.f32",
    .m = 64,
    .n = 16,
    .k = 1,
    .waves = 1,
    .is_plain_c = true,
    .operands = {{TW_F32, TW_IN_REGISTERS, {{2, 0, 0}, {8, 4, 0}, {2, 0, 0}}, {{4, 1, 0}, {2, 32, 0}}},
                 {TW_F32, TW_IN_REGISTERS, {{2, 4, 0}, {8, 0, 0}, {2, 8, 0}}, {{4, 1, 0}}},
                 {TW_F32, TW_IN_REGISTERS, {{2, 0, 4}, {8, 4, 0}, {2, 0, 8}}, {{4, 1, 0}, {2, 32, 0}, {4, 0, 1}}}},
    .emit = emit_outer_product,
};

/* ---- The rows ---- */

/* The first that fits is the best. */
static const struct row {
    tw_dtype a, b;
    unsigned needs; /* none for multiply-adds */
    int size;       /* mma.sync's m, or the wave size that multiply-adds are laid out for */
} rows[] = {
    {TW_F16, TW_F16, TW_MMA, 16},
    {TW_BF16, TW_BF16, TW_MMA, 16},
    {TW_F32, TW_F32, TW_MMA, 16},
    {TW_I8, TW_I8, TW_MMA, 16},
    {TW_F8E4M3, TW_F8E4M3, TW_MMA_FP8, 16},
    {TW_F8E4M3, TW_F8E5M2, TW_MMA_FP8, 16},
    {TW_F8E5M2, TW_F8E4M3, TW_MMA_FP8, 16},
    {TW_F8E5M2, TW_F8E5M2, TW_MMA_FP8, 16},
    {TW_F64, TW_F64, TW_MMA_F64_16_ROWS, 16},
    {TW_F64, TW_F64, TW_MMA_F64_8_ROWS, 8},
    {TW_F32, TW_F32, 0, 32},
    {TW_F64, TW_F64, 0, 32},
    {TW_F32, TW_F32, 0, 64},
    {TW_F64, TW_F64, 0, 64},
    {TW_F16, TW_F16, 0, 32},
    {TW_BF16, TW_BF16, 0, 32},
    {TW_I8, TW_I8, 0, 32},
    {TW_F16, TW_F16, 0, 64},
    {TW_BF16, TW_BF16, 0, 64},
    {TW_I8, TW_I8, 0, 64},
};

bool tw_wave_atom_at(int index, tw_atom *atom) {
    if (index < 0 || index > TW_COUNT(rows)) return false;
    if (index == TW_COUNT(rows)) /* it comes last, and has no row because no type selects it */
        *atom = tw_outer_product_atom;
    else if (rows[index].needs)
        make_mma(rows[index].a, rows[index].b, rows[index].size, atom);
    else
        make_fma(rows[index].a, rows[index].size, atom);
    return true;
}

bool tw_wave_atom(const tw_target *target, tw_dtype a, tw_dtype b, tw_precision precision, tw_atom *atom) {
    if (tw_amd_atom(target, a, b, 16, TW_FORM_SWAPPED, 0, atom)) return true;
    unsigned sets = a == TW_F32 && precision != TW_PRECISION_TF32 ? 0 : target->matrix_sets;
    for (int i = 0; i < TW_COUNT(rows); i++)
        if (rows[i].a == a && rows[i].b == b &&
            (rows[i].needs ? (sets & rows[i].needs) != 0 : rows[i].size == target->wave_size))
            return tw_wave_atom_at(i, atom);
    return false;
}
