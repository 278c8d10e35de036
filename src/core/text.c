#include "core/text.h"

#include "core/system.h"

#include <string.h>

static bool grow(tw_text *text, size_t length) {
    size_t capacity = 2 * (text->length + length) + 240;
    char *bytes = tw_arena_allocate(text->arena, capacity);
    if (!bytes) return false;
    if (text->bytes) memcpy(bytes, text->bytes, text->length);
    text->bytes = bytes;
    text->capacity = capacity;
    return true;
}

/* Makes room for `length` more bytes and a terminator. */
static inline bool reserve(tw_text *text, size_t length) {
    return text->length + length < text->capacity || grow(text, length);
}

void tw_text_append(tw_text *text, const char *bytes, size_t length) {
    if (!reserve(text, length)) return;
    memcpy(text->bytes + text->length, bytes, length);
    text->length += length;
    text->bytes[text->length] = '\0';
}

/* Leaves the terminator to the caller. */
static void put_integer(tw_text *text, long long value) {
    if (!reserve(text, sizeof "-9223372036854775808")) return;
    char *to = text->bytes + text->length;
    unsigned long long rest = value < 0 ? 0 - (unsigned long long)value : (unsigned long long)value;
    if (value < 0) *to++ = '-';
    for (unsigned long long higher = rest; higher >= 10; higher /= 10) to++;
    text->length = (size_t)(to + 1 - text->bytes);
    do *to-- = (char)('0' + rest % 10);
    while (rest /= 10);
}

/* Likewise, up to `stop` or the string's end, which it returns. Most pieces are too short to pay for a call. */
static inline const char *put_until(tw_text *text, const char *string, char stop) {
    enum { SHORT = 8 };
    if (!reserve(text, SHORT)) return "";
    char *to = text->bytes + text->length;
    size_t length = 0;
    for (; length < SHORT && string[length] && string[length] != stop; length++) to[length] = string[length];
    if (length < SHORT) {
        text->length += length;
        return string + length;
    }
    const char *end = strchr(string, stop);
    length = end ? (size_t)(end - string) : strlen(string);
    tw_text_append(text, string, length);
    return string + length;
}

static void append_formatted(tw_text *text, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    int length = tw_format(NULL, 0, format, again);
    va_end(again);
    if (length < 0 || !reserve(text, (size_t)length)) return;
    text->length += (size_t)tw_format(text->bytes + text->length, (size_t)length + 1, format, arguments);
}

void tw_print(tw_text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    for (;;) {
        const char *mark = put_until(text, format, '%');
        if (!*mark) break;
        int longs = mark[1] != 'l' ? 0 : mark[2] != 'l' ? 1 : 2;
        if (mark[1] == 's') {
            put_until(text, va_arg(arguments, const char *), '\0');
        } else if (mark[1 + longs] == 'd') {
            put_integer(text, longs == 0   ? va_arg(arguments, int)
                              : longs == 1 ? va_arg(arguments, long)
                                           : va_arg(arguments, long long));
        } else {
            append_formatted(text, mark, arguments);
            break;
        }
        format = mark + 2 + longs;
    }
    va_end(arguments);
    if (text->bytes) text->bytes[text->length] = '\0';
}
