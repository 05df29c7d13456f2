/* Leaks from three sites for 14 seconds, beside a far larger cache that is soon full. It then says
 * "idle", and allocates nothing more. One site loses its blocks, one keeps a list, and one feeds a
 * queue faster than that is served. Reachable blocks are zeroed, or the stale pointers in them
 * would hide lost ones from a scan. */
#include <time.h>

#include "../common.h"

enum { BUSY_SECONDS = 14, CACHED = 500, STEP_MICROSECONDS = 20000 };

static void *volatile latest, *volatile list, *cache[CACHED];

KEEP static void lose(void) { latest = used(malloc(4000)); }

KEEP static void hoard(void) {
    void **node = used(calloc(1, 2000));
    *node = list;
    list = node;
}

KEEP static void enqueue(void) {
    static void *queue[4096];
    static unsigned arrived, served;
    queue[arrived++] = used(calloc(1, 2500));
    if (arrived % 3 == 0) return;
    free(queue[served]);
    queue[served++] = NULL; /* to a scan, it would point to whichever block comes there next */
}

KEEP static void cache_put(unsigned entry) {
    free(cache[entry]);
    cache[entry] = used(calloc(1, 50000));
}

int main(void) {
    unsigned puts_made = 0;
    for (time_t end = time(NULL) + BUSY_SECONDS; time(NULL) <= end; usleep(STEP_MICROSECONDS)) {
        lose();
        hoard();
        enqueue();
        for (int i = 0; i < 5; i++, puts_made++)
            cache_put(puts_made < CACHED ? puts_made : (unsigned)rand() % CACHED);
    }
    CHECK(write(STDOUT_FILENO, "idle\n", 5) == 5);
    pause();
}
