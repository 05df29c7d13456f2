/* Interns a heap, the current task and a call stack as one site id, which is all that an event
 * carries of them. */
#pragma once

#include "writer.h"

/* 0 once the table is full. */
uint32_t location_of(struct session *session, struct rule *rule);

uint32_t site_add(struct writer *writer, uint32_t heap, uint64_t key);

/* 0, the heap's `other` site, once the tables are full. */
INLINE uint32_t site_of(struct writer *writer, uint32_t heap, const struct caller *caller) {
    struct level *stack = unwind(writer, caller);
    uint64_t scope = (uint64_t)writer->task << 32 | heap;
    if (stack->site && stack->site_scope == scope) return stack->site;
    uint64_t key = hash_word(stack->hash, scope);
    stack->site_scope = scope;
    stack->site = (uint32_t)index_find(&writer->session->sites, key);
    return likely(stack->site) ? stack->site : site_add(writer, heap, key);
}
