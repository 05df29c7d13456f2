/* Scenarios for ITT's heap calls, which report allocations, reallocations and frees. */
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>

#include <atomic>
#include <mutex>
#include <vector>

#include "../annotate.h"

static __itt_heap_function pool = __itt_heap_function_create("get", "pool");

/* Makes a `_begin` call whose `_end` never comes, as when an allocator throws for lack of
 * memory. */
template <typename Begin> static void interrupted(Begin begin) {
    try {
        begin();
        throw 1;
    } catch (int) {}
}

static void reallocations(NO_ARGUMENTS) {
    void *block = nullptr;
    reallocated(pool, 0, 0x100, 10);
    checkpoint("from NULL");
    reallocated(pool, 0x100, 0x100, 30);
    checkpoint("in place");
    reallocated(pool, 0x100, 0x200, 50);
    checkpoint("moving");
    reallocated(pool, 0x200, 0, SIZE_MAX);
    checkpoint("failing");
    interrupted([] { __itt_heap_reallocate_begin(pool, (void *)0x200, 70, 0); });
    checkpoint("reallocation throws");
    interrupted([] { __itt_heap_allocate_begin(pool, 70, 0); });
    allocated(pool, 0x300, 5);
    checkpoint("allocation throws");
    __itt_heap_reallocate_begin(pool, (void *)0x200, 90, 0);
    allocated(pool, 0x400, 96);
    freed(pool, 0x200);
    __itt_heap_reallocate_end(pool, (void *)0x200, &(block = (void *)0x400), 90, 0);
    checkpoint("built from allocate and free");
    __itt_heap_reallocate_begin(pool, (void *)0x400, 20, 0);
    reallocated(pool, 0x400, 0x400, 20);
    __itt_heap_reallocate_end(pool, (void *)0x400, &block, 20, 0);
    checkpoint("built from reallocate");
    reallocated(pool, 0x400, 0, 0);
    checkpoint("to zero");
    __itt_heap_free_begin(pool, (void *)0x300);
    freed(pool, 0x300);
    __itt_heap_free_end(pool, (void *)0x300);
    freed(pool, 0);
    checkpoint("nested free");
    __itt_heap_allocate_begin(pool, 8, 1);
    allocated(pool, 0x500, 8);
    __itt_heap_allocate_end(pool, &(block = (void *)0x500), 8, 1);
    allocated(pool, 0, 1000);
    checkpoint("nested allocation");
}

extern "C" KEEP void free_unknown() { freed(pool, 0x900); }
extern "C" KEEP void allocate_twice() { allocated(pool, 0x100, 7); }
extern "C" KEEP void free_elsewhere() { freed(__itt_heap_function_create("put", "arena"), 0x200); }

static void anomalies(NO_ARGUMENTS) {
    allocated(pool, 0x100, 10);
    allocated(pool, 0x200, 20);
    free_unknown();
    allocate_twice();
    free_elsewhere();
}

static void pool_in_slab(NO_ARGUMENTS) {
    auto slab = (uintptr_t)used(malloc(4096));
    allocated(pool, slab, 64);
    freed(pool, slab);
    freed(pool, slab);
    allocated(pool, slab, 64);
}

/* An allocator's own annotations around malloc, which the shim sees too. */
static void annotated_malloc(NO_ARGUMENTS) {
    __itt_heap_function heap = __itt_heap_function_create("wrapper", "malloc");
    for (int i = 0; i < 10; i++) {
        __itt_heap_allocate_begin(heap, 12345, 0);
        void *block = malloc(12345);
        __itt_heap_allocate_end(heap, &block, 12345, 0);
        if (i == 9) break;
        __itt_heap_free_begin(heap, block);
        free(block);
        __itt_heap_free_end(heap, block);
    }
}

/* A pool with barely enough blocks for its threads. The address that was freed last is the next one
 * handed out, and threads free each other's blocks, so any error in the order of events shows. */
namespace tiny {
enum { THREADS = 8, ROUNDS = 20000, SIZE = 24 };
static std::mutex lock;
static std::vector<void *> available;
static std::atomic<void *> handed_over[3];

static void *take() {
    std::lock_guard<std::mutex> held(lock);
    void *block = available.back();
    available.pop_back();
    return block;
}

static void give(void *block) {
    std::lock_guard<std::mutex> held(lock);
    available.push_back(block);
}

static void *work(void *number) {
    unsigned random = (unsigned)(uintptr_t)number;
    auto dawdle = [&] { rand_r(&random) % 500 || usleep(300); };
    for (int round = 0; round < ROUNDS; round++) {
        __itt_heap_allocate_begin(pool, SIZE, 0);
        void *block = take();
        dawdle();
        __itt_heap_allocate_end(pool, &block, SIZE, 0);
        if (!(block = handed_over[rand_r(&random) % 3].exchange(block))) continue;

        __itt_heap_reallocate_begin(pool, block, SIZE, 0);
        void *moved = take();
        give(block);
        dawdle();
        __itt_heap_reallocate_end(pool, block, &moved, SIZE, 0);

        __itt_heap_free_begin(pool, moved);
        give(moved);
        dawdle();
        __itt_heap_free_end(pool, moved);
    }
    return nullptr;
}
} // namespace tiny

static void tiny_pool(NO_ARGUMENTS) {
    for (uintptr_t i = 1; i <= 2 * tiny::THREADS + 3; i++) tiny::give((void *)(i * 64));
    in_threads(tiny::THREADS, tiny::work);
}

static volatile sig_atomic_t handled;

static void from_signals(NO_ARGUMENTS) {
    signal(SIGALRM, [](int) {
        allocated(pool, 0x100000 + 16 * (uintptr_t)handled, 16);
        handled = handled + 1;
    });
    itimerval every = {{0, 100}, {0, 100}}, never = {};
    setitimer(ITIMER_REAL, &every, nullptr);
    while (handled < 2000) {
        allocated(pool, 0x100, 1);
        freed(pool, 0x100);
    }
    setitimer(ITIMER_REAL, &never, nullptr);
    printf("%d\n", handled);
}

/* Sampling counts down the bytes until a thread's next sample. Here a signal handler lowers that
 * count while the malloc that it interrupted is about to do the same. */
static void signals_in_malloc(NO_ARGUMENTS) {
    signal(SIGALRM, [](int) {
        allocated(pool, 0x100, 60000);
        freed(pool, 0x100);
        handled = handled + 1;
    });
    itimerval every = {{0, 50}, {0, 50}}, never = {};
    setitimer(ITIMER_REAL, &every, nullptr);
    while (handled < 10000) free(used(malloc(1000)));
    setitimer(ITIMER_REAL, &never, nullptr);
    used(malloc(64 << 20));
}

static volatile sig_atomic_t in_child;

/* Each child returns from the handler into whatever call the signal interrupted. */
static void fork_in_handler(NO_ARGUMENTS) {
    __itt_counter steps = __itt_counter_create("steps", nullptr);
    signal(SIGALRM, [](int) {
        int status;
        pid_t child = fork();
        in_child = !child;
        CHECK(!child || (waitpid(child, &status, 0) == child && status == 0));
        handled = handled + 1;
        if (child && handled < 200) ualarm(200, 0);
    });
    for (ualarm(200, 0); handled < 200 && !in_child;) {
        allocated(pool, 0x100, 1);
        freed(pool, 0x100);
        for (int i = 0; i < 50; i++) __itt_counter_inc(steps);
    }
}

/* The second thread reuses the lane of the first, which has ended. It makes the same number of
 * events, so anything that the lane remembers from the first thread could pass for its own. */
static void taken_over(NO_ARGUMENTS) {
    in_threads(1, [](void *) -> void * {
        allocated(pool, 0x100, 16);
        freed(pool, 0x100);
        return nullptr;
    });
    allocated(pool, 0x100, 16);
    usleep(50 * 1000);
    in_threads(1, [](void *) -> void * {
        void *block = (void *)0x200;
        __itt_heap_function slab = __itt_heap_function_create("get", "slab");
        __itt_heap_reallocate_begin(pool, (void *)0x100, 32, 0);
        allocated(slab, 0x900, 1);
        freed(slab, 0x900);
        __itt_heap_reallocate_end(pool, (void *)0x100, &block, 32, 0);
        freed(pool, 0x200);
        return nullptr;
    });
}

/* Makes more events than a lane holds, and then frees old blocks. With no daemon reading, those
 * frees are lost. */
static void burst(NO_ARGUMENTS) {
    __itt_counter cycles = __itt_counter_create("cycles", nullptr);
    for (uintptr_t i = 1; i <= 10; i++) allocated(pool, i * 0x1000, 100);
    checkpoint("before");
    for (int i = 0; i < 100000; i++) {
        allocated(pool, 0x100, 1);
        freed(pool, 0x100);
        __itt_counter_inc(cycles);
    }
    for (uintptr_t i = 1; i <= 10; i++) freed(pool, i * 0x1000);
    checkpoint("during");
    allocated(pool, 0x200, 7);
    checkpoint("after");
}

/* Each argument names a domain, a counter and a module. */
static void names(char **arguments) {
    for (uintptr_t start = 0x1000; *arguments; arguments++, start += 0x1000) {
        allocated(__itt_heap_function_create("get", *arguments), start, 10);
        __itt_counter_inc(__itt_counter_create(*arguments, *arguments));
        __itt_module_load((void *)start, (void *)(start + 0x100), *arguments);
    }
    checkpoint("named");
}

static void many_names(NO_ARGUMENTS) {
    char name[32];
    for (int i = 0; i < 100000; i++) {
        snprintf(name, sizeof name, "name%d", i);
        __itt_counter_inc(__itt_counter_create(name, nullptr));
        if (i < 300) allocated(__itt_heap_function_create("get", name), 16 + 16 * i, 1);
    }
    checkpoint("named");
}

SCENARIOS(SCENARIO(reallocations), SCENARIO(anomalies), SCENARIO(pool_in_slab),
          SCENARIO(annotated_malloc), SCENARIO(tiny_pool), SCENARIO(from_signals), SCENARIO(burst),
          SCENARIO(signals_in_malloc), SCENARIO(fork_in_handler), SCENARIO(taken_over),
          SCENARIO(names), SCENARIO(many_names))
