/* Holds memory in many mappings, and then keeps mapping, touching and unmapping a page. For each
 * line of input it prints its slowest mmap and its slowest page fault since the line before.
 *
 * Usage: mapped MEBIBYTES MAPPINGS    with 0 mappings, it shares one with a forked child
 *        mapped    prints what a pair of mmap and munmap takes, and what a hook or a block adds */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { PAGE = 4096, PAIRS = 200, ROUNDS = 2000 };

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static char *map(size_t size) {
    char *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) perror("mmap"), exit(1);
    return start;
}

static void share_with_child(size_t size) {
    memset(map(size), 1, size);
    if (fork()) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (;;) pause();
}

/* The ns of one mmap and one munmap, as `library` defines them, and optionally of a block too. */
static double time_pairs(void *library, int with_block) {
    __typeof__(&mmap) map_page = dlsym(library, "mmap");
    __typeof__(&munmap) unmap_page = dlsym(library, "munmap");
    double began = seconds();
    for (int i = 0; i < PAIRS; i++) {
        void *page = map_page(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        void *volatile block = with_block ? malloc(100) : NULL;
        unmap_page(page, PAGE);
        if (block) free(block);
    }
    return (seconds() - began) * 1e9 / PAIRS;
}

static void compare_pairs(void) {
    void *libc = dlopen("libc.so.6", RTLD_NOW);
    for (int round = 0; round < ROUNDS; round++) {
        double direct = time_pairs(libc, 0), hooked = time_pairs(RTLD_DEFAULT, 0);
        printf("%f %f %f\n", direct, hooked - direct, time_pairs(libc, 1) - direct);
    }
}

static void probe_until_input(void) {
    double slowest_map = 0, slowest_fault = 0;
    for (size_t round = 0; !poll(&(struct pollfd){.events = POLLIN}, 1, 0); round++) {
        double began = seconds();
        char *page = map(PAGE);
        double mapped = seconds();
        *(volatile char *)page = 1;
        double touched = seconds();
        if (mapped - began > slowest_map) slowest_map = mapped - began;
        if (touched - mapped > slowest_fault) slowest_fault = touched - mapped;
        /* It keeps a few, so that the daemon has a reason to look again. */
        if (round % 256) munmap(page, PAGE);
        usleep(200);
    }
    printf("%f %f\n", slowest_map, slowest_fault);
    fflush(stdout);
}

int main(int count, char **arguments) {
    if (count == 1) return compare_pairs(), 0;
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    size_t mappings = (size_t)atol(arguments[2]);
    size_t size = ((size_t)atol(arguments[1]) << 20) / (mappings ?: 1) / PAGE * PAGE;
    if (!mappings) share_with_child(size);
    for (size_t i = 0; i < mappings; i++) {
        char *start = memset(map(size), 1, size);
        /* The kernel would merge neighbours that have the same protection. */
        if (i % 2) mprotect(start, size, PROT_READ);
    }
    puts("ready");
    fflush(stdout);
    char line;
    do {
        probe_until_input();
    } while (read(0, &line, 1) == 1);
}
