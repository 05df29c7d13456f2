/* Heaps of many shapes, for `scan`. Each scenario stops at a checkpoint when its heap is ready.
 *
 * The sizes are 8 below a multiple of 16, so that glibc's chunks hold exactly what was asked. */
#include <malloc.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "losing.h"

#define MAP(size, flags) mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | (flags), -1, 0)

static void *volatile kept;

static void ready(void) {
    forget_pointers();
    checkpoint("ready");
}

static KEEP void *make_list(long count, size_t size) {
    void *head = NULL;
    while (count--) {
        void **node = calloc(1, size);
        *node = head;
        head = used(node);
    }
    return head;
}

static KEEP void lose_lists(void) {
    for (int i = 0; i < 10; i++) make_list(100, 200);
}

static KEEP void lose_cycles(void) {
    for (int i = 0; i < 50; i++) {
        void **first = calloc(1, 312), **second = calloc(1, 312);
        *first = second;
        *second = first;
        used(first);
    }
}

/* Frees and allocates for ever, so that most stops find the thread inside the allocator. */
static void *churn(void *seed) {
    void *slots[512] = {0};
    for (unsigned random = (uintptr_t)seed;;) {
        random = random * 1103515245 + 12345;
        void **slot = &slots[random >> 8 & 511];
        size_t size = 16 + (random >> (random & 64 ? 26 : 20));
        if (random & 128) {
            *slot = realloc(*slot, size);
        } else {
            free(*slot);
            *slot = malloc(size);
        }
    }
    return NULL;
}

static void start_threads(long count, void *(*work)(void *)) {
    pthread_t thread;
    for (long i = 1; i <= count; i++) CHECK(pthread_create(&thread, NULL, work, (void *)i) == 0);
}

static void lists_and_cycles(NO_ARGUMENTS) {
    kept = make_list(10000, 72);
    lose_lists();
    lose_cycles();
    ready();
    lose_blocks(7, 1000);
    ready();
}

static void large(char **arguments) {
    kept = make_list(atol(arguments[0]), 1000);
    lose_blocks(5, 88);
    ready();
}

static void busy_threads(NO_ARGUMENTS) {
    start_threads(2, churn);
    ready();
}

/* A process with one thread takes no lock in malloc. */
static void busy_alone(NO_ARGUMENTS) {
    CHECK(write(1, "ready\n", 6) == 6);
    churn(NULL);
}

static KEEP void fill_free_lists(void) {
    void *volatile blocks[4000];
    for (int i = 0; i < 4000; i++) blocks[i] = malloc(24 + i % 70 * 16);
    for (int i = 0; i < 4000; i++) free(blocks[i]), blocks[i] = NULL;
}

static pthread_barrier_t barrier;

static void *use_an_arena(void *number) {
    /* More than the 64 MiB of one heap. */
    void *volatile own = make_list(number == (void *)1 ? 700 : 10, 100008);
    lose_blocks(3, 5000);
    fill_free_lists();
    forget_pointers();
    pthread_barrier_wait(&barrier);
    pause();
    return own;
}

static void arenas(NO_ARGUMENTS) {
    pthread_barrier_init(&barrier, NULL, 4);
    start_threads(3, use_an_arena);
    fill_free_lists();
    pthread_barrier_wait(&barrier);
    ready();
}

static void *cache_chunks(void *unused) {
    fill_free_lists();
    forget_pointers();
    pthread_barrier_wait(&barrier);
    pause();
    return unused;
}

/* A thread's cache is a block of 640 bytes. Here it gets a free chunk that is a little larger. */
static void roomy_thread_cache(NO_ARGUMENTS) {
    static void *volatile blocks[32];
    mallopt(M_ARENA_MAX, 1);
    for (int i = 0; i < 32; i++) blocks[i] = malloc(664);
    pthread_barrier_init(&barrier, NULL, 2);
    for (int i = 0; i < 32; i += 2) free(blocks[i]), blocks[i] = NULL;
    start_threads(1, cache_chunks);
    pthread_barrier_wait(&barrier);
    ready();
}

static void *lose_in_thread(void *number) {
    void *volatile on_stack[64];
    on_stack[0] = calloc(1, 5000);
    (void)on_stack;
    return number;
}

static void ended_threads(NO_ARGUMENTS) {
    in_threads(4, lose_in_thread);
    ready();
}

static void mapped_chunks(NO_ARGUMENTS) {
    void **holder = malloc(1 << 20);
    holder[100000] = malloc(72);
    kept = realloc(holder, 3 << 20);
    static void *volatile aligned;
    aligned = realloc(memalign(4096, 1 << 20), 2 << 20);
    lose_blocks(2, (1 << 20) - 4096 + 24);
    (void)aligned;
    /* The program's own data, which looks like such a chunk's header. */
    size_t *own = MAP(64 << 10, MAP_PRIVATE);
    own[512 + 1] = 8192 | 2;
    ready();
}

enum { CHUNK_BYTES = 16 << 20, OWN_BYTES = 2 * CHUNK_BYTES };

/* A mapped chunk between two mappings of the program's own, which the kernel merges with it. The
 * program's data at `offset` in the lower one resembles the header of a chunk of `size` bytes. */
static void hide_mapped_chunk(size_t offset, size_t size) {
    CHECK(MAP(OWN_BYTES, MAP_PRIVATE) != MAP_FAILED);
    kept = malloc(CHUNK_BYTES - 4096);
    char *own = MAP(OWN_BYTES, MAP_PRIVATE);
    *(volatile size_t *)(own + offset + 8) = size | 2;
    lose_blocks(3, 5000);
    ready();
}

static void false_header_of_equal_size(NO_ARGUMENTS) { hide_mapped_chunk(4096, CHUNK_BYTES); }

static void false_header_at_an_edge(NO_ARGUMENTS) { hide_mapped_chunk(0, CHUNK_BYTES / 2); }

/* The program moves the break itself, between glibc's own uses of it. */
static void own_break(NO_ARGUMENTS) {
    for (int i = 0; i < 3; i++) {
        lose_blocks(4, 50008);
        void **own = sbrk(1000);
        *own = calloc(1, 72);
    }
    lose_blocks(4, 50008);
    ready();
}

/* A mapping is in the way of the break, so the main arena goes on in mappings. */
static void blocked_break(NO_ARGUMENTS) {
    kept = malloc(72);
    CHECK(mmap(sbrk(0), 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
          MAP_FAILED);
    lose_blocks(100, 50008);
    ready();
}

static __thread void *volatile in_tls;

/* Each block here is reachable in one way only. */
static KEEP void hide_pointers(void) {
    static volatile uintptr_t interior, tagged;
    static volatile struct __attribute__((packed, aligned(8))) {
        char kind[3];
        void *pointer;
    } packed;
    interior = (uintptr_t)malloc(200) + 199;
    tagged = (uintptr_t)malloc(72) | (uintptr_t)0xfffa << 48;
    packed.pointer = malloc(72);
    in_tls = malloc(72);
    (void)interior, (void)tagged, (void)packed;

    pthread_key_t key;
    CHECK(pthread_key_create(&key, NULL) == 0 && pthread_setspecific(key, calloc(1, 72)) == 0);
    struct epoll_event event = {.data.ptr = malloc(72)};
    int ends[2];
    CHECK(pipe(ends) == 0 && epoll_ctl(epoll_create1(0), EPOLL_CTL_ADD, ends[0], &event) == 0);

    void **pages[5];
    for (int i = 0; i < 5; i++) *(pages[i] = MAP(4096, i ? MAP_PRIVATE : MAP_SHARED)) = malloc(72);
    CHECK(madvise(pages[1], 4096, MADV_DONTFORK) == 0);
    CHECK(madvise(pages[2], 4096, MADV_WIPEONFORK) == 0);
    CHECK(mprotect(pages[3], 4096, PROT_NONE) == 0);
    CHECK(mprotect(pages[4], 4096, PROT_READ) == 0);
}

static void *hold_in_vector_register(void *unused) {
    uintptr_t hidden = ~(uintptr_t)malloc(72);
    forget_pointers();
    pthread_barrier_wait(&barrier);
    __asm__ volatile("not %0; movq %0, %%xmm9; 1: mov $34, %%eax; syscall; jmp 1b" /* pause */
                     : "+a"(hidden));
    return unused;
}

static void hidden_pointers(NO_ARGUMENTS) {
    pthread_barrier_init(&barrier, NULL, 2);
    start_threads(1, hold_in_vector_register);
    pthread_barrier_wait(&barrier);
    usleep(100000);
    hide_pointers();
    ready();
}

/* An overflow has overwritten a chunk's header. */
static void damaged(NO_ARGUMENTS) {
    size_t *block = used(malloc(72));
    kept = malloc(72);
    block[9] = 0x4141414141414141;
    ready();
}

static void *outlive_main_thread(void *unused) {
    lose_blocks(3, 5000);
    usleep(100000);
    ready();
    exit(0);
    return unused;
}

static void main_thread_ends(NO_ARGUMENTS) {
    start_threads(1, outlive_main_thread);
    pthread_exit(NULL);
}

static void *hold_on_stack(void *unused) {
    void *volatile own = calloc(1, 5000);
    pthread_barrier_wait(&barrier);
    pause();
    return own ? unused : NULL;
}

static void forked_from_threads(NO_ARGUMENTS) {
    pthread_barrier_init(&barrier, NULL, 2);
    start_threads(1, hold_on_stack);
    pthread_barrier_wait(&barrier);
    if (fork() == 0)
        ready();
    else
        wait(NULL);
}

static KEEP void lose_many(void) {
    for (int i = 0; i < 20000; i++) used(calloc(1, 1000));
}

static void many_lost(NO_ARGUMENTS) {
    kept = make_list(20000, 1000);
    lose_many();
    ready();
}

SCENARIOS(SCENARIO(lists_and_cycles), SCENARIO(large), SCENARIO(busy_threads), SCENARIO(busy_alone),
          SCENARIO(arenas), SCENARIO(ended_threads), SCENARIO(mapped_chunks), SCENARIO(own_break),
          SCENARIO(blocked_break), SCENARIO(hidden_pointers), SCENARIO(damaged),
          SCENARIO(main_thread_ends), SCENARIO(forked_from_threads), SCENARIO(roomy_thread_cache),
          SCENARIO(many_lost), SCENARIO(false_header_of_equal_size),
          SCENARIO(false_header_at_an_edge))
