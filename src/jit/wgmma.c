/* Hopper's warpgroup atoms. They differ only in width and types, so one function makes every row. */
#include "jit/atom.h"

static const struct input {
    const char *name; /* in PTX */
    int bytes;
} inputs[TW_I8 + 1] = {
    [TW_F16] = {"f16", 2},     [TW_BF16] = {"bf16", 2},   [TW_F32] = {"tf32", 4},
    [TW_F8E4M3] = {"e4m3", 1}, [TW_F8E5M2] = {"e5m2", 1}, [TW_I8] = {"s8", 1},
};

static bool is_fp8(tw_dtype dtype) { return dtype == TW_F8E4M3 || dtype == TW_F8E5M2; }

/* Operands are numbered: the sums, then B's descriptor, the flag, and A's descriptor or four registers. */
static void emit(tw_text *text, const tw_atom *atom, tw_atom_use use) {
    const tw_distribution *a = &atom->operands[TW_ATOM_A];
    bool is_integer = a->dtype == TW_I8, is_half = inputs[a->dtype].bytes == 2, a_is_shared = a->home == TW_IN_SHARED;
    int sums = atom->n / 2;
    tw_print(text, "asm volatile(\"{ .reg .pred p; setp.ne.b32 p, %s%d, 0; %s {", "%", sums + 1, atom->instruction);
    for (int i = 0; i < sums; i++) tw_print(text, "%s%d", i ? ",%" : "%", i);
    tw_print(text, "%s%d", a_is_shared ? "}, %" : "}, {%", sums + 2);
    for (int i = 1; i < 4 && !a_is_shared; i++) tw_print(text, "%s%d", ", %", sums + 2 + i);
    tw_print(text, "%s%d, p%s", a_is_shared ? ", %" : "}, %", sums, is_integer ? "" : ", 1, 1");
    if (is_half && a_is_shared) tw_print(text, ", %d", use.a_is_transposed);
    if (is_half) tw_print(text, ", %d", use.b_is_transposed);
    tw_print(text, "; }\"\n            :");
    for (int i = 0; i < sums; i += 4)
        tw_print(text, "%s TW_SUMS(\"+%s\", %d)", i ? "," : "", is_integer ? "r" : "f", i);
    tw_print(text, "\n            : \"l\"(tw_descriptor(b)), \"r\"((int)accumulate), %s);",
             a_is_shared ? "\"l\"(tw_descriptor(a))" : "\"r\"(a[0]), \"r\"(a[1]), \"r\"(a[2]), \"r\"(a[3])");
}

/* A plan makes an atom for every instance, and has no time for snprintf. */
static void spell(char *to, int number) {
    for (int unit = 100; unit; unit /= 10)
        if (number >= unit) *to++ = (char)('0' + number / unit % 10);
}

static void join(char *to, const char **parts) {
    for (; *parts; parts++)
        for (const char *from = *parts; *from; from++) *to++ = *from;
}

bool tw_wgmma_atom(tw_dtype a, tw_dtype b, int n, tw_home a_home, tw_atom *atom) {
    if (a > TW_I8 || !inputs[a].name || (a != b && !(is_fp8(a) && is_fp8(b)))) return false;
    if (n < 8 || n > 256 || n % (a == TW_I8 && n > 32 ? 16 : 8)) return false;
    int per_word = 4 / inputs[a].bytes;
    *atom = (tw_atom){
        .m = 64,
        .n = n,
        .k = 8 * per_word,
        .waves = 4,
        .is_async = true,
        .operands = {{a, TW_IN_SHARED, {{0}}, {{0}}},
                     {b, TW_IN_SHARED, {{0}}, {{0}}},
                     {a == TW_I8 ? TW_I32 : TW_F32,
                      TW_IN_REGISTERS,
                      {{4, 0, 2}, {8, 1, 0}, {4, 16, 0}},
                      {{2, 0, 1}, {2, 8, 0}, {n / 8, 0, 8}}}},
        .emit = emit,
    };
    if (a_home == TW_IN_REGISTERS)
        atom->operands[TW_ATOM_A] = (tw_distribution){a,
                                                      TW_IN_REGISTERS,
                                                      {{4, 0, per_word}, {8, 1, 0}, {4, 16, 0}},
                                                      {{per_word, 0, 1}, {2, 8, 0}, {2, 0, 4 * per_word}}};
    char width[4] = {0}, depth[4] = {0};
    spell(width, n);
    spell(depth, atom->k);
    join(atom->name, (const char *[]){"wgmma_64x", width, "x", depth, "_", inputs[a].name, a == b ? "" : "_",
                                      a == b ? "" : inputs[b].name, a_home == TW_IN_REGISTERS ? "_rs" : "", NULL});
    join(atom->instruction,
         (const char *[]){"wgmma.mma_async.sync.aligned.m64n", width, "k", depth, a == TW_I8 ? ".s32." : ".f32.",
                          inputs[a].name, ".", inputs[b].name, NULL});
    return true;
}
