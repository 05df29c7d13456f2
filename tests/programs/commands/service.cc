/* Services for the tests of the dashboard and of `top`. */
#include <signal.h>
#include <sys/prctl.h>

#include "../annotate.h"

KEEP static void fill_cache() {
    for (int i = 0; i < 100; i++) used(malloc(10240));
}

KEEP static void forget_session() { used(malloc(1 << 20)); }

KEEP static void serve(bool leaks) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* This worker meets its sites in another order, and so numbers them differently. */
    if (leaks) forget_session();
    fill_cache();
    CHECK(write(1, "ready\n", 6) == 6);
    pause();
}

/* Four workers have a cache of 1000 KiB each. One of them holds 1 MiB more. */
static void workers(NO_ARGUMENTS) {
    for (volatile int worker = 0; worker < 4; worker = worker + 1)
        if (fork() == 0) serve(worker == 2);
    pause();
}

template <typename Item> struct Cache {
    KEEP static void fill() { used(malloc(1000 * sizeof(Item))); }
};

/* Has more of everything than the page shows at first, and names that resemble each other. */
static void crowded(NO_ARGUMENTS) {
    __itt_domain *domain = __itt_domain_create("app");
    __itt_task_begin(domain, __itt_null, __itt_null, __itt_string_handle_create("parse"));
    Cache<char>::fill();
    __itt_task_end(domain);
    __itt_task_begin(domain, __itt_null, __itt_null, __itt_string_handle_create("parse_headers"));
    Cache<int>::fill();
    __itt_task_end(domain);
    for (int i = 0; i < 42; i++) __itt_heap_record(__itt_heap_leaks);
    for (int i = 0; i < 25; i++) {
        char name[16];
        snprintf(name, sizeof name, "latency%d", i);
        double x = 1e-7, y = 1;
        __itt_histogram *histogram =
            __itt_histogram_create(domain, name, __itt_metadata_double, __itt_metadata_double);
        __itt_histogram_submit(histogram, 1, &x, &y);
    }
    __itt_task_begin(domain, __itt_null, __itt_null, __itt_string_handle_create("forgotten"));
    checkpoint("filled");
    forget_session();
    checkpoint("grown");
}

namespace a_company_with_a_long_name::and_its_storage_engine {
template <typename Item> struct Table {
    KEEP static void grow() { used(malloc(1000 * sizeof(Item))); }
};
} // namespace a_company_with_a_long_name::and_its_storage_engine

KEEP static void descend(int levels) {
    if (levels) descend(levels - 1);
    used(levels ? NULL : malloc(100000));
}

/* Has names that are wider than a terminal, and a stack that is deeper. */
static void wordy(NO_ARGUMENTS) {
    using namespace a_company_with_a_long_name::and_its_storage_engine;
    Table<char>::grow();
    Table<int>::grow();
    descend(60);
    checkpoint("filled");
}

/* Allocates far less than a usual sampling interval, and frees nothing. */
static void small(NO_ARGUMENTS) {
    used(malloc(1000));
    used(malloc(2000));
    checkpoint("allocated");
}

SCENARIOS(SCENARIO(workers), SCENARIO(crowded), SCENARIO(wordy), SCENARIO(small))
