/* The CPU's inner loops, for one type. The includer defines NUMBER, WRAPPING (its unsigned twin, or itself), ABSOLUTE,
 * IS_NAN, NAMED(function), and WIDE and WIDE_FOLDED: the member of `wide` that holds a NUMBER, and its `folded`. Loops
 * of LANES are what compilers vectorise. */

ALWAYS_INLINE NUMBER NAMED(mapped)(tw_element_map map, NUMBER x) {
    return map == TW_MAGNITUDE ? ABSOLUTE(x) : map == TW_SQUARE ? (NUMBER)((WRAPPING)x * (WRAPPING)x) : x;
}

ALWAYS_INLINE NUMBER NAMED(folded)(tw_fold fold, NUMBER a, NUMBER b) {
    if (fold == TW_FOLD_ADD) return (NUMBER)((WRAPPING)a + (WRAPPING)b);
    if (fold == TW_FOLD_MULTIPLY) return (NUMBER)((WRAPPING)a * (WRAPPING)b);
    NUMBER winner = fold == TW_FOLD_LEAST ? (b < a ? b : a) : (b > a ? b : a);
    return IS_NAN(b) ? b : winner;
}

/* Folds `count` vectors, at least one, that lie `stride` apart. */
ALWAYS_INLINE void NAMED(fold_vectors)(tw_element_map map, tw_fold fold, const NUMBER *from, int64_t count,
                                       int64_t stride, NUMBER *restrict to) {
    NUMBER lanes[LANES];
    EACH_LANE lanes[i] = NAMED(mapped)(map, from[i]);
    for (int64_t n = 1; n < count; n++)
        EACH_LANE lanes[i] = NAMED(folded)(fold, lanes[i], NAMED(mapped)(map, from[n * stride + i]));
    EACH_LANE to[i] = lanes[i];
}

/* One output's elements. */
ALWAYS_INLINE NUMBER NAMED(fold_line)(tw_element_map map, tw_fold fold, const NUMBER *from, int64_t count,
                                      int64_t stride) {
    NUMBER value = NAMED(mapped)(map, from[0]), lanes[LANES];
    int64_t done = 1;
    if (stride == 1 && count >= LANES) {
        NAMED(fold_vectors)(map, fold, from, count / LANES, LANES, lanes);
        for (int i = 0; i < LANES / 2; i++) lanes[i] = NAMED(folded)(fold, lanes[i], lanes[i + LANES / 2]);
        for (int i = 0; i < LANES / 4; i++) lanes[i] = NAMED(folded)(fold, lanes[i], lanes[i + LANES / 4]);
        value = NAMED(folded)(fold, NAMED(folded)(fold, lanes[0], lanes[2]), NAMED(folded)(fold, lanes[1], lanes[3]));
        done = count / LANES * LANES;
    }
    for (; done < count; done++) value = NAMED(folded)(fold, value, NAMED(mapped)(map, from[done * stride]));
    return value;
}

ALWAYS_INLINE void NAMED(fold_tile_by)(tw_element_map map, tw_fold fold, tile t, bool is_first, wide *restrict values) {
    const NUMBER *from = t.data;
    int64_t output = 0;
    for (; t.output_stride == 1 && output + LANES <= t.outputs; output += LANES) {
        NUMBER lanes[LANES];
        NAMED(fold_vectors)(map, fold, from + output, t.depth, t.depth_stride, lanes);
        if (is_first)
            EACH_LANE values[output + i].WIDE = lanes[i];
        else
            EACH_LANE values[output + i].WIDE = WIDE_FOLDED(fold, values[output + i].WIDE, lanes[i]);
    }
    for (; output < t.outputs; output++) {
        NUMBER value = NAMED(fold_line)(map, fold, from + output * t.output_stride, t.depth, t.depth_stride);
        values[output].WIDE = is_first ? value : WIDE_FOLDED(fold, values[output].WIDE, value);
    }
}

static void NAMED(fold_tile)(const tw_reduce_rule *rule, tile t, bool is_first, wide *values) {
#define CASE(MAP, FOLD) \
    if (rule->map == (MAP) && rule->fold == (FOLD)) NAMED(fold_tile_by)(MAP, FOLD, t, is_first, values)
    CASE(TW_AS_IS, TW_FOLD_ADD);
    CASE(TW_MAGNITUDE, TW_FOLD_ADD);
    CASE(TW_SQUARE, TW_FOLD_ADD);
    CASE(TW_AS_IS, TW_FOLD_MULTIPLY);
    CASE(TW_AS_IS, TW_FOLD_LEAST);
    CASE(TW_AS_IS, TW_FOLD_MOST);
    CASE(TW_MAGNITUDE, TW_FOLD_MOST);
#undef CASE
}

/* Where an output first has a value that it does have. If that is a number, the output has no NaN. */
static int64_t NAMED(find)(tile t, int64_t output, wide value) {
    const NUMBER *from = (const NUMBER *)t.data + output * t.output_stride, wanted = (NUMBER)value.WIDE;
    int64_t at = 0;
    while (from[at * t.depth_stride] != wanted && !IS_NAN(from[at * t.depth_stride])) at++;
    return at;
}

static const loops NAMED(loops) = {NAMED(fold_tile), NAMED(find)};

#undef NUMBER
#undef WRAPPING
#undef ABSOLUTE
#undef IS_NAN
#undef NAMED
#undef WIDE
#undef WIDE_FOLDED
