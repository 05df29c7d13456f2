/* Hooks of mmap and munmap, which note the pages that the allocator has mapped for itself.
 *
 * jemalloc, tcmalloc and mimalloc keep pointers to blocks in their own mappings, so a scan must not
 * search those for pointers. A call is the allocator's if it returns into the allocator's library.
 * glibc's malloc does not pass through these hooks; a scan recognises its heaps by their shape. */

/* With this setting, the headers would rename mmap to mmap64. */
#undef _FILE_OFFSET_BITS

#include <link.h>
#include <sys/mman.h>

#include "../python/arenas.h"
#include "../shim/hooks.h"
#include "guide.h"

/* An allocator maps memory in its constructor, before the first call of malloc tells us which
 * library it is. Such calls are kept here until then, while the process has only one thread. */
enum { MAX_EARLY_CALLS = 64 };
static struct mapping_call {
    uintptr_t caller; /* 0 for munmap */
    const void *start;
    size_t size;
} early_calls[MAX_EARLY_CALLS];
static _Atomic size_t early_call_count;

/* Noting a mapping takes 32 MiB for each TiB. One that is larger, as MemProf's table of counts is,
 * stays a place in which a scan looks for pointers. */
static const size_t largest_noted_bytes = (size_t)1 << 40;

static void note(struct mapping_call call) {
    if (!scan_guide.allocator_end) {
        size_t index = add_relaxed(&early_call_count, 1);
        if (index < MAX_EARLY_CALLS) early_calls[index] = call;
    } else if (call.caller >= scan_guide.allocator_start &&
               call.caller < scan_guide.allocator_end && call.size <= largest_noted_bytes) {
        page_set_add(&scan_guide.allocator_pages, call.start, call.size);
    } else {
        page_set_remove(&scan_guide.allocator_pages, call.start, call.size);
    }
}

/* Where the loaded library that holds `address` begins. dladdr would search all its symbols too. */
static uintptr_t start_of_library(uintptr_t address) {
    uintptr_t start = 0;
    for (const struct link_map *map = _r_debug.r_map; map; map = map->l_next)
        if (map->l_addr <= address && map->l_addr > start && address < (uintptr_t)map->l_ld)
            start = map->l_addr;
    return start;
}

static uintptr_t end_of_library(uintptr_t start) {
    const ElfW(Ehdr) *file = (const void *)start;
    if (!is_readable(file) || __builtin_memcmp(file->e_ident, ELFMAG, SELFMAG) != 0) return start;
    const ElfW(Phdr) *segments = (const void *)(start + file->e_phoff);
    uintptr_t end = start;
    for (const ElfW(Phdr) *segment = segments; segment < segments + file->e_phnum; segment++)
        if (segment->p_type == PT_LOAD) end = start + segment->p_vaddr + segment->p_memsz;
    return end;
}

void guide_note_allocator(const void *next_malloc) {
    uintptr_t start = start_of_library((uintptr_t)next_malloc);
    if (!start) return;
    scan_guide.allocator_start = start;
    scan_guide.allocator_end = end_of_library(start);
    size_t count = load_relaxed(&early_call_count);
    for (size_t i = 0; i < count && i < MAX_EARLY_CALLS; i++) note(early_calls[i]);
}

/* These hooks never start the shim: that calls dlsym, which may call malloc, and the caller may be
 * an allocator that holds its own lock. Until the next definition is known they ask the kernel.
 * The call is the program's own, so it must not go through `sys`, which might refuse it. */
INLINE void *map_and_note(void *hint, size_t size, int protection, int flags, int file,
                          off_t offset) {
    void *start = NEXT(mmap) ? NEXT(mmap)(hint, size, protection, flags, file, offset)
                             : (void *)syscall(SYS_mmap, hint, size, (long)protection, (long)flags,
                                               (long)file, offset);
    if (start == MAP_FAILED) return start;
    note((struct mapping_call){(uintptr_t)__builtin_return_address(0), start, size});
    python_notice_mapping((uintptr_t)__builtin_return_address(0), start, size);
    return start;
}

HOOK(void *, mmap, (void *hint, size_t size, int protection, int flags, int file, off_t offset)) {
    return map_and_note(hint, size, protection, flags, file, offset);
}

/* With 64-bit offsets this is another name for mmap. */
HOOK(void *, mmap64, (void *hint, size_t size, int protection, int flags, int file, off_t offset)) {
    return map_and_note(hint, size, protection, flags, file, offset);
}

HOOK(int, munmap, (void *start, size_t size)) {
    /* Noted first, because afterwards another thread may already have mapped the range again. */
    note((struct mapping_call){0, start, size});
    return NEXT(munmap) ? NEXT(munmap)(start, size) : (int)syscall(SYS_munmap, start, size);
}

void *__sbrk(intptr_t increment);

/* What the program takes with sbrk lies among the allocator's memory, but must be searched. */
HOOK(void *, sbrk, (intptr_t increment)) {
    char *start = NEXT(sbrk) ? NEXT(sbrk)(increment) : __sbrk(increment);
    uintptr_t caller = (uintptr_t)__builtin_return_address(0);
    bool is_allocators = caller >= scan_guide.allocator_start && caller < scan_guide.allocator_end;
    size_t offset = (uintptr_t)start % BITMAP_PAGE_BYTES;
    if (start != (void *)-1 && increment > 0 && !is_allocators)
        page_set_add(&scan_guide.sbrk_pages, start - offset, offset + (size_t)increment);
    return start;
}
