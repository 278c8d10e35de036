/* The CPU's inner loops, for one type. The includer defines NUMBER, WRAPPING (its unsigned twin, or itself), ABSOLUTE,
 * IS_NAN, WIDE (the member of `wide` that holds it) and NAMED(function). Loops of LANES are what compilers vectorise.
 */

ALWAYS_INLINE NUMBER NAMED(mapped)(tw_element_map map, NUMBER x) {
    return map == TW_MAGNITUDE ? ABSOLUTE(x) : map == TW_SQUARE ? (NUMBER)((WRAPPING)x * (WRAPPING)x) : x;
}

ALWAYS_INLINE NUMBER NAMED(folded)(tw_fold fold, NUMBER a, NUMBER b) {
    if (fold == TW_FOLD_ADD) return (NUMBER)((WRAPPING)a + (WRAPPING)b);
    if (fold == TW_FOLD_MULTIPLY) return (NUMBER)((WRAPPING)a * (WRAPPING)b);
    NUMBER winner = fold == TW_FOLD_LEAST ? (b < a ? b : a) : (b > a ? b : a);
    return IS_NAN(b) ? b : winner;
}

ALWAYS_INLINE void NAMED(fold_rows_by)(tw_element_map map, tw_fold fold, const tile *t, NUMBER *restrict to) {
    const NUMBER *restrict from = t->data;
    const int64_t rows = t->rows, columns = t->columns, stride = t->stride;
    int64_t first = 0;
    for (; first + LANES <= columns; first += LANES) {
        NUMBER lanes[LANES];
        EACH_LANE lanes[i] = NAMED(mapped)(map, from[first + i]);
        for (int64_t row = 1; row < rows; row++)
            EACH_LANE lanes[i] = NAMED(folded)(fold, lanes[i], NAMED(mapped)(map, from[row * stride + first + i]));
        EACH_LANE to[first + i] = lanes[i];
    }
    for (; first < columns; first++) {
        NUMBER value = NAMED(mapped)(map, from[first]);
        for (int64_t row = 1; row < rows; row++)
            value = NAMED(folded)(fold, value, NAMED(mapped)(map, from[row * stride + first]));
        to[first] = value;
    }
}

/* Folds each column of a tile that has rows. */
static void NAMED(fold_rows)(tw_element_map map, tw_fold fold, const tile *t, void *to) {
#define CASE(MAP, FOLD) \
    if (map == (MAP) && fold == (FOLD)) NAMED(fold_rows_by)(MAP, FOLD, t, to)
    CASE(TW_AS_IS, TW_FOLD_ADD);
    CASE(TW_MAGNITUDE, TW_FOLD_ADD);
    CASE(TW_SQUARE, TW_FOLD_ADD);
    CASE(TW_AS_IS, TW_FOLD_MULTIPLY);
    CASE(TW_AS_IS, TW_FOLD_LEAST);
    CASE(TW_AS_IS, TW_FOLD_MOST);
    CASE(TW_MAGNITUDE, TW_FOLD_MOST);
#undef CASE
}

/* The first row in which a column has the value, which it does have. NaN matches NaN. */
static int64_t NAMED(find)(const tile *t, int64_t column, wide value) {
    const NUMBER *from = (const NUMBER *)t->data + column, wanted = (NUMBER)value.WIDE;
    int64_t row = 0;
    while (from[row * t->stride] != wanted && !IS_NAN(from[row * t->stride])) row++;
    return row;
}

static wide NAMED(widen)(const void *numbers, int64_t i) { return (wide){.WIDE = ((const NUMBER *)numbers)[i]}; }

static const loops NAMED(loops) = {NAMED(fold_rows), NAMED(find), NAMED(widen)};

#undef NUMBER
#undef WRAPPING
#undef ABSOLUTE
#undef IS_NAN
#undef WIDE
#undef NAMED
