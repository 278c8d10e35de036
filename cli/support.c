#include "support.h"

#include <ctype.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local char failure[2048];

void set_failure(const char *format, ...) {
    char message[sizeof failure];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    memcpy(failure, message, sizeof failure);
}

const char *failure_message(tw_status status) {
    return status == BAD_INPUT || status == NO_COUNTERPART ? failure : tw_last_error();
}

int exit_status_of(tw_status status) {
    if (status == TW_OK) return EXIT_RIGHT;
    return status == TW_DEVICE_ERROR || status == TW_COMPILE_FAILED ? EXIT_WRONG : EXIT_BAD_INPUT;
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size ? size : 1);
    if (memory) return memory;
    fprintf(stderr, "tilewave: the host has no memory for %zu items of %zu bytes\n", count, size);
    exit(EXIT_BAD_INPUT);
}

typedef struct kept_block {
    struct kept_block *previous;
    max_align_t contents[];
} kept_block;

static _Atomic(kept_block *) last_kept;

void *keep(size_t count, size_t size) {
    kept_block *block = allocate(1, sizeof *block + count * size);
    block->previous = atomic_exchange(&last_kept, block);
    return block->contents;
}

static char *keep_formatted(const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    size_t size = (size_t)vsnprintf(NULL, 0, format, again) + 1;
    va_end(again);
    char *text = keep(size, 1);
    vsnprintf(text, size, format, arguments);
    return text;
}

char *keep_text(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = keep_formatted(format, arguments);
    va_end(arguments);
    return text;
}

tw_arena *kept_arena(void) {
    static tw_arena arena;
    return &arena;
}

void release_kept(void) {
    tw_arena_free(kept_arena());
    *kept_arena() = (tw_arena){0};
    for (kept_block *block = atomic_exchange(&last_kept, NULL), *previous; block; block = previous) {
        previous = block->previous;
        free(block);
    }
}

void *grow(void *items, int count, size_t size) {
    bool is_full = (count & (count - 1)) == 0; /* capacities are powers of two */
    if (!is_full) return items;
    void *grown = keep(count ? 2 * (size_t)count : 1, size);
    return count ? memcpy(grown, items, count * size) : grown;
}

static int folded(char letter) { return letter == '-' || letter == ' ' ? '_' : tolower((unsigned char)letter); }

bool is_spelling_of(const char *word, const char *spellings) {
    for (;;) {
        size_t length = strcspn(spellings, "|"), same = 0;
        while (same < length && folded(word[same]) == folded(spellings[same])) same++;
        if (same == length && !word[length]) return true;
        if (!spellings[length]) return false;
        spellings += length + 1;
    }
}

char *trim(char *text) {
    while (isspace((unsigned char)*text)) text++;
    size_t length = strlen(text);
    while (length && isspace((unsigned char)text[length - 1])) text[--length] = 0;
    return text;
}

int control_length(const char *text) {
    const unsigned char *bytes = (const unsigned char *)text;
    if (bytes[0] < ' ' || bytes[0] == 0x7f) return 1;
    return bytes[0] == 0xc2 && bytes[1] >= 0x80 && bytes[1] < 0xa0 ? 2 : 0;
}

const char *printable(const char *text, const char *allowed) {
    char *safe = keep(4 * strlen(text) + 1, 1), *end = safe;
    for (; *text; text++) {
        int length = strchr(allowed, *text) ? 0 : control_length(text);
        if (length)
            end += sprintf(end, "\\x%02x", (unsigned char)*(text += length - 1));
        else
            *end++ = *text;
    }
    return safe;
}

void print_note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *note = keep_formatted(format, arguments);
    va_end(arguments);
    fflush(stdout);
    fprintf(stderr, "tilewave: %s\n", printable(note, "\n\t"));
}

int64_t saturating_product(int64_t a, int64_t b) {
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

typedef struct shared_loop {
    void (*work)(void *context, int64_t index);
    void *context;
    int64_t count;
    _Atomic int64_t next;
} shared_loop;

static void *take_turns(void *argument) {
    shared_loop *loop = argument;
    for (int64_t index; (index = loop->next++) < loop->count;) loop->work(loop->context, index);
    return NULL;
}

void in_parallel(int64_t count, void (*work)(void *context, int64_t index), void *context) {
    shared_loop loop = {work, context, count, 0};
    pthread_t threads[1024];
    int64_t wanted = smaller(smaller(count, processor_count()), COUNT(threads)) - 1, started = 0;
    while (started < wanted && pthread_create(&threads[started], NULL, take_turns, &loop) == 0) started++;
    take_turns(&loop);
    while (started > 0) pthread_join(threads[--started], NULL);
}
