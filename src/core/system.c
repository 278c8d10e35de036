/* What the systems have in common. system/ has a file with the rest for each. */
#include "core/system.h"

#include <stdatomic.h>
#include <string.h>

/* ---- Threads ---- */

enum { MOST_WORKERS = 64, WORKER_STACK_BYTES = 16 << 20 /* compilers recurse deeply */ };

static pthread_cond_t news = PTHREAD_COND_INITIALIZER;

void tw_lock_acquire(tw_lock *lock) {
    tw_forks_delay();
    pthread_mutex_lock(lock);
}

void tw_lock_release(tw_lock *lock) {
    pthread_mutex_unlock(lock);
    tw_forks_allow();
}

void tw_lock_wait(tw_lock *lock) { pthread_cond_wait(&news, lock); }
void tw_wake_all(void) { pthread_cond_broadcast(&news); }

typedef struct work_list {
    void (*work)(void *context, int index);
    void *context;
    int count;
    atomic_int next;
} work_list;

static void *work_through(void *argument) {
    work_list *list = argument;
    for (int index = list->next++; index < list->count; index = list->next++) list->work(list->context, index);
    return NULL;
}

void tw_run_in_parallel(int count, void (*work)(void *context, int index), void *context) {
    work_list list = {work, context, count, 0};
    pthread_t workers[MOST_WORKERS];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, WORKER_STACK_BYTES);
    int started = 0, processors = count > 1 ? tw_host_processors() : 1;
    while (started + 1 < count && started + 1 < processors && started < MOST_WORKERS &&
           pthread_create(&workers[started], &attributes, work_through, &list) == 0)
        started++;
    pthread_attr_destroy(&attributes);
    work_through(&list);
    while (started > 0) pthread_join(workers[--started], NULL);
}

/* ---- Finding the vendors' libraries ---- */

void *tw_library_open_with_companions(const char *path, const char *companions) {
    void *library = tw_library_open(path);
    size_t length = tw_folder_length(path);
    tw_arena arena = {0};
    char *folder = library && companions && length ? TW_NEW(&arena, char, length + 1) : NULL;
    if (!folder) return library;
    for (const char **each = tw_files_matching(&arena, memcpy(folder, path, length), companions); *each; each++)
        tw_library_open(*each);
    tw_arena_free(&arena);
    return library;
}

static void *open_in_place(tw_arena *arena, const tw_library_search *release, const tw_place *place) {
    const char *root = !place->variable   ? tw_own_folder(arena)
                       : *place->variable ? tw_environment(place->variable)
                                          : "";
    if (!root) return NULL;
    for (const char **folder = tw_files_matching(arena, root, place->folders); *folder; folder++) {
        const char *path = tw_files_matching(arena, *folder, release->file)[0];
        void *library = path ? tw_library_open_with_companions(path, release->companions) : NULL;
        if (library) return library;
    }
    return NULL;
}

void *tw_library_find(tw_arena *arena, const tw_library_search *releases) {
    void *library = NULL;
    for (const tw_library_search *release = releases; !library && release->file; release++) {
        if (!release->skips_loaders_path) library = tw_library_open(release->file);
        for (const tw_place *place = release->places; !library && place->folders; place++)
            library = open_in_place(arena, release, place);
    }
    return library;
}
