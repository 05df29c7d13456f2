/* Leaks from two sites for 14 seconds, beside a far larger cache that is soon full. It then says
 * "idle", and allocates nothing more. One site loses its blocks, and the other keeps a list. */
#include <time.h>

#include "../common.h"

enum { BUSY_SECONDS = 14, CACHED = 500, STEP_MICROSECONDS = 20000 };

static void *volatile latest, *volatile list, *cache[CACHED];

KEEP static void lose(void) { latest = used(malloc(4000)); }

KEEP static void hoard(void) {
    void **node = used(malloc(2000));
    *node = list;
    list = node;
}

KEEP static void cache_put(unsigned entry) {
    free(cache[entry]);
    cache[entry] = used(malloc(50000));
}

int main(void) {
    unsigned puts_made = 0;
    for (time_t end = time(NULL) + BUSY_SECONDS; time(NULL) <= end; usleep(STEP_MICROSECONDS)) {
        lose();
        hoard();
        for (int i = 0; i < 5; i++, puts_made++)
            cache_put(puts_made < CACHED ? puts_made : (unsigned)rand() % CACHED);
    }
    CHECK(write(STDOUT_FILENO, "idle\n", 5) == 5);
    pause();
}
