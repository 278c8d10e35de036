/* The program's commands. Each takes the words after its name, and sets the exit status if it gets as far as results.
 */
#ifndef CLI_COMMANDS_H
#define CLI_COMMANDS_H

#include "input/input.h"

typedef enum cli_purpose {
    RUNNING,
    TUNING,   /* also records each row's fastest right instance */
    CHECKING, /* prints only verdicts */
    COMPILING /* also keeps the kernels, in a pack or in the cache */
} cli_purpose;

/* Plans each row, runs it unless the options name architectures, and prints the results. */
tw_status profile_rows(const cli_value *options, cli_rows list, cli_purpose purpose, int *exit_status);

extern const cli_field kernel_fields[], layout_fields[], check_fields[];

extern const char *program_name; /* as it was started */

tw_status check_device(cli_words given, int *exit_status);

/* `given` starts with the kernel's file. */
tw_status compile_kernel(cli_words given, int *exit_status);

tw_status draw_layout(cli_words given, int *exit_status);

#endif
