/* many blocks|threads|processes COUNT
 *
 * Leaves COUNT blocks live. With `blocks`, one thread allocates them all. Otherwise each comes from
 * its own thread or process. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAIRS_EACH = 1000 };

static _Thread_local void *volatile kept;
static pthread_barrier_t all_have_started;

static void churn_and_keep(void) {
    for (int i = 0; i < PAIRS_EACH; i++) free(kept = malloc(24));
    kept = malloc(24);
}

static void *thread(void *unused) {
    churn_and_keep();
    pthread_barrier_wait(&all_have_started);
    return unused;
}

int main(int argument_count, char **arguments) {
    if (argument_count != 3) return 2;
    long count = atol(arguments[2]);
    if (strcmp(arguments[1], "blocks") == 0) {
        while (count--) kept = malloc(24);
    } else if (strcmp(arguments[1], "threads") == 0) {
        pthread_t threads[count];
        pthread_barrier_init(&all_have_started, NULL, (unsigned)count);
        for (long i = 0; i < count; i++)
            if (pthread_create(&threads[i], NULL, thread, NULL)) return 1;
        for (long i = 0; i < count; i++) pthread_join(threads[i], NULL);
    } else {
        for (; count--; wait(NULL))
            if (fork() == 0) return churn_and_keep(), 0;
    }
    return 0;
}
