/* Scenarios in which a careless agent would crash or hang its target. Most also report, through
 * ITT, a block that they keep, so that the test can check that the figures are still right. */
#include <dlfcn.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <semaphore.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "../annotate.h"

static __itt_heap_function pool;

/* The first ITT call makes Intel's static part load the agent. */
static void shake_hands(void) { pool = __itt_heap_function_create("get", "pool"); }

static void cycles(uintptr_t address, int count) {
    for (int i = 0; i < count; i++) allocated(pool, address, 64), freed(pool, address);
}

static void *keep_one(void *number) {
    uintptr_t address = 0x1000 * ((uintptr_t)number + 1);
    errno = EXDEV;
    cycles(address, 20000);
    allocated(pool, address, 64);
    CHECK(errno == EXDEV);
    return NULL;
}

static void open_library(char **paths) { CHECK(dlopen(paths[0], RTLD_NOW)); }

/* The loader has little spare static TLS for libraries that are loaded late. The first library
 * takes most of it before the agent is loaded. The second must then fail to load, which proves how
 * little was left. */
static void after_other_libraries(char **paths) {
    open_library(paths);
    shake_hands();
    in_threads(2, keep_one);
    CHECK(!dlopen(paths[1], RTLD_NOW));
}

/* Installs a seccomp filter. The system calls in `numbers` get the action `if_listed`, and all
 * others get `otherwise`. */
static void filter(char **numbers, uint32_t if_listed, uint32_t otherwise) {
    struct sock_filter code[256] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))};
    unsigned short length = 1;
    for (; *numbers; numbers++) {
        code[length++] =
            (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ, (uint32_t)atoi(*numbers), 0, 1);
        code[length++] = (struct sock_filter)BPF_STMT(BPF_RET, if_listed);
    }
    code[length++] = (struct sock_filter)BPF_STMT(BPF_RET, otherwise);
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){length, code}) == 0);
}

static void *filtered_thread(void *numbers) {
    filter(numbers, SECCOMP_RET_ERRNO | EPERM, SECCOMP_RET_ALLOW);
    shake_hands();
    keep_one(NULL);
    _exit(0);
}

/* Makes the given system calls fail. The agent's library is loaded before the filter is installed,
 * or the filter would stop the loader and the agent would never run. */
static void calls_fail(char **numbers) {
    CHECK(dlopen(getenv("INTEL_LIBITTNOTIFY64"), RTLD_NOW));
    pthread_t thread;
    pthread_create(&thread, NULL, filtered_thread, numbers);
    pause();
}

static void *confined_thread(void *numbers) {
    filter(numbers, SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS);
    cycles(0x100, 100000);
    __itt_counter_inc(__itt_counter_create("steps", NULL));
    allocated(__itt_heap_function_create("get", "late"), 0x100, 1);
    keep_one(NULL);
    _exit(0);
}

static void other_calls_kill(char **numbers) {
    shake_hands();
    CHECK(dlopen("libm.so.6", RTLD_NOW));
    pthread_t thread;
    pthread_create(&thread, NULL, confined_thread, numbers);
    pause();
}

static sem_t frozen;

static void freeze(int number) {
    sem_post(&frozen);
    while (number) pause();
}

static void *cycle_for_ever(void *number) {
    for (;;) cycles(0x100000 + 16 * (uintptr_t)number, 1);
    return NULL;
}

/* Stops threads for good with a signal. Each spends nearly all its time in the agent, so most are
 * stopped halfway through an event. Other threads must be able to go on. */
static void frozen_writers(NO_ARGUMENTS) {
    shake_hands();
    sem_init(&frozen, 0, 0);
    signal(SIGUSR1, freeze);
    for (long number = 0; number < 50; number++) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, cycle_for_ever, (void *)number) == 0);
        usleep(1000);
        pthread_kill(thread, SIGUSR1);
        sem_wait(&frozen);
    }
    in_threads(2, keep_one);
}

static void killed_writers(NO_ARGUMENTS) {
    shake_hands();
    for (unsigned i = 0; i < 50; i++) {
        pid_t child = fork();
        if (!child) in_threads(2, cycle_for_ever);
        usleep(3000 + 100 * i);
        kill(child, SIGKILL);
        wait(NULL);
    }
}

static void *with_cancellation_pending(void *finished) {
    pthread_cancel(pthread_self());
    cycles(0x100, 100000);
    keep_one(NULL);
    *(bool *)finished = true;
    return NULL;
}

/* A thread with a pending cancellation must not be cancelled inside the agent. It runs in a forked
 * child, so that it also has to create the segment. */
static void cancelled_thread(NO_ARGUMENTS) {
    shake_hands();
    int status;
    if (fork()) _exit(wait(&status) < 0 || status);
    bool finished = false;
    pthread_t thread;
    pthread_create(&thread, NULL, with_cancellation_pending, &finished);
    pthread_join(thread, NULL);
    CHECK(finished);
}

static void locked_memory(NO_ARGUMENTS) {
    shake_hands();
    checkpoint(mlockall(MCL_CURRENT | MCL_FUTURE) == 0 ? "locked" : "refused");
    keep_one(NULL);
    checkpoint("kept");
}

static void silent_orphan(NO_ARGUMENTS) {
    shake_hands();
    keep_one(NULL);
    if (!fork()) checkpoint("orphan");
    _exit(0);
}

/* An allocator may call the agent with its own lock held, so the agent must not call malloc. These
 * replacements end the program if it does. */
extern void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t);
static _Thread_local bool inside_allocator;

void *malloc(size_t size) {
    CHECK(!inside_allocator);
    return __libc_malloc(size);
}

void *calloc(size_t count, size_t size) {
    CHECK(!inside_allocator);
    return __libc_calloc(count, size);
}

static void *keep_one_inside(void *number) {
    inside_allocator = true;
    keep_one(number);
    inside_allocator = false;
    return NULL;
}

static void own_allocator(NO_ARGUMENTS) {
    shake_hands();
    used(memset(malloc(64 << 20), 1, 64 << 20));
    checkpoint("grown");
}

static void from_an_allocator(NO_ARGUMENTS) {
    shake_hands();
    CHECK(dlopen("libm.so.6", RTLD_NOW));
    int status;
    if (fork()) CHECK(wait(&status) > 0 && status == 0);
    in_threads(2, keep_one_inside);
}

#ifdef __x86_64__
KEEP static void keep_here(void) {
    allocated(pool, 0x1000, 64);
    used(NULL);
}

/* A function whose unwind table has an obsolete GNU opcode, which the agent does not know. */
void unknown_opcode(void (*call)(void));
__asm__(".text\n.type unknown_opcode, @function\nunknown_opcode:\n.cfi_startproc\nsub $8, %rsp\n"
        ".cfi_escape 0x2f, 3, 1\ncall *%rdi\nadd $8, %rsp\nret\n.cfi_endproc\n"
        ".size unknown_opcode, .-unknown_opcode");

static void strange_frames(NO_ARGUMENTS) {
    shake_hands();
    unknown_opcode(keep_here);
    freed(pool, 0x1000);
    static const unsigned char code[] = {0x50, 0xff, 0xd7, 0x58,
                                         0xc3}; /* push, call *%rdi, pop, ret */
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mprotect(memcpy(page, code, sizeof code), 4096, PROT_READ | PROT_EXEC) == 0);
    ((void (*)(void (*)(void)))page)(keep_here);
}
#else
static void strange_frames(NO_ARGUMENTS) { CHECK(!"x86-64 only"); }
#endif

/* A pool takes slabs from another annotated heap, so its first block has the same address as the
 * slab. Freeing the block must not free the slab. */
static void nested_domains(NO_ARGUMENTS) {
    shake_hands();
    __itt_heap_function slabs = __itt_heap_function_create("get", "slabs");
    for (uintptr_t address = 1 << 24; address <= 100 << 24; address += 1 << 24) {
        allocated(slabs, address, 1 << 24);
        cycles(address, 3);
        reallocated(pool, 0, address, 64);
        reallocated(pool, address, address + 64, 64);
        freed(pool, address + 64);
    }
    allocated(slabs, 0x100, 1 << 24);
    freed(pool, 0x100);
}

enum { CONTESTED_DOMAINS = 100 };

static void *use_each_domain_in_step(void *number) {
    static _Atomic int arrivals;
    for (int i = 0; i < CONTESTED_DOMAINS; i++) {
        char name[16];
        snprintf(name, sizeof name, "pool %d", i);
        /* Spinning, because a barrier would wake the threads too far apart. */
        for (arrivals++; arrivals < 2 * (i + 1);) continue;
        __itt_heap_function heap = __itt_heap_function_create("get", name);
        allocated(heap, 0x1000 * ((uintptr_t)number + 1), 64);
    }
    return NULL;
}

static void contested_domains(NO_ARGUMENTS) {
    shake_hands();
    in_threads(2, use_each_domain_in_step);
}

static void huge_block(NO_ARGUMENTS) {
    shake_hands();
    allocated(pool, 0x1000, (1ULL << 32) + 4096);
}

SCENARIOS(SCENARIO(huge_block), SCENARIO(open_library), SCENARIO(after_other_libraries),
          SCENARIO(calls_fail), SCENARIO(other_calls_kill), SCENARIO(frozen_writers),
          SCENARIO(killed_writers), SCENARIO(cancelled_thread), SCENARIO(locked_memory),
          SCENARIO(silent_orphan), SCENARIO(from_an_allocator), SCENARIO(own_allocator),
          SCENARIO(strange_frames), SCENARIO(nested_domains), SCENARIO(contested_domains))
