/* Four threads with known heap, counter and module figures. The argument is a plugin to open. */
#include <dlfcn.h>

#include "../annotate.h"

enum { THREADS = 4, CYCLES = 50000, KEPT = 25 };

static __itt_heap_function get, put;
static __itt_counter requests, depth;
static pthread_barrier_t all_cycled;

KEEP static void keep(uintptr_t address) { allocated(get, address, 1000); }

KEEP static void cycle(uintptr_t address) {
    allocated(get, address, 48);
    freed(put, address);
}

static void *work(void *number) {
    uintptr_t base = ((uintptr_t)number + 1) << 20;
    for (int i = 0; i < CYCLES; i++) {
        cycle(base);
        __itt_counter_inc(requests);
        __itt_counter_inc_delta(depth, 3);
        __itt_counter_dec_delta(depth, 2);
    }
    pthread_barrier_wait(&all_cycled);
    for (uintptr_t i = 0; i < KEPT; i++) keep(base + i * 1000);
    return NULL;
}

int main(int count, char **arguments) {
    requests = __itt_counter_create("requests", "http"); /* before the handshake */
    get = __itt_heap_function_create("pool_get", "pool");
    put = __itt_heap_function_create("pool_put", "pool");
    depth = __itt_counter_create("depth", NULL);
    double load = 0.75;
    __itt_counter_set_value(__itt_counter_create_typed("load", "cpu", __itt_metadata_double),
                            &load);
    __itt_module_load((void *)0x10000, (void *)0x20000, "kept.jit");
    __itt_module_load((void *)0x30000, (void *)0x40000, "dropped.jit");
    __itt_module_unload((void *)0x30000);

    void *plugin = count > 1 ? dlopen(arguments[1], RTLD_NOW) : NULL;
    CHECK(plugin);
    pthread_barrier_init(&all_cycled, NULL, THREADS);
    in_threads(THREADS, work);
    dlclose(plugin);
    freed(put, 1 << 20);
    checkpoint("done");
    return 0;
}
