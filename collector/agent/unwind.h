/* Walks the calling thread's stack by cached rules, with no need for frame pointers. */
#pragma once

#include "eh_frame.h"
#include "session.h"
#include "stack_window.h"

/* The registers of the code that called into the agent. */
struct caller {
    uintptr_t return_address, sp, fp;
};

/* For use in an entry point itself. Asking for the frame's address makes the compiler build a
 * frame record, whose first word is the caller's frame pointer. */
#define CALLER()                                                                                   \
    ((struct caller){(uintptr_t)__builtin_return_address(0), (uintptr_t)__builtin_dwarf_cfa(),     \
                     *(uintptr_t *)__builtin_frame_address(0)})

/* What is known about one return address in one module. Never freed. */
struct rule {
    uintptr_t return_address;
    uint64_t identity;
    struct unwind_step step;
    struct module *module; /* NULL: generated code that nobody reported */
    bool may_go_stale;
    bool is_agent;
    /* For code that is not the loader's: the modules' epoch at which the rule was last right. */
    _Atomic uint32_t epoch;
    struct record_cache location;
};

struct walker {
    /* The last stack, innermost first. The next one is mostly the same. */
    struct rule *rules[MAX_STACK_DEPTH];
    struct thread_stack stack;
};

struct stack {
    uint64_t hash;
    uint32_t depth;
};

void walker_reset(struct walker *walker);

/* As if a call returned to the function's second byte. NULL without memory. */
struct rule *rule_of_function(struct writer *writer, const void *function);

/* Leaves the frames in the writer's walker. */
struct stack unwind(struct writer *writer, const struct caller *caller);
