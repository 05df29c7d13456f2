/* itt_hosts PLUGIN PLUGIN: the program and both plugins each link their own copy of Intel's static
 * part. The first plugin is unloaded before the second is loaded. */
#include <dlfcn.h>

#include "../annotate.h"

static __itt_counter calls;

__attribute__((constructor)) static void make_handles(void) {
    calls = __itt_counter_create("calls", "shared");
    __itt_counter_create("never_used", "shared");
}

KEEP static void *open_and_call(const char *path, uintptr_t address) {
    void *plugin = dlopen(path, RTLD_NOW);
    CHECK(plugin);
    void (*entry)(uintptr_t) = (void (*)(uintptr_t))dlsym(plugin, "plugin_entry");
    for (uintptr_t i = 0; i < 2; i++) entry(address + i);
    return plugin;
}

int main(int count, char **arguments) {
    CHECK(count == 3);
    __itt_counter_inc(calls);
    dlclose(open_and_call(arguments[1], 0x1000));
    open_and_call(arguments[2], 0x2000);
    __itt_counter_inc(calls);
    freed(__itt_heap_function_create("free", "shared"), 0x1000);
    return 0;
}
