/* AMD's atoms, against the formulas of its Matrix Instruction Calculator. Of an instruction of side T, lane l holds
 * A[i][k], B[k][i] and D[row][i], where i = l % T and g = l / T. */
#include "jit/atom.h"
#include "support/check.h"

#include <string.h>

static bool is_named(const tw_atom *atom, const char *prefix) { return !strncmp(atom->name, prefix, strlen(prefix)); }

static int row_of_sum(const tw_atom *atom, int g, int r) {
    if (is_named(atom, "wmma3")) return 2 * r + g;
    if (is_named(atom, "wmma4")) return 8 * g + r;
    if (atom->operands[TW_ATOM_D].dtype == TW_F64) return 4 * r + g;
    return atom->m == 32 ? 8 * (r / 4) + 4 * g + r % 4 : 4 * g + r;
}

/* The row of B that the instruction takes for its row `i`. */
static int permuted(const tw_atom *atom, int i) {
    return atom->form == TW_FORM_PERMUTED ? (i & ~12) | (i & 4) << 1 | (i & 8) >> 1 : i;
}

static bool holds(const tw_atom *atom, int operand, int lane, int element, int row, int column) {
    int found_row, found_column;
    tw_distribution_cell(&atom->operands[operand], lane, element, &found_row, &found_column);
    return found_row == row && found_column == column;
}

static void check_layouts(const tw_atom *atom) {
    int lanes = is_named(atom, "mfma") ? 64 : 32, side = atom->m, wrong = 0;
    int inputs = is_named(atom, "wmma3") ? atom->k : side * atom->k / lanes, sums = side * side / lanes;
    for (int lane = 0; lane < lanes; lane++) {
        int i = lane % side, g = lane / side;
        for (int e = 0; e < inputs; e++) {
            int k = is_named(atom, "wmma3") ? e : inputs * g + e;
            wrong += !holds(atom, TW_ATOM_A, lane, e, i, k) + !holds(atom, TW_ATOM_B, lane, e, permuted(atom, i), k);
        }
        for (int r = 0; r < sums; r++)
            wrong += atom->form >= TW_FORM_SWAPPED
                         ? !holds(atom, TW_ATOM_D, lane, r, i, permuted(atom, row_of_sum(atom, g, r)))
                         : !holds(atom, TW_ATOM_D, lane, r, row_of_sum(atom, g, r), i);
    }
    CHECK_THAT(!wrong, "%s has %d cells wrong", atom->name, wrong);
    for (int operand = TW_ATOM_A; operand <= TW_ATOM_D; operand++)
        CHECK_THAT(tw_digits_extent(atom->operands[operand].thread) == lanes &&
                       tw_digits_extent(atom->operands[operand].element) == (operand == TW_ATOM_D ? sums : inputs),
                   "%s, operand %c", atom->name, "ABD"[operand]);
}

/* The simulator finds an atom by its name. */
static void check_name(const tw_atom *atom) {
    tw_atom found;
    if (CHECK_OK(tw_atom_find(atom->name, &found)))
        CHECK_THAT(found.row == atom->row && !memcmp(found.operands, atom->operands, sizeof found.operands),
                   "two atoms are named %s", atom->name);
}

static void check_choices(void) {
    static const struct {
        const char *target;
        tw_dtype dtype;
        const char *atom;
    } choices[] = {
        {"gfx908", TW_F16, "mfma_16x16x16x2_f16_swapped"},
        {"gfx908", TW_BF16, "fma_16x16x4_bf16"},
        {"gfx908", TW_F64, "fma_16x16x2_f64"},
        {"gfx90a", TW_F16, "mfma_16x16x4x8_f16_swapped"},
        {"gfx90a", TW_F64, "mfma_16x16x4x2_f64_swapped"},
        {"gfx90a", TW_F8E4M3_FNUZ, "none"},
        {"gfx942", TW_F32, "mfma_16x16x4x4_f32_swapped"},
        {"gfx942", TW_F8E4M3, "none"},
        {"gfx942", TW_F8E4M3_FNUZ, "mfma_16x16x32x2_f8e4m3fnuz_swapped"},
        {"gfx950", TW_F8E4M3_FNUZ, "none"},
        {"gfx950", TW_BF16, "mfma_16x16x32_bf16_swapped"},
        {"gfx803", TW_F16, "fma_16x16x4_f16"},
        {"gfx1030", TW_I8, "fma_16x8x4_i8"},
        {"gfx1151", TW_F16, "wmma3_16x16x16_f16_swapped"},
        {"gfx1201", TW_F8E4M3, "wmma4_16x16x16x2_f8e4m3_swapped"},
        {"gfx1201", TW_F32, "fma_16x8x4_f32"},
    };
    for (int i = 0; i < TW_COUNT(choices); i++) {
        tw_target target;
        tw_atom atom;
        if (!CHECK_OK(tw_target_find(choices[i].target, &target))) continue;
        bool is_found = tw_wave_atom(&target, choices[i].dtype, choices[i].dtype, TW_PRECISION_DEFAULT, &atom);
        const char *name = is_found ? atom.name : "none";
        CHECK_THAT(!strcmp(name, choices[i].atom), "%s has %s, not %s", target.name, name, choices[i].atom);
    }
}

int main(void) {
    tw_atom atom;
    for (int i = 0; tw_amd_atom_at(i, &atom); i++) check_layouts(&atom), check_name(&atom);
    check_choices();
    return check_finish();
}
