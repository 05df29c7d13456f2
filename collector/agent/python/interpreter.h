/* Recognises a Python interpreter among the process's modules.
 *
 * An interpreter may be the executable, a library that it links, or one that it opens much later.
 * So a module is examined when it is first met on a stack. It is then running, which means that the
 * loader has finished with it, and that no other thread can unload it. */
#pragma once

#include "../modules/modules.h"
#include "builds.h"

/* Python's PyMemAllocatorEx. */
struct python_allocator {
    void *context;
    void *(*malloc)(void *context, size_t size);
    void *(*calloc)(void *context, size_t count, size_t size);
    void *(*realloc)(void *context, void *block, size_t size);
    void (*free)(void *context, void *block);
};

/* Python's PyObjectArenaAllocator. */
struct python_arena_allocator {
    void *context;
    void *(*allocate)(void *context, size_t size);
    void (*free)(void *context, void *start, size_t size);
};

/* An interpreter of a known build. Never freed. None of its functions here allocates, or needs the
 * GIL. */
struct interpreter {
    const struct module *module;
    /* False for a program that has the interpreter linked in, beside code of its own. */
    bool is_alone_in_module;
    const struct python_build *build;
    char *code_type, *reused_types[REUSED_TYPES];
    const char *runtime; /* _PyRuntime */
    /* The main part of the function that evaluates Python code. Its rare paths lie elsewhere. */
    struct address_range evaluation;
    int (*is_initialized)(void);
    const char *(*this_threads_state)(void);
    void (*get_allocator)(int domain, struct python_allocator *allocator);
    void (*set_allocator)(int domain, const struct python_allocator *allocator);
    void (*get_arena_allocator)(struct python_arena_allocator *allocator);
    void (*set_arena_allocator)(const struct python_arena_allocator *allocator);
};

SHARED _Atomic(const struct interpreter *) known_interpreter;

/* The process's interpreter, or NULL. Pairs with the exchange in python_examine. */
INLINE const struct interpreter *python_interpreter(void) {
    return load_acquire(&known_interpreter);
}

/* Finds out whether the module is an interpreter. It must be on the calling thread's stack, or the
 * thread must hold the loader's lock. */
void python_examine(const struct module *module);

bool file_name_starts_with(const struct module *module, const char *start);

/* For `attach` and `detach`, with the loader's lock held. The first looks for an interpreter, and
 * hooks its allocator. The second undoes all changes to the interpreter. */
void python_attach(void);
void python_detach(void);
