/* A library that Python programs call through ctypes, which releases the GIL for each call. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static void *volatile kept;

int leak_natively(size_t size) { return (kept = memset(malloc(size), 1, size)) != NULL; }

int call_back(int (*function)(void)) { return function() + 1; }

static void *leak_in_thread(void *size) { return (void *)(size_t)leak_natively((size_t)size); }

void leak_in_native_thread(size_t size) {
    pthread_t thread;
    pthread_create(&thread, NULL, leak_in_thread, (void *)size);
    pthread_join(thread, NULL);
}

void allocate_for_ever(void) {
    for (;;) free(malloc(100));
}
