#include "accesses.h"

#include "../itt/calls.h"
#include "../writer.h"

#pragma weak itt_collector_memprof_v1

bool accesses_are_compiled_in;

void accesses_prepare(void *(*next_malloc)(size_t)) {
    if (!&itt_collector_memprof_v1 || settings.sample_bytes ||
        !itt_collector_memprof_v1.counts_blocks_of(next_malloc))
        return;
    accesses_are_compiled_in = true;
    session_add_flags(SEGMENT_COMPILED_ACCESSES);
}

static void publish(enum event_kind kind, const void *address, uint64_t count) {
    struct session *session =
        address && count && !settings.sample_bytes ? session_enter(false) : NULL;
    if (!session) return;
    struct writer *writer = writer_enter(session);
    struct event event = {
        .kind = kind, .address = (uintptr_t)address, .value = count, .heap = MALLOC_HEAP};
    if (!writer)
        count_loss(&session->segment.header->laneless_loss);
    else if (kind != EVENT_ACCESS || !writer->internal_accesses)
        lane_publish(&writer->lane, event);
    if (writer) writer_leave(writer);
    session_leave();
}

void accesses_publish_block(const void *block) {
    publish(EVENT_BLOCK_ACCESSES, block, itt_collector_memprof_v1.take_accesses(block));
}

void accesses_publish_live_blocks(void) {
    if (accesses_are_compiled_in) itt_collector_memprof_v1.each_block(accesses_publish_block);
}

/* Serves ITT's read, write and update. Each counts as one access of the block that holds its
 * first byte. */
void itt_memory_access(const void *address, size_t size) {
    publish(EVENT_ACCESS, address, size != 0);
}

/* An allocator brackets its accesses of its own headers, and those are not counted. */
static void nest_internal_access(int step) {
    struct writer *writer = writer_begin(true);
    if (!writer) return;
    if (step > 0 || writer->internal_accesses) writer->internal_accesses += (uint32_t)step;
    writer_end(writer);
}

void itt_heap_internal_access_begin(void) { nest_internal_access(1); }
void itt_heap_internal_access_end(void) { nest_internal_access(-1); }
