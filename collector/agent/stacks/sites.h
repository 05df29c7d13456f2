/* Interns a heap, the current task and a call stack as one site id, which is all that an event
 * carries of them. */
#pragma once

#include "../writer.h"
#include "known_stacks.h"

/* 0 once the table is full. */
uint32_t location_of(struct session *session, struct rule *rule);

/* Also makes the stack known, under `key`. */
uint32_t site_by_walking(struct writer *writer, uint32_t heap, const struct caller *caller,
                         uint64_t key);

INLINE uint64_t site_scope(const struct writer *writer, uint32_t heap) {
    return (uint64_t)writer->task << 32 | heap;
}

/* 0, the heap's `other` site, once the tables are full. */
INLINE uint32_t site_of(struct writer *writer, uint32_t heap, const struct caller *caller) {
    uint64_t key = 0;
    struct known_stacks *known = writer->known_stacks;
    uint32_t site = known ? known_stacks_find(known, caller, site_scope(writer, heap), &key) : 0;
    return likely(site) ? site : site_by_walking(writer, heap, caller, key);
}
