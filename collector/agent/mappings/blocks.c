#include "blocks.h"

#include "../control.h"
#include "../heap/samples.h"
#include "../modules/loader.h"
#include "../stacks/sites.h"

/* Returns 0, the heap `other`, if the table is full. */
static uint32_t mapping_heap(struct session *session) {
    /* Pairs with the exchange below: the record has its name. */
    uint32_t id = load_acquire(&session->mappings.heap), earlier = 0;
    struct heap_record *record;
    if (id || !(id = table_append(&session->segment, TABLE_HEAPS, 1, (void **)&record))) return id;
    if (!atomic_compare_exchange_strong(&session->mappings.heap, &earlier, id)) return earlier;
    store_relaxed(&session->segment.header->mapping_heap, id);
    /* Named last, so that the daemon never takes it for a heap that the program has annotated. */
    uint32_t name = segment_add_name(&session->segment, "mmap", MAX_NAME);
    __atomic_store_n(&record->name, name, __ATOMIC_RELEASE); /* pairs with merge_copy_words */
    return id;
}

/* An allocator that maps memory has been called through one of the agent's hooks, whose frame is
 * then not far above. This also finds an allocator that consists of several libraries. */
static bool is_inside_allocator(const struct walker *walker) {
    enum { MOST_FRAMES_OF_ALLOCATOR = 16 };
    for (uint32_t i = 0; i < MOST_FRAMES_OF_ALLOCATOR && i < walker->depth; i++)
        if (walker->levels[walker->depth - i].rule->is_agent) return true;
    return false;
}

struct range_use block_use(struct session *session, enum range_kind kind,
                           const struct caller *caller) {
    struct writer *writer = writer_enter(session);
    struct range_use use = {.kind = kind};
    if (writer) loader_poll(&writer->modules);
    if (writer && kind == RANGE_MAPPING) {
        unwind(&writer->walker, &writer->modules, &caller->registers);
        if (is_inside_allocator(&writer->walker)) use.kind = RANGE_HEAP;
    }
    if (use.kind != RANGE_HEAP && control_skips(session, writer)) use.kind = RANGE_UNUSED;
    if (use.kind == kind && writer) use.site = site_of(writer, mapping_heap(session), caller);
    if (writer) writer_leave(writer);
    return use;
}

static void tally(struct session *session, enum heap_value which, uint64_t step) {
    struct heap_record *heap = table_record(&session->segment, TABLE_HEAPS, mapping_heap(session));
    add_relaxed(&heap->shared[which], step);
}

static void publish(struct session *session, enum event_kind kind, const struct range *range,
                    size_t size) {
    /* A range's start can change, so the block is known by its node. The high bit keeps that apart
     * from every address in another domain. */
    uintptr_t key = (uintptr_t)range | 1ULL << 63;
    struct heap_call call = {session, writer_enter(session), NULL, mapping_heap(session)};
    struct event event = {.kind = kind,
                          .heap = (uint8_t)call.heap,
                          .address = key,
                          .value = size,
                          .site = range->use.site};
    if (settings.sample_bytes)
        samples_follow_always(&call, &event);
    else if (call.writer)
        lane_publish(&call.writer->lane, event);
    else
        count_loss(&session->segment.header->laneless_loss);
    if (call.writer) writer_leave(call.writer);
}

void block_add(struct session *session, const struct range *range, size_t size) {
    tally(session, HEAP_ALLOCATIONS, 1);
    tally(session, HEAP_BYTES, size);
    publish(session, EVENT_ALLOCATE, range, size);
}

void block_set_size(struct session *session, const struct range *range, size_t earlier_size,
                    size_t size) {
    if (size > earlier_size) tally(session, HEAP_BYTES, size - earlier_size);
    publish(session, EVENT_SET_SIZE, range, size);
}

void block_remove(struct session *session, const struct range *range) {
    tally(session, HEAP_FREES, 1);
    publish(session, EVENT_FREE, range, 0);
}
