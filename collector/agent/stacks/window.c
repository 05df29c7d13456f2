#include "window.h"

#include <pthread.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/uio.h>

#include "../settings.h"

enum {
    /* The kernel maps nothing this close below the initial stack. */
    INITIAL_STACK_GAP = 128 << 20,
    LARGEST_THREAD_STACK = 64 << 20,
    LARGEST_FOREIGN_FRAME = 1 << 20,
};

extern void *__libc_stack_end;

static uintptr_t initial_stack_size;
static long initial_thread;

void stack_window_prepare(void) {
    struct rlimit limit = {0};
    sys(prlimit64, 0, RLIMIT_STACK, NULL, &limit);
    initial_stack_size = limit.rlim_cur < INITIAL_STACK_GAP ? limit.rlim_cur : INITIAL_STACK_GAP;
    initial_thread = sys(getpid);
}

/* Finds the bounds of a thread's stack without pthread_getattr_np, which calls malloc. glibc puts
 * the thread's descriptor at the top of its stack, and an unreadable guard page at the bottom. So
 * `sp` is on that stack if every page between it and the descriptor can be read. */
static bool extend_down(struct thread_stack *stack, uintptr_t sp) {
    if (!stack->top && !stack->floor) {
        if (sys(gettid) == initial_thread)
            stack->floor = UINTPTR_MAX;
        else
            stack->low = stack->top = (uintptr_t)pthread_self();
    }
    if (sp <= stack->floor || sp >= stack->top || stack->top - sp > LARGEST_THREAD_STACK)
        return false;
    while (stack->low > sp) {
        uintptr_t page = (stack->low - 1) / settings.page_size * settings.page_size;
        if (!is_readable((const void *)page)) {
            stack->floor = stack->low - 1;
            return false;
        }
        stack->low = page;
    }
    return true;
}

bool thread_stack_extend(struct thread_stack *stack, uintptr_t sp) {
    uintptr_t initial_top = (uintptr_t)__libc_stack_end;
    if (sp >= initial_top || initial_top - sp > initial_stack_size) return extend_down(stack, sp);
    *stack = (struct thread_stack){.low = sp, .top = initial_top, .floor = UINTPTR_MAX};
    return true;
}

struct stack_window window_at_foreign(uintptr_t start, uintptr_t address) {
    uintptr_t page = address / settings.page_size * settings.page_size;
    uintptr_t distance = address > start ? address - start : start - address;
    if (address % sizeof(uintptr_t) || distance > LARGEST_FOREIGN_FRAME ||
        !is_readable((const void *)address))
        return (struct stack_window){0};
    return (struct stack_window){page, settings.page_size - sizeof(uintptr_t), true};
}

bool read_untrusted(void *to, uintptr_t from, size_t size) {
    struct iovec local = {to, size}, remote = {(void *)from, size};
    long copied = sys(process_vm_readv, sys(gettid), &local, 1, &remote, 1, 0);
    if (copied >= 0 || copied == -EFAULT) return copied == (long)size;
    /* An emulator or a seccomp filter has refused the call. */
    if (!is_readable((const void *)from) ||
        !is_readable((const void *)(from + size - sizeof(uint64_t))))
        return false;
    memcpy(to, (const void *)from, size);
    return true;
}

bool window_read_guess(const struct stack_window *window, uintptr_t address, uintptr_t record[2]) {
    if (window_holds(window, address) && window_holds(window, address + sizeof *record)) {
        memcpy(record, (const void *)address, 2 * sizeof *record);
        return true;
    }
    return window->is_foreign && address - window->start <= LARGEST_FOREIGN_FRAME &&
           read_untrusted(record, address, 2 * sizeof *record);
}

struct stack_window window_after_signal(struct thread_stack *stack, uintptr_t sp) {
    /* A function may keep saved registers this far below its stack pointer. */
    enum { RED_ZONE = 128, PAGES_OF_OVERFLOW = 16 };
    /* If the signal reports an overflow of the stack, `sp` is in the guard below it. */
    uintptr_t low = (sp - RED_ZONE) / sizeof sp * sizeof sp;
    for (int pages = 0; !is_readable((const void *)low); pages++) {
        if (pages == PAGES_OF_OVERFLOW) return (struct stack_window){0};
        low = round_up(low + 1, settings.page_size);
    }
    struct stack_window window = window_from(stack, low);
    return window.is_foreign ? window_at_foreign(low, low) : window;
}
