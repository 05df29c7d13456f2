/* Preloaded into a real service, this gives it a leak: once the file that $PLANT_LEAK names
 * exists, the next call of `read` or `recv` loses 100 blocks of 3,000 bytes. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <sys/socket.h>

#include "losing.h"

static char trigger[4096];

/* nginx's workers clear their environment. */
__attribute__((constructor)) static void remember_trigger(void) {
    snprintf(trigger, sizeof trigger, "%s", getenv("PLANT_LEAK") ?: "");
}

static KEEP void plant_leak(void) {
    static atomic_bool is_planted;
    if (is_planted || access(trigger, F_OK) || atomic_exchange(&is_planted, 1)) return;
    lose_blocks(100, 3000);
    forget_pointers();
}

ssize_t read(int descriptor, void *data, size_t size) {
    plant_leak();
    return ((__typeof__(read) *)dlsym(RTLD_NEXT, "read"))(descriptor, data, size);
}

ssize_t recv(int socket, void *data, size_t size, int flags) {
    plant_leak();
    return ((__typeof__(recv) *)dlsym(RTLD_NEXT, "recv"))(socket, data, size, flags);
}
