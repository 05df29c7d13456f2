/* Keeps the unwinder's reads inside the stack that it walks.
 *
 * Unwind tables can be wrong, most often in assembly, and code without tables may keep anything in
 * its frame pointer. Either leads to a wild address, and reading there would crash the target. So
 * every read goes through a window: a range of memory that is known to be readable. */
#pragma once

#include "../base.h"

/* [low, top) is the part of the thread's own stack that is known to be readable. Nothing at or
 * below `floor` belongs to it. */
struct thread_stack {
    uintptr_t low, top, floor;
};

/* A word may be read at up to `reach` bytes from `start`. */
struct stack_window {
    uintptr_t start, reach;
    /* True on a stack that is not the thread's own, such as a fiber's or a signal handler's. Its
     * end is unknown, so the window is one page, and the kernel is asked before it moves on. */
    bool is_foreign;
};

/* Called once, on the process's first thread. */
void stack_window_prepare(void);

/* Extends the known part down to `sp`. False if `sp` is not on the thread's own stack. */
bool thread_stack_extend(struct thread_stack *stack, uintptr_t sp);

/* Moves a foreign window that began at `start` to the page of `address`. The result's `start` is 0
 * if that cannot be read, or is too far away to be the same stack. */
struct stack_window window_at_foreign(uintptr_t start, uintptr_t address);

/* Reads the two words of a frame record, at an address that is only a guess. */
bool window_read_guess(const struct stack_window *window, uintptr_t address, uintptr_t record[2]);

/* The window for the stack of the code that a signal interrupted at `sp`, which may be another
 * stack than the handler's. Its `start` is 0 if there is no memory there. */
struct stack_window window_after_signal(struct thread_stack *stack, uintptr_t sp);

/* Copies from an address that may be anything, and that another thread may be unmapping. */
bool read_untrusted(void *to, uintptr_t from, size_t size);

/* The window with which a walk starts. */
INLINE struct stack_window window_from(struct thread_stack *stack, uintptr_t sp) {
    if (likely(sp >= stack->low && sp < stack->top) || thread_stack_extend(stack, sp))
        return (struct stack_window){sp, stack->top - sp - sizeof(uintptr_t), false};
    enum { SMALLEST_PAGE = 4096 };
    /* The byte below sp is in use, so the rest of its page exists. */
    uintptr_t page = (sp - 1) / SMALLEST_PAGE * SMALLEST_PAGE;
    return (struct stack_window){page, SMALLEST_PAGE - sizeof(uintptr_t), true};
}

INLINE bool window_holds(const struct stack_window *window, uintptr_t address) {
    return address - window->start <= window->reach;
}

INLINE bool window_read(struct stack_window *window, uintptr_t address, uintptr_t *word) {
    if (unlikely(!window_holds(window, address))) {
        if (!window->is_foreign) return false;
        *window = window_at_foreign(window->start, address);
        if (!window->start) return false;
    }
    __builtin_memcpy(word, (const void *)address, sizeof *word);
    return true;
}
