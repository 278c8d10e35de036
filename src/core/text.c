#include "core/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Makes room for `length` more bytes and a terminator. */
static bool reserve(tw_text *text, size_t length) {
    if (text->length + length < text->capacity) return true;
    size_t capacity = 2 * (text->length + length) + 240;
    char *bytes = tw_arena_allocate(text->arena, capacity);
    if (!bytes) return false;
    if (text->bytes) memcpy(bytes, text->bytes, text->length);
    text->bytes = bytes;
    text->capacity = capacity;
    return true;
}

void tw_text_append(tw_text *text, const char *bytes, size_t length) {
    if (!reserve(text, length)) return;
    memcpy(text->bytes + text->length, bytes, length);
    text->length += length;
    text->bytes[text->length] = '\0';
}

static void append_integer(tw_text *text, long long value) {
    char digits[24], *first = digits + sizeof digits;
    unsigned long long rest = value < 0 ? 0 - (unsigned long long)value : (unsigned long long)value;
    do {
        *--first = (char)('0' + rest % 10);
        rest /= 10;
    } while (rest);
    if (value < 0) *--first = '-';
    tw_text_append(text, first, (size_t)(digits + sizeof digits - first));
}

static void append_formatted(tw_text *text, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    int length = vsnprintf(NULL, 0, format, again);
    va_end(again);
    if (length < 0 || !reserve(text, (size_t)length)) return;
    text->length += (size_t)vsnprintf(text->bytes + text->length, (size_t)length + 1, format, arguments);
}

void tw_print(tw_text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    for (;;) {
        const char *mark = format;
        while (*mark && *mark != '%') mark++;
        tw_text_append(text, format, (size_t)(mark - format));
        if (!*mark) break;
        int longs = mark[1] != 'l' ? 0 : mark[2] != 'l' ? 1 : 2;
        if (mark[1] == 's') {
            const char *string = va_arg(arguments, const char *);
            tw_text_append(text, string, strlen(string));
        } else if (mark[1 + longs] == 'd') {
            append_integer(text, longs == 0   ? va_arg(arguments, int)
                                 : longs == 1 ? va_arg(arguments, long)
                                              : va_arg(arguments, long long));
        } else {
            append_formatted(text, mark, arguments);
            break;
        }
        format = mark + 2 + longs;
    }
    va_end(arguments);
}
