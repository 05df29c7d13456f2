/* Loads, calls and unloads each plugin that is named. The plugins allocate from this program's
 * annotated pool, and make no ITT call themselves. */
#include <dlfcn.h>

#include "../annotate.h"

void *from_pool(size_t size) {
    static uintptr_t address;
    allocated(__itt_heap_function_create("get", "pool"), address += 0x100, size);
    return (void *)address;
}

int main(int count, char **paths) {
    for (int number = 1; number < count; number++) {
        void *plugin = dlopen(paths[number], RTLD_NOW);
        CHECK(plugin);
        void *(*entry)(size_t) = (void *(*)(size_t))dlsym(plugin, "plugin_entry");
        for (int i = 0; i < 3; i++) entry((size_t)number);
        dlclose(plugin);
    }
    return 0;
}
