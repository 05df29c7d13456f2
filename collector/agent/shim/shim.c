/* Starts the shim, at the program's first call of a hooked function. */
#include "shim.h"

#include <dlfcn.h>

#include "../exit/guide.h"
#include "recording.h"

enum shim_state shim_state;
struct cell_record discarded_tallies;

/* Defined only in a program that was built with a sanitizer. */
extern size_t __sanitizer_get_allocated_size(const void *block) __attribute__((weak));

const void *library_of(const void *address) {
    Dl_info found;
    return address && dladdr(address, &found) ? found.dli_fbase : NULL;
}

static void find_libc_definitions(void) {
    static const enum hook_id in_libc[] = {LIBC_HOOKS(HOOK_ID)};
    for (size_t i = 0; i < LENGTH(in_libc); i++) hook_find_next(in_libc[i]);
}

void shim_start(void) {
    enum shim_state expected = SHIM_NOT_STARTED;
    if (!__atomic_compare_exchange_n(&shim_state, &expected, SHIM_FORWARDING, false,
                                     __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
        return;
    int saved = errno;
    find_libc_definitions();
    shim_start_operators();
    /* Nothing is recorded under a sanitizer. It allocates before its wrappers of libc's functions
     * work, and it would later report the agent's atomic operations as races. */
    if (!__sanitizer_get_allocated_size) {
        session_prepare();
        session_add_flags(SEGMENT_SHIM);
        guide_note_allocator(next_definitions[HOOK_malloc]);
        accesses_prepare(next_definitions[HOOK_malloc]);
        shim_start_watching_dlclose();
        shim_rebind_allocators();
        shim_start_malloc();
        shim_state = SHIM_RECORDING;
    }
    errno = saved;
}

/* A program may call only an allocator's own functions, whose hooks get no calls until the shim
 * has started. The test of valloc tells whether the agent was preloaded: programs seldom define
 * that function or take its address, either of which would change dlsym's answer. */
__attribute__((constructor)) static void start_unless_started(void) {
    if (shim_state == SHIM_NOT_STARTED &&
        dlsym(RTLD_DEFAULT, "valloc") == hooks[HOOK_valloc].replacement &&
        shim_has_allocator_to_rebind())
        shim_start();
    /* Some hooks never start the shim. And in a program that has its own malloc, it may start when
     * there are several threads, which must be able to pass their calls on meanwhile. */
    if (shim_state == SHIM_NOT_STARTED) find_libc_definitions();
}

/* AddressSanitizer refuses to start if another library's malloc comes before its own. Ours only
 * passes calls on to it, so that check is switched off. */
EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
