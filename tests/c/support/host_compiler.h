#ifndef TESTS_HOST_COMPILER_H
#define TESTS_HOST_COMPILER_H

/* Compiles C with `cc` and loads it, for dlsym. Undefined behaviour in it traps. NULL, and a failed check, otherwise.
 */
void *compile_for_host(const char *source);

#endif
