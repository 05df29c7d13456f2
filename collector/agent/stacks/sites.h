/* Turns the place where the agent was called into the id of a site.
 *
 * A site is a call stack together with a heap and the thread's current task. An event carries only
 * its site's id, and the segment has one record for each site. The id is looked for in three
 * places, from the cheapest to the dearest:
 *
 * 1. The thread's known stacks, which need no walk of the stack (known_stacks.h).
 * 2. After a walk (unwind.h), the process's cache of sites (site_cache.h).
 * 3. The call tree, to which a new stack is also added (call_tree.h).
 *
 * A stack that runs Python code has the interpreter's frames too (python/joining.h). Step 1 then
 * gives only the hash of its native frames, and step 2 looks for both kinds together. */
#pragma once

#include "../writer.h"
#include "known_stacks.h"

uint32_t location_add(struct session *session, struct rule *rule);

/* The id of the segment's record for a rule's address, which is added if it is new. 0 if the table
 * is full. */
INLINE uint32_t location_of(struct session *session, struct rule *rule) {
    uint32_t id;
    return likely(record_recall(&rule->location, session, &id)) ? id : location_add(session, rule);
}

/* Steps 2 and 3. It also adds the stack to the thread's known stacks, under `known_key`. */
uint32_t site_by_walking(struct writer *writer, uint32_t heap, const struct caller *caller,
                         uint64_t known_key);

/* Steps 2 and 3 for the latest of the thread's known stacks, which is a KNOWN_PYTHON_STACK. */
uint32_t site_of_known_python_stack(struct writer *writer, uint32_t heap,
                                    const struct caller *caller);

/* All that tells sites apart beside their stacks, in one word. */
INLINE uint64_t site_scope(const struct writer *writer, uint32_t heap) {
    return (uint64_t)writer->task << 32 | heap;
}

/* Returns 0, which stands for the heap's `other` site, if the tables are full. */
INLINE uint32_t site_of(struct writer *writer, uint32_t heap, const struct caller *caller) {
    uint64_t key = 0;
    struct known_stacks *known = writer->known_stacks;
    uint32_t site =
        known ? known_stacks_find(known, &caller->registers, site_scope(writer, heap), &key) : 0;
    if (likely((int32_t)site > 0)) return site;
    return unlikely(site) ? site_of_known_python_stack(writer, heap, caller)
                          : site_by_walking(writer, heap, caller, key);
}
