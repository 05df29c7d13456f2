/* Helpers for the test programs. None of them calls malloc, so they do not change a program's
 * figures.
 *
 * Most programs hold several scenarios, each a function that a test selects by its name, as in
 * `mallocs leak_once`. */
#pragma once

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Keeps a function as its own frame under its own name: it is not inlined, cloned or merged. */
#define KEEP __attribute__((noipa))

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition);                \
            _exit(99);                                                                             \
        }                                                                                          \
    } while (0)

/* Makes the compiler believe that the pointer is used, so that the allocation is not removed. It
 * also keeps the call that gave the pointer from becoming a tail call, which would lose a frame. */
static inline __attribute__((always_inline)) void *used(void *pointer) {
    __asm__ volatile("" : "+r"(pointer) : : "memory");
    return pointer;
}

/* Prints `name`, and waits until the test sends a line or closes the input. The test can look at
 * the figures meanwhile (see Target in support/product.py). */
static inline void checkpoint(const char *name) {
    char line[128], reply;
    int length = snprintf(line, sizeof line, "%s\n", name);
    CHECK(write(1, line, (size_t)length) == length);
    while (read(0, &reply, 1) == 1 && reply != '\n') {}
}

/* Runs `work` in `count` threads, and waits for them. Each gets its number, from 0, as the
 * argument. */
static inline void in_threads(long count, void *(*work)(void *number)) {
    pthread_t threads[count];
    for (long i = 0; i < count; i++) CHECK(pthread_create(&threads[i], NULL, work, (void *)i) == 0);
    for (long i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

struct scenario {
    const char *name;
    void (*play)(char **arguments);
};

/* SCENARIOS(SCENARIO(a), SCENARIO(b)) defines a main function. It runs the scenario that the first
 * argument names, and passes it the remaining arguments. */
#define SCENARIO(name) {#name, name}
#define SCENARIOS(...)                                                                             \
    int main(int count, char **arguments) {                                                        \
        const struct scenario all[] = {__VA_ARGS__};                                               \
        for (size_t i = 0; count > 1 && i < sizeof all / sizeof *all; i++)                         \
            if (strcmp(all[i].name, arguments[1]) == 0) return all[i].play(arguments + 2), 0;      \
        return 98;                                                                                 \
    }
#define NO_ARGUMENTS char **arguments __attribute__((unused))
