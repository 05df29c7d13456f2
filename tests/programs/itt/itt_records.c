/* Scenarios for ITT's leak and growth records. The comment beside a call gives the bytes that its
 * record should list. */
#include "../annotate.h"

static __itt_heap_function pool;

#define SITE(name)                                                                                 \
    KEEP static void name(uintptr_t address, size_t size) { allocated(pool, address, size); }
SITE(at_start)
SITE(in_phase)
SITE(in_thread)
SITE(afterwards)

static void *work(void *number) {
    uintptr_t base = ((uintptr_t)number + 1) << 20;
    for (uintptr_t i = 0; i < 1000; i++) in_thread(base + 64 * i, 50);
    for (uintptr_t i = 10; i < 1000; i++) freed(pool, base + 64 * i);
    return NULL;
}

KEEP static void phases(NO_ARGUMENTS) {
    pool = __itt_heap_function_create("get", "pool");
    at_start(0x100, 1000);
    at_start(0x200, 1000);
    checkpoint("started");
    __itt_heap_record_memory_growth_begin();
    in_phase(0x300, 300);
    freed(pool, 0x100);
    in_threads(4, work);
    __itt_heap_record_memory_growth_end(); /* growth: 300 + 2000 */
    checkpoint("recorded");
    freed(pool, 0x300);
    __itt_heap_record(__itt_heap_leaks | __itt_heap_growth); /* 1000 + 2000, and 2000 */
    __itt_heap_reset_detection(__itt_heap_leaks);
    afterwards(0x400, 70);
    reallocated(pool, 0x200, 0x500, 80);
    __itt_heap_record(__itt_heap_leaks); /* 70 + 80 */
    __itt_heap_reset_detection(~0u);
    __itt_heap_record(__itt_heap_growth); /* nothing */
    __itt_heap_record(4);                 /* no such kind */
    afterwards(0x600, 90);
    __itt_heap_record(__itt_heap_leaks); /* 90 */
    checkpoint("done");
    freed(pool, 0x600);
}

/* Makes a growth record for each of many requests, while a large heap is live. */
static void per_request(NO_ARGUMENTS) {
    pool = __itt_heap_function_create("get", "pool");
    for (uintptr_t i = 1; i <= 300000; i++) at_start(64 * i, 1);
    for (uintptr_t i = 1; i <= 100000; i++) {
        __itt_heap_record_memory_growth_begin();
        in_phase((i << 32), i);
        __itt_heap_record_memory_growth_end();
    }
}

static void around_a_burst(NO_ARGUMENTS) {
    pool = __itt_heap_function_create("get", "pool");
    in_phase(0x100, 10);
    for (int i = 0; i < 100000; i++) at_start(0x200, 1), freed(pool, 0x200);
    freed(pool, 0x100);
    checkpoint("lost");
    __itt_heap_record(__itt_heap_leaks);
    __itt_heap_record_memory_growth_begin();
    afterwards(0x300, 20);
    __itt_heap_record_memory_growth_end();
}

static void around_a_pause(NO_ARGUMENTS) {
    pool = __itt_heap_function_create("get", "pool");
    __itt_pause();
    in_phase(0x100, 10);
    __itt_resume();
    __itt_heap_reset_detection(__itt_heap_growth);
    __itt_heap_record(__itt_heap_leaks | __itt_heap_growth);
    checkpoint("recorded");
}

SCENARIOS(SCENARIO(around_a_pause), SCENARIO(phases), SCENARIO(per_request),
          SCENARIO(around_a_burst))
