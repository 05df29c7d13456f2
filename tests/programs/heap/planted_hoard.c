/* Preloaded into a real service, this gives it a leak that no scan can find. Once the file that
 * $PLANT_LEAK names exists, each call of `read` or `recv` adds a block to a list. */
#include <dlfcn.h>
#include <sys/socket.h>

#include "../common.h"

static void *volatile list;

KEEP static void planted_hoard(void) {
    const char *trigger = getenv("PLANT_LEAK");
    if (!trigger || access(trigger, F_OK)) return;
    void **node = used(malloc(LEAKED_BYTES));
    *node = list;
    list = node;
}

#define AFTER_LEAKING(name, ...)                                                                   \
    (planted_hoard(), ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))(__VA_ARGS__))

ssize_t read(int file, void *data, size_t size) { return AFTER_LEAKING(read, file, data, size); }

ssize_t recv(int file, void *data, size_t size, int flags) {
    return AFTER_LEAKING(recv, file, data, size, flags);
}
