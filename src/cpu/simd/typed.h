/* The kernels of one type. Included once per type, with SCALAR, VECTOR, MULTIPLY_ADD and TYPED. */

#define LANES ((int)(sizeof(VECTOR) / sizeof(SCALAR)))

/* `count` elements, which is LANES wherever speed matters. */
TW_INLINE VECTOR TYPED(load)(const SCALAR *from, int count) {
    return (VECTOR)(TW_IS_CONSTANT(count) && count == LANES ? tw_load(from)
                                                            : tw_load_part(from, count * (TW_LANES / LANES)));
}

TW_INLINE void TYPED(store)(SCALAR *to, VECTOR sum, int count) {
    if (count == LANES)
        tw_store(to, (tw_f32s)sum);
    else
        tw_store_part(to, (tw_f32s)sum, count * (TW_LANES / LANES));
}

#include "cpu/simd/matrix_vector.h"
#include "cpu/simd/multiply.h"

#undef LANES
#undef TYPED
#undef SCALAR
#undef VECTOR
#undef MULTIPLY_ADD
