/* Says what went wrong, in which thread, and at which line of the kernel. */
#include "core/system.h"
#include "sim/machine.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* What addr2line says of the site: a line for the place itself, then one for each call that it was inlined into. */
static const char *inlined_places(tw_arena *arena, const tw_binary *binary, tw_site site) {
    const char *folder = tw_folder_create_temporary(arena), *output = NULL;
    if (!folder) return NULL;
    tw_text path = {.arena = arena}, address = {.arena = arena};
    tw_print(&path, "%s/kernel.so", folder);
    tw_print(&address, "%#x", site - 1); /* inside the call, not after it */
    const char *arguments[] = {"addr2line", "-i", "-s", "-e", tw_text_string(&path), tw_text_string(&address), NULL};
    bool succeeded = tw_file_replace(tw_text_string(&path), binary->bytes, binary->size) &&
                     tw_program_run(arena, arguments, &output) == 0;
    tw_folder_remove(folder);
    return succeeded ? output : NULL;
}

/* False for the layers below the kernel's author, and for what addr2line does not know. */
static bool is_authors(const char *place) {
    static const char *const others[] = {"sim.h:", "prelude.c:", "??"};
    for (int i = 0; i < TW_COUNT(others); i++)
        if (strncmp(place, others[i], strlen(others[i])) == 0) return false;
    return true;
}

void tw_print_site(tw_text *text, const tw_sim_kernel *kernel, tw_site site) {
    const char *places = inlined_places(text->arena, &kernel->binary, site), *separator = "";
    while (places && *places) {
        const char *place = places;
        places += strcspn(places, "\n");
        places += *places != 0;
        if (!is_authors(place)) continue;
        size_t length = strcspn(place, "\n");
        const char *remark = strstr(place, " (discriminator");
        tw_print(text, "%s", separator);
        tw_text_append(text, place, remark && remark < place + length ? (size_t)(remark - place) : length);
        separator = " from ";
    }
    if (!*separator) tw_print(text, "code offset %#x (addr2line would give the line)", site);
}

void tw_print_thread(tw_text *text, const tw_thread *thread) {
    tw_print(text, "thread %d of block %lld", thread->index, (long long)thread->block->index);
}

static _Noreturn void stop(tw_machine *machine, const tw_text *text) {
    const tw_sim_job *job = machine->job;
    tw_set_error("%s on sim:%s, seed %llu: %s", job->dispatch->launch->name, job->target->name,
                 (unsigned long long)job->seed, tw_text_string(text));
    tw_machine_stop(machine, TW_DEVICE_ERROR);
}

void tw_fault(const tw_thread *thread, tw_site site, const char *format, ...) {
    char what[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);

    tw_text text = {.arena = &thread->machine->arena};
    tw_print_thread(&text, thread);
    tw_print(&text, ", at ");
    tw_print_site(&text, thread->machine->job->kernel, site);
    tw_print(&text, ":\n  %s", what);
    stop(thread->machine, &text);
}

static void print_wait(tw_text *text, const tw_thread *thread) {
    const tw_barrier *barrier = thread->awaited_barrier;
    const tw_meeting *meeting = thread->awaited_meeting;
    if (barrier) {
        tw_print(text, "phase %d of the barrier at shared byte %u, which lacks %d of %d arrivals and %lld bytes",
                 barrier->phase, barrier->address - TW_SIM_SHARED_BASE, barrier->missing_arrivals, barrier->count,
                 (long long)barrier->missing_bytes);
    } else if (meeting) {
        tw_print(text, "%s", meeting->name);
        if (meeting->arrived) tw_print(text, ", which %d threads have reached", meeting->arrived);
    } else {
        tw_print(text, "a change of the global word at %p, which stays %llu", thread->polled,
                 (unsigned long long)thread->polled_value);
    }
}

static bool wait_alike(const tw_thread *a, const tw_thread *b) {
    if (a->block != b->block || a->has_exited != b->has_exited) return false;
    return a->has_exited || (a->site == b->site && a->awaited_barrier == b->awaited_barrier);
}

void tw_fault_deadlock(tw_machine *machine) {
    enum { MOST_LINES = 16 };
    tw_text text = {.arena = &machine->arena};
    tw_print(&text, "deadlock");
    const tw_thread *first = machine->threads, *end = first + machine->thread_count;
    for (int line = 0; first < end && line < MOST_LINES; line++) {
        const tw_thread *last = first;
        while (last + 1 < end && wait_alike(first, last + 1)) last++;
        tw_print(&text, "\n  threads %d to %d of block %lld ", first->index, last->index,
                 (long long)first->block->index);
        if (first->has_exited) {
            tw_print(&text, "have exited");
        } else {
            tw_print(&text, "wait at ");
            tw_print_site(&text, machine->job->kernel, first->site);
            tw_print(&text, " for ");
            print_wait(&text, first);
        }
        first = last + 1;
    }
    if (first < end) tw_print(&text, "\n  and %d more threads", (int)(end - first));
    stop(machine, &text);
}
