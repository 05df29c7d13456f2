/* Starts the shim, at the program's first call of a hooked function. */
#include "shim.h"

#include "recording.h"

enum shim_state shim_state;
struct cell_record discarded_tallies;

/* Defined only in a program that was built with a sanitizer. */
extern size_t __sanitizer_get_allocated_size(const void *block) __attribute__((weak));

void shim_start(void) {
    int saved = errno;
    shim_state = SHIM_FORWARDING;
    static const enum hook_id in_libc[] = {LIBC_HOOKS(HOOK_ID)};
    for (size_t i = 0; i < LENGTH(in_libc); i++) hook_find_next(in_libc[i]);
    shim_start_malloc();
    shim_start_operators();
    /* Nothing is recorded under a sanitizer. It allocates before its wrappers of libc's functions
     * work, and it would later report the agent's atomic operations as races. */
    if (!__sanitizer_get_allocated_size) {
        session_prepare();
        session_add_flags(SEGMENT_SHIM);
        accesses_prepare(next_definitions[HOOK_malloc]);
        shim_start_watching_dlclose();
        shim_state = SHIM_RECORDING;
    }
    errno = saved;
}

/* AddressSanitizer refuses to start if another library's malloc comes before its own. Ours only
 * passes calls on to it, so that check is switched off. */
EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
