/* The hooks of mmap, munmap, mremap, mprotect and sbrk, which keep the map of ranges up to date.
 *
 * Only private anonymous memory is recorded, since /proc tells all about the other kinds. glibc's
 * own calls, those of its malloc included, do not pass through these hooks. */

/* With this setting, the headers would rename mmap to mmap64. */
#undef _FILE_OFFSET_BITS

#include "mappings.h"

#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "../exit/guide.h"
#include "../mappings/blocks.h"
#include "../python/arenas.h"
#include "shim.h"

/* Headers from before Linux 5.7 lack it. */
#ifndef MREMAP_DONTUNMAP
#define MREMAP_DONTUNMAP 4
#endif

/* Starting the shim may call malloc, so an allocator that holds its own lock must not be the one to
 * cause it. That cannot happen once libraries have been initialised and malloc is our hook, since
 * the first call of malloc would have started the shim. */
static bool may_start_shim;

__attribute__((constructor)) static void allow_starting_shim(void) {
    may_start_shim = (void *)malloc == hooks[HOOK_malloc].replacement;
}

/* Unless it returns NULL, call session_leave. Only a new mapping is worth starting a session. */
static struct session *enter(bool is_new_mapping) {
    bool records = is_new_mapping && may_start_shim ? shim_records() : shim_state == SHIM_RECORDING;
    return records ? session_enter(is_new_mapping) : NULL;
}

static uintptr_t end_of(uintptr_t start, size_t size) {
    return start + round_up(size, settings.page_size);
}

static void note_mapped(void *start, size_t size, int protection, int flags,
                        const struct caller *caller) {
    int saved = errno;
    bool is_allocators = guide_note_mapping(caller->registers.return_address, start, size);
    is_allocators |= python_notice_mapping(caller->registers.return_address, start, size);
    bool is_private = flags & MAP_ANONYMOUS && !(flags & MAP_SHARED);
    struct session *session = enter(is_private && !is_allocators);
    if (session) {
        struct range_use use = {.kind = is_private ? RANGE_HEAP : RANGE_UNUSED};
        if (is_private && !is_allocators) use = block_use(session, RANGE_MAPPING, caller);
        use.flags = (protection == PROT_NONE ? RANGE_RESERVED : 0) |
                    (flags & MAP_NORESERVE ? RANGE_NO_SWAP : 0);
        change_range(session, CHANGE_USE, (uintptr_t)start, end_of((uintptr_t)start, size), use);
        session_leave();
    }
    errno = saved;
}

static void note_change(enum change_kind kind, const void *start, size_t size, uint16_t flags) {
    struct session *session = enter(false);
    if (!session) return;
    int saved = errno;
    /* The kernel refuses an address that is not at the start of a page. */
    if ((uintptr_t)start % settings.page_size == 0)
        change_range(session, kind, (uintptr_t)start, end_of((uintptr_t)start, size),
                     (struct range_use){.flags = flags});
    session_leave();
    errno = saved;
}

/* This comes before the call, because afterwards another thread may have mapped the range again. */
static void note_unmapping(const void *start, size_t size) {
    guide_note_mapping(0, start, size);
    note_change(CHANGE_USE, start, size, 0);
}

static void note_protected(const void *start, size_t size, int protection) {
    note_change(CHANGE_PROTECTION, start, size, protection == PROT_NONE ? RANGE_RESERVED : 0);
}

/* One call of mremap. `end` is NULL if it is not being recorded. */
struct move {
    struct session *session;
    struct range_change *end;
};

static struct move begin_move(const void *start, size_t size, int flags) {
    struct session *session = enter(false);
    if (!session) return (struct move){0};
    int saved = errno;
    struct range_change *end = change_take(session), *begin = end ? change_take(session) : NULL;
    if (end) {
        /* Where the range is if the call fails. */
        bool is_valid = (uintptr_t)start % settings.page_size == 0;
        end->kind = CHANGE_MOVE_END;
        end->start = (uintptr_t)start;
        end->end = end_of(end->start, is_valid ? size : 0);
        end->use = (struct range_use){0};
    } else {
        session_leave();
    }
    if (begin) {
        begin->kind = CHANGE_MOVE_BEGIN;
        begin->start = end->start;
        begin->end = end->end;
        begin->use.kind = flags & MREMAP_DONTUNMAP ? RANGE_MAPPING : RANGE_UNUSED;
        begin->use.site = begin->use.flags = 0;
        begin->move_end = end;
        change_submit(session, begin);
    }
    errno = saved;
    return (struct move){session, end};
}

static void end_move(struct move move, void *start, size_t size, const struct caller *caller) {
    if (!move.end) return;
    int saved = errno;
    if (start != MAP_FAILED) {
        move.end->start = (uintptr_t)start;
        move.end->end = end_of((uintptr_t)start, size);
        move.end->use = block_use(move.session, RANGE_MAPPING, caller);
    }
    change_submit(move.session, move.end);
    session_leave();
    errno = saved;
}

long mappings_system_call(const struct system_call *call, const struct caller *caller) {
    const long *given = call->arguments;
    void *start = (void *)given[0];
    size_t size = (size_t)given[1];
    struct move move = {0};
    if (call->number == SYS_munmap) note_unmapping(start, size);
    if (call->number == SYS_mremap) move = begin_move(start, size, (int)given[3]);
    long result = NEXT(syscall)(call->number, start, size, given[2], given[3], given[4], given[5]);
    end_move(move, (void *)result, (size_t)given[2], caller);
    if (call->number == SYS_mprotect && result == 0) note_protected(start, size, (int)given[2]);
    if (call->number == SYS_mmap && result != -1)
        note_mapped((void *)result, size, (int)given[2], (int)given[3], caller);
    return result;
}

/* Until the next definitions are known, the hooks ask the kernel. Looking them up could call
 * malloc. The call is the program's own, so it must not go through `sys`, which might refuse it. */
static long ask_kernel(long number, long a, long b, long c, long d, long e, long f) {
    if (!NEXT(syscall)) hook_find_next(HOOK_syscall);
    return NEXT(syscall)(number, a, b, c, d, e, f);
}

INLINE void *map_and_note(void *hint, size_t size, int protection, int flags, int file,
                          off_t offset) {
    void *start = NEXT(mmap) ? NEXT(mmap)(hint, size, protection, flags, file, offset)
                             : (void *)ask_kernel(SYS_mmap, (long)hint, (long)size, protection,
                                                  flags, file, offset);
    if (start != MAP_FAILED) note_mapped(start, size, protection, flags, &CALLER_OF("mmap"));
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
    note_unmapping(start, size);
    return NEXT(munmap) ? NEXT(munmap)(start, size)
                        : (int)ask_kernel(SYS_munmap, (long)start, (long)size, 0, 0, 0, 0);
}

HOOK(int, mprotect, (void *start, size_t size, int protection)) {
    int result = NEXT(mprotect)
                     ? NEXT(mprotect)(start, size, protection)
                     : (int)ask_kernel(SYS_mprotect, (long)start, (long)size, protection, 0, 0, 0);
    if (result == 0) note_protected(start, size, protection);
    return result;
}

HOOK(void *, mremap, (void *start, size_t size, size_t new_size, int flags, ...)) {
    va_list rest;
    va_start(rest, flags);
    void *place = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) ? va_arg(rest, void *) : NULL;
    va_end(rest);
    struct move move = begin_move(start, size, flags);
    void *moved = NEXT(mremap) ? NEXT(mremap)(start, size, new_size, flags, place)
                               : (void *)ask_kernel(SYS_mremap, (long)start, (long)size,
                                                    (long)new_size, flags, (long)place, 0);
    end_move(move, moved, new_size, &CALLER_OF("mremap"));
    return moved;
}

void *__sbrk(intptr_t increment);

/* What the program takes with sbrk lies among the allocator's memory, but is its own. */
HOOK(void *, sbrk, (intptr_t increment)) {
    char *start = NEXT(sbrk) ? NEXT(sbrk)(increment) : __sbrk(increment);
    if (start == (void *)-1 || !increment) return start;
    struct caller caller = CALLER_OF("sbrk");
    bool is_programs = !guide_note_sbrk(caller.registers.return_address, start, increment);
    int saved = errno;
    struct session *session = is_programs ? enter(increment > 0) : NULL;
    if (session) {
        uintptr_t before = end_of(0, (uintptr_t)start);
        uintptr_t after = end_of(0, (uintptr_t)(start + increment));
        if (after > before)
            change_range(session, CHANGE_USE, before, after,
                         block_use(session, RANGE_MAPPING, &caller));
        else
            change_range(session, CHANGE_USE, after, before, (struct range_use){0});
        session_leave();
    }
    errno = saved;
    return start;
}
