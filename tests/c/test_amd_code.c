/* Compiles AMD's instances for a 3x3 convolution of 256 channels, and reads the code objects: no spill, no scratch,
 * the intended matrix instruction, wide stores, and a main loop that holds little else.
 *
 * usage: test_amd_code [hiprtc] [ARCH...]    (default: clang-22, and all). It prints each main loop's counts. */
#define _POSIX_C_SOURCE 200809L
#include "jit/amdgpu.h"
#include "ops/conv/conv.h"
#include "support/amd_cases.h"
#include "support/check.h"
#include "support/examples.h"

#include <stdio.h>
#include <stdlib.h>

static const char *missing_tool, *arch;

/* ---- Listings ---- */

typedef struct listing {
    char **lines; /* an instruction, or a label such as "<L3>:" */
    int count;
} listing;

static bool starts_with(const char *text, const char *prefix) { return !strncmp(text, prefix, strlen(prefix)); }

static listing disassemble(tw_arena *arena, const tw_binary *binary) {
    const char *folder = tw_folder_create_temporary(arena), *output = "";
    char path[4096];
    snprintf(path, sizeof path, "%s/kernel.co", folder);
    CHECK(tw_file_replace(path, binary->bytes, binary->size));
    const char *const command[] = {"llvm-objdump-22", "-d", "--symbolize-operands", "--no-leading-addr", path, NULL};
    int status = tw_program_run(arena, command, &output);
    tw_folder_remove(folder);
    if (status < 0) missing_tool = "llvm-objdump-22 is not installed (Debian: llvm-22)";
    listing code = {TW_NEW(arena, char *, strlen(output) / 4 + 1), 0};
    for (char *line = (char *)tw_arena_string(arena, output), *end; (end = strchr(line, '\n')); line = end + 1) {
        *end = 0;
        if (*line) code.lines[code.count++] = line + strspn(line, "\t ");
    }
    return code;
}

static int count_of(listing code, bool (*counts)(const char *line)) {
    int count = 0;
    for (int i = 0; i < code.count; i++) count += counts(code.lines[i]);
    return count;
}

static int count_starting(listing code, const char *prefix) {
    int count = 0;
    for (int i = 0; i < code.count; i++) count += starts_with(code.lines[i], prefix);
    return count;
}

static bool is_matrix(const char *line) { return starts_with(line, "v_mfma") || starts_with(line, "v_wmma"); }
static bool is_barrier(const char *line) { return starts_with(line, "s_barrier"); }

static bool is_global_load(const char *line) {
    return starts_with(line, "buffer_load") || starts_with(line, "global_load") || starts_with(line, "flat_load");
}

static bool is_move(const char *line) {
    return starts_with(line, "v_mov") || starts_with(line, "v_pk_mov") || starts_with(line, "v_dual_mov") ||
           starts_with(line, "v_accvgpr");
}

static bool is_arithmetic(const char *line) { return starts_with(line, "v_") && !is_matrix(line) && !is_move(line); }

/* The line that a branch goes to, or -1. */
static int target_of(listing code, const char *line) {
    if (!starts_with(line, "s_cbranch") && !starts_with(line, "s_branch")) return -1;
    const char *name = strchr(line, ' ') + 1;
    char label[32];
    snprintf(label, sizeof label, "<%.*s>:", (int)strcspn(name, " \t"), name);
    for (int i = 0; i < code.count; i++)
        if (!strcmp(code.lines[i], label)) return i;
    return -1;
}

/* The loop round the first line that `counts`: every backward branch that overlaps it, short of one round a store. */
static listing loop_with(listing code, bool (*counts)(const char *line)) {
    int first = 0;
    while (first < code.count - 1 && !counts(code.lines[first])) first++;
    int last = first;
    for (int end = 0; end < code.count; end++) {
        int start = target_of(code, code.lines[end]);
        if (start < 0 || start > end || start > last || end < first || (start >= first && end <= last)) continue;
        if (count_starting((listing){code.lines + start, end + 1 - start}, "global_store")) continue;
        first = start < first ? start : first, last = end > last ? end : last;
        end = -1;
    }
    return (listing){code.lines + first, last + 1 - first};
}

/* Generations spell an instruction with different underscores. */
static bool is_instruction(const char *line, const char *name) {
    for (; *name; line++, name++) {
        line += *line == '_', name += *name == '_';
        if (*line != *name) return false;
    }
    return true;
}

/* ---- Checks ---- */

#define EXPECT(condition) CHECK_THAT(condition, "%s, %s on %s: %s", it->instance->name, it->atom.name, arch, #condition)

static void check_forms(const amd_case *it, listing code) {
    tw_form form = it->instance->form;
    if (it->instance->stores_directly) {
        const char *store = form == TW_FORM_PERMUTED ? "global_store_dwordx4" : "global_store_dwordx2";
        EXPECT(count_starting(code, store) > 0 && count_starting(code, store) == count_starting(code, "global_store"));
    } else if (form == TW_FORM_PERMUTED) {
        EXPECT(count_starting(code, "ds_write_b128") == count_starting(code, "ds_write"));
    } else if (form) {
        EXPECT(count_starting(code, "ds_write_b16") > 0);
    }
    for (int i = 0; form == TW_FORM_AGPR && i < code.count; i++) {
        if (!is_matrix(code.lines[i])) continue;
        const char *a = strchr(code.lines[i], ',');
        EXPECT(starts_with(a, ", a[") && starts_with(strchr(a + 1, ','), ", a["));
    }
}

/* Those in straight code that multiplies. The others clear the sums, at a tile's first step only. */
static int moves_among_matrices(listing loop) {
    int moves = 0;
    for (int start = 0, end = 1; end <= loop.count; end++) {
        if (end < loop.count && loop.lines[end][0] != '<' && !starts_with(loop.lines[end], "s_cbranch")) continue;
        listing block = {loop.lines + start, end - start};
        if (count_of(block, is_matrix)) moves += count_of(block, is_move);
        start = end;
    }
    return moves;
}

/* The loop has a copy of the multiply for each stage. */
static void check_loops(const amd_case *it, const tw_target *target, listing code, bool has_load_waves) {
    const tw_instance *instance = it->instance;
    listing loop = loop_with(code, is_matrix);
    int matrix = count_of(loop, is_matrix), arithmetic = count_of(loop, is_arithmetic);
    int moves = moves_among_matrices(loop);
    printf("%-8s %-26s %2d matrix, %3d arithmetic, %d global loads; %3d moves\n", target->name, instance->name, matrix,
           arithmetic, count_of(loop, is_global_load), moves);
    EXPECT(matrix > 0 && count_of(loop, is_barrier) > 0);
    if (!has_load_waves) return;
    int conversions = it->atom.multiplies_in_f32 ? matrix : 0;
    EXPECT(count_of(loop, is_global_load) == 0 && 4 * (arithmetic - conversions + moves) <= matrix);
    EXPECT(instance->splits || count_starting(code, "buffer_load") == count_of(code, is_global_load));
}

static const tw_launch *lower(tw_arena *arena, const amd_case *it, const tw_target *target) {
    tw_conv_problem *problem = TW_NEW(arena, tw_conv_problem, 1);
    *problem = example_conv(it->a, 1, 256, 4); /* sizes are arguments, and every instance serves a small one */
    problem->w.dtype = it->b;
    problem->out.dtype = it->out;
    tw_task task = {.arena = arena};
    tw_program program = {.arena = arena, .target = target};
    if (!CHECK_OK(tw_schema_task(&tw_conv_schema, problem, &task))) return NULL;
    tw_choice choices[TW_MAX_CHOICES];
    int count = task.op->assess(&task, target, (int64_t[]){task.variables[0].max, task.variables[1].max}, choices);
    for (int i = 0; i < count; i++)
        if (!strcmp(choices[i].name, it->instance->name) && EXPECT(!choices[i].refusal))
            CHECK_OK(task.op->lower(&task, &choices[i], &program));
    return EXPECT(program.launch_count == 1) ? program.launches[0] : NULL;
}

static void check_case(tw_arena *arena, const amd_case *it, const tw_target *target) {
    const tw_launch *launch = lower(arena, it, target);
    if (!launch) return;
    tw_binary binary = {0};
    tw_status status = tw_amdgpu_compiler.compile(target, launch->source, arena, &binary);
    if (status == TW_NO_COMPILER) missing_tool = "clang-22 is not installed (Debian: clang-22 and lld-22)";
    if (missing_tool || !CHECK_OK(status)) return;
    EXPECT(binary.resources.registers > 0 && launch->shared_bytes <= target->shared_bytes);
    EXPECT(binary.resources.spill_bytes == 0 && binary.resources.stack_bytes == 0);
    if (it->atom.is_plain_c) return;

    listing code = disassemble(arena, &binary);
    if (missing_tool) return;
    int intended = 0;
    for (int i = 0; i < code.count; i++) intended += is_instruction(code.lines[i], it->atom.instruction);
    EXPECT(intended > 0 && intended == count_of(code, is_matrix));
    if (it->a != TW_F16 || starts_with(binary.compiler, "hipRTC"))
        return; /* the rest holds one compiler to its choices */
    check_forms(it, code);
    check_loops(it, target, code, !strcmp(launch->name, "wavelet"));
}

int main(int count, char **words) {
    if (count > 1 && !strcmp(words[1], "hiprtc")) {
        if (!tw_rocm_library(tw_hiprtc_releases, "TILEWAVE_HIPRTC")) return check_skip(tw_last_error());
        unsetenv("TILEWAVE_AMD_CLANG");
        count--, words++;
    } else {
        setenv("TILEWAVE_AMD_CLANG", "clang-22", false);
    }
    const char *const *names = count > 1 ? (const char *const *)words + 1 : amd_targets;
    for (int t = 0; t < (count > 1 ? count - 1 : amd_target_count(2)); t++) {
        arch = names[t];
        tw_target target;
        amd_case cases[MOST_AMD_CASES];
        int case_count = CHECK_OK(tw_target_find(names[t], &target)) ? list_amd_cases(&target, cases) : 0;
        for (int i = 0; i < case_count && !missing_tool; i++) {
            tw_arena arena = {0};
            check_case(&arena, &cases[i], &target);
            tw_arena_free(&arena);
        }
    }
    return missing_tool ? check_skip(missing_tool) : check_finish();
}
