#include "ranges.h"

#include "../session.h"
#include "blocks.h"
#include "records.h"

/* A mapping without swap reservation that is this large is taken for a sparse array. */
static const uintptr_t least_sparse_bytes = 1 << 30;
static const uintptr_t largest_joined_bytes = 1 << 20;

static bool is_block(const struct range *range) {
    return (range->use.kind == RANGE_MAPPING || range->use.kind == RANGE_STACK) &&
           !(range->use.flags & (RANGE_RESERVED | RANGE_INHERITED));
}

static size_t block_size(const struct range *range) {
    return range->use.flags & RANGE_SPARSE ? 0 : range->end - range->start;
}

static void write_record(struct range *range) {
    range_record_write(range->record, ++range->version, range->start, range->end, range->use);
}

static struct range *take_node(struct session *session) {
    struct range *range = session->mappings.spare_ranges;
    if (!range && !(range = arena_take(&session->arena, sizeof *range))) {
        table_refuse(&session->segment, TABLE_RANGES);
        return NULL;
    }
    bool has_record =
        range->record || table_append(&session->segment, TABLE_RANGES, 1, (void **)&range->record);
    session->mappings.spare_ranges = has_record ? range->higher : range;
    return has_record ? range : NULL;
}

/* The addresses must be free. A range for which there is no room stays unknown. */
static void add(struct session *session, uintptr_t start, uintptr_t end, struct range_use use,
                uint64_t stamp) {
    struct range *range = use.kind != RANGE_UNUSED && start < end ? take_node(session) : NULL;
    if (!range) return;
    if (use.flags & RANGE_NO_SWAP && !(use.flags & RANGE_RESERVED) &&
        end - start >= least_sparse_bytes)
        use.flags |= RANGE_SPARSE;
    range->start = start;
    range->end = end;
    range->use = use;
    range->stamp = stamp;
    tree_insert(&session->mappings.tree, range);
    write_record(range);
    if (is_block(range)) block_add(session, range, block_size(range));
}

static void drop(struct session *session, struct range *range) {
    if (is_block(range)) block_remove(session, range);
    tree_remove(&session->mappings.tree, range);
    range->use.kind = RANGE_UNUSED;
    write_record(range);
    range->higher = session->mappings.spare_ranges;
    session->mappings.spare_ranges = range;
}

static void set_bounds(struct session *session, struct range *range, uintptr_t start,
                       uintptr_t end) {
    size_t earlier_size = block_size(range);
    range->start = start;
    range->end = end;
    write_record(range);
    if (is_block(range)) block_set_size(session, range, earlier_size, block_size(range));
}

/* Takes the addresses from `start` to `end` out of a range that overlaps them. If that leaves two
 * pieces, the larger stays the same block. Of a stack only the top is kept, which has the thread's
 * handle. */
static void cut(struct session *session, struct range *range, uintptr_t start, uintptr_t end) {
    uintptr_t first = range->start, last = range->end;
    uintptr_t below = start > first ? start - first : 0, above = last > end ? last - end : 0;
    if (range->use.kind == RANGE_STACK) below = 0;
    if (!below && !above) return drop(session, range);
    if (below > above) {
        set_bounds(session, range, first, start);
        add(session, end, end + above, range->use, 0);
    } else {
        set_bounds(session, range, end, last);
        add(session, first, first + below, range->use, 0);
    }
}

/* The lowest range that overlaps these addresses, or NULL. */
static struct range *first_in(struct session *session, uintptr_t start, uintptr_t end) {
    struct range *range = start < end ? tree_find(session->mappings.tree, start) : NULL;
    return range && range->start < end ? range : NULL;
}

static void replace(struct session *session, uintptr_t start, uintptr_t end, struct range_use use,
                    uint64_t stamp) {
    for (struct range *range; (range = first_in(session, start, end));)
        cut(session, range, start, end);
    add(session, start, end, use, stamp);
}

static struct range *if_used_for(struct range *range, struct range_use use) {
    bool is_same = range && range->use.kind == use.kind && range->use.site == use.site &&
                   range->use.flags == use.flags;
    return is_same ? range : NULL;
}

/* Adds a range to its neighbours of the same use, or a program that protects its pages one by one
 * would fill the table. A large block only fills a gap, so that steady growth still makes new
 * blocks, whose ages show a leak. */
static void add_joined(struct session *session, uintptr_t start, uintptr_t end,
                       struct range_use use) {
    struct range *lower = if_used_for(first_in(session, start - 1, start), use);
    struct range *upper = if_used_for(first_in(session, end, end + 1), use);
    size_t below = lower ? start - lower->start : 0, above = upper ? upper->end - end : 0;
    struct range *kept = below >= above ? lower : upper, *other = kept == lower ? upper : lower;
    if (!kept || (!other && is_block(kept) && below + above >= largest_joined_bytes))
        return add(session, start, end, use, 0);
    if (other) drop(session, other);
    set_bounds(session, kept, start - below, end + above);
}

static void protect(struct session *session, uintptr_t start, uintptr_t end, uint16_t reserved) {
    for (struct range *range; (range = first_in(session, start, end));) {
        uintptr_t from = range->start > start ? range->start : start;
        start = range->end < end ? range->end : end;
        struct range_use use = range->use;
        if (use.kind != RANGE_MAPPING || (use.flags & RANGE_RESERVED) == reserved) continue;
        use.flags = (use.flags & (RANGE_NO_SWAP | RANGE_INHERITED)) | reserved;
        cut(session, range, from, start);
        add_joined(session, from, start, use);
    }
}

static void begin_move(struct session *session, const struct range_change *change) {
    struct range *range = first_in(session, change->start, change->end);
    if (range && (range->use.kind == RANGE_MAPPING || range->use.kind == RANGE_HEAP))
        change->move_end->earlier_use = range->use;
    /* With MREMAP_DONTUNMAP the old addresses stay mapped, which the change's own use says. */
    if (change->use.kind == RANGE_UNUSED)
        replace(session, change->start, change->end, change->use, 0);
}

static void end_move(struct session *session, const struct range_change *change) {
    struct range_use use = change->earlier_use;
    use.site = change->use.site ?: use.site;
    use.flags &= ~(RANGE_SPARSE | (use.site ? RANGE_INHERITED : 0));
    replace(session, change->start, change->end, use, 0);
}

/* A thread can be claimed before it has started. The flag then waits in a range of the kind
 * RANGE_HANDLE, which covers the top page of its stack. */
static void add_thread_flags(struct session *session, const struct range_change *change) {
    struct range *range = first_in(session, change->start, change->end);
    if (range && range->use.kind == RANGE_STACK) {
        range->use.flags |= change->use.flags;
        bool is_released = range->use.flags & RANGE_ENDED && range->use.flags & RANGE_CLAIMED;
        return is_released ? drop(session, range) : write_record(range);
    }
    /* Any other kind of range there is memory that the program has supplied as a stack. */
    if (change->use.flags & RANGE_CLAIMED && (!range || range->use.kind == RANGE_HANDLE))
        replace(session, change->start, change->end, change->use, change->stamp);
}

static void start_thread(struct session *session, const struct range_change *change) {
    struct range *top = first_in(session, change->end - 1, change->end);
    struct range_use use = change->use;
    /* An older handle is that of an unknown thread, which had this stack before. */
    if (top && top->use.kind == RANGE_HANDLE && top->stamp >= change->stamp)
        use.flags |= top->use.flags;
    replace(session, change->start, change->end, use, 0);
}

void ranges_apply(struct session *session, const struct range_change *change) {
    switch (change->kind) {
    case CHANGE_USE: return replace(session, change->start, change->end, change->use, 0);
    case CHANGE_PROTECTION: return protect(session, change->start, change->end, change->use.flags);
    case CHANGE_MOVE_BEGIN: return begin_move(session, change);
    case CHANGE_MOVE_END: return end_move(session, change);
    case CHANGE_THREAD_START: return start_thread(session, change);
    case CHANGE_THREAD_FLAGS: return add_thread_flags(session, change);
    }
}

void ranges_forget_blocks(struct session *session) {
    uintptr_t at = 0;
    for (struct range *range; (range = tree_find(session->mappings.tree, at));) {
        at = range->end;
        if (range->use.kind != RANGE_HEAP) drop(session, range);
    }
}
