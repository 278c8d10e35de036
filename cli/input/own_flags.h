/* For the commands that have flags of their own, and none of the common ones. */
#ifndef CLI_OWN_FLAGS_H
#define CLI_OWN_FLAGS_H

#include "input/input.h"

#include <string.h>

/* Reads the flag at word `*at`, which is one of `fields`, into its entry of `values`, and moves past it. */
static inline tw_status take_flag(cli_words given, int *at, const cli_field *fields, cli_value *values, int *field) {
    const char *word = given.items[(*at)++];
    if (strncmp(word, "--", 2) != 0) return fail("'%s' is not a flag; flags start with --", word);
    char *after_equals = keep_text("%s", word + 2);
    const char *name = strsep(&after_equals, "="), *text = after_equals;
    *field = find_field(fields, name);
    if (*field < 0) return fail("there is no flag --%s here; --help lists them", name);
    if (!text && fields[*field].kind == SWITCH) text = "true";
    if (!text && *at < given.count) text = given.items[(*at)++];
    if (!text) return fail("--%s needs a value: %s", name, fields[*field].help);
    return parse_value(&fields[*field], text, &values[*field]) ? fail("--%s: %s", name, failure_message(BAD_INPUT))
                                                               : TW_OK;
}

#endif
