/* A switch saves only what the calling convention asks a function to keep. swapcontext would add a system call, and a
 * simulated matrix instruction costs one switch a lane. */
#define _DEFAULT_SOURCE
#include "sim/fiber.h"

#include <string.h>
#include <sys/mman.h>

#if defined(__SANITIZE_ADDRESS__)
#define HAS_ADDRESS_SANITIZER
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define HAS_ADDRESS_SANITIZER
#endif
#endif

enum {
    GUARD_BYTES = 64 << 10, /* a whole page at any page size */
    STACK_BYTES = 256 << 10,
    SLOT_BYTES = GUARD_BYTES + STACK_BYTES,
};

/* Pushes the registers, stores the stack pointer in *save, and pops the registers from `resume`. */
void tw_fiber_swap_stacks(void **save, void *resume);

/* Where a new fiber's first swap returns to. It calls the function in one saved register with the argument in
 * another, and tells debuggers that the stack ends here. */
void tw_fiber_first_frame(void);

#define FUNCTION(name, body) \
    __asm__(".pushsection .text\n.globl " #name "\n.hidden " #name "\n.type " #name ", %function\n.p2align 4\n" #name \
            ":\n" body ".size " #name ", . - " #name "\n.popsection")

#if defined(__x86_64__)
enum { FRAME_WORDS = 7, FUNCTION_WORD = 4, ARGUMENT_WORD = 3, RETURN_WORD = 6 };
FUNCTION(tw_fiber_swap_stacks, "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
                               "mov %rsp, (%rdi); mov %rsi, %rsp\n"
                               "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret\n");
FUNCTION(tw_fiber_first_frame, ".cfi_startproc\n.cfi_undefined rip\nmov %r12, %rdi; call *%rbx; ud2\n.cfi_endproc\n");
#elif defined(__aarch64__)
enum { FRAME_WORDS = 20, FUNCTION_WORD = 0, ARGUMENT_WORD = 1, RETURN_WORD = 11 };
#define EACH_PAIR(move) \
    move " x19, x20, [sp]\n" move " x21, x22, [sp, 16]\n" move " x23, x24, [sp, 32]\n" move \
         " x25, x26, [sp, 48]\n" move " x27, x28, [sp, 64]\n" move " x29, x30, [sp, 80]\n" move \
         " d8, d9, [sp, 96]\n" move " d10, d11, [sp, 112]\n" move " d12, d13, [sp, 128]\n" move \
         " d14, d15, [sp, 144]\n"
#define SAVE "sub sp, sp, 160\n" EACH_PAIR("stp")
#define RESTORE EACH_PAIR("ldp") "add sp, sp, 160\n"
FUNCTION(tw_fiber_swap_stacks, SAVE "mov x2, sp\nstr x2, [x0]\nmov sp, x1\n" RESTORE "ret\n");
FUNCTION(tw_fiber_first_frame, ".cfi_startproc\n.cfi_undefined x30\nmov x0, x20\nblr x19\nbrk 0\n.cfi_endproc\n");
#else
#error "the simulator's fibers need x86-64 or arm64"
#endif

#ifdef HAS_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>

static _Thread_local tw_fiber *departed;

static void announce_departure(void **fake_stack, tw_fiber *from, const tw_fiber *to) {
    departed = from;
    __sanitizer_start_switch_fiber(fake_stack, to->stack, to->stack_bytes);
}
static void announce_arrival(void *fake_stack) {
    __sanitizer_finish_switch_fiber(fake_stack, &departed->stack, &departed->stack_bytes);
}
/* Frames that never returned leave their red zones behind. */
static void forget_frames(void *memory, size_t bytes) { __asan_unpoison_memory_region(memory, bytes); }
#else
#define announce_departure(fake_stack, from, to) ((void)(fake_stack))
#define announce_arrival(fake_stack) ((void)(fake_stack))
#define forget_frames(memory, bytes) ((void)0)
#endif

tw_status tw_stacks_create(int count, tw_stacks *stacks) {
    char *memory = mmap(NULL, (size_t)count * SLOT_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (memory == MAP_FAILED) return tw_fail(TW_OUT_OF_MEMORY, "no memory for the stacks of %d threads", count);
    *stacks = (tw_stacks){memory, count};
    for (int i = 0; i < count; i++) {
        if (mprotect(memory + (size_t)i * SLOT_BYTES, GUARD_BYTES, PROT_NONE) == 0) continue;
        tw_stacks_destroy(stacks);
        return tw_fail(TW_OUT_OF_MEMORY, "no memory mappings left to guard the stacks of %d threads", count);
    }
    return TW_OK;
}

void tw_stacks_destroy(tw_stacks *stacks) {
    if (!stacks->memory) return;
    forget_frames(stacks->memory, (size_t)stacks->count * SLOT_BYTES);
    munmap(stacks->memory, (size_t)stacks->count * SLOT_BYTES);
    *stacks = (tw_stacks){0};
}

static void begin(tw_fiber *fiber) {
    announce_arrival(NULL);
    fiber->start();
}

void tw_fiber_prepare(tw_fiber *fiber, const tw_stacks *stacks, int index, void (*start)(void)) {
    char *stack = stacks->memory + (size_t)index * SLOT_BYTES + GUARD_BYTES;
    /* The lanes of a wave run the same frames in turn. Staggered tops keep them out of one cache set. */
    char *top = stack + STACK_BYTES - (ptrdiff_t)(index % 64) * 448;
    uintptr_t *frame = (uintptr_t *)top - FRAME_WORDS;
    memset(frame, 0, FRAME_WORDS * sizeof *frame);
    frame[FUNCTION_WORD] = (uintptr_t)begin;
    frame[ARGUMENT_WORD] = (uintptr_t)fiber;
    frame[RETURN_WORD] = (uintptr_t)tw_fiber_first_frame;
    *fiber = (tw_fiber){frame, stack, STACK_BYTES, start};
}

void tw_fiber_switch(tw_fiber *from, tw_fiber *to) {
    void *fake_stack = NULL;
    announce_departure(&fake_stack, from, to);
    tw_fiber_swap_stacks(&from->saved, to->saved);
    announce_arrival(fake_stack);
}

void tw_fiber_leave(tw_fiber *from, tw_fiber *to) {
    announce_departure(NULL, from, to);
    tw_fiber_swap_stacks(&from->saved, to->saved);
    __builtin_unreachable();
}
