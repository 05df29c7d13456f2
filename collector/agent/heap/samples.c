#include "samples.h"

#include "../stacks/sites.h"
#include "poisson.h"

enum { MOVER_WITHOUT_LANE = UINT16_MAX };

/* A record's figures, read once: the daemon's side of the segment is not trusted. */
struct sample {
    uint64_t size;
    uint32_t site, count;
};

static struct sample read_sample(const struct sample_slot *slot) {
    struct sample_record *record = slot->record;
    return (struct sample){load_relaxed(&record->size), load_relaxed(&record->site),
                           load_relaxed(&record->count)};
}

static void publish(const struct heap_call *call, const struct sample_slot *slot,
                    struct sample sample, enum event_kind kind, uint64_t value) {
    if (!call->writer) return count_loss(&call->session->segment.header->laneless_loss);
    lane_publish(&call->writer->lane,
                 (struct event){
                     .kind = kind,
                     .heap = slot->state.heap,
                     .address = (uint64_t)sample.count << SAMPLE_COUNT_SHIFT | slot->id,
                     .value = value,
                     .site = sample.site,
                 });
}

/* NULL if there is no such record. */
static void *record_in(struct segment *segment, enum table_id table, uint32_t id) {
    return id < load_relaxed(&segment->tables[table].count) ? table_record(segment, table, id)
                                                            : NULL;
}

/* `bytes` is negative modulo 2^64 when a block shrinks or goes. */
static void hold(struct segment *segment, uint32_t heap, uint64_t bytes) {
    struct heap_record *record = record_in(segment, TABLE_HEAPS, heap);
    if (!record) return;
    uint64_t live = add_relaxed(&record->sampled_live_bytes, bytes) + bytes;
    if ((int64_t)bytes > 0) raise_to(&record->sampled_peak_bytes, live);
}

static void count_allocated(const struct heap_call *call, uint32_t site, uint64_t blocks,
                            uint64_t bytes) {
    struct segment *segment = &call->session->segment;
    struct heap_record *heap = table_record(segment, TABLE_HEAPS, call->heap);
    struct site_record *record = site ? record_in(segment, TABLE_SITES, site) : NULL;
    _Atomic uint64_t *totals = record ? record->totals : heap->other_totals;
    add_relaxed(&totals[SAMPLED_BYTES], bytes);
    /* Pairs with the acquire load in the engine's add_up: the site's record is filled in. */
    atomic_fetch_add_explicit(&totals[SAMPLED_BLOCKS], blocks, memory_order_release);
    hold(segment, call->heap, bytes);
}

/* Fails if another thread was first: one that was given the address during a reallocation. */
static bool change_state(struct sample_slot *slot, union sample_state state) {
    uint64_t found = slot->state.word;
    return atomic_compare_exchange_strong(&slot->record->state, &found, state.word);
}

static void drop(const struct heap_call *call, const void *block, struct sample_slot slot,
                 bool temporary) {
    if (!slot.record) return;
    /* A mover's mark may come or go meanwhile; a new version means that the block has gone. */
    while (!change_state(&slot, (union sample_state){.version = slot.state.version + 1})) {
        union sample_state now = {load_relaxed(&slot.record->state)};
        if (now.version != slot.state.version) return;
        slot.state = now;
    }
    if (slot.state.phase == SAMPLE_LIVE) {
        struct sample sample = read_sample(&slot);
        hold(&call->session->segment, slot.state.heap, -(sample.size * sample.count));
        publish(call, &slot, sample, EVENT_FREE, temporary);
    }
    /* Only now, so that the slot's next block is stamped after this one's free. */
    sample_table_release(block, &slot);
}

/* A `count` of 0 makes a placeholder. */
static void add(const struct heap_call *call, const void *block, struct sample sample) {
    struct session *session = call->session;
    struct sample_slot slot;
    if (!sample_table_claim(&session->samples, &session->segment, &session->arena, block, &slot))
        return;
    /* Before the sample shows, so that a site never holds more than it has allocated. */
    if (sample.count) count_allocated(call, sample.site, sample.count, sample.size * sample.count);
    slot.state.phase = sample.count ? SAMPLE_LIVE : SAMPLE_PLACEHOLDER;
    slot.state.heap = (uint8_t)call->heap;
    /* These pair with the acquire loads in sample_table_find and the engine's sample_scan.c.
     * Whoever sees a new field also sees that the old state has gone, and whoever sees the new
     * state sees all the fields. */
    store_release(&slot.record->address, (uintptr_t)block);
    store_release(&slot.record->size, sample.size);
    store_release(&slot.record->stamp, clock_stamp());
    store_release(&slot.record->site, sample.site);
    store_release(&slot.record->count, sample.count);
    store_release(&slot.record->state, slot.state.word);
    if (sample.count) publish(call, &slot, sample, EVENT_ALLOCATE, sample.size);
}

static void allocate(const struct heap_call *call, const void *block, size_t size,
                     const struct caller *caller, const struct sample_matches *found) {
    /* malloc never hands out a live block, so its free went unseen. */
    if (found->own.record && !found->own.state.mover && call->heap == MALLOC_HEAP &&
        !load_relaxed(&call->session->segment.header->detachments.events) &&
        (load_relaxed(&call->session->segment.header->flags) & SEGMENT_SHIM))
        session_add_flags(SEGMENT_SHIM_BYPASSED);
    drop(call, block, found->own, false);
    if (!call->writer) return table_refuse(&call->session->segment, TABLE_SAMPLES);

    struct sample sample = {.size = size};
    struct writer *writer = call->writer;
    uint64_t *until_sample = &writer->fast->until_sample;
    if (__builtin_sub_overflow(*until_sample, poisson_length(size), until_sample)) {
        *until_sample = poisson_gap(&writer->random, settings.sample_bytes);
        sample.count = poisson_count(&writer->random, settings.sample_bytes, size);
        sample.site = site_of(writer, call->heap, caller);
    }
    call->state->until_sample_then = *until_sample;
    /* Without a placeholder, a pool's free of its first block would be taken for its slab's. */
    if (sample.count || found->foreign.record) add(call, block, sample);
}

/* The count stays: it is the inverse of the chance that the block had. */
static void resize(const struct heap_call *call, const struct sample_slot *slot, size_t size) {
    struct sample sample = read_sample(slot);
    count_allocated(call, sample.site, 0, (size - sample.size) * sample.count);
    store_relaxed(&slot->record->size, size);
    publish(call, slot, sample, EVENT_RESIZE, size);
}

static void set_mover(struct sample_slot slot, uint16_t mover) {
    union sample_state state = slot.state;
    state.mover = mover;
    if (slot.record) change_state(&slot, state);
}

void samples_follow(struct heap_call call, enum event_kind kind, const void *block, size_t size,
                    const struct caller *caller) {
    if (!sample_table_may_hold(block)) {
        static const struct sample_matches none;
        if (kind == EVENT_ALLOCATE) allocate(&call, block, size, caller, &none);
        return;
    }
    struct sample_matches found = sample_table_find(&call.session->samples, call.heap, block);
    uint16_t lane = call.writer ? (uint16_t)call.writer->lane.id : MOVER_WITHOUT_LANE;
    /* Every allocation since, in any heap and by either way, would have moved the count. */
    bool temporary = call.state && call.state->allocated.block == block &&
                     call.writer->fast->until_sample == call.state->until_sample_then;
    /* A block freed through the wrong heap is gone all the same. Once allocations have been
     * skipped, it may as well be one of those. */
    struct sample_slot released =
        found.own.record || load_relaxed(&call.session->segment.header->first_skip_stamp)
            ? found.own
            : found.foreign;
    bool is_moving = released.record && released.state.mover == lane;
    switch (kind) {
    case EVENT_ALLOCATE: return allocate(&call, block, size, caller, &found);
    case EVENT_FREE: return drop(&call, block, released, temporary);
    case EVENT_FREE_AGAIN: return drop(&call, block, found.own, temporary);
    case EVENT_MOVE_BEGIN: return set_mover(released, lane);
    case EVENT_MOVE_FAILED:
        if (is_moving) set_mover(released, 0);
        return;
    case EVENT_MOVE_DONE:
        if (is_moving) drop(&call, block, released, temporary);
        return;
    case EVENT_RESIZE:
        if (found.own.state.phase == SAMPLE_LIVE) resize(&call, &found.own, size);
        return;
    default: return;
    }
}
