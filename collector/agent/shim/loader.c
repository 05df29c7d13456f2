/* The hooks of dlopen, dlmopen and dlclose. */
#include "../modules/loader.h"

#include <dlfcn.h>

#include "shim.h"

/* Scans the loader's list before and after the call, so that a library is reported even if nothing
 * allocated while it was loaded. */
HOOK(int, dlclose, (void *library)) {
    if (!shim_records()) return NEXT(dlclose)(library);
    loader_rescan(false);
    loader_note_closing(true);
    int result = NEXT(dlclose)(library);
    loader_note_closing(false);
    loader_rescan(false);
    return result;
}

/* A library that is opened with RTLD_DEEPBIND binds to libc's functions before it looks at ours.
 * The blocks that it frees would look like leaks, so the process's figures are marked. */
static void notice_deep_binding(int flags) {
    if (!(flags & RTLD_DEEPBIND)) return;
    session_add_flags(SEGMENT_SHIM_BYPASSED);
    /* Its calls of dlclose bypass us too, so from now on one may be running at any time. */
    loader_note_closing(true);
}

/* These two run before the call, with its arguments, and return the function to go on to. */
__attribute__((used)) void *shim_before_dlopen(const char *path UNUSED, int flags) {
    if (shim_records()) notice_deep_binding(flags);
    return NEXT(dlopen);
}

__attribute__((used)) void *shim_before_dlmopen(Lmid_t space, const char *path UNUSED, int flags) {
    /* A library in another namespace has a libc of its own, and cannot free our blocks. */
    if (shim_records() && space == LM_ID_BASE) notice_deep_binding(flags);
    return NEXT(dlmopen);
}

/* dlopen looks at its return address to learn which module called it, and searches that module's
 * RUNPATH. So the hook must jump to the real function, leaving the program's return address in
 * place. C cannot promise a jump, so this is assembly: it saves three arguments, calls `before`,
 * restores them, and jumps to the address that `before` returned. */
#if defined(__x86_64__)
#define CALL_THEN_JUMP(before)                                                                     \
    "endbr64\n"                                                                                    \
    "sub $24, %rsp\n"                                                                              \
    ".cfi_adjust_cfa_offset 24\n"                                                                  \
    "mov %rdi, (%rsp)\n"                                                                           \
    "mov %rsi, 8(%rsp)\n"                                                                          \
    "mov %rdx, 16(%rsp)\n"                                                                         \
    "call " before "\n"                                                                            \
    "mov (%rsp), %rdi\n"                                                                           \
    "mov 8(%rsp), %rsi\n"                                                                          \
    "mov 16(%rsp), %rdx\n"                                                                         \
    "add $24, %rsp\n"                                                                              \
    ".cfi_adjust_cfa_offset -24\n"                                                                 \
    "jmp *%rax\n"
#elif defined(__aarch64__)
#define CALL_THEN_JUMP(before)                                                                     \
    "hint #34\n" /* bti c, spelled so that old assemblers take it */                               \
    "stp x0, x1, [sp, #-32]!\n"                                                                    \
    ".cfi_adjust_cfa_offset 32\n"                                                                  \
    "stp x2, x30, [sp, #16]\n"                                                                     \
    ".cfi_offset x30, -8\n"                                                                        \
    "bl " before "\n"                                                                              \
    "mov x16, x0\n"                                                                                \
    "ldp x2, x30, [sp, #16]\n"                                                                     \
    ".cfi_restore x30\n"                                                                           \
    "ldp x0, x1, [sp], #32\n"                                                                      \
    ".cfi_adjust_cfa_offset -32\n"                                                                 \
    "br x16\n"
#endif

#ifdef CALL_THEN_JUMP
/* clang-format off */
#define JUMPING_HOOK(name)                                                                         \
    __asm__(".pushsection .text\n"                                                                 \
            ".balign 16\n"                                                                         \
            ".globl " #name ", hook_" #name "\n"                                                   \
            ".hidden hook_" #name "\n"                                                             \
            ".type " #name ", %function\n"                                                         \
            #name ":\n"                                                                            \
            "hook_" #name ":\n"                                                                    \
            ".cfi_startproc\n"                                                                     \
            CALL_THEN_JUMP("shim_before_" #name)                                                   \
            ".cfi_endproc\n"                                                                       \
            ".size " #name ", . - " #name "\n"                                                     \
            ".popsection\n")
/* clang-format on */
JUMPING_HOOK(dlopen);
JUMPING_HOOK(dlmopen);

void shim_start_watching_dlclose(void) { loader_note_closing(false); }
#else
/* On other processors these are not exported, since a plain call would change the search path.
 * RTLD_DEEPBIND goes unnoticed there, so any moment may be inside an unseen dlclose. */
void *hook_dlopen(const char *path, int flags) { return dlopen(path, flags); }
void *hook_dlmopen(Lmid_t space, const char *path, int flags) {
    return dlmopen(space, path, flags);
}

void shim_start_watching_dlclose(void) {}
#endif
