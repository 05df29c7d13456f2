#include "page_set.h"

#include "../address_space.h"

enum { WORD_BITS = 64 };

static struct page_bitmap *find_bitmap(struct page_bitmap *newest, uint64_t first_page) {
    while (newest && newest->first_page != first_page) newest = newest->older;
    return newest;
}

static struct page_bitmap *find_or_add_bitmap(page_set *set, uint64_t first_page) {
    for (;;) {
        /* Pairs with the exchange below, which publishes a bitmap's first two fields. */
        struct page_bitmap *newest = load_acquire(set), *bitmap = find_bitmap(newest, first_page);
        if (bitmap) return bitmap;
        if (!(bitmap = map_unlisted(sizeof *bitmap))) return NULL;
        bitmap->older = newest;
        bitmap->first_page = first_page;
        if (atomic_compare_exchange_strong(set, &newest, bitmap)) return bitmap;
        unmap_private(bitmap, sizeof *bitmap);
    }
}

/* Changes the bits from `bit` up to `end`. A word that is already right is not written, so that
 * the parts of a bitmap that never had a bit set take no memory. */
static void change_bits(struct page_bitmap *bitmap, uint64_t bit, uint64_t end, bool to_set) {
    for (; bit < end; bit = round_up(bit + 1, WORD_BITS)) {
        _Atomic uint64_t *word = &bitmap->bits[bit / WORD_BITS];
        uint64_t mask = UINT64_MAX << bit % WORD_BITS;
        if (end / WORD_BITS == bit / WORD_BITS) mask &= ~(UINT64_MAX << end % WORD_BITS);
        if (to_set)
            atomic_fetch_or_explicit(word, mask, memory_order_relaxed);
        else if (load_relaxed(word) & mask)
            atomic_fetch_and_explicit(word, ~mask, memory_order_relaxed);
    }
}

static void change_pages(struct page_bitmap *bitmap, const void *start, size_t size, bool to_set) {
    uint64_t first = (uintptr_t)start / BITMAP_PAGE_BYTES, base = bitmap->first_page;
    uint64_t end = first + round_up(size, BITMAP_PAGE_BYTES) / BITMAP_PAGE_BYTES;
    if (end <= base || first >= base + BITMAP_PAGES) return;
    change_bits(bitmap, first > base ? first - base : 0,
                end - base < BITMAP_PAGES ? end - base : BITMAP_PAGES, to_set);
}

void page_set_add(page_set *set, const void *start, size_t size) {
    uint64_t page = (uintptr_t)start / BITMAP_PAGE_BYTES / BITMAP_PAGES * BITMAP_PAGES;
    for (; page * BITMAP_PAGE_BYTES < (uintptr_t)start + size; page += BITMAP_PAGES) {
        struct page_bitmap *bitmap = find_or_add_bitmap(set, page);
        if (bitmap) change_pages(bitmap, start, size, true);
    }
}

void page_set_remove(page_set *set, const void *start, size_t size) {
    /* Pairs with the exchange in find_or_add_bitmap. */
    for (struct page_bitmap *bitmap = load_acquire(set); bitmap; bitmap = bitmap->older)
        change_pages(bitmap, start, size, false);
}

bool page_set_holds(page_set *set, const void *address) {
    uint64_t page = (uintptr_t)address / BITMAP_PAGE_BYTES, bit = page % BITMAP_PAGES;
    /* Pairs with the exchange in find_or_add_bitmap. */
    struct page_bitmap *bitmap = find_bitmap(load_acquire(set), page - bit);
    return bitmap && load_relaxed(&bitmap->bits[bit / WORD_BITS]) >> bit % WORD_BITS & 1;
}

/* The first bit from `bit` on that has this value, or BITMAP_PAGES. */
static uint64_t next_bit(struct page_bitmap *bitmap, uint64_t bit, bool value) {
    for (; bit < BITMAP_PAGES; bit = round_up(bit + 1, WORD_BITS)) {
        uint64_t word = load_relaxed(&bitmap->bits[bit / WORD_BITS]);
        uint64_t rest = (value ? word : ~word) >> bit % WORD_BITS;
        if (rest) return bit + (uint64_t)__builtin_ctzll(rest);
    }
    return BITMAP_PAGES;
}

void page_set_each_run(page_set *set, void (*visit)(void *context, uintptr_t start, uintptr_t end),
                       void *context) {
    /* Pairs with the exchange in find_or_add_bitmap. */
    for (struct page_bitmap *bitmap = load_acquire(set); bitmap; bitmap = bitmap->older)
        for (uint64_t first, end = 0; (first = next_bit(bitmap, end, true)) < BITMAP_PAGES;) {
            end = next_bit(bitmap, first, false);
            visit(context, (bitmap->first_page + first) * BITMAP_PAGE_BYTES,
                  (bitmap->first_page + end) * BITMAP_PAGE_BYTES);
        }
}
