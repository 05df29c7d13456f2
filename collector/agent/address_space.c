#include "address_space.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include "exit/guide.h"
#include "mappings/records.h"
#include "seccomp/guard.h"
#include "settings.h"

enum { SHARES_IN_LIMIT = 16, SMALLEST_SHARE = 2 << 20 };

static _Atomic size_t share = SIZE_MAX, private_bytes;

/* The memory from address_space_set_aside. Its first word counts the bytes handed out. */
struct set_aside {
    _Atomic size_t used;
    size_t size;
};
static _Atomic(struct set_aside *) set_aside;

void address_space_read_limit(void) {
    struct rlimit limit;
    if (sys(prlimit64, 0, RLIMIT_AS, NULL, &limit) < 0) return;
    size_t bytes = limit.rlim_cur / SHARES_IN_LIMIT;
    store_relaxed(&share, bytes > SMALLEST_SHARE ? bytes : SMALLEST_SHARE);
}

size_t address_space_share(void) { return load_relaxed(&share); }

/* The kernel refuses MADV_DONTNEED for locked memory. Testing that first spares every other program
 * a call of munlock, which its seccomp filter may not expect. */
bool unlock_mapping(void *start, size_t size) {
    return sys(madvise, start, settings.page_size, MADV_DONTNEED) == -EINVAL &&
           sys(munlock, start, size) == 0;
}

static void *map_from_kernel(size_t size) {
    if (load_relaxed(&private_bytes) + size > address_space_share()) return NULL;
    void *start = mapping_or_null(
        sys(mmap, NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    if (!start) return NULL;
    add_relaxed(&private_bytes, size);
    /* Under MCL_FUTURE, the kernel has also made every page resident. */
    if (unlock_mapping(start, size)) sys(madvise, start, size, MADV_DONTNEED);
    return start;
}

static void *take_set_aside(size_t size) {
    /* Pairs with the release store in address_space_set_aside. */
    struct set_aside *memory = load_acquire(&set_aside);
    if (!memory) return NULL;
    size_t used = load_relaxed(&memory->used);
    do {
        if (used + size > memory->size) return NULL;
    } while (!atomic_compare_exchange_weak(&memory->used, &used, used + size));
    return (char *)memory + used;
}

void *map_unlisted(size_t size) {
    size = round_up(size, settings.page_size);
    void *start = map_from_kernel(size) ?: take_set_aside(size);
    if (!start) guard_note_lack_of_memory();
    return start;
}

void *map_private(size_t size) {
    void *start = map_unlisted(size);
    if (!start) return NULL;
    page_set_add(&scan_guide.agent_pages, start, size);
    records_add_own_memory(start, round_up(size, settings.page_size));
    return start;
}

void unmap_private(void *start, size_t size) {
    size = round_up(size, settings.page_size);
    page_set_remove(&scan_guide.agent_pages, start, size);
    records_remove_own_memory(start);
    struct set_aside *memory = load_acquire(&set_aside); /* as in take_set_aside */
    if (memory && (uintptr_t)start - (uintptr_t)memory < memory->size) return;
    if (sys(munmap, start, size) == 0) add_relaxed(&private_bytes, -size);
}

void address_space_set_aside(size_t size) {
    struct set_aside *memory = load_relaxed(&set_aside) ? NULL : map_from_kernel(size);
    if (!memory) return;
    memory->size = size;
    store_relaxed(&memory->used, settings.page_size);
    store_release(&set_aside, memory); /* pairs with the acquire load in take_set_aside */
}
