#include "sites.h"

#include "../modules/modules.h"

enum { SHORT_STACK = 8, WALKS_OF_A_BUSY_THREAD = 256 };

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

/* Of the walker's innermost `depth` frames. */
static uint32_t add_stack(struct writer *writer, uint32_t heap, uint32_t depth, uint64_t key,
                          uint16_t flags) {
    struct session *session = writer->session;
    struct level *innermost = &writer->walker.levels[writer->walker.depth];
    bool is_whole = depth == writer->walker.depth;
    uint32_t frame = 0;
    /* Outermost first, so that stacks share the frames that they have in common. */
    for (struct level *level = innermost - depth + 1; level <= innermost; level++) {
        if (is_whole && level->frame) {
            frame = level->frame;
        } else if (!level->rule->is_agent) {
            uint32_t location = location_of(session, level->rule);
            if (!location || !(frame = frame_of(session, frame, location))) return 0;
            if (is_whole) level->frame = frame;
        }
    }
    struct site_record *record;
    uint32_t id = table_append(&session->segment, TABLE_SITES, 1, (void **)&record);
    if (!id) return 0;
    *record = (struct site_record){
        .frame = frame, .task = writer->task, .heap = (uint16_t)heap, .flags = flags};
    return (uint32_t)index_add(&session->sites, &session->arena, key, id);
}

/* Whether more than one part in `parts` of a table is free. */
static bool has_room(struct session *session, enum table_id id, uint32_t parts) {
    struct table *table = &session->segment.tables[id];
    return load_relaxed(&table->count) < table->capacity - table->capacity / parts;
}

static uint32_t shortened_site(struct writer *writer, uint32_t heap, uint32_t depth, bool may_add) {
    uint64_t key = hash_word(hash_word(0, SHORT_STACK), site_scope(writer, heap));
    const struct level *level = &writer->walker.levels[writer->walker.depth];
    for (uint32_t i = 0; i < depth; i++) key = hash_word(key, (level - i)->rule->identity);
    uint32_t id = (uint32_t)index_find(&writer->session->sites, key);
    return id || !may_add ? id : add_stack(writer, heap, depth, key, depth ? SITE_TRUNCATED : 0);
}

/* An interpreter's start-up alone can fill the tables. Their last part is kept for short stacks,
 * and the last of that for none, so that what comes later still has a place and a task. */
static uint32_t site_add(struct writer *writer, uint32_t heap, uint64_t key) {
    struct session *session = writer->session;
    uint32_t id = 0, depth = writer->walker.depth;
    if (has_room(session, TABLE_SITES, 8) && has_room(session, TABLE_FRAMES, 8)) {
        id = add_stack(writer, heap, depth, key, depth == MAX_STACK_DEPTH ? SITE_TRUNCATED : 0);
        if (id && depth == MAX_STACK_DEPTH) add_relaxed(&session->segment.header->cut_stacks, 1);
    } else {
        table_refuse(&session->segment,
                     has_room(session, TABLE_SITES, 8) ? TABLE_FRAMES : TABLE_SITES);
        bool may_add = has_room(session, TABLE_SITES, 64) && has_room(session, TABLE_FRAMES, 64);
        id = shortened_site(writer, heap, depth < SHORT_STACK ? depth : SHORT_STACK, may_add);
    }
    return id || !writer->task ? id : shortened_site(writer, heap, 0, true);
}

uint32_t site_by_walking(struct writer *writer, uint32_t heap, const struct caller *caller,
                         uint64_t key) {
    struct level *stack = unwind(writer, caller);
    uint64_t scope = site_scope(writer, heap);
    if (!stack->site || stack->site_scope != scope) {
        uint64_t site_key = hash_word(stack->hash, scope);
        stack->site_scope = scope;
        stack->site = (uint32_t)index_find(&writer->session->sites, site_key)
                          ?: site_add(writer, heap, site_key);
    }
    if (writer->known_stacks) {
        if (stack->site) known_stacks_add(writer->known_stacks, key, &writer->walker, stack->site);
    } else if (!settings.sample_bytes && ++writer->walks == WALKS_OF_A_BUSY_THREAD) {
        writer->known_stacks = known_stacks_create(&writer->session->arena);
    }
    return stack->site;
}
