/* What AMD's targets offer: each instance with each pair of input types that it takes. */
#ifndef TESTS_AMD_CASES_H
#define TESTS_AMD_CASES_H

#include "core/dtype.h"
#include "core/system.h"
#include "ops/contraction/instance.h"

#include <string.h>

static const char *const amd_targets[] = {"gfx942", "gfx1201", "gfx90a",  "gfx1100", "gfx950",
                                          "gfx908", "gfx803",  "gfx1151", "gfx1030"};

/* The first few, unless in full. */
static inline int amd_target_count(int usual) {
    return tw_environment("TILEWAVE_TEST_FULL") ? TW_COUNT(amd_targets) : usual;
}

typedef struct amd_case {
    const tw_instance *instance;
    tw_dtype a, b, out;
    tw_atom atom;
} amd_case;

enum { MOST_AMD_CASES = 128 };

static inline bool has_atom(const amd_case *cases, int count, const tw_atom *atom) {
    for (int i = 0; i < count; i++)
        if (strcmp(cases[i].atom.name, atom->name) == 0) return true;
    return false;
}

/* Every atom in its first instance, and on two targets every instance in f16; with TILEWAVE_TEST_FULL, all. */
static inline int list_amd_cases(const tw_target *target, amd_case *cases) {
    const tw_instance_table *const tables[] = {&tw_cdna_instances, &tw_cdna_uniform_instances, &tw_rdna_instances};
    static const tw_dtype types[][3] = {
        {TW_F16, TW_F16, TW_F16},        {TW_BF16, TW_BF16, TW_BF16},    {TW_F32, TW_F32, TW_F32},
        {TW_F64, TW_F64, TW_F64},        {TW_I8, TW_I8, TW_I32},         {TW_F8E4M3_FNUZ, TW_F8E4M3_FNUZ, TW_BF16},
        {TW_F8E4M3, TW_F8E4M3, TW_BF16}, {TW_F8E5M2, TW_F8E4M3, TW_F32},
    };
    bool is_chief = strstr("gfx942 gfx1201", target->name);
    int count = 0;
    for (int type = 0; type < TW_COUNT(types); type++) {
        const tw_contraction inputs = {.a.dtype = types[type][0], .b.dtype = types[type][1]};
        for (int t = 0; t < TW_COUNT(tables); t++) {
            for (int i = 0; i < tables[t]->count; i++) {
                amd_case found = {&tables[t]->instances[i], types[type][0], types[type][1], .out = types[type][2]};
                bool is_needed = (is_chief && found.a == TW_F16) || tw_environment("TILEWAVE_TEST_FULL");
                if (!(found.instance->inputs & tw_dtype_size(found.a)) ||
                    !tables[t]->find_atom(found.instance, &inputs, target, &found.atom))
                    continue;
                if (is_needed || (found.instance->rows <= 128 && !has_atom(cases, count, &found.atom)))
                    cases[count++] = found;
            }
        }
    }
    return count;
}

#endif
