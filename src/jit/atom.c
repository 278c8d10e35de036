#include "jit/atom.h"

#include "core/dtype.h"

#include <stdlib.h>
#include <string.h>

int tw_digits_extent(const tw_digit *digits) {
    int extent = 1;
    for (int i = 0; i < TW_MAX_DIGITS && digits[i].extent; i++) extent *= digits[i].extent;
    return extent;
}

static void add_digits(const tw_digit *digits, int number, int *row, int *column) {
    for (int i = 0; i < TW_MAX_DIGITS && digits[i].extent; number /= digits[i++].extent) {
        *row += number % digits[i].extent * digits[i].row;
        *column += number % digits[i].extent * digits[i].column;
    }
}

void tw_distribution_cell(const tw_distribution *distribution, int thread, int element, int *row, int *column) {
    *row = *column = 0;
    add_digits(distribution->thread, thread, row, column);
    add_digits(distribution->element, element, row, column);
}

static bool find_wgmma(const char *name, tw_atom *atom) {
    static const char prefix[] = "wgmma_64x";
    if (strncmp(name, prefix, sizeof prefix - 1) != 0) return false;
    long n = strtol(name + sizeof prefix - 1, NULL, 10);
    if (n < 0 || n > 256) return false;
    for (tw_dtype a = TW_F16; a <= TW_I8; a++)
        for (tw_dtype b = TW_F16; b <= TW_I8; b++)
            if ((tw_wgmma_atom(a, b, (int)n, TW_IN_SHARED, atom) && !strcmp(atom->name, name)) ||
                (tw_wgmma_atom(a, b, (int)n, TW_IN_REGISTERS, atom) && !strcmp(atom->name, name)))
                return true;
    return false;
}

static bool find_tcgen05(const char *name, tw_atom *atom) {
    static const char prefix[] = "tcgen05_";
    if (strncmp(name, prefix, sizeof prefix - 1) != 0) return false;
    char *end = NULL;
    long m = strtol(name + sizeof prefix - 1, &end, 10), n = *end ? strtol(end + 1, NULL, 10) : 0;
    if (m < 0 || m > 128 || n < 0 || n > 256) return false;
    const tw_tcgen05_shape shape = {(int)m, (int)n, strstr(name, "_pair") != NULL};
    const tw_home a_home = strstr(name, "_ts") ? TW_IN_TENSOR_MEMORY : TW_IN_SHARED;
    for (tw_dtype a = TW_F16; a <= TW_I8; a++)
        for (tw_dtype b = TW_F16; b <= TW_I8; b++)
            if (tw_tcgen05_atom(a, b, shape, a_home, atom) && !strcmp(atom->name, name)) return true;
    return false;
}

bool tw_atom_promotes(const tw_atom *atom) {
    return atom->is_async && !atom->kind && tw_dtype_is_fp8(atom->operands[TW_ATOM_A].dtype);
}

tw_status tw_atom_find(const char *name, tw_atom *atom) {
    if (find_wgmma(name, atom) || find_tcgen05(name, atom)) return TW_OK;
    for (int i = 0; tw_wave_atom_at(i, atom); i++)
        if (strcmp(atom->name, name) == 0) return TW_OK;
    for (int i = 0; tw_amd_atom_at(i, atom); i++)
        if (strcmp(atom->name, name) == 0) return TW_OK;
    return tw_fail(TW_INVALID_ARGUMENT, "no matrix atom is named '%s'; one that is: wgmma_64x256x16_bf16", name);
}

void tw_sim_emit_atom(tw_text *text, const tw_atom *atom, tw_atom_use use) {
    if (atom->is_plain_c || atom->kind) {
        atom->emit(text, atom, use);
        return;
    }
    tw_print(text, "static const tw_sim_atom atom = {\"%s\", {%d, %d}};\n", atom->name, use.a_is_transposed,
             use.b_is_transposed);
    tw_print(text, "    tw_sim->multiply(&atom, d, a, b, accumulate);");
}
