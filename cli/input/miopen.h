/* What the readers of MIOpenDriver's lines share. */
#ifndef CLI_MIOPEN_H
#define CLI_MIOPEN_H

#include "input/input.h"

/* Those without a fallback steer the driver and not the problem, and are passed over. A zero letter ends a table. */
typedef struct driver_flag {
    char letter;
    const char *name, *fallback;
} driver_flag;

/* Each flag's text, by its letter. */
typedef const char *driver_line[128];

/* Words that are not the driver's go to `others`. The `fixed` letters have a counterpart only at their fallbacks. */
tw_status read_driver_line(const driver_flag *flags, const char *fixed, cli_words given, driver_line line,
                           cli_words *others);
tw_status read_integers(const driver_line line, const char *letters, int64_t least, int64_t *integers);

/* miopen_layers.c: norms, softmax and pooling. */
bool is_miopen_layer(const char *name);
tw_status translate_miopen_layer(cli_words given, cli_words *ours);

#endif
