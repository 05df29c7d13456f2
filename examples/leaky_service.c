/* A small service with ITT annotations and a slow leak. `make demo` runs it beside the daemon.
 *
 * Its cache fills up and levels off, as a healthy one does. Its retry path forgets a copy of the
 * request each time, which is what the report should lead you to. */
#include <ittnotify.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WORKERS = 2, CACHE_ENTRIES = 32, REQUESTS_PER_RETRY = 20, REQUEST_MICROSECONDS = 4000 };

static __itt_heap_function allocating, freeing;
static __itt_counter requests, retries, in_flight;
static __itt_domain *http;
static __itt_string_handle *request_task, *retry_task, *cache_task;
static atomic_bool stopping;

/* The two functions that an allocator has to annotate. */
static void *buffer_get(size_t size) {
    __itt_heap_allocate_begin(allocating, size, 0);
    void *buffer = malloc(size);
    __itt_heap_allocate_end(allocating, &buffer, size, 0);
    if (!buffer) abort();
    return buffer;
}

static void buffer_put(void *buffer) {
    __itt_heap_free_begin(freeing, buffer);
    free(buffer);
    __itt_heap_free_end(freeing, buffer);
}

struct worker {
    pthread_t thread;
    unsigned random;
    void *cache[CACHE_ENTRIES];
};

static void cache_response(struct worker *worker) {
    __itt_task_begin(http, __itt_null, __itt_null, cache_task);
    void **entry = &worker->cache[rand_r(&worker->random) % CACHE_ENTRIES];
    buffer_put(*entry);
    *entry = buffer_get(512);
    __itt_task_end(http);
}

static void queue_retry(const char *request, size_t size) {
    __itt_task_begin(http, __itt_null, __itt_null, retry_task);
    memcpy(buffer_get(size), request, size); /* the leak: nothing keeps the copy */
    __itt_counter_inc(retries);
    __itt_task_end(http);
}

static void handle_request(struct worker *worker) {
    __itt_task_begin(http, __itt_null, __itt_null, request_task);
    __itt_counter_inc(in_flight);
    size_t size = 256 + (size_t)rand_r(&worker->random) % 2048;
    char *request = memset(buffer_get(size), 'r', size);
    usleep(REQUEST_MICROSECONDS);
    if (rand_r(&worker->random) % REQUESTS_PER_RETRY == 0)
        queue_retry(request, size);
    else
        cache_response(worker);
    buffer_put(request);
    __itt_counter_dec(in_flight);
    __itt_counter_inc(requests);
    __itt_task_end(http);
}

static void *serve(void *argument) {
    struct worker *worker = argument;
    while (!stopping) handle_request(worker);
    for (int i = 0; i < CACHE_ENTRIES; i++) buffer_put(worker->cache[i]);
    return NULL;
}

static void stop(int number) { stopping = number != 0; }

int main(void) {
    allocating = __itt_heap_function_create("buffer_get", "buffers");
    freeing = __itt_heap_function_create("buffer_put", "buffers");
    requests = __itt_counter_create("requests", "http");
    retries = __itt_counter_create("retries", "http");
    in_flight = __itt_counter_create("in_flight", "http");
    http = __itt_domain_create("http");
    request_task = __itt_string_handle_create("request");
    retry_task = __itt_string_handle_create("retry");
    cache_task = __itt_string_handle_create("cache");
    signal(SIGINT, stop);
    signal(SIGTERM, stop);

    static struct worker workers[WORKERS];
    for (unsigned i = 0; i < WORKERS; i++) {
        workers[i].random = i + 1;
        pthread_create(&workers[i].thread, NULL, serve, &workers[i]);
    }
    for (unsigned i = 0; i < WORKERS; i++) pthread_join(workers[i].thread, NULL);
    return 0;
}
