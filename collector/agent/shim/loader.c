/* The shim's wrappers of dlopen and dlclose. */
#include <dlfcn.h>

#include "../modules/loader.h"
#include "shim.h"

static void *next_dlopen;
static int (*next_dlclose)(void *);

void shim_resolve_loader(void) {
    next_dlopen = dlsym(RTLD_NEXT, "dlopen");
    next_dlclose = dlsym(RTLD_NEXT, "dlclose");
}

void shim_count_closings(void) {
#ifdef __x86_64__ /* elsewhere, RTLD_DEEPBIND goes unnoticed */
    loader_note_closing(false);
#endif
}

/* So that a library is seen even if nothing allocates while it is loaded. */
EXPORT int dlclose(void *library) {
    if (!shim_records()) return next_dlclose(library);
    loader_rescan(false);
    loader_note_closing(true);
    int result = next_dlclose(library);
    loader_note_closing(false);
    loader_rescan(false);
    return result;
}

#ifdef __x86_64__
/* A library opened with RTLD_DEEPBIND calls libc's free directly, so we would call its freed
 * blocks leaks. */
__attribute__((used)) void *shim_before_dlopen(int flags);
void *shim_before_dlopen(int flags) {
    if (shim_records() && (flags & RTLD_DEEPBIND)) {
        session_add_flags(SEGMENT_SHIM_BYPASSED);
        loader_note_closing(true); /* for good: its dlclose bypasses us too */
    }
    return next_dlopen;
}

/* dlopen picks its search path by its return address, so it must be jumped to, not called. */
__asm__(".pushsection .text\n"
        ".globl dlopen\n"
        ".type dlopen, @function\n"
        "dlopen:\n"
        "    .cfi_startproc\n"
        "    endbr64\n"
        "    sub $24, %rsp\n"
        "    .cfi_adjust_cfa_offset 24\n"
        "    mov %rdi, (%rsp)\n"
        "    mov %rsi, 8(%rsp)\n"
        "    mov %esi, %edi\n"
        "    call shim_before_dlopen\n"
        "    mov (%rsp), %rdi\n"
        "    mov 8(%rsp), %rsi\n"
        "    add $24, %rsp\n"
        "    .cfi_adjust_cfa_offset -24\n"
        "    jmp *%rax\n"
        "    .cfi_endproc\n"
        ".size dlopen, . - dlopen\n"
        ".popsection\n");
#endif
