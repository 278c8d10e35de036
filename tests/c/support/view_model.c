#include "support/view_model.h"

#include "support/check.h"

#include <string.h>

enum { MAX_ELEMENTS = 3000 };

typedef enum transform {
    REORDER,
    PAD,
    SLICE,
    OFFSET,
    FREEZE,
    INSERT,
    REPLICATE,
    MODULO,
    XOR,
    EMBED,
    MERGE,
    UNMERGE,
    REVERSE,
    EXTEND,
    SEGMENTS,
    LOOKUP,
} transform;

/* `count` new axes replace `old_count`, from `axis` on. */
typedef struct link {
    transform transform;
    int axis, old_count, count, other;
    int order[MODEL_MAX_RANK];
    int64_t extents[MODEL_MAX_RANK], steps[2], shift;
    const int64_t *table;
} link;

void model_index(const model *m, int64_t position, int64_t *index) {
    for (int axis = m->rank - 1; axis >= 0; axis--) {
        index[axis] = position % m->extents[axis];
        position /= m->extents[axis];
    }
}

int64_t model_offset(const model *m, const int64_t *index) {
    int64_t position = 0;
    for (int axis = 0; axis < m->rank; axis++) {
        if (index[axis] < 0 || index[axis] >= m->extents[axis]) return MODEL_INVALID;
        position = position * m->extents[axis] + index[axis];
    }
    return m->offsets[position];
}

static void allocate(tw_arena *arena, model *m) {
    m->count = 1;
    for (int axis = 0; axis < m->rank; axis++) m->count *= m->extents[axis];
    m->offsets = TW_NEW(arena, int64_t, m->count);
}

static void parent_index(const model *parent, const link *l, const int64_t *index, int64_t *old) {
    for (int axis = 0; axis < parent->rank; axis++)
        old[axis] = axis < l->axis                  ? index[axis]
                    : axis < l->axis + l->old_count ? 0
                                                    : index[axis - l->old_count + l->count];
    const int64_t *i = index + l->axis;
    int64_t *c = old + l->axis;
    switch (l->transform) {
    case REORDER:
        for (int axis = 0; axis < parent->rank; axis++) old[l->order[axis]] = index[axis];
        break;
    case PAD: *c = *i - l->shift; break;
    case SLICE:
    case OFFSET: *c = *i + l->shift; break;
    case FREEZE: *c = l->shift; break;
    case MODULO: *c = *i % parent->extents[l->axis]; break;
    case XOR: *c = *i ^ (index[l->other] % parent->extents[l->axis]); break;
    case EMBED: *c = i[0] * l->steps[0] + i[1] * l->steps[1]; break;
    case LOOKUP: *c = l->table[*i]; break;
    case SEGMENTS: *c = l->table[i[0]] <= i[1] && i[1] < l->table[i[0] + 1] ? i[1] : -1; break;
    case REVERSE: *c = parent->extents[l->axis] - 1 - *i; break;
    case EXTEND: {
        int64_t at = *i - l->shift, n = parent->extents[l->axis];
        int64_t before[] = {-1, 0, -at, at + n}, after[] = {-1, n - 1, 2 * n - 2 - at, at - n};
        *c = at < 0 ? before[l->other] : at >= n ? after[l->other] : at;
        break;
    }
    case MERGE: {
        model digits = {.rank = l->old_count};
        memcpy(digits.extents, parent->extents + l->axis, (size_t)l->old_count * sizeof(int64_t));
        model_index(&digits, *i, c);
        break;
    }
    case UNMERGE:
        for (int k = 0; k < l->count; k++) *c = *c * l->extents[k] + i[k];
        break;
    default: break;
    }
}

static void apply_to_model(chain *c, const link *l) {
    const model parent = c->model;
    model *m = &c->model;
    m->rank += l->count - l->old_count;
    for (int axis = l->axis; axis < m->rank; axis++)
        m->extents[axis] =
            axis < l->axis + l->count ? l->extents[axis - l->axis] : parent.extents[axis - l->count + l->old_count];
    allocate(c->arena, m);
    for (int64_t position = 0; position < m->count; position++) {
        int64_t index[MODEL_MAX_RANK] = {0}, old[MODEL_MAX_RANK + 1] = {0};
        model_index(m, position, index);
        parent_index(&parent, l, index, old);
        m->offsets[position] = model_offset(&parent, old);
    }
}

static tw_term number(const chain *c, int64_t value) {
    return random_between(0, 1) ? tw_term_constant(c->arena, value) : tw_term_argument(c->arena, value);
}

static int64_t random_divisor(int64_t n) {
    int64_t d = random_between(1, n);
    while (n % d) d--;
    return d;
}

/* Each of these fills in the link and returns the new view, or NULL if the transform does not suit the axis. */

static const tw_view *random_reorder(chain *c, link *l) {
    l->axis = 0;
    l->old_count = l->count = c->model.rank;
    for (int i = 0; i < l->count; i++) {
        int j = (int)random_between(0, i);
        l->order[i] = l->order[j];
        l->order[j] = i;
    }
    for (int i = 0; i < l->count; i++) l->extents[i] = c->model.extents[l->order[i]];
    return tw_reorder(c->view, l->order);
}

static const tw_view *random_merge(chain *c, link *l) {
    l->old_count = (int)random_between(random_between(0, 7) ? 2 : 0, 3);
    if (l->axis + l->old_count > c->model.rank) return NULL;
    l->extents[0] = 1;
    for (int k = 0; k < l->old_count; k++) l->extents[0] *= c->model.extents[l->axis + k];
    return tw_merge(c->view, l->axis, l->old_count);
}

static const tw_view *random_unmerge(chain *c, link *l) {
    int64_t rest = l->extents[0];
    tw_term extents[3];
    l->count = (int)random_between(2, 3);
    for (int k = 0; k < l->count; k++) {
        l->extents[k] = k == l->count - 1 ? rest : random_divisor(rest);
        rest /= l->extents[k];
        extents[k] = number(c, l->extents[k]);
    }
    return tw_unmerge(c->view, l->axis, l->count, extents);
}

static const tw_view *random_embed(chain *c, link *l) {
    int64_t last = l->extents[0] - 1;
    l->count = 2;
    for (int k = 0; k < 2; k++) {
        l->steps[k] = random_between(0, 1) ? 1 : random_between(1, 4);
        l->extents[k] = (k ? last / l->steps[k] : random_between(0, last / l->steps[k] / 2)) + 1;
        last -= (l->extents[k] - 1) * l->steps[k];
    }
    return tw_embed(c->view, l->axis, 2, (tw_term[]){number(c, l->extents[0]), number(c, l->extents[1])},
                    (tw_term[]){number(c, l->steps[0]), number(c, l->steps[1])});
}

static const tw_view *random_lookup(chain *c, link *l, int buffer) {
    int64_t count = random_between(2, l->transform == SEGMENTS ? 4 : 8), *wide = TW_NEW(c->arena, int64_t, count);
    int32_t *narrow = TW_NEW(c->arena, int32_t, count);
    bool is_wide = random_between(0, 1);
    for (int64_t i = 0; i < count; i++) {
        wide[i] = narrow[i] = (int32_t)random_between(-1, l->extents[0]);
        if (is_wide && random_between(0, 7) == 0) wide[i] += (int64_t)1 << 32;
    }
    l->table = wide;
    c->tables[buffer] = is_wide ? (void *)wide : (void *)narrow;
    l->count = l->transform == SEGMENTS ? 2 : 1;
    l->extents[1] = l->extents[0];
    l->extents[0] = count + 1 - l->count;
    return (l->count == 2 ? tw_segments : tw_lookup)(c->view, l->axis, number(c, l->extents[0]), buffer,
                                                     is_wide ? TW_I64 : TW_I32);
}

static const tw_view *random_link(chain *c, link *l, int buffer, int64_t grain) {
    int64_t extent = l->extents[0];
    bool varies = tw_term_varies(tw_extent(c->view, l->axis));
    switch (l->transform) {
    case REORDER: return random_reorder(c, l);
    case PAD: {
        int64_t high = grain * random_between(0, 2);
        l->shift = grain * random_between(0, 2);
        l->extents[0] += l->shift + high;
        return tw_pad(c->view, l->axis, number(c, l->shift), number(c, high));
    }
    case SLICE:
        l->shift = random_between(0, extent - 1) / grain * grain;
        l->extents[0] = random_between(0, 1) ? extent - l->shift : random_between(1, extent - l->shift);
        return tw_slice(c->view, l->axis, number(c, l->shift), number(c, l->extents[0]));
    case OFFSET: l->shift = grain * random_between(-2, 2); return tw_offset(c->view, l->axis, number(c, l->shift));
    case FREEZE:
        l->count = 0;
        l->shift = random_between(0, extent - 1);
        return c->model.rank > 1 ? tw_freeze(c->view, l->axis, number(c, l->shift)) : NULL;
    case INSERT:
        l->old_count = 0;
        l->extents[0] = random_between(1, 3);
        return tw_insert(c->view, l->axis, number(c, l->extents[0]));
    case REPLICATE:
        *l = (link){.transform = REPLICATE, .axis = l->axis, .count = 2, .extents = {2, 1}};
        return tw_replicate(c->view, l->axis, 2, (tw_term[]){number(c, 2), number(c, 1)});
    case MODULO:
        l->extents[0] = grain * random_between(1, 9);
        return tw_modulo(c->view, l->axis, number(c, l->extents[0]));
    case XOR:
        l->other = (int)random_between(0, c->model.rank - 1);
        return varies || l->other == l->axis || (extent & (extent - 1)) ? NULL : tw_xor(c->view, l->axis, l->other);
    case REVERSE: return tw_reverse(c->view, l->axis);
    case EXTEND: {
        l->other = (int)random_between(TW_PADDING_REPLICATE, TW_PADDING_CIRCULAR);
        int64_t most = extent - (l->other == TW_PADDING_REFLECT), high = random_between(0, most);
        l->shift = random_between(0, most);
        l->extents[0] += l->shift + high;
        return varies ? NULL
                      : tw_extend(c->view, l->axis, number(c, l->shift), number(c, high), (tw_padding_mode)l->other);
    }
    case EMBED: return random_embed(c, l);
    case MERGE: return random_merge(c, l);
    case UNMERGE: return varies ? NULL : random_unmerge(c, l);
    default: return random_lookup(c, l, buffer);
    }
}

static void random_root(chain *c, chain_options options) {
    model *m = &c->model;
    tw_term extents[MODEL_MAX_RANK], strides[MODEL_MAX_RANK];
    int64_t steps[MODEL_MAX_RANK], packed = 1;
    m->rank = (int)random_between(1, 4);
    int varying = (int)random_between(0, 2 * m->rank);
    for (int axis = m->rank - 1; axis >= 0; axis--) {
        int64_t grain = options.favours_vectors ? 1 << random_between(0, 2) : 1, units = random_between(1, 4);
        m->extents[axis] = grain * units;
        extents[axis] = number(c, m->extents[axis]);
        if (axis == varying) {
            c->variables[0] = units;
            extents[axis] =
                tw_term_mul(c->arena, tw_term_variable(c->arena, 0, 0, units + random_between(0, 2)), number(c, grain));
        }
        steps[axis] = options.favours_vectors && random_between(0, 7) ? packed : random_between(-20, 20);
        if (options.is_huge) steps[axis] *= (int64_t)1 << random_between(20, 32);
        strides[axis] = number(c, steps[axis]);
        packed *= tw_term_planned(extents[axis]);
    }
    allocate(c->arena, m);
    for (int64_t position = 0; position < m->count; position++) {
        int64_t index[MODEL_MAX_RANK];
        model_index(m, position, index);
        for (int axis = 0; axis < m->rank; axis++) m->offsets[position] += index[axis] * steps[axis];
    }
    c->view = tw_strided(c->arena, m->rank, extents, strides);
}

chain random_chain(tw_arena *arena, chain_options options) {
    chain c = {.arena = arena};
    random_root(&c, options);
    int links = (int)random_between(1, options.favours_vectors ? 5 : MODEL_MAX_LINKS);
    for (int i = 0; i < links; i++) {
        static const transform common[] = {MERGE, MERGE, UNMERGE, PAD, EMBED};
        link l = {.axis = (int)random_between(0, c.model.rank - 1), .old_count = 1, .count = 1};
        l.transform = random_between(0, 1) ? common[random_between(0, 4)] : (transform)random_between(REORDER, LOOKUP);
        if (c.model.rank > MODEL_MAX_RANK - 2 || c.model.count > MAX_ELEMENTS) l.transform = MERGE;
        l.extents[0] = c.model.extents[l.axis];
        const tw_view *view = random_link(&c, &l, i, options.favours_vectors ? 1 << random_between(0, 2) : 1);
        if (!view || tw_rank(view) > MODEL_MAX_RANK) continue;
        c.view = view;
        apply_to_model(&c, &l);
    }
    return c;
}
