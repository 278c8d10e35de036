/* The atoms: their rows against the formulas of NVIDIA's PTX manual, their instructions through the assembler, and a
 * ragged GEMM with each. */
#include "jit/atom.h"
#include "jit/nvrtc.h"
#include "support/check.h"
#include "support/examples.h"
#include "support/trial.h"

#include <stdio.h>
#include <string.h>

typedef struct cell {
    int row, column;
} cell;

static cell expected_cell(const tw_atom *atom, int operand, int thread, int i) {
    int g = thread % 32 / 4, t = thread % 4, top = thread / 32 * 16;
    if (operand == TW_ATOM_D) return (cell){top + g + (i & 2 ? 8 : 0), i / 4 * 8 + 2 * t + (i & 1)};
    bool is_a = operand == TW_ATOM_A;
    switch (tw_dtype_size(atom->operands[operand].dtype)) {
    case 1:
        return is_a ? (cell){top + g + (i & 4 ? 8 : 0), 4 * t + (i & 3) + (i >= 8 ? 16 : 0)}
                    : (cell){g, 4 * t + (i & 3) + (i >= 4 ? 16 : 0)};
    case 2:
        return is_a ? (cell){top + g + (i & 2 ? 8 : 0), 2 * t + (i & 1) + (i >= 4 ? 8 : 0)}
                    : (cell){g, 2 * t + (i & 1) + (i >= 2 ? 8 : 0)};
    default: return is_a ? (cell){top + g + (i & 1 ? 8 : 0), t + (i >= 2 ? 4 : 0)} : (cell){g, t + 4 * i};
    }
}

static cell cell_of(const tw_atom *atom, int operand, int thread, int element) {
    cell found;
    tw_distribution_cell(&atom->operands[operand], thread, element, &found.row, &found.column);
    return found;
}

static void check_matrix_instruction(const tw_atom *atom) {
    const int cells[] = {atom->m * atom->k, atom->n * atom->k, atom->m * atom->n};
    for (int operand = TW_ATOM_A; operand <= TW_ATOM_D; operand++) {
        const tw_distribution *layout = &atom->operands[operand];
        if (layout->home == TW_IN_SHARED) continue;
        int threads = tw_digits_extent(layout->thread), elements = tw_digits_extent(layout->element), wrong = 0;
        for (int i = 0; i < threads * elements; i++) {
            cell found = cell_of(atom, operand, i / elements, i % elements);
            cell expected = expected_cell(atom, operand, i / elements, i % elements);
            wrong += found.row != expected.row || found.column != expected.column;
        }
        CHECK_THAT(!wrong && threads == 32 * atom->waves && threads * elements == cells[operand], "%s, operand %c",
                   atom->name, "ABD"[operand]);
    }
}

/* Each sum is one lane's, and that lane holds its whole row of A and of B. */
static void check_multiply_adds(const tw_atom *atom) {
    int owners[64][16] = {{0}}, lanes = tw_digits_extent(atom->operands[TW_ATOM_D].thread);
    int rows = tw_digits_extent(atom->operands[TW_ATOM_A].element) / atom->k;
    int columns = tw_digits_extent(atom->operands[TW_ATOM_B].element) / atom->k, sums = rows * columns;
    bool runs_down = atom->emit == tw_outer_product_atom.emit;
    for (int i = 0; i < sums * lanes; i++) {
        int lane = i / sums, element = i % sums;
        int row = runs_down ? element % rows : element / columns,
            column = runs_down ? element / rows : element % columns;
        cell sum = cell_of(atom, TW_ATOM_D, lane, element);
        CHECK(sum.row < atom->m && sum.column < atom->n && ++owners[sum.row][sum.column] == 1);
        for (int k = 0; k < atom->k; k++) {
            cell a = cell_of(atom, TW_ATOM_A, lane, row * atom->k + k);
            cell b = cell_of(atom, TW_ATOM_B, lane, column * atom->k + k);
            CHECK_THAT(a.row == sum.row && b.row == sum.column && a.column == k && b.column == k, "%s", atom->name);
        }
    }
    CHECK(sums * lanes == atom->m * atom->n);
}

static void check_atom(const tw_atom *atom) {
    tw_atom found;
    if (CHECK_OK(tw_atom_find(atom->name, &found)))
        CHECK(!memcmp(found.operands, atom->operands, sizeof found.operands));
    (atom->is_plain_c ? check_multiply_adds : check_matrix_instruction)(atom);
}

static void check_choice(const char *arch, tw_dtype dtype, tw_precision precision, const char *expected) {
    tw_target target;
    tw_atom atom;
    if (!CHECK_OK(tw_target_find(arch, &target))) return;
    const char *name = tw_wave_atom(&target, dtype, dtype, precision, &atom) ? atom.name : "none";
    CHECK_THAT(strcmp(name, expected) == 0, "%s on %s: %s, not %s", tw_dtype_name(dtype), arch, name, expected);
}

/* One kernel with every instruction that the target is offered. */
static void check_assembles(const char *arch) {
    tw_target target;
    if (!CHECK_OK(tw_target_find(arch, &target))) return;
    tw_arena arena = {0};
    tw_text source = {.arena = &arena};
    tw_print_target(&source, &target);
    tw_print(&source, "#include \"arch/arch.h\"\n");
    tw_print(&source, "__global__ void atoms(void *sums, const tw_u32 *a, const tw_u32 *b) {\n");
    tw_atom row, atom;
    for (int i = 0; tw_wave_atom_at(i, &row); i++) {
        tw_precision precision = row.is_plain_c ? TW_PRECISION_DEFAULT : TW_PRECISION_TF32;
        if (!tw_wave_atom(&target, row.operands[TW_ATOM_A].dtype, row.operands[TW_ATOM_B].dtype, precision, &atom))
            continue;
        tw_dtype sum = atom.operands[TW_ATOM_D].dtype;
        const char *type = sum == TW_I32 ? "int" : sum == TW_F64 ? "double" : "float";
        tw_print(&source, "{ %s *d = (%s *)sums + %d;\n", type, type, 8 * i);
        atom.emit(&source, &atom, (tw_atom_use){0});
        tw_print(&source, "}\n");
    }
    tw_print(&source, "}\n");
    tw_binary binary;
    tw_status status = tw_nvrtc.compile(&target, tw_text_string(&source), &arena, &binary);
    if (status == TW_NO_COMPILER) printf("not compiled for %s: %s\n", arch, tw_last_error());
    if (status != TW_NO_COMPILER) CHECK_OK(status);
    tw_arena_free(&arena);
}

static void check_multiplies(const char *arch, tw_dtype a, tw_dtype b, tw_precision precision) {
    trial test = {.gemm = example_gemm(a, 77, 48, 208), .integers = true};
    test.gemm.b.dtype = b;
    test.gemm.out.dtype = a == TW_I8 ? TW_I32 : a == TW_F64 ? TW_F64 : TW_F32;
    test.gemm.precision = precision;
    const char *const kinds[] = {"sim", "cuda:0"};
    for (int i = 0; i < TW_COUNT(kinds); i++) {
        char name[32];
        tw_device *device = NULL;
        snprintf(name, sizeof name, "%s:%s", kinds[i], arch);
        tw_status status = tw_device_open(name, &device);
        if (status != TW_OK && i > 0) continue; /* no GPU, or one that lacks the tier */
        if (CHECK_OK(status)) CHECK_THAT(trial_run(device, &test), "%s on %s", tw_dtype_name(a), name);
    }
}

int main(void) {
    tw_atom atom;
    for (int i = 0; tw_wave_atom_at(i, &atom); i++) check_atom(&atom);
    for (tw_dtype dtype = TW_F16; dtype <= TW_I8; dtype++)
        for (int n = 8; n <= 256; n += 8)
            if (tw_wgmma_atom(dtype, dtype, n, n % 16 ? TW_IN_SHARED : TW_IN_REGISTERS, &atom)) check_atom(&atom);

    check_choice("sm80", TW_F32, TW_PRECISION_DEFAULT, "fma_16x8x4_f32");
    check_choice("sm80", TW_F32, TW_PRECISION_TF32, "mma_16x8x8_tf32");
    check_choice("sm80", TW_F64, TW_PRECISION_DEFAULT, "mma_8x8x4_f64");
    check_choice("sm86", TW_F64, TW_PRECISION_DEFAULT, "fma_16x8x2_f64");
    check_choice("sm90", TW_F64, TW_PRECISION_DEFAULT, "mma_16x8x8_f64");
    check_choice("sm86", TW_F8E4M3, TW_PRECISION_DEFAULT, "none");
    check_choice("sm89", TW_F8E4M3, TW_PRECISION_DEFAULT, "mma_16x8x32_e4m3");
    const char *const targets[] = {"sm80", "sm86", "sm89", "sm90", "sm100", "sm120"};
    for (int i = 0; i < TW_COUNT(targets); i++) check_assembles(targets[i]);

    static const struct {
        const char *arch;
        tw_dtype a, b;
        tw_precision precision;
    } products[] = {
        {"sm80", TW_F16, TW_F16, 0},
        {"sm86", TW_BF16, TW_BF16, 0},
        {"sm80", TW_F32, TW_F32, 0},
        {"sm100", TW_F32, TW_F32, TW_PRECISION_TF32},
        {"sm120", TW_I8, TW_I8, 0},
        {"sm80", TW_F64, TW_F64, 0},
        {"sm86", TW_F64, TW_F64, 0},
        {"sm90", TW_F64, TW_F64, 0},
        {"sm89", TW_F8E4M3, TW_F8E4M3, 0},
        {"sm89", TW_F8E5M2, TW_F8E4M3, 0},
        {"sm100", TW_F8E4M3, TW_F8E5M2, 0},
        {"sm120", TW_F8E5M2, TW_F8E5M2, 0},
        {"sm90", TW_F32, TW_F32, TW_PRECISION_TF32},
        {"sm90", TW_I8, TW_I8, 0},
        {"sm90", TW_F8E4M3, TW_F8E5M2, 0},
    };
    for (int i = 0; i < TW_COUNT(products); i++)
        check_multiplies(products[i].arch, products[i].a, products[i].b, products[i].precision);
    return check_finish();
}
