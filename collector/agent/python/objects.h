/* The `python` domain: the objects that pymalloc, Python's own allocator, serves.
 *
 * pymalloc serves requests of 1 to 512 bytes, and passes all others on to malloc, where the shim
 * records them. The hooks here record only the first kind, so no byte is in both domains. They add
 * nothing to a block, and can therefore come and go while Python runs. */
#pragma once

#include "interpreter.h"

/* The allocator to which the hooks pass their calls on. */
SHARED struct python_allocator pymalloc;

/* Hooks that look at each new block. */
SHARED const struct python_allocator recording_hooks;
/* Faster hooks, for sampled mode when every arena is known. They count most blocks beforehand, and
 * then jump to pymalloc. */
SHARED const struct python_allocator counting_hooks;
