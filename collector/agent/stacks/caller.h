/* The place in the program from which the agent was called, where the walk of a stack starts. */
#pragma once

#include "../base.h"

/* The three registers that the unwinder follows from frame to frame. */
struct registers {
    uintptr_t return_address, sp, fp;
};

struct caller {
    struct registers registers;
    const char *function; /* the hooked function that was called, or NULL for an ITT call */
};

/* These two must expand in the very function that the program called. Asking for the frame's
 * address makes the compiler save the caller's frame pointer there, as the frame's first word. */
#define CALLER_OF(function)                                                                        \
    ((struct caller){{(uintptr_t)__builtin_return_address(0), (uintptr_t)__builtin_dwarf_cfa(),    \
                      *(uintptr_t *)__builtin_frame_address(0)},                                   \
                     function})
#define CALLER() CALLER_OF(NULL)

/* The C++ runtime's operator new[] jumps to operator new, which calls malloc, so the stack keeps
 * no trace of it. The shim therefore calls it through this function, whose frame then tells that a
 * block is an array. shim/operators.c defines it. */
void *call_array_new(size_t size, size_t second, size_t third,
                     void *(*next)(size_t, size_t, size_t));

INLINE bool is_in_array_new(uintptr_t return_address) {
    /* The function is a few instructions long, and meson.build starts each on a multiple of 64. */
    enum { FUNCTION_ALIGNMENT = 64 };
    return return_address - (uintptr_t)call_array_new < FUNCTION_ALIGNMENT;
}
