/* Hopper's warpgroup atoms. They differ only in width and types, so one function makes every row. */
#include "jit/atom.h"

#include "core/integer.h"

#include <string.h>

/* A plan makes an atom for every instance, so names are joined from pieces of one size, each with one copy. */
typedef struct piece {
    char text[15];
    unsigned char length;
} piece;

#define PIECE(text) \
    { text, sizeof(text) - 1 }
#define INPUT(name, bytes, k, sum) \
    { bytes, PIECE("x" #k "_" name), PIECE("k" #k "." sum "." name), PIECE("_" name), PIECE("." name) }

static const struct input {
    int bytes;
    piece name_as_a, instruction_as_a, name_as_b, instruction_as_b;
} inputs[TW_I8 + 1] = {
    [TW_F16] = INPUT("f16", 2, 16, "f32"),     [TW_BF16] = INPUT("bf16", 2, 16, "f32"),
    [TW_F32] = INPUT("tf32", 4, 8, "f32"),     [TW_F8E4M3] = INPUT("e4m3", 1, 32, "f32"),
    [TW_F8E5M2] = INPUT("e5m2", 1, 32, "f32"), [TW_I8] = INPUT("s8", 1, 32, "s32"),
};

static bool is_fp8(tw_dtype dtype) { return dtype == TW_F8E4M3 || dtype == TW_F8E5M2; }

#define TEN(tens) \
    "%" #tens "0,%" #tens "1,%" #tens "2,%" #tens "3,%" #tens "4,%" #tens "5,%" #tens "6,%" #tens "7,%" #tens \
    "8,%" #tens "9,"
static const char numbers[] =
    TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11) TEN(12);

/* Operands are numbered: the sums, then B's descriptor, the flag, and A's descriptor or four registers. */
static void emit(tw_text *text, const tw_atom *atom, tw_atom_use use) {
    const tw_distribution *a = &atom->operands[TW_ATOM_A];
    bool is_integer = a->dtype == TW_I8, is_half = inputs[a->dtype].bytes == 2, a_is_shared = a->home == TW_IN_SHARED;
    int sums = atom->n / 2;
    tw_print(text, "asm volatile(\"{ .reg .pred p; setp.ne.b32 p, %s%d, 0; %s {", "%", sums + 1, atom->instruction);
    tw_text_append(text, numbers, (size_t)(3 * sums + tw_max(sums - 10, 0) + tw_max(sums - 100, 0) - 1));
    tw_print(text, "%s%d", a_is_shared ? "}, %" : "}, {%", sums + 2);
    for (int i = 1; i < 4 && !a_is_shared; i++) tw_print(text, "%s%d", ", %", sums + 2 + i);
    tw_print(text, "%s%d, p%s", a_is_shared ? ", %" : "}, %", sums, is_integer ? "" : ", 1, 1");
    if (is_half && a_is_shared) tw_print(text, ", %d", use.a_is_transposed);
    if (is_half) tw_print(text, ", %d", use.b_is_transposed);
    tw_print(text, "; }\"\n            :");
    for (int i = 0; i < sums; i += 4) tw_print(text, is_integer ? " TW_SUMS(\"+r\", %d)," : " TW_SUMS(\"+f\", %d),", i);
    text->length -= text->length > 0; /* the last comma */
    tw_print(text, "\n            : \"l\"(tw_descriptor(b)), \"r\"((int)accumulate), %s);",
             a_is_shared ? "\"l\"(tw_descriptor(a))" : "\"r\"(a[0]), \"r\"(a[1]), \"r\"(a[2]), \"r\"(a[3])");
}

static char *put(char *to, const piece *from) {
    return (char *)memcpy(to, from->text, sizeof from->text) + from->length;
}

static char *put_width(char *to, int n) {
    if (n >= 100) *to++ = (char)('0' + n / 100);
    if (n >= 10) *to++ = (char)('0' + n / 10 % 10);
    *to++ = (char)('0' + n % 10);
    return to;
}

static void spell(tw_atom *atom, tw_dtype a, tw_dtype b, tw_home a_home) {
    static const char name[] = "wgmma_64x", instruction[] = "wgmma.mma_async.sync.aligned.m64n";
    static const piece from_registers = PIECE("_rs");
    char *end = (char *)memcpy(atom->name, name, sizeof name) + strlen(name);
    end = put(put_width(end, atom->n), &inputs[a].name_as_a);
    if (a != b) end = put(end, &inputs[b].name_as_b);
    if (a_home == TW_IN_REGISTERS) put(end, &from_registers);
    end = (char *)memcpy(atom->instruction, instruction, sizeof instruction) + strlen(instruction);
    put(put(put_width(end, atom->n), &inputs[a].instruction_as_a), &inputs[b].instruction_as_b);
}

bool tw_wgmma_atom(tw_dtype a, tw_dtype b, int n, tw_home a_home, tw_atom *atom) {
    if (a > TW_I8 || !inputs[a].bytes || (a != b && !(is_fp8(a) && is_fp8(b)))) return false;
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
    spell(atom, a, b, a_home);
    return true;
}
