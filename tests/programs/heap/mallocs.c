/* Scenarios for the malloc shim and the unwinder. The program makes no ITT calls. */
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <link.h>
#include <malloc.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>

#include "../common.h"

static volatile size_t too_much = SIZE_MAX;

KEEP static void *leak(size_t size) { return used(malloc(size)); }

/* Leaks a block of a different size through each allocating function, and then checks that failures
 * and errno behave as they do without the shim. */
KEEP static void every_function(NO_ARGUMENTS) {
    void *block;
    used(malloc(101));
    used(calloc(2, 51));
    used(realloc(NULL, 103));
    used(reallocarray(malloc(1), 4, 26));
    CHECK(posix_memalign(&block, 256, 105) == 0 && (uintptr_t)block % 256 == 0);
    CHECK((uintptr_t)used(aligned_alloc(128, 128)) % 128 == 0);
    CHECK((uintptr_t)used(memalign(512, 107)) % 512 == 0);
    CHECK((uintptr_t)used(valloc(108)) % 4096 == 0);
    used(realloc(realloc(malloc(2), 1 << 20), 109));
    free(realloc(malloc(3), 0));
    free(NULL);

    block = malloc(110);
    errno = 0;
    CHECK(!malloc(too_much / 2) && errno == ENOMEM && !calloc(too_much, too_much));
    CHECK(!realloc(used(block), too_much / 2) && !reallocarray(used(block), too_much, 2));
    errno = EXDEV;
    for (int i = 0; i < 1000; i++) free(used(malloc(4)));
    CHECK(errno == EXDEV);
}

KEEP static void whole_pages(NO_ARGUMENTS) { used(pvalloc(111)); }

static void leak_once(NO_ARGUMENTS) { leak(777); }

static void leak_and_wait(NO_ARGUMENTS) {
    leak(777);
    checkpoint("leaked");
}

static void leak_and_die(NO_ARGUMENTS) {
    leak(888);
    raise(SIGKILL);
}

/* Forks four workers that each leak 1,000 bytes. One exits between the two checkpoints. */
static void workers(NO_ARGUMENTS) {
    int ready[2], leave_early[2], leave[2];
    char byte;
    CHECK(pipe(ready) == 0 && pipe(leave_early) == 0 && pipe(leave) == 0);
    for (int worker = 0; worker < 4; worker++) {
        if (fork()) continue;
        close(leave_early[1]);
        close(leave[1]);
        for (int i = 0; i < 100; i++) free(leak(10));
        leak(1000);
        CHECK(write(ready[1], "", 1) == 1);
        _exit((int)read(worker ? leave[0] : leave_early[0], &byte, 1));
    }
    for (int worker = 0; worker < 4; worker++) CHECK(read(ready[0], &byte, 1) == 1);
    checkpoint("four");
    close(leave_early[1]);
    wait(NULL);
    checkpoint("three");
    close(leave[1]);
    while (wait(NULL) > 0) {}
}

static void *leak_in_thread(void *unused) { return leak(16) ? unused : NULL; }

static void *idle(void *unused) {
    free(leak(1));
    return pause() ? unused : NULL;
}

/* Starts the given number of threads, four at a time, beside 200 idle ones. Each must be able to
 * reuse the lane of one that has ended. */
static void short_threads(char **arguments) {
    pthread_t thread;
    for (int i = 0; i < 200; i++) CHECK(pthread_create(&thread, NULL, idle, NULL) == 0);
    for (int i = 0; i < atoi(arguments[0]) / 4; i++) in_threads(4, leak_in_thread);
    checkpoint("joined");
}

static pthread_barrier_t all_there;

static void *in_crowd(void *unused) {
    pthread_barrier_wait(&all_there);
    for (int i = 0; i < 2000; i++) free(leak(10));
    leak(100);
    pthread_barrier_wait(&all_there);
    return unused;
}

static void crowd(NO_ARGUMENTS) {
    pthread_barrier_init(&all_there, NULL, 2000);
    in_threads(2000, in_crowd);
}

static void *freed_by_destructor;

__attribute__((destructor)) static void free_late(void) { free(freed_by_destructor); }

static void *churn(void *unused) {
    for (;;) free(used(malloc(32)));
    return unused;
}

static void exit_while_busy(NO_ARGUMENTS) {
    pthread_t thread;
    freed_by_destructor = leak(999);
    for (int i = 0; i < 2; i++) pthread_create(&thread, NULL, churn, NULL);
    usleep(20 * 1000);
}

/* Leaks a block, and prints its size and the stack that glibc's backtrace finds, for the test to
 * compare with ours. Each frame is an offset into its module. */
KEEP static void leak_and_trace(size_t size) {
    void *frames[64];
    int depth = backtrace(frames, 64);
    used(malloc(size));
    printf("%zu", size);
    for (int i = 1; i < depth; i++) {
        Dl_info found;
        struct link_map *map;
        CHECK(dladdr1(frames[i], &found, (void **)&map, RTLD_DL_LINKMAP));
        printf(" %#zx", (uintptr_t)frames[i] - map->l_addr - 1);
    }
    puts("");
}

KEEP static void with_variable_frame(size_t size) {
    char buffer[size];
    leak_and_trace(size);
    used(buffer);
}

KEEP static void with_realigned_frame(size_t size) {
    _Alignas(256) char aligned[256];
    char variable[size];
    with_variable_frame(size);
    used(aligned);
    used(variable);
}

KEEP static void with_large_frame(size_t size) {
    char buffer[100000];
    with_realigned_frame(size);
    used(buffer);
}

static int compare(const void *left, const void *right) {
    with_variable_frame(5002);
    return left < right;
}

static void *traced_thread(void *unused) {
    with_large_frame(5003);
    return used(unused);
}

KEEP static void awkward_frames(NO_ARGUMENTS) {
    with_large_frame(5001);
    qsort((int[]){1, 2}, 2, sizeof(int), compare);
    in_threads(1, traced_thread);
}

KEEP static void *recurse(int depth) { return used(depth ? recurse(depth - 1) : malloc(6000)); }

static void deep(NO_ARGUMENTS) { recurse(1000); }

KEEP static void in_fiber(void) {
    char spanning_pages[9000];
    leak(7000);
    used(spanning_pages);
}

KEEP static void fiber_main(void) {
    in_fiber();
    used(NULL);
}

enum { FIBER_STACK = 64 << 10 };

static void run_fiber_on(char *stack) {
    ucontext_t here, there;
    getcontext(&there);
    there.uc_stack = (stack_t){.ss_sp = stack, .ss_size = FIBER_STACK};
    there.uc_link = &here;
    makecontext(&there, fiber_main, 0);
    swapcontext(&here, &there);
}

/* Runs a fiber whose stack lies between unreadable pages, so that the unwinder crashes if it
 * strays. */
static void *run_fiber(void *unused) {
    char *memory = mmap(NULL, 3 * FIBER_STACK, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mprotect(memory + FIBER_STACK, FIBER_STACK, PROT_READ | PROT_WRITE) == 0);
    run_fiber_on(memory + FIBER_STACK);
    return unused;
}

/* Allocates often enough that the agent gives this thread a cache of known stacks. */
static void become_busy(void) {
    for (int i = 0; i < 300; i++) free(used(malloc(1)));
}

static void *outlive_a_fiber(void *stacks) {
    char *lower = stacks, *upper = lower + FIBER_STACK;
    become_busy();
    run_fiber_on(lower);
    run_fiber_on(upper);
    CHECK(mprotect(upper, FIBER_STACK, PROT_NONE) == 0);
    run_fiber_on(lower);
    return NULL;
}

/* Runs fibers on two stacks directly below their thread's own, and then makes the upper one
 * unreadable. No guard page separates them, so the unwinder could mistake all three for one
 * stack. */
static void vanishing_fiber(NO_ARGUMENTS) {
    enum { THREAD_STACK = 1 << 20 };
    char *memory = mmap(NULL, 2 * FIBER_STACK + THREAD_STACK, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, memory + 2 * FIBER_STACK, THREAD_STACK);
    pthread_t thread;
    CHECK(pthread_create(&thread, &attributes, outlive_a_fiber, memory) == 0);
    pthread_join(thread, NULL);
}

static void fibers(NO_ARGUMENTS) {
    run_fiber(NULL);
    in_threads(1, run_fiber);
}

/* A function whose unwind table wrongly claims a frame of 256 MiB. */
#ifdef __x86_64__
void *lying_frame(size_t size);
__asm__(".text\n.type lying_frame, @function\nlying_frame:\n.cfi_startproc\nsub $8, %rsp\n"
        ".cfi_def_cfa_offset 0x10000000\ncall malloc@PLT\nadd $8, %rsp\nret\n.cfi_endproc\n"
        ".size lying_frame, .-lying_frame");
#else
#define lying_frame leak
#endif

static void *lie(void *unused) { return lying_frame(8000) ? unused : NULL; }

static void wrong_table(NO_ARGUMENTS) {
    lie(NULL);
    in_threads(1, lie);
}

KEEP static void *call_plugin(const char *path, size_t size) {
    void *plugin = dlopen(path, RTLD_NOW);
    CHECK(plugin);
    ((void *(*)(size_t))dlsym(plugin, "plugin_entry"))(size);
    return plugin;
}

static void plugins_in_turn(char **paths) {
    for (size_t size = 9001; *paths; paths++) dlclose(call_plugin(*paths, size++));
}

static void plugins_when_busy(char **paths) {
    become_busy();
    plugins_in_turn(paths);
}

static void open_and_close(char **paths) {
    void *library = dlopen(paths[0], RTLD_NOW);
    checkpoint("opened");
    dlclose(library);
    checkpoint("closed");
}

static void deep_bind(char **paths) { CHECK(dlopen(paths[0], RTLD_NOW | RTLD_DEEPBIND)); }

/* Frees through glibc's internal name for free, which the shim does not see. */
static void free_behind_the_shim(NO_ARGUMENTS) {
    extern void __libc_free(void *);
    for (int i = 0; i < 2; i++) __libc_free(leak(50));
}

static char **plugin_paths;

static int allocate_with_loader_lock(struct dl_phdr_info *info, size_t size, void *unused) {
    free(used(strdup(info->dlpi_name)));
    return !size && unused;
}

static void *stress_loader(void *number) {
    for (int i = 0; i < 500; i++)
        if ((long)number < 2)
            dlclose(call_plugin(plugin_paths[(long)number], 10));
        else
            dl_iterate_phdr(allocate_with_loader_lock, NULL);
    return NULL;
}

/* Two threads load and unload plugins, while two allocate with the loader's lock held. */
static void loader_storm(char **paths) {
    plugin_paths = paths;
    in_threads(4, stress_loader);
}

SCENARIOS(SCENARIO(every_function), SCENARIO(whole_pages), SCENARIO(leak_once),
          SCENARIO(leak_and_wait), SCENARIO(leak_and_die), SCENARIO(workers),
          SCENARIO(short_threads), SCENARIO(exit_while_busy), SCENARIO(awkward_frames),
          SCENARIO(deep), SCENARIO(crowd), SCENARIO(fibers), SCENARIO(vanishing_fiber),
          SCENARIO(wrong_table), SCENARIO(plugins_in_turn), SCENARIO(plugins_when_busy),
          SCENARIO(open_and_close), SCENARIO(loader_storm), SCENARIO(deep_bind),
          SCENARIO(free_behind_the_shim))
