#include "samples.h"

#include "../stacks/sites.h"
#include "poisson.h"

enum { MOVER_WITHOUT_LANE = UINT16_MAX };

/* A private copy of a record's figures. They are read only once, since another process can write
 * to the segment. */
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

/* Returns NULL if there is no such record. The id was read from the segment, so it may be
 * anything. */
static void *record_in(struct segment *segment, enum table_id table, uint32_t id) {
    return id < load_relaxed(&segment->tables[table].count) ? table_record(segment, table, id)
                                                            : NULL;
}

/* Adds to a heap's estimate of live bytes, and raises its peak. `bytes` is negative, modulo
 * 2^64, when a block shrinks or is freed. */
static void add_live_bytes(struct segment *segment, uint32_t heap, uint64_t bytes) {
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
    add_live_bytes(segment, call->heap, bytes);
}

/* Changes a sample's state, unless another thread has changed it since it was found. That
 * happens when a reallocation releases an address, and another thread is given it at once. */
static bool change_state(struct sample_slot *slot, union sample_state state) {
    uint64_t found = slot->state.word;
    return atomic_compare_exchange_strong(&slot->record->state, &found, state.word);
}

static void drop(const struct heap_call *call, const void *block, struct sample_slot slot,
                 bool temporary) {
    if (!slot.record) return;
    /* A reallocation may set or clear `mover` meanwhile, so try again. A new version means that
     * another thread has removed the sample. */
    while (!change_state(&slot, (union sample_state){.version = slot.state.version + 1})) {
        union sample_state now = {load_relaxed(&slot.record->state)};
        if (now.version != slot.state.version) return;
        slot.state = now;
    }
    if (slot.state.phase == SAMPLE_LIVE) {
        struct sample sample = read_sample(&slot);
        add_live_bytes(&call->session->segment, slot.state.heap, -(sample.size * sample.count));
        publish(call, &slot, sample, EVENT_FREE, temporary);
    }
    /* The slot is released last, so that its next block is stamped after this one's free. */
    sample_table_release(block, &slot);
}

/* Adds a sample to the table. With a `count` of 0 it is a placeholder. */
static void add(const struct heap_call *call, const void *block, struct sample sample) {
    struct session *session = call->session;
    struct sample_slot slot;
    if (!sample_table_claim(&session->samples, &session->segment, &session->arena, block, &slot))
        return;
    /* This comes before the sample is visible, so that a site never seems to hold more than it
     * has allocated. */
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
    /* malloc never returns a block that is still live. So if we have a sample at this address,
     * its free bypassed the shim. */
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
    /* A pool's first block has the same address as the slab that it was cut from. If only the
     * slab was sampled, the block gets a placeholder. Otherwise its free would be taken for the
     * slab's. */
    if (sample.count || found->foreign.record) add(call, block, sample);
}

/* Corrects a sample's size. Its count stays, since that follows from the chance that it had of
 * being picked. */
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
    /* A block is temporary if the thread allocated nothing between it and its free. Any
     * allocation, in any heap and on either path, would have changed `until_sample`. */
    bool temporary = call.state && call.state->allocated.block == block &&
                     call.writer->fast->until_sample == call.state->until_sample_then;
    /* A block that is freed through the wrong heap is gone all the same. But once a pause has
     * skipped allocations, this may be the free of one of those, so the other heap's sample
     * stays. */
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

void samples_follow_always(const struct heap_call *call, const struct event *event) {
    const void *block = (const void *)event->address;
    if (event->kind == EVENT_ALLOCATE)
        return add(call, block, (struct sample){event->value, event->site, 1});
    struct sample_slot slot = sample_table_find(&call->session->samples, call->heap, block).own;
    if (event->kind == EVENT_FREE || !slot.record) return drop(call, block, slot, false);
    struct sample sample = read_sample(&slot);
    if (event->value > sample.size)
        count_allocated(call, sample.site, 0, event->value - sample.size);
    else
        add_live_bytes(&call->session->segment, call->heap, event->value - sample.size);
    store_relaxed(&slot.record->size, event->value);
    publish(call, &slot, sample, EVENT_SET_SIZE, event->value);
}
