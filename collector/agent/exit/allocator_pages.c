/* Notes the pages that the allocator has mapped for itself.
 *
 * jemalloc, tcmalloc and mimalloc keep pointers to blocks in their own mappings, so a scan must not
 * search those for pointers. A call is the allocator's if it returns into the allocator's library.
 * glibc's malloc passes through no hook; a scan recognises its heaps by their shape. */
#include <link.h>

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

static bool is_in_allocator(uintptr_t code) {
    return code >= scan_guide.allocator_start && code < scan_guide.allocator_end;
}

static void note(struct mapping_call call) {
    if (!scan_guide.allocator_end) {
        size_t index = add_relaxed(&early_call_count, 1);
        if (index < MAX_EARLY_CALLS) early_calls[index] = call;
    } else if (is_in_allocator(call.caller) && call.size <= largest_noted_bytes) {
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

bool guide_note_mapping(uintptr_t caller, const void *start, size_t size) {
    note((struct mapping_call){caller, start, size});
    return is_in_allocator(caller);
}

bool guide_note_sbrk(uintptr_t caller, const char *start, intptr_t increment) {
    size_t offset = (uintptr_t)start % BITMAP_PAGE_BYTES;
    if (increment > 0 && !is_in_allocator(caller))
        page_set_add(&scan_guide.sbrk_pages, start - offset, offset + (size_t)increment);
    return is_in_allocator(caller);
}
