/* Finds pymalloc among Python's allocators, and puts the hooks directly in front of it.
 *
 * Python has three allocators: a raw one, and two that are usually pymalloc. Each may be wrapped by
 * Python's debug checks and by tracemalloc, which keep a copy of the allocator that they wrap. The
 * hooks go into the innermost copy. They then see the sizes that pymalloc sees, and they stay when
 * tracemalloc stops. */
#pragma once

#include "objects.h"

/* Hooks pymalloc, if that is the interpreter's allocator and is not hooked yet. Returns whether it
 * did. `is_late` says that pymalloc may have arenas already. */
bool pymalloc_hook(const struct interpreter *interpreter, bool is_late);

/* For an interpreter that has begun to make objects. If it has not mapped an arena in the usual way
 * by now, this finds out what its allocator is. */
void pymalloc_hook_unless_tried(const struct interpreter *interpreter);

/* From 3.12, an interpreter that is started a second time puts pymalloc back in place of the hooks.
 * This is the word that then changes, or NULL. */
SHARED _Atomic(const uintptr_t *) pymalloc_hooked_word;

/* Hooks pymalloc again if that has happened. The interpreter must be on the thread's stack. */
INLINE void pymalloc_keep_hooked(const struct interpreter *interpreter) {
    const uintptr_t *word = load_relaxed(&pymalloc_hooked_word);
    if (word && unlikely(__atomic_load_n(word, __ATOMIC_RELAXED) == (uintptr_t)pymalloc.free))
        pymalloc_hook(interpreter, true);
}

/* Removes the hooks. If another tool has wrapped them, they stay, and only pass their calls on. */
void pymalloc_unhook(const struct interpreter *interpreter);
