/* Scenarios for pausing, detaching and ITT's thread calls. */
#include <dlfcn.h>
#include <signal.h>
#include <sys/wait.h>

#include "../annotate.h"

/* The legacy header must be included after <ittnotify.h>, which annotate.h includes. */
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

#ifdef __x86_64__
enum { TRAP_FLAG = 0x100 };
static volatile long steps_until_pause;

static void on_step(int number __attribute__((unused)), siginfo_t *info __attribute__((unused)),
                    void *context) {
    if (--steps_until_pause) return;
    __itt_pause();
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
}

/* The processor traps after each instruction of the first malloc after a resume. In round n, a new
 * pause arrives after n of them. The large block is only ever allocated during that pause. */
static void pauses_at_every_step(NO_ARGUMENTS) {
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL);
    batch(1);
    __itt_pause();
    for (long round = 1; round < 500; round++) {
        __itt_resume();
        steps_until_pause = round;
        __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() | TRAP_FLAG);
        free(used(malloc(1)));
        while (steps_until_pause) {}
        free(used(malloc(100000)));
    }
}
#else
static void pauses_at_every_step(NO_ARGUMENTS) { exit(1); }
#endif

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
          SCENARIO(thread_starts_in_a_pause), SCENARIO(pauses_at_every_step),
          SCENARIO(detaches_inside_calloc), SCENARIO(detaches), SCENARIO(threads))
