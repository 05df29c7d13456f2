#include "records.h"

#include "../exit/guide.h"
#include "../session.h"

/* Copying so many of its parent's ranges takes a forked child about a quarter of a millisecond. */
enum { MOST_INHERITED = 1024 };

/* These stores pair with the loads in the engine's merge_copy_words, which reads the record in the
 * opposite order. If it finds the two versions equal, no store came between its loads. */
void range_record_write(struct range_record *record, uint32_t version, uintptr_t start,
                        uintptr_t end, struct range_use use) {
    store_release(&record->begun_version, version);
    store_release(&record->start, start);
    store_release(&record->end, end);
    store_release(&record->site, use.site);
    store_release(&record->kind, use.kind);
    store_release(&record->flags, use.flags);
    store_release(&record->version, version);
}

static void add_agents_range(void *session, uintptr_t start, uintptr_t end) {
    struct range_record *record;
    if (table_append(&((struct session *)session)->segment, TABLE_RANGES, 1, (void **)&record))
        range_record_write(record, 1, start, end, (struct range_use){.kind = RANGE_AGENT});
}

static void add_allocators_range(void *session, uintptr_t start, uintptr_t end) {
    change_range(session, CHANGE_USE, start, end, (struct range_use){.kind = RANGE_HEAP});
}

void records_add_own_memory(const void *start, size_t size) {
    struct session *session = session_enter(false);
    if (!session) return;
    add_agents_range(session, (uintptr_t)start, (uintptr_t)start + size);
    session_leave();
}

/* The agent seldom unmaps anything, and then mostly what it has just mapped. */
void records_remove_own_memory(const void *start) {
    struct session *session = session_enter(false);
    if (!session) return;
    uint32_t count = (uint32_t)load_relaxed(&session->segment.tables[TABLE_RANGES].count);
    for (uint32_t id = count - 1; id; id--) {
        struct range_record *record = table_record(&session->segment, TABLE_RANGES, id);
        if (load_relaxed(&record->kind) != RANGE_AGENT ||
            load_relaxed(&record->start) != (uintptr_t)start)
            continue;
        store_relaxed(&record->kind, RANGE_UNUSED);
        break;
    }
    session_leave();
}

/* The tree may have been in the middle of a change at the fork, and is then left alone. */
void records_add_parents_mappings(struct session *session, struct session *parent) {
    if (load_relaxed(&parent->mappings.is_being_changed)) return;
    struct range *range;
    uintptr_t at = 0;
    for (int left = MOST_INHERITED; left && (range = tree_find(parent->mappings.tree, at));
         left--) {
        at = range->end;
        struct range_use use = {0, range->use.kind, range->use.flags | RANGE_INHERITED};
        if (use.kind == RANGE_MAPPING || use.kind == RANGE_HEAP)
            change_range(session, CHANGE_USE, range->start, range->end, use);
    }
}

void records_add_earlier_memory(struct session *session) {
    add_agents_range(session, scan_guide.agent_start, scan_guide.agent_end);
    page_set_each_run(&scan_guide.agent_pages, add_agents_range, session);
    page_set_each_run(&scan_guide.allocator_pages, add_allocators_range, session);
}
