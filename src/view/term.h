/* Terms: the integer expressions that views are made of.
 *
 * A term's leaves differ in when they are known:
 *   constant   when compiling; the only leaves that simplification looks at
 *   argument   when planning; passed to the kernel, so another value compiles nothing
 *   variable   when running: a size within the plan's range
 *   index      in the kernel: the coordinate that is being located
 * A term without indices is *uniform*: the host computes it, and the kernel reads it from an argument slot. */
#ifndef TW_VIEW_TERM_H
#define TW_VIEW_TERM_H

#include "core/text.h"

enum { TW_MAX_VARIABLES = 4 };

/* Terms are immutable and live in an arena. When that fails, constructors return the constant zero, never NULL. */
typedef const struct tw_term_node *tw_term;

tw_term tw_term_constant(tw_arena *arena, int64_t value);
tw_term tw_term_argument(tw_arena *arena, int64_t value);
tw_term tw_term_variable(tw_arena *arena, int variable, int64_t min, int64_t max);

/* `at[axis]` in emitted code, from 0 to `extent` - 1. A kernel may pass more, for which only validity is defined,
 * and the outermost digit of a merge, which is not reduced. */
tw_term tw_term_index(tw_arena *arena, int axis, tw_term extent);

tw_term tw_term_add(tw_arena *arena, tw_term a, tw_term b);
tw_term tw_term_sub(tw_arena *arena, tw_term a, tw_term b);
tw_term tw_term_mul(tw_arena *arena, tw_term a, tw_term b);
tw_term tw_term_min(tw_arena *arena, tw_term a, tw_term b);
tw_term tw_term_max(tw_arena *arena, tw_term a, tw_term b);

/* For a >= 0 and a uniform b. A divisor of zero, which only an empty view has, acts as one. */
tw_term tw_term_div(tw_arena *arena, tw_term a, tw_term b);
tw_term tw_term_mod(tw_arena *arena, tw_term a, tw_term b);
tw_term tw_term_ceil_div(tw_arena *arena, tw_term a, tw_term b);

bool tw_term_is_constant(tw_term term);
bool tw_term_equals(tw_term term, int64_t constant); /* is it that very constant? */
bool tw_term_varies(tw_term term);                   /* does it depend on a variable? */

/* A uniform term's value with every variable at its maximum, and at given values (NULL for the maxima). */
int64_t tw_term_planned(tw_term term);
int64_t tw_term_evaluate(tw_term term, const int64_t *variables);

/* The largest power of two, up to `limit`, that divides a uniform term at every size in the plan's range. */
int64_t tw_term_alignment(tw_term term, int64_t limit);

/* What one more of index `axis` adds to the term, or NULL unless that is uniform. */
tw_term tw_term_step(tw_term term, int axis);

/* Whether it is a sum of parts none of which depends on both indices. */
bool tw_term_separates(tw_term term, int axis, int other_axis);

void tw_term_print(tw_text *text, tw_term term);

#endif
