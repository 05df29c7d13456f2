/* A plugin that links its own copy of Intel's static part, and creates ITT handles in its
 * constructor. */
#include "../annotate.h"

#ifndef NAME
#define NAME plugin_allocate
#define FRAME 16
#endif

static __itt_domain *domain;
static __itt_string_handle *name;
static __itt_counter calls;

__attribute__((constructor)) static void make_handles(void) {
    domain = __itt_domain_create("shared");
    name = __itt_string_handle_create("by_name");
    calls = __itt_counter_create("calls", "shared");
}

KEEP static void NAME(uintptr_t address) {
    char padding[FRAME];
    used(padding);
    allocated(__itt_heap_function_create("allocate", "shared"), address, 100);
}

void plugin_entry(uintptr_t address) {
    __itt_counter_inc(calls);
    __itt_counter_inc_delta_v3(domain, name, 10);
    NAME(address);
    used(NULL);
}
