/* itt_calls KIND THREADS REPEATS: prints the nanoseconds that one repeat takes, on the slowest
 * thread. KIND is `task` (a begin and an end) or `counter` (an increment, of one shared counter).
 */
#include <ittnotify.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static __itt_domain *domain;
static __itt_string_handle *name;
static __itt_counter counter;
static long repeats;

static double cpu_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static void *tasks(void *result) {
    double started = cpu_ns();
    for (long i = 0; i < repeats; i++) {
        __itt_task_begin(domain, __itt_null, __itt_null, name);
        __itt_task_end(domain);
    }
    *(double *)result = (cpu_ns() - started) / (double)repeats;
    return NULL;
}

static void *increments(void *result) {
    double started = cpu_ns();
    for (long i = 0; i < repeats; i++) __itt_counter_inc(counter);
    *(double *)result = (cpu_ns() - started) / (double)repeats;
    return NULL;
}

int main(int count, char **arguments) {
    if (count != 4) return 2;
    int thread_count = atoi(arguments[2]);
    repeats = atol(arguments[3]);
    __itt_thread_set_name("main"); /* loads the collector */
    domain = __itt_domain_create("bench");
    name = __itt_string_handle_create("step");
    counter = __itt_counter_create("steps", "bench");
    pthread_t threads[thread_count];
    double results[thread_count], slowest = 0;
    for (int i = 0; i < thread_count; i++)
        pthread_create(&threads[i], NULL, strcmp(arguments[1], "task") ? increments : tasks,
                       &results[i]);
    for (int i = 0; i < thread_count; i++) {
        pthread_join(threads[i], NULL);
        if (results[i] > slowest) slowest = results[i];
    }
    printf("%.2f\n", slowest);
    return 0;
}
