/* ITT's heap calls. A block belongs to its domain, whichever function of it allocated or frees it,
 * so a function's handle is simply the domain's heap. */
#include "../heap/heap.h"
#include "calls.h"

static struct heap *or_unnamed(struct heap *heap) { return likely(heap) ? heap : heap_named(""); }

struct heap *itt_heap_function_create(const char *function UNUSED, const char *domain) {
    return heap_named(domain ?: "");
}

void itt_heap_allocate_begin(struct heap *heap, size_t size UNUSED, int initialized UNUSED) {
    heap_push_mark(or_unnamed(heap));
}

void itt_heap_allocate_end(struct heap *heap, void **block, size_t size, int initialized UNUSED) {
    struct caller caller = CALLER();
    heap = or_unnamed(heap);
    heap_allocated(heap, heap_pop_mark(heap), block ? *block : NULL, size, &caller);
}

void itt_heap_free_begin(struct heap *heap, void *block) {
    struct caller caller = CALLER();
    heap_free_begin(or_unnamed(heap), block, &caller);
}

void itt_heap_free_end(struct heap *heap, void *block) {
    if (block) heap_free_end(or_unnamed(heap));
}

void itt_heap_reallocate_begin(struct heap *heap, void *block, size_t size UNUSED,
                               int initialized UNUSED) {
    heap = or_unnamed(heap);
    heap_push_mark(heap);
    heap_move_begin(heap, block);
}

void itt_heap_reallocate_end(struct heap *heap, void *old_block, void **new_block, size_t size,
                             int initialized UNUSED) {
    struct caller caller = CALLER();
    heap = or_unnamed(heap);
    heap_move_end(heap, heap_pop_mark(heap), old_block, new_block ? *new_block : NULL, size,
                  &caller);
}
