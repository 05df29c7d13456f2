/* Puts something into every table of a sampled segment. tests/fixtures holds the result. */
#include "../annotate.h"

static __itt_heap_function pool;

KEEP static void keep(uintptr_t address) { allocated(pool, address, 1000); }

static void *work(void *number) {
    __itt_domain *app = __itt_domain_create("app");
    __itt_task_begin(app, __itt_null, __itt_null, __itt_string_handle_create("fill"));
    for (uintptr_t i = 0; i < 25; i++) keep((((uintptr_t)number + 1) << 20) + i * 1000);
    __itt_task_end(app);
    __itt_marker(app, __itt_null, __itt_string_handle_create("tick"), __itt_scope_global);
    return NULL;
}

int main(void) {
    pool = __itt_heap_function_create("get", "pool");
    double load = 0.75;
    __itt_counter_set_value(__itt_counter_create_typed("load", "cpu", __itt_metadata_double),
                            &load);
    __itt_module_load((void *)0x30000, (void *)0x40000, "dropped.jit");
    __itt_module_unload((void *)0x30000);
    in_threads(4, work);
    freed(pool, 1 << 20);
}
