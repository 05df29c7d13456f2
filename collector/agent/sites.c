#include "sites.h"

#include "modules.h"

uint32_t location_of(struct session *session, struct rule *rule) {
    uint32_t id;
    if (record_recall(&rule->location, session, &id)) return id;
    uint32_t module = rule->module ? module_record_id(session, rule->module) : 0;
    struct location_record *record;
    if (!(id = table_append(&session->segment, TABLE_LOCATIONS, 1, (void **)&record))) return 0;
    *record = (struct location_record){rule->return_address - 1, module};
    record_remember(&rule->location, session, &id);
    return id;
}

static uint32_t frame_of(struct session *session, uint32_t caller, uint32_t location) {
    uint64_t key = hash_word(0, (uint64_t)caller << 32 | location);
    uint32_t id = (uint32_t)index_find(&session->frames, key);
    if (id) return id;
    struct frame_record *record;
    if (!(id = table_append(&session->segment, TABLE_FRAMES, 1, (void **)&record))) return 0;
    *record = (struct frame_record){caller, location};
    return (uint32_t)index_add(&session->frames, &session->arena, key, id);
}

uint32_t site_add(struct writer *writer, uint32_t heap, uint32_t depth, uint64_t key) {
    struct session *session = writer->session;
    uint16_t flags = depth == MAX_STACK_DEPTH ? SITE_TRUNCATED : 0;
    uint32_t frame = 0;
    /* Outermost first, so that stacks share the frames that they have in common. */
    while (depth--) {
        struct rule *rule = writer->walker.rules[depth];
        if (rule->is_agent) continue;
        uint32_t location = location_of(session, rule);
        if (!location || !(frame = frame_of(session, frame, location))) return 0;
    }
    struct site_record *record;
    uint32_t id = table_append(&session->segment, TABLE_SITES, 1, (void **)&record);
    if (!id) return 0;
    if (flags & SITE_TRUNCATED) add_relaxed(&session->segment.header->cut_stacks, 1);
    *record = (struct site_record){
        .frame = frame, .task = writer->task, .heap = (uint16_t)heap, .flags = flags};
    return (uint32_t)index_add(&session->sites, &session->arena, key, id);
}
