#include "records.h"

#include "../exit/guide.h"
#include "../session.h"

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

void records_add_earlier_memory(struct session *session) {
    add_agents_range(session, scan_guide.agent_start, scan_guide.agent_end);
    page_set_each_run(&scan_guide.agent_pages, add_agents_range, session);
    page_set_each_run(&scan_guide.allocator_pages, add_allocators_range, session);
}
