/* The library that a program compiled with clang's -fmemory-profile links in place of LLVM's.
 *
 * Such a program counts its own loads and stores. Memory is divided into granules of 64 bytes, and
 * each access adds 1 to its granule's counter, in a huge sparse array. This file provides that
 * array. It also provides an allocator in which no two blocks share a granule, so that the sum of a
 * block's counters is that block's alone. The top two bits of a counter mark a block's first and
 * last granule.
 *
 * The agent's shim stands in front of this allocator, and asks it for the sums. */
#include "memprof_runtime.h"

#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define FIRST (1ULL << 63)
#define LAST (1ULL << 62)
#define MARKS (FIRST | LAST)

#ifdef __aarch64__
enum { ADDRESS_BITS = 48 };
#else
enum { ADDRESS_BITS = 47 };
#endif
enum { GRANULE = 64, REGION_BITS = 24, REGIONS = 1 << (ADDRESS_BITS - REGION_BITS) };

EXPORT uint64_t *__memprof_shadow_memory_dynamic_address;
#define counters __memprof_shadow_memory_dynamic_address

/* The compiler sets this under -memprof-histogram, where the counters have a layout that this
 * library does not support. */
extern const bool __memprof_histogram __attribute__((weak));

/* One bit for each 16 MiB of address space, set once a block has begun there. each_block searches
 * only those regions. */
static _Atomic uint64_t used_regions[REGIONS / 64];
static void *(*next_memalign)(size_t, size_t);
static void (*next_free)(void *);

static void refuse(const char *message) {
    (void)!write(STDERR_FILENO, message, strlen(message));
    _exit(1);
}

/* This needs no lock: creating a thread allocates, so the first call comes while there is only
 * one. */
EXPORT void __memprof_init(void) {
    if (counters) return;
    if (&__memprof_histogram && __memprof_histogram)
        refuse("itt-collector: compile without -memprof-histogram\n");
    int saved = errno;
    size_t size = ((size_t)1 << ADDRESS_BITS) / GRANULE * sizeof *counters;
    counters = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                    -1, 0);
    if (counters == MAP_FAILED)
        refuse(
            "itt-collector: -fmemory-profile needs 16 TiB of address space, which `ulimit -v` or "
            "strict overcommit forbids\n");
    madvise(counters, size, MADV_NOHUGEPAGE);
    madvise(counters, size, MADV_DONTDUMP);
    next_free = dlsym(RTLD_NEXT, "free");
    next_memalign = dlsym(RTLD_NEXT, "memalign");
    errno = saved;
}

__attribute__((constructor)) static void on_load(void) { __memprof_init(); }

EXPORT void __memprof_version_mismatch_check_v1(void) {}

static uint64_t *counter_of(const void *address) { return &counters[(uintptr_t)address / GRANULE]; }

/* As in LLVM's runtime, a range counts once for each word. */
static void count_range(const void *start, size_t size) {
    for (size_t done = 0; done < size; done += sizeof(uint64_t))
        ++*counter_of((const char *)start + done);
}

EXPORT void __memprof_load(const void *address) { ++*counter_of(address); }
EXPORT void __memprof_store(const void *address) { ++*counter_of(address); }

EXPORT void *__memprof_memset(void *to, int byte, size_t size) {
    count_range(to, size);
    return memset(to, byte, size);
}

EXPORT void *__memprof_memmove(void *to, const void *from, size_t size) {
    count_range(to, size);
    count_range(from, size);
    return memmove(to, from, size);
}

EXPORT void *__memprof_memcpy(void *to, const void *from, size_t size) {
    return __memprof_memmove(to, from, size);
}

static void *allocate(size_t alignment, size_t size) {
    __memprof_init();
    size_t granules = size ? (size - 1) / GRANULE + 1 : 1;
    /* Before glibc 2.34, dlsym calls calloc, and copes when that fails. */
    if (!next_memalign || granules > SIZE_MAX / GRANULE / 2) return errno = ENOMEM, NULL;
    void *block = next_memalign(alignment > GRANULE ? alignment : GRANULE, granules * GRANULE);
    if (!block) return NULL;
    uint64_t *first = counter_of(block);
    /* Counters that are already 0 are not written. A write would make their pages resident, even
     * for a huge block that is never used. */
    for (size_t i = 0; i < granules; i++)
        if (first[i]) first[i] = 0;
    first[granules - 1] = LAST;
    first[0] |= FIRST;
    uintptr_t region = (uintptr_t)block >> REGION_BITS;
    if (!(used_regions[region / 64] >> region % 64 & 1))
        used_regions[region / 64] |= 1ULL << region % 64;
    return block;
}

static void release(void *block) {
    if (!block) return;
    *counter_of(block) &= ~FIRST;
    next_free(block);
}

static void *own_malloc(size_t size) { return allocate(GRANULE, size); }

static void *reallocate(void *old_block, size_t size) {
    void *block = size || !old_block ? own_malloc(size) : NULL;
    size_t old_size = old_block ? malloc_usable_size(old_block) : 0;
    if (block && old_block) memcpy(block, old_block, old_size < size ? old_size : size);
    if (block || !size) release(old_block);
    return block;
}

EXPORT void *malloc(size_t size)
    __attribute__((alias("own_malloc"), malloc, nothrow, leaf, alloc_size(1)));
EXPORT void free(void *block) { release(block); }
EXPORT void *realloc(void *old_block, size_t size) { return reallocate(old_block, size); }
EXPORT void *memalign(size_t alignment, size_t size) { return allocate(alignment, size); }
EXPORT void *aligned_alloc(size_t alignment, size_t size) { return allocate(alignment, size); }
EXPORT void *valloc(size_t size) { return allocate((size_t)getpagesize(), size); }

EXPORT void *calloc(size_t count, size_t size) {
    void *block = own_malloc(__builtin_mul_overflow(count, size, &size) ? SIZE_MAX : size);
    return block ? memset(block, 0, size) : NULL;
}

EXPORT void *pvalloc(size_t size) {
    size_t page = (size_t)getpagesize();
    return allocate(page, size > SIZE_MAX - page ? size : (size + page - 1) / page * page);
}

EXPORT int posix_memalign(void **result, size_t alignment, size_t size) {
    if (alignment < sizeof(void *) || (alignment & (alignment - 1))) return EINVAL;
    void *block = allocate(alignment, size);
    if (block) *result = block;
    return block ? 0 : ENOMEM;
}

static bool counts_blocks_of(void *(*their_malloc)(size_t)) { return their_malloc == own_malloc; }

static uint64_t take_accesses(const void *block) {
    uint64_t sum = 0, *counter = counter_of(block);
    if (!(*counter & FIRST)) return 0;
    /* Threads that still run at exit can overwrite a LAST mark as they count. So the FIRST mark of
     * the next block also ends this one. */
    for (uint64_t word = *counter;; word = *++counter) {
        if ((word & FIRST) && counter != counter_of(block)) return sum;
        sum += word & ~MARKS;
        if (word & ~MARKS) *counter = word & MARKS;
        if (word & LAST) return sum;
    }
}

static void each_block(void (*visit)(const void *block)) {
    for (uintptr_t word = 0; word < REGIONS / 64; word++)
        for (uint64_t bits = used_regions[word]; bits; bits &= bits - 1) {
            const char *at =
                (const char *)((word * 64 + (uintptr_t)__builtin_ctzll(bits)) << REGION_BITS);
            for (const char *end = at + (1 << REGION_BITS); at < end; at += GRANULE)
                if (*counter_of(at) & FIRST) visit(at);
        }
}

const struct memprof_runtime itt_collector_memprof_v1 = {counts_blocks_of, take_accesses,
                                                         each_block};
