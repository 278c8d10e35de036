/* The operations of an expression, over arrays. NaN goes through all of them. Included once per floating type, with
 * SCALAR, VECTOR, MULTIPLY_ADD and TYPED. */

#define SELECT(condition, if_true, if_false) \
    (VECTOR) tw_select((tw_i32s)(condition), (tw_f32s)(if_true), (tw_f32s)(if_false))
#define SPLAT(value) ((SCALAR)(value) - (VECTOR){0})
#define IS_NAN(x) ((x) != (x))

// NOLINTBEGIN(misc-redundant-expression)
TW_INLINE VECTOR TYPED(minimum)(VECTOR a, VECTOR b) { return SELECT((a < b) | IS_NAN(a), a, b); }
TW_INLINE VECTOR TYPED(maximum)(VECTOR a, VECTOR b) { return SELECT((a > b) | IS_NAN(a), a, b); }
// NOLINTEND(misc-redundant-expression)

TW_INLINE VECTOR TYPED(times_sigmoid)(VECTOR factor, VECTOR x) { return factor / (1 + TYPED(exponential)(-x)); }

TW_INLINE VECTOR TYPED(gelu)(VECTOR x) {
    VECTOR tail = TYPED(normal_tail)(SELECT(x < 0, -x, x));
    return x * SELECT(x > 0, 1 - tail, tail);
}

TW_INLINE VECTOR TYPED(gelu_slope)(VECTOR x) {
    VECTOR tail = TYPED(normal_tail)(SELECT(x < 0, -x, x));
    VECTOR bell = TYPED(exponential)(SPLAT(-0.5) * x * x);
    return MULTIPLY_ADD(x * SPLAT(0.3989422804014327), bell, SELECT(x > 0, 1 - tail, tail));
}

/* x (1 + tanh u) / 2 is x sigmoid(2 u). */
TW_INLINE VECTOR TYPED(gelu_tanh)(VECTOR x) {
    const double scale = 1.5957691216057308; /* the root of 8 / pi */
    return TYPED(times_sigmoid)(x, x * MULTIPLY_ADD(x * x, SPLAT(scale * 0.044715), SPLAT(scale)));
}

#define ARGUMENT(name) ((VECTOR)tw_load((const SCALAR *)(name).data + i * (name).step))
#define A ARGUMENT(a)
#define B ARGUMENT(b)
#define C ARGUMENT(c)
#define EACH(value) \
    for (int64_t i = 0; i < count; i += sizeof(VECTOR) / sizeof(SCALAR)) tw_store((SCALAR *)to + i, (tw_f32s)(value)); \
    break

static void TYPED(apply)(tw_operation operation, int64_t count, void *to, const tw_argument *arguments) {
    const tw_argument a = arguments[0], b = arguments[1], c = arguments[2];
    const VECTOR zero = {0};
    switch (operation) {
    case TW_OP_SUBJECT:
    case TW_OP_RECALL:
    case TW_OP_ASSIGN:
    case TW_OP_OPERAND:
    case TW_OP_NUMBER: EACH(A);
    case TW_OP_NEGATE: EACH(-A);
    case TW_OP_ADD: EACH(A + B);
    case TW_OP_SUBTRACT: EACH(A - B);
    case TW_OP_MULTIPLY: EACH(A * B);
    case TW_OP_DIVIDE: EACH(A / B);
    case TW_OP_MIN: EACH(TYPED(minimum)(A, B));
    case TW_OP_MAX: EACH(TYPED(maximum)(A, B));
    case TW_OP_CLAMP: EACH(TYPED(minimum)(TYPED(maximum)(A, B), C));
    case TW_OP_RELU: EACH(SELECT(A < 0, zero, A));
    case TW_OP_LEAKY_RELU: EACH(SELECT(A > 0, A, A * B));
    case TW_OP_GELU: EACH(TYPED(gelu)(A));
    case TW_OP_GELU_TANH: EACH(TYPED(gelu_tanh)(A));
    case TW_OP_SILU: EACH(TYPED(times_sigmoid)(A, A));
    case TW_OP_SIGMOID: EACH(TYPED(times_sigmoid)(SPLAT(1), A));
    case TW_OP_TANH: EACH(TYPED(hyperbolic_tangent)(A));
    case TW_OP_EXP: EACH(TYPED(exponential)(A));
    case TW_OP_GELU_SLOPE: EACH(TYPED(gelu_slope)(A));
    case TW_OP_LESS: EACH(SELECT(A < B, SPLAT(1), zero));
    case TW_OP_LESS_EQUAL: EACH(SELECT(A <= B, SPLAT(1), zero));
    case TW_OP_WHERE: EACH(SELECT(A == 0, C, B));
    case TW_OP_SCALED: EACH(SELECT(A == 0, zero, A * B));
    }
}

#undef SELECT
#undef SPLAT
#undef IS_NAN
#undef ARGUMENT
#undef A
#undef B
#undef C
#undef EACH
