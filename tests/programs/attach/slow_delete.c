/* A thread that only ever frees, and that is inside the allocator's operator delete at the moment
 * of `detach`. With -DALLOCATOR, this file is that allocator. */
#include <semaphore.h>
#include <stdbool.h>

#include "../common.h"

void _ZdlPv(void *block);
extern volatile bool should_stall, is_stalled;

#ifdef ALLOCATOR
void *__libc_malloc(size_t size);
void __libc_free(void *block);

volatile bool should_stall, is_stalled;

void *malloc(size_t size) { return __libc_malloc(size); }
void free(void *block) { __libc_free(block); }

void _ZdlPv(void *block) {
    while ((is_stalled = should_stall)) usleep(1000);
    __libc_free(block);
}
#else
static sem_t handed_over, deleted;
static void *volatile block;

static void *delete_each(void *unused) {
    for (; sem_wait(&handed_over) == 0; sem_post(&deleted)) _ZdlPv(block);
    return unused;
}

KEEP static void hand_over(void) {
    block = malloc(100);
    sem_post(&handed_over);
}

int main(void) {
    pthread_t thread;
    CHECK(sem_init(&handed_over, 0, 0) == 0 && sem_init(&deleted, 0, 0) == 0);
    CHECK(pthread_create(&thread, NULL, delete_each, NULL) == 0);
    checkpoint("started");
    for (int i = 0; i < 3; i++) hand_over(), sem_wait(&deleted);
    should_stall = true;
    hand_over();
    while (!is_stalled) usleep(1000);
    checkpoint("stalled");
    should_stall = false;
    sem_wait(&deleted);
    for (int i = 0; i < 3; i++) hand_over(), sem_wait(&deleted);
    checkpoint("deleted");
}
#endif
