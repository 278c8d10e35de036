#define _POSIX_C_SOURCE 200809L
#include "support/host_compiler.h"

#include "support/check.h"

#include <dlfcn.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ;

void *compile_for_host(const char *source) {
    char folder[] = "/tmp/tilewave-views-XXXXXX", input[64], output[64], kernels[] = "-I" SOURCE_ROOT "/kernels";
    if (!CHECK(mkdtemp(folder))) return NULL;
    snprintf(input, sizeof input, "%s/views.c", folder);
    snprintf(output, sizeof output, "%s/views.so", folder);
    FILE *file = fopen(input, "w");
    if (!CHECK(file)) return NULL;
    fputs(source, file);
    fclose(file);
    char *command[] = {"cc",
                       "-std=c11",
                       "-shared",
                       "-fPIC",
                       "-Werror",
                       "-fsanitize=undefined",
                       "-fsanitize-undefined-trap-on-error",
                       kernels,
                       "-o",
                       output,
                       input,
                       NULL};
    pid_t child;
    int status = -1;
    if (posix_spawnp(&child, "cc", NULL, NULL, command, environ) == 0) waitpid(child, &status, 0);
    void *library = status == 0 ? dlopen(output, RTLD_NOW) : NULL;
    if (!CHECK_THAT(library, "%s did not compile", input)) return NULL;
    unlink(input);
    unlink(output);
    rmdir(folder);
    return library;
}
