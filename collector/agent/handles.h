/* The store of ITT handles: the objects, such as domains and counters, that a program creates
 * once and then passes to its ITT calls.
 *
 * They are private memory and are never freed. So they stay valid after a fork, after the
 * library that made them is unloaded, and after the agent's destructor has run. */
#pragma once

#include "base.h"

/* A handle's key is a hash of its name, seeded with its kind. */
enum handle_kind {
    HANDLE_DOMAIN = 1,
    HANDLE_STRING,
    HANDLE_HEAP,
    HANDLE_COUNTER,
    HANDLE_MODULE,
    HANDLE_EVENT,
    HANDLE_HISTOGRAM
};

/* Returns NULL if no handle has this key. */
void *handle_find(uint64_t key);

/* Stores a copy of `draft` under the key, unless another thread was first, and returns the key's
 * handle. Returns NULL if the store is full. */
void *handle_add(uint64_t key, const void *draft, size_t size);
/* Returns zeroed memory for a handle that has no key, or NULL if the store is full. */
void *handle_take(size_t size);
/* Returns a lasting copy of a text, or NULL if the store is full. */
const char *handle_text(const char *text);
