/* Scenarios for pausing, detaching and ITT's thread calls. */
#include <dlfcn.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/wait.h>

#include "../annotate.h"

/* It must come second. */
#include <legacy/ittnotify.h>

static __itt_heap_function pool, slabs;
static __itt_counter steps;

static void prepare(void) {
    pool = __itt_heap_function_create("get", "pool");
    slabs = __itt_heap_function_create("get", "slabs");
    steps = __itt_counter_create("steps", NULL);
}

static void pauses(NO_ARGUMENTS) {
    prepare();
    allocated(slabs, 0x10000, 4096);
    allocated(pool, 0x100, 100);
    allocated(pool, 0x200, 200);
    allocated(pool, 0x300, 400);
    __itt_pause();
    allocated(pool, 0x10000, 1000);
    freed(pool, 0x100);
    reallocated(pool, 0x200, 0x400, 2000);
    __itt_counter_inc(steps);
    __itt_module_load((void *)0x1000, (void *)0x2000, "while_paused");
    __itt_resume();
    freed(pool, 0x10000);
    __itt_pause_scoped(__itt_collection_scope_offload);
    allocated(pool, 0x500, 800);
    __itt_pause_scoped(__itt_collection_scope_host);
    __itt_resume_scoped(__itt_collection_scope_offload);
    allocated(pool, 0x600, 4000);
    __itt_resume_scoped(__itt_collection_scope_all);
    allocated(pool, 0x700, 1600);
}

KEEP static void *batch(size_t size) {
    for (int i = 0; i < 99; i++) free(used(malloc(size)));
    return used(malloc(size));
}

/* A hundred allocations at each step, and no ITT. */
static void steps_of_mallocs(NO_ARGUMENTS) {
    void *first = batch(1000);
    checkpoint("one");
    batch(2000);
    free(first);
    checkpoint("two");
    if (!fork()) _exit(!batch(8000));
    wait(NULL);
    checkpoint("forked");
    batch(4000);
    checkpoint("three");
}

static void pausing_mallocs(NO_ARGUMENTS) {
    batch(100);
    __itt_pause();
    batch(200);
    __itt_resume();
    batch(400);
}

static void *free_and_then_allocate(void *block) {
    free(block);
    return batch(200);
}

static void thread_starts_in_a_pause(NO_ARGUMENTS) {
    void *block = used(malloc(8));
    pthread_t thread;
    __itt_pause();
    pthread_create(&thread, NULL, free_and_then_allocate, block);
    pthread_join(thread, NULL);
    __itt_resume();
}

enum { TINY = 1, LARGE = 1 << 26 };
static _Atomic size_t ordered_size = TINY;

static void *allocate_as_ordered(void *unused) {
    for (size_t size; (size = ordered_size);) {
        free(used(malloc(size)));
        if (size == LARGE) ordered_size = TINY;
    }
    return unused;
}

/* The other thread allocates a large block only while the process is paused. */
static void pauses_again_at_once(NO_ARGUMENTS) {
    pthread_t thread;
    pthread_create(&thread, NULL, allocate_as_ordered, NULL);
    for (time_t round = 0, end = time(NULL) + 2; time(NULL) < end; round++) {
        __itt_resume();
        for (volatile int delay = 0; delay < round % 64; delay++) {}
        __itt_pause();
        for (ordered_size = LARGE; ordered_size == LARGE;) sched_yield();
    }
    ordered_size = 0;
    pthread_join(thread, NULL);
}

static void detach(void) { __itt_detach(); }

/* Needs hazards/calls_back.c as its allocator. */
static void detaches_inside_calloc(NO_ARGUMENTS) {
    prepare();
    void *blocks[1000];
    for (int i = 0; i < 1000; i++) blocks[i] = used(malloc(8));
    *(void (**)(void))dlsym(RTLD_DEFAULT, "during_calloc") = detach;
    used(calloc(1, 100000));
    for (int i = 0; i < 1000; i++) free(blocks[i]);
}

static void detaches(char **attachable) {
    prepare();
    allocated(pool, 0x100, 100);
    allocated(pool, 0x200, 200);
    if (*attachable) __itt_enable_attach();
    __itt_detach();
    freed(pool, 0x100);
    allocated(pool, 0x300, 400);
    __itt_counter_inc(steps);
    checkpoint("detached");
    if (!*attachable || strcmp(*attachable, "itself") == 0) __itt_resume();
    allocated(pool, 0x400, 800);
    __itt_counter_inc_delta(steps, 10);
    checkpoint("resumed");
}

static void *named(void *number) {
    __itt_thread_set_name("first name");
    if (number)
        __itt_thr_name_set("legacy name, cut", 11);
    else
        __itt_thread_set_name("worker <1>");
    return NULL;
}

static void *ignored(void *legacy) {
    if (legacy)
        __itt_thr_ignore();
    else
        __itt_thread_ignore();
    allocated(pool, 0x900, 9000);
    freed(pool, legacy ? 0x100 : 0x200);
    return NULL;
}

static void *successor(void *number) {
    allocated(pool, 0x1000 + 0x100 * (uintptr_t)number, 50);
    return NULL;
}

static void threads(NO_ARGUMENTS) {
    prepare();
    for (uintptr_t i = 1; i <= 3; i++) allocated(pool, 0x100 * i, 100);
    in_threads(2, named);
    in_threads(2, ignored);
    in_threads(8, successor);
}

SCENARIOS(SCENARIO(pauses), SCENARIO(steps_of_mallocs), SCENARIO(pausing_mallocs),
          SCENARIO(thread_starts_in_a_pause), SCENARIO(pauses_again_at_once),
          SCENARIO(detaches_inside_calloc), SCENARIO(detaches), SCENARIO(threads))
