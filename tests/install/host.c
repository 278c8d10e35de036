/* A program that loads Tilewave as a plug-in, and multiplies on two threads.
 *
 *     host LIBRARY fork      in a child that it forks after it has used OpenMP itself
 *     host LIBRARY unload    and then unloads it, while OpenMP's threads still spin */
#define _DEFAULT_SOURCE
#include <tilewave/cpu.h>

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIDE = 512 };

#define CALL(name, ...) ((__typeof__(&(name)))dlsym(library, #name))(__VA_ARGS__)

static bool multiplies(void *library) {
    static _Alignas(16) float ones[SIDE * SIDE], out[SIDE * SIDE];
    for (int i = 0; i < SIDE * SIDE; i++) ones[i] = 1;
    tw_device *cpu = NULL;
    tw_plan *plan = NULL;
    if (!library || CALL(tw_device_open, "cpu", &cpu) || CALL(tw_cpu_set_threads, 2)) return false;
    tw_tensor matrix = CALL(tw_tensor_packed, TW_F32, 2, (int64_t[]){SIDE, SIDE});
    tw_gemm_problem problem = {sizeof problem, .a = matrix, .b = matrix, .out = matrix};
    if (CALL(tw_gemm_plan, cpu, &problem, NULL, &plan)) return false;
    tw_gemm_args args = {sizeof args, ones, ones, out, .workspace_size = CALL(tw_plan_workspace_size, plan)};
    args.workspace = aligned_alloc(256, (args.workspace_size / 256 + 1) * 256);
    tw_status status = CALL(tw_gemm_run, plan, &args, NULL);
    free(args.workspace);
    CALL(tw_plan_destroy, plan);
    return status == TW_OK && out[SIDE * SIDE - 1] == SIDE;
}

/* The host does not link to OpenMP, so that unloading Tilewave would unload that too. */
static void start_openmp(void) {
    void *openmp = dlopen("libgomp.so.1", RTLD_NOW);
    void (*parallel)(void (*)(void *), void *, unsigned, unsigned) = openmp ? dlsym(openmp, "GOMP_parallel") : NULL;
    if (parallel) parallel(free, NULL, 2, 0);
}

int main(int count, char **words) {
    if (count != 3) return 2;
    if (strcmp(words[2], "fork") == 0) {
        int status = 0;
        start_openmp();
        if (fork() != 0) return wait(&status) < 0 || status != 0;
        alarm(30);
    }
    void *library = dlopen(words[1], RTLD_NOW);
    if (!multiplies(library)) return 1;
    dlclose(library);
    return usleep(200000);
}
