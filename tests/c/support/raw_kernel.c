#include "support/raw_kernel.h"

#include "core/system.h"
#include "plan/kernels.h"
#include "support/check.h"

#include <string.h>

static const char declarations[] =
    "#include \"arch/arch.h\"\n"
    "typedef struct { tw_map maps[2]; char *in, *out; int option[16]; char fault[32]; } tw_args;\n"
    "#define planted(name) (__builtin_strcmp(args->fault, name) == 0)\n"
    "TW_DEVICE void tw_mma(int atom_number, float *d, const tw_u32 *a, const tw_u32 *b, bool accumulate) {\n";

bool raw_kernel_load(raw_kernel *kernel) {
    const tw_target *target = &kernel->device->target;
    tw_launch *launch = &kernel->launch;
    tw_text path = {.arena = &kernel->arena}, source = path;
    size_t size = 0;
    tw_print(&path, "%s/tests/c/kernels/%s.c", SOURCE_ROOT, launch->name);
    kernel->text = tw_file_read(&kernel->arena, tw_text_string(&path), &size);
    if (!CHECK_THAT(kernel->text, "%s", tw_last_error())) return false;

    tw_print_target(&source, target);
    if (kernel->defines) tw_print(&source, "%s", kernel->defines);
    tw_print(&source, "#define TW_THREADS %d\n#define TW_BLOCKS_PER_SM 1\n#define TW_CLUSTER %d\n%s", launch->threads,
             launch->cluster, declarations);
    for (int i = 0; i < TW_COUNT(kernel->atoms) && kernel->atoms[i].name; i++) {
        tw_atom atom;
        if (!CHECK_OK(tw_atom_find(kernel->atoms[i].name, &atom))) return false;
        tw_print(&source, "if (atom_number == %d) {\n", i);
        (target->is_simulated ? tw_sim_emit_atom : atom.emit)(&source, &atom, kernel->atoms[i].use);
        tw_print(&source, "\n}\n");
    }
    tw_print(&source, "}\n#line 1 \"%s.c\"\n%s", launch->name, kernel->text);
    launch->source = tw_text_string(&source);
    launch->source_length = source.length;
    launch->argument_bytes = sizeof(raw_arguments);
    return CHECK_OK(tw_kernels_acquire(kernel->device, &launch, 1, true));
}

void raw_kernel_unload(raw_kernel *kernel) {
    if (kernel->launch.kernel) tw_kernel_drop(&kernel->launch);
    tw_arena_free(&kernel->arena);
}

tw_dispatch raw_kernel_dispatch(raw_kernel *kernel, raw_arguments *arguments, int blocks, size_t in_bytes,
                                size_t out_bytes) {
    uintptr_t in = (uintptr_t)arguments->in, out = (uintptr_t)arguments->out;
    kernel->regions[0] = (tw_region){"in", in, in + in_bytes, false};
    kernel->regions[1] = (tw_region){"out", out, out + out_bytes, true};
    return (tw_dispatch){&kernel->launch, kernel->launch.kernel->code, blocks, arguments, NULL, kernel->regions, 2};
}

tw_status raw_kernel_run(raw_kernel *kernel, raw_arguments *arguments, int blocks, size_t in_bytes, size_t out_bytes) {
    tw_dispatch dispatch = raw_kernel_dispatch(kernel, arguments, blocks, in_bytes, out_bytes);
    bool must_leave = false;
    TW_TRY(tw_device_enter(kernel->device, &must_leave));
    tw_status status = kernel->device->backend->launch(kernel->device, &dispatch);
    tw_device_leave(kernel->device, must_leave);
    return status == TW_OK ? tw_device_synchronize(kernel->device, NULL) : status;
}

const char *raw_kernel_place(raw_kernel *kernel, const char *code) {
    const char *found = strstr(kernel->text, code);
    CHECK_THAT(found, "%s.c has no \"%s\"", kernel->launch.name, code);
    int line = 1;
    for (const char *at = kernel->text; found && at < found; at++) line += *at == '\n';
    tw_text place = {.arena = &kernel->arena};
    tw_print(&place, "%s.c:%d", kernel->launch.name, line);
    return tw_text_string(&place);
}
