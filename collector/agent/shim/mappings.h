/* What the hooks of mmap and its relatives offer to the rest of the shim. */
#pragma once

#include "../seccomp/filter.h"
#include "../stacks/caller.h"

static inline bool is_mapping_call(long number) {
    return number == SYS_mmap || number == SYS_munmap || number == SYS_mremap ||
           number == SYS_mprotect;
}

/* Makes one of those calls through libc's `syscall`, and records it as its own hook would. */
long mappings_system_call(const struct system_call *call, const struct caller *caller);
