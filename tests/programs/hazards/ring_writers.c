/* Runs the agent and the engine in one process, so that ThreadSanitizer can check how they share
 * the segment. ring_reader.c is the engine's half.
 *
 * The sanitizer sees a race only between accesses to the same virtual address, but the segment is
 * normally mapped several times. So the agent is built with `syscall` renamed to the function
 * below, which serves all those mappings from a single one. */
#undef syscall
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "../../../collector/agent/exit/hold.h"
#include "../../../collector/agent/heap/heap.h"
#include "../../../collector/agent/itt/calls.h"
#include "../../../collector/agent/stacks/caller.h"
#include "../common.h"

enum { THREADS = 4, ROUNDS = 20000, SIZE = 64, PLACES = 3 };

long syscall(long number, ...);
void read_until(char *segment, size_t size, _Atomic bool *finished);

/* The files with the agent's hooks are left out of this program. These stand in for the functions
 * of theirs that the other files name. None has work to do here, with no scan and no C++. */
void hold_prepare(void) {}
void hold_before_move(UNUSED struct writer *writer) {}
void *call_array_new(size_t size, size_t second, size_t third,
                     void *(*next)(size_t, size_t, size_t)) {
    return next(size, second, third);
}

static char *segment;
static struct stat file;

long one_mapping_syscall(long number, ...) {
    long a[6];
    va_list list;
    va_start(list, number);
    for (int i = 0; i < 6; i++) a[i] = va_arg(list, long);
    va_end(list);
    if (number == SYS_mremap) return a[0];
    if (number != SYS_mmap || a[3] != MAP_SHARED)
        return syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
    /* The file of unobserved processes is one page, and stays a mapping of its own. */
    struct stat mapped;
    if (fstat((int)a[4], &mapped) == 0 && mapped.st_size <= getpagesize())
        return syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
    if (!segment && fstat((int)a[4], &file) == 0)
        segment = mmap(NULL, (size_t)file.st_size, (int)a[2], MAP_SHARED, (int)a[4], 0);
    return (long)segment + a[5];
}

static struct heap *pool;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *available[2 * THREADS + PLACES];
static size_t available_count;
static _Atomic(void *) handed_over[PLACES];
static pthread_barrier_t together;
static _Atomic bool finished;

static void *take(void) {
    pthread_mutex_lock(&lock);
    void *block = available[--available_count];
    pthread_mutex_unlock(&lock);
    return block;
}

static void give(void *block) {
    pthread_mutex_lock(&lock);
    available[available_count++] = block;
    pthread_mutex_unlock(&lock);
}

static void *work(void *number) {
    if ((long)number == THREADS) return read_until(segment, (size_t)file.st_size, &finished), NULL;
    for (long round = 0; round < ROUNDS; round++) {
        void *block = take();
        itt_heap_allocate_end(pool, &block, SIZE, 0);
        if (!(block = atomic_exchange(&handed_over[(round + (long)number) % PLACES], block)))
            continue;
        itt_heap_reallocate_begin(pool, block, SIZE, 0);
        void *moved = take();
        give(block);
        itt_heap_reallocate_end(pool, block, &moved, SIZE, 0);
        itt_heap_free_begin(pool, moved);
        give(moved);
        itt_heap_free_end(pool, moved);
    }
    /* No thread ends early: the sanitizer cannot see the kernel hand its lane to another. */
    pthread_barrier_wait(&together);
    finished = true;
    return NULL;
}

int main(void) {
    pool = itt_heap_function_create("get", "pool");
    for (uintptr_t i = 1; i <= LENGTH(available); i++) give((void *)(i * SIZE));
    pthread_barrier_init(&together, NULL, THREADS);
    in_threads(THREADS + 1, work);
    return 0;
}
