/* Shared by the test programs. Nothing here allocates. */
#pragma once

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition);                \
            _exit(99);                                                                             \
        }                                                                                          \
    } while (0)

/* Uses the pointer, and keeps the call that made it from being a tail call. */
static inline __attribute__((always_inline)) void *used(void *pointer) {
    __asm__ volatile("" : "+r"(pointer) : : "memory");
    return pointer;
}

/* Tells the test where the program is, and waits for a line or the end of the input. */
static inline void checkpoint(const char *name) {
    char line[128], reply;
    int length = snprintf(line, sizeof line, "%s\n", name);
    CHECK(write(1, line, (size_t)length) == length);
    while (read(0, &reply, 1) == 1 && reply != '\n') {}
}

static inline void in_threads(long count, void *(*work)(void *number)) {
    pthread_t threads[count];
    for (long i = 0; i < count; i++) CHECK(pthread_create(&threads[i], NULL, work, (void *)i) == 0);
    for (long i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

struct scenario {
    const char *name;
    void (*play)(char **arguments);
};

/* A main function that plays the scenario named by the first argument. */
#define SCENARIO(name) {#name, name}
#define SCENARIOS(...)                                                                             \
    int main(int count, char **arguments) {                                                        \
        const struct scenario all[] = {__VA_ARGS__};                                               \
        for (size_t i = 0; count > 1 && i < sizeof all / sizeof *all; i++)                         \
            if (strcmp(all[i].name, arguments[1]) == 0) return all[i].play(arguments + 2), 0;      \
        return 98;                                                                                 \
    }
#define NO_ARGUMENTS char **arguments __attribute__((unused))
