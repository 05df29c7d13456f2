#include "arenas.h"

#include "../exit/page_set.h"
#include "../modules/loader.h"
#include "../writer.h"
#include "hooking.h"

enum { ARENA_BYTES = 1 << 20, POOL_HEADER_BYTES = 48 };

_Atomic uint64_t *plain_pools;

static page_set pool_pages;
static struct python_arena_allocator next;
static _Atomic(const char *) unseen_block;

static const char *pool_of(const void *block) {
    return (const char *)((uintptr_t)block / POOL_BYTES * POOL_BYTES);
}

/* Pools are aligned and arenas are not, so an arena's two ends may be unused. */
static void add_arena(const char *start, size_t size) {
    const char *first = pool_of(start + POOL_BYTES - 1);
    page_set_add(&pool_pages, first, (size_t)(pool_of(start + size) - first));
}

/* No pool has this number. An empty slot's 0 is no pool's either, but would match NULL. */
static void forget_plain_pool(const void *block) {
    store_relaxed(plain_pool_slot(block), UINT64_MAX);
}

/* Python also gets the memory for its frames here, in smaller pieces. */
static void *allocate_arena(void *context, size_t size) {
    void *start = next.allocate(context, size);
    if (start && size == ARENA_BYTES) add_arena(start, size);
    return start;
}

static void free_arena(void *context, void *start, size_t size) {
    if (size == ARENA_BYTES) {
        page_set_remove(&pool_pages, start, size);
        for (size_t offset = 0; offset < size; offset += POOL_BYTES)
            forget_plain_pool((char *)start + offset);
    }
    next.free(context, start, size);
}

bool arenas_hook(const struct interpreter *interpreter, bool is_restarted) {
    struct python_arena_allocator found;
    interpreter->get_arena_allocator(&found);
    if (found.free == free_arena) return true;
    if (!module_holds(interpreter->module, (uintptr_t)found.allocate, 1)) return false;
    if (!plain_pools && !(plain_pools = map_private(PLAIN_POOL_SLOTS * sizeof *plain_pools)))
        return false;
    /* Arenas may have been freed unseen since an earlier `attach`. */
    if (!is_restarted) page_set_remove(&pool_pages, NULL, (size_t)1 << 62);
    for (size_t i = 0; next.free && i < PLAIN_POOL_SLOTS; i++)
        if (load_relaxed(&plain_pools[i])) store_relaxed(&plain_pools[i], 0);
    forget_plain_pool(NULL);
    store_relaxed(&unseen_block, NULL);
    next = found;
    /* Pairs with other threads' loads of the hooks' addresses, on which their use of `next` and of
     * `plain_pools` depends. */
    store_load_fence();
    interpreter->set_arena_allocator(
        &(struct python_arena_allocator){found.context, allocate_arena, free_arena});
    return true;
}

void arenas_unhook(const struct interpreter *interpreter) {
    struct python_arena_allocator found;
    interpreter->get_arena_allocator(&found);
    if (found.free == free_arena) interpreter->set_arena_allocator(&next);
}

static bool may_hold_sample(const char *pool) {
    bool may_hold = false;
    for (size_t at = 0; settings.sample_bytes && at < POOL_BYTES; at += SAMPLE_FILTER_GRAIN)
        may_hold |= load_relaxed(sample_filter_of(pool + at));
    return may_hold;
}

/* Only the thread that holds the GIL uses a pool, so no sample can come between test and store. */
bool arenas_hold(const void *block) {
    if (!page_set_holds(&pool_pages, block)) return false;
    if (!may_hold_sample(pool_of(block)))
        store_relaxed(plain_pool_slot(block), (uintptr_t)block / POOL_BYTES);
    return true;
}

void arenas_note_block(const void *block) {
    if (!is_in_plain_pool(block)) {
        if (!page_set_holds(&pool_pages, block))
            page_set_add(&pool_pages, pool_of(block), POOL_BYTES);
    } else if (settings.sample_bytes && sample_table_may_hold(block)) {
        forget_plain_pool(block);
    }
}

bool arenas_forget_unseen(const void *block) {
    if (likely(block != load_relaxed(&unseen_block))) return false;
    store_relaxed(&unseen_block, NULL);
    return true;
}

/* The interpreter whose code is at the address, or NULL. It may be new to the agent. */
static const struct interpreter *interpreter_at(uintptr_t return_address) {
    struct writer *writer = writer_begin(true);
    if (!writer) return NULL;
    const struct module *module = loader_module_at(&writer->modules, return_address - 1);
    if (module) python_examine(module);
    writer_end(writer);
    const struct interpreter *interpreter = python_interpreter();
    return interpreter && interpreter->module == module ? interpreter : NULL;
}

bool python_notice_mapping(uintptr_t return_address, const void *start, size_t size) {
    /* A restarted interpreter may need no new arena, but it soon maps a little for its frames. */
    const struct interpreter *interpreter = python_interpreter();
    bool is_interpreters = interpreter && module_holds(interpreter->module, return_address, 1);
    if ((size < ARENA_BYTES && !is_interpreters) || !settings.follows_python ||
        !session_has_flag(SEGMENT_SHIM) || !(interpreter = interpreter_at(return_address)))
        return false;
    if (size != ARENA_BYTES) {
        pymalloc_keep_hooked(interpreter);
        /* This may be the first sign of mimalloc, whose mappings are larger. */
        if (size > ARENA_BYTES) pymalloc_hook_unless_tried(interpreter);
        return false;
    }
    if (!pymalloc_hook(interpreter, attached_environment != NULL)) return false;
    add_arena(start, size);
    store_relaxed(&unseen_block, pool_of((const char *)start + POOL_BYTES - 1) + POOL_HEADER_BYTES);
    return true;
}
