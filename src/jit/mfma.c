/* AMD's matrix atoms: MFMA on CDNA, and WMMA on RDNA. docs/amd.md has their layouts and forms. */
#include "jit/atom.h"

#include "core/dtype.h"

#include <stdio.h>
#include <string.h>

enum { LANE_BYTES = 16 }; /* the widest read of shared memory */

enum {
    GFX908 = TW_MFMA_CDNA1,
    GFX90A = TW_MFMA_CDNA2,
    GFX942 = TW_MFMA_CDNA3,
    GFX950 = TW_MFMA_CDNA4,
    RDNA3 = TW_WMMA_RDNA3,
    RDNA4 = TW_WMMA_RDNA4,
    FROM_942 = GFX942 | GFX950,
    FROM_90A = GFX90A | FROM_942,
    CDNA = GFX908 | FROM_90A,
};

/* The first that fits is the best. */
static const struct row {
    unsigned generations;
    int side, k;
    tw_dtype a, b;
    const char *instruction, *suffix; /* together, clang's builtin */
    const char *word;                 /* the builtin takes an operand as one of these, or a vector of them */
    int words;
    bool widens; /* the call converts each word to the f32 that the builtin takes */
} rows[] = {
    {GFX950, 32, 16, TW_F16, TW_F16, "mfma_f32_32x32x16_f16", "", "_Float16", .words = 8},
    {GFX950, 16, 32, TW_F16, TW_F16, "mfma_f32_16x16x32_f16", "", "_Float16", .words = 8},
    {GFX950, 32, 16, TW_BF16, TW_BF16, "mfma_f32_32x32x16_bf16", "", "__bf16", .words = 8},
    {GFX950, 16, 32, TW_BF16, TW_BF16, "mfma_f32_16x16x32_bf16", "", "__bf16", .words = 8},
    /* gfx90a's f16 instructions take subnormal inputs for zeros, and small gradients are subnormal. Its f32 ones take
     * every f16 value exactly, at a quarter of the rate. */
    {GFX90A, 32, 2, TW_F16, TW_F16, "mfma_f32_32x32x2f32", "", "_Float16", .words = 1, .widens = true},
    {GFX90A, 16, 4, TW_F16, TW_F16, "mfma_f32_16x16x4f32", "", "_Float16", .words = 1, .widens = true},
    {GFX908 | FROM_942, 32, 8, TW_F16, TW_F16, "mfma_f32_32x32x8f16", "", "_Float16", .words = 4},
    {GFX908 | FROM_942, 16, 16, TW_F16, TW_F16, "mfma_f32_16x16x16f16", "", "_Float16", .words = 4},
    {FROM_90A, 32, 8, TW_BF16, TW_BF16, "mfma_f32_32x32x8bf16", "_1k", "short", .words = 4},
    {FROM_90A, 16, 16, TW_BF16, TW_BF16, "mfma_f32_16x16x16bf16", "_1k", "short", .words = 4},
    {CDNA, 32, 2, TW_F32, TW_F32, "mfma_f32_32x32x2f32", "", "float", .words = 1},
    {CDNA, 16, 4, TW_F32, TW_F32, "mfma_f32_16x16x4f32", "", "float", .words = 1},
    {FROM_90A, 16, 4, TW_F64, TW_F64, "mfma_f64_16x16x4f64", "", "double", .words = 1},
    {FROM_942, 32, 16, TW_I8, TW_I8, "mfma_i32_32x32x16_i8", "", "long", .words = 1},
    {FROM_942, 16, 32, TW_I8, TW_I8, "mfma_i32_16x16x32_i8", "", "long", .words = 1},
    {GFX908 | GFX90A, 32, 8, TW_I8, TW_I8, "mfma_i32_32x32x8i8", "", "int", .words = 1},
    {GFX908 | GFX90A, 16, 16, TW_I8, TW_I8, "mfma_i32_16x16x16i8", "", "int", .words = 1},
    {GFX942, 32, 16, TW_F8E4M3_FNUZ, TW_F8E4M3_FNUZ, "mfma_f32_32x32x16_fp8_fp8", "", "long", .words = 1},
    {GFX942, 16, 32, TW_F8E4M3_FNUZ, TW_F8E4M3_FNUZ, "mfma_f32_16x16x32_fp8_fp8", "", "long", .words = 1},
    {GFX950, 32, 16, TW_F8E4M3, TW_F8E4M3, "mfma_f32_32x32x16_fp8_fp8", "", "long", .words = 1},
    {GFX950, 32, 16, TW_F8E4M3, TW_F8E5M2, "mfma_f32_32x32x16_fp8_bf8", "", "long", .words = 1},
    {GFX950, 32, 16, TW_F8E5M2, TW_F8E4M3, "mfma_f32_32x32x16_bf8_fp8", "", "long", .words = 1},
    {GFX950, 32, 16, TW_F8E5M2, TW_F8E5M2, "mfma_f32_32x32x16_bf8_bf8", "", "long", .words = 1},
    {GFX950, 16, 32, TW_F8E4M3, TW_F8E4M3, "mfma_f32_16x16x32_fp8_fp8", "", "long", .words = 1},
    {GFX950, 16, 32, TW_F8E4M3, TW_F8E5M2, "mfma_f32_16x16x32_fp8_bf8", "", "long", .words = 1},
    {GFX950, 16, 32, TW_F8E5M2, TW_F8E4M3, "mfma_f32_16x16x32_bf8_fp8", "", "long", .words = 1},
    {GFX950, 16, 32, TW_F8E5M2, TW_F8E5M2, "mfma_f32_16x16x32_bf8_bf8", "", "long", .words = 1},
    {RDNA3, 16, 16, TW_F16, TW_F16, "wmma_f32_16x16x16_f16", "_w32", "_Float16", .words = 16},
    {RDNA3, 16, 16, TW_BF16, TW_BF16, "wmma_f32_16x16x16_bf16", "_w32", "short", .words = 16},
    {RDNA3, 16, 16, TW_I8, TW_I8, "wmma_i32_16x16x16_iu8", "_w32", "int", .words = 4},
    {RDNA4, 16, 16, TW_F16, TW_F16, "wmma_f32_16x16x16_f16", "_w32_gfx12", "_Float16", .words = 8},
    {RDNA4, 16, 16, TW_BF16, TW_BF16, "wmma_f32_16x16x16_bf16", "_w32_gfx12", "short", .words = 8},
    {RDNA4, 16, 16, TW_I8, TW_I8, "wmma_i32_16x16x16_iu8", "_w32_gfx12", "int", .words = 2},
    {RDNA4, 16, 16, TW_F8E4M3, TW_F8E4M3, "wmma_f32_16x16x16_fp8_fp8", "_w32_gfx12", "int", .words = 2},
    {RDNA4, 16, 16, TW_F8E4M3, TW_F8E5M2, "wmma_f32_16x16x16_fp8_bf8", "_w32_gfx12", "int", .words = 2},
    {RDNA4, 16, 16, TW_F8E5M2, TW_F8E4M3, "wmma_f32_16x16x16_bf8_fp8", "_w32_gfx12", "int", .words = 2},
    {RDNA4, 16, 16, TW_F8E5M2, TW_F8E5M2, "wmma_f32_16x16x16_bf8_bf8", "_w32_gfx12", "int", .words = 2},
};

static bool is_swapped(tw_form form) { return form == TW_FORM_SWAPPED || form == TW_FORM_PERMUTED; }

/* Groups of `side` lanes, which hold different parts of the depth. RDNA 3's two hold the same. */
static int depth_groups(const struct row *row) {
    return row->generations & CDNA ? 64 / row->side : row->generations == RDNA4 ? 2 : 1;
}

/* Of one operand of one instruction. */
static int lane_bytes(const struct row *row) { return (int)tw_dtype_bytes(row->a, row->k / depth_groups(row)); }

/* An atom's operand fills whole registers. */
static int least_issues(const struct row *row) { return lane_bytes(row) < 4 ? 4 / lane_bytes(row) : 1; }

static int most_issues(const struct row *row) {
    return lane_bytes(row) < LANE_BYTES ? LANE_BYTES / lane_bytes(row) : 1;
}

/* ---- Code ---- */

/* Issue i takes the i-th part of each lane's elements. That permutes the depth, but alike in A and B. */
static void emit(tw_text *text, const tw_atom *atom, tw_atom_use use) {
    (void)use;
    const struct row *row = &rows[atom->row];
    int issues = atom->k / row->k;
    if (row->words == 1) tw_print(text, "typedef %s operand;\n", row->word);
    if (row->words > 1) tw_print(text, "typedef TW_VECTOR(%s, %d) operand;\n", row->word, row->words);
    tw_print(text,
             "        typedef TW_VECTOR(tw_sum, %d) result;\n        operand x[%d], y[%d];\n        result sums;\n",
             tw_digits_extent(atom->operands[TW_ATOM_D].element), issues, issues);
    tw_print(text, "        __builtin_memcpy(x, %s, sizeof x);\n        __builtin_memcpy(y, %s, sizeof y);\n",
             is_swapped(atom->form) ? "b" : "a", is_swapped(atom->form) ? "a" : "b");
    tw_print(text, "        __builtin_memcpy(&sums, d, sizeof sums);\n");
    for (int i = 0; i < issues; i++) {
        if (atom->form == TW_FORM_AGPR)
            tw_print(text, "        TW_IN_AGPRS(x[%d]);\n        TW_IN_AGPRS(y[%d]);\n", i, i);
        tw_print(text, "        sums = __builtin_amdgcn_%s%s", row->instruction, row->suffix);
        tw_print(text,
                 row->generations & CDNA ? "(x[%d], y[%d], sums, 0, 0, 0);\n"
                 : row->a == TW_I8       ? "(true, x[%d], true, y[%d], sums, false);\n" /* signed, and wrapping */
                                         : "(x[%d], y[%d], sums);\n",
                 i, i);
    }
    if (!(row->generations & CDNA)) tw_print(text, "        TW_IN_ORDER(sums);\n");
    tw_print(text, "        __builtin_memcpy(d, &sums, sizeof sums);");
}

/* ---- Layouts ---- */

/* As the instruction leaves them: a lane has one column, and runs of its rows take turns with the other groups'. */
static tw_distribution sums_of(const struct row *row) {
    int side = row->side, groups = (row->generations & CDNA ? 64 : 32) / side;
    int run = row->generations == RDNA4 ? 8 : row->generations == RDNA3 || row->a == TW_F64 ? 1 : 4;
    return (tw_distribution){tw_dtype_accumulator(row->a),
                             TW_IN_REGISTERS,
                             {{side, 0, 1}, {groups, run, 0}},
                             {{run, 1, 0}, {side / groups / run, groups * run, 0}}};
}

static void transpose(tw_digit *digits) {
    for (int i = 0; i < TW_MAX_DIGITS; i++) digits[i] = (tw_digit){digits[i].extent, digits[i].column, digits[i].row};
}

static void name_atom(const struct row *row, int issues, tw_atom *atom) {
    static const char *const forms[] = {[TW_FORM_STANDARD] = "",
                                        [TW_FORM_AGPR] = "_agpr",
                                        [TW_FORM_SWAPPED] = "_swapped",
                                        [TW_FORM_PERMUTED] = "_permuted"};
    const char *unit = row->generations & CDNA ? "mfma" : row->generations == RDNA3 ? "wmma3" : "wmma4";
    tw_dtype a = atom->operands[TW_ATOM_A].dtype, b = atom->operands[TW_ATOM_B].dtype;
    const char *times = issues == 8 ? "x8" : issues == 4 ? "x4" : issues == 2 ? "x2" : "";
    snprintf(atom->name, sizeof atom->name, "%s_%dx%dx%d%s_%s%s%s%s", unit, row->side, row->side, row->k, times,
             tw_dtype_name(a), a == b ? "" : "_", a == b ? "" : tw_dtype_name(b), forms[atom->form]);
    snprintf(atom->instruction, sizeof atom->instruction, "v_%s", row->instruction);
}

static void make_atom(const struct row *row, tw_form form, int issues, tw_atom *atom) {
    int side = row->side, k = issues * row->k, groups = depth_groups(row), run = k / groups;
    tw_digit group = groups > 1 ? (tw_digit){groups, 0, run} : (tw_digit){2, 0, 0};
    tw_distribution input = {
        row->a, form == TW_FORM_AGPR ? TW_IN_AGPRS : TW_IN_REGISTERS, {{side, 1, 0}, group}, {{run, 0, 1}}};
    *atom = (tw_atom){.m = side,
                      .n = side,
                      .k = k,
                      .waves = 1,
                      .multiplies_in_f32 = row->a == TW_F32 || row->widens,
                      .operands = {input, input, sums_of(row)},
                      .form = form,
                      .row = (int)(row - rows),
                      .emit = emit};
    tw_distribution *b = &atom->operands[TW_ATOM_B], *sums = &atom->operands[TW_ATOM_D];
    atom->operands[is_swapped(form) ? TW_ATOM_A : TW_ATOM_B].dtype = row->b;
    if (is_swapped(form)) transpose(sums->thread), transpose(sums->element);
    if (form == TW_FORM_PERMUTED) { /* bits 2 and 3 of B's row change places, and so those of the sums' column */
        *b = (tw_distribution){b->dtype, b->home, {{4, 1, 0}, {2, 8, 0}, {2, 4, 0}, {2, 16, 0}, group}, {{run, 0, 1}}};
        *sums = (tw_distribution){sums->dtype, sums->home, {{32, 1, 0}, {2, 0, 8}}, {{8, 0, 1}, {2, 0, 16}}};
    }
    name_atom(row, issues, atom);
}

/* ---- Finding them ---- */

static bool has_form(const struct row *row, tw_form form) {
    if (row->widens && form == TW_FORM_AGPR) return false; /* only the vector unit converts */
    return row->side == 32 || form == TW_FORM_STANDARD || form == TW_FORM_SWAPPED;
}

bool tw_amd_atom_at(int index, tw_atom *atom) {
    for (const struct row *row = rows; row < rows + TW_COUNT(rows); row++) {
        for (tw_form form = TW_FORM_STANDARD; form <= TW_FORM_PERMUTED; form++) {
            for (int is_wide = 0; has_form(row, form) && is_wide <= (most_issues(row) > 1); is_wide++) {
                if (index-- != 0) continue;
                make_atom(row, form, is_wide ? most_issues(row) : least_issues(row), atom);
                return true;
            }
        }
    }
    return false;
}

bool tw_amd_atom(const tw_target *target, tw_dtype a, tw_dtype b, int side, tw_form form, int depth, tw_atom *atom) {
    tw_dtype first = is_swapped(form) ? b : a, second = is_swapped(form) ? a : b;
    for (const struct row *row = rows; row < rows + TW_COUNT(rows); row++) {
        if (!(row->generations & target->matrix_sets) || row->side != side || row->a != first || row->b != second)
            continue;
        if (!has_form(row, form) || depth % (least_issues(row) * row->k)) continue;
        make_atom(row, form, depth % (most_issues(row) * row->k) ? least_issues(row) : most_issues(row), atom);
        return true;
    }
    return false;
}
