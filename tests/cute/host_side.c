#include "jit/atom.h"
#include "ours.h"

static tw_tcgen05_shape shape_of(int m, int n) { return (tw_tcgen05_shape){m > 128 ? 128 : m, n, m > 128}; }

uint32_t our_instruction(int a, int b, int m, int n, bool a_is_transposed, bool b_is_transposed) {
    tw_atom atom;
    if (!tw_tcgen05_atom((tw_dtype)a, (tw_dtype)b, shape_of(m, n), TW_IN_SHARED, &atom)) return 0;
    return tw_instruction_descriptor(&atom, (tw_atom_use){a_is_transposed, b_is_transposed});
}

void our_cell(int dtype, int m, int n, bool of_a, int thread, int element, int *cell) {
    tw_atom atom;
    cell[0] = cell[1] = -1;
    if (tw_tcgen05_atom((tw_dtype)dtype, (tw_dtype)dtype, shape_of(m, n), TW_IN_TENSOR_MEMORY, &atom))
        tw_distribution_cell(&atom.operands[of_a ? TW_ATOM_A : TW_ATOM_D], thread, element, &cell[0], &cell[1]);
}
