/* The store of the handles that ITT hosts hold. They are private memory and never freed, so they
 * outlive a fork, the host that made them, and the agent's destructor. */
#pragma once

#include "base.h"

/* Seeds for the keys. */
enum handle_kind {
    HANDLE_DOMAIN = 1,
    HANDLE_STRING,
    HANDLE_HEAP,
    HANDLE_COUNTER,
    HANDLE_MODULE,
    HANDLE_EVENT,
    HANDLE_HISTOGRAM
};

void *handle_find(uint64_t key);

/* Stores a copy of `draft`, unless another thread was first. NULL if the store is full. */
void *handle_add(uint64_t key, const void *draft, size_t size);
/* Zeroed memory for a handle that has no key. */
void *handle_take(size_t size);
const char *handle_text(const char *text);
