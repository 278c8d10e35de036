/* Numbers and lists of them, as people type them and as spreadsheets save them. What has two readings is refused. */
#ifndef CLI_NUMBER_H
#define CLI_NUMBER_H

#include "input/field.h"

/* For fields of the kinds INTEGER and LIST. */
tw_status parse_integers(const cli_field *field, const char *text, cli_notation notation, cli_value *value);

tw_status parse_real(const cli_field *field, const char *text, cli_value *value);

#endif
