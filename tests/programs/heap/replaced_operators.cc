/* Replaces only the plain new and delete, which the other forms must then reach. */
#include "../common.h"

alignas(16) static char pool[1024];
static size_t taken, returned;

KEEP void *operator new(size_t) { return pool + 64 * taken++; }
KEEP void operator delete(void *) noexcept { returned++; }

extern "C" KEEP int plugin_entry() {
    delete (int *)used(new int);
    delete[] (int *)used(new int[4]);
    CHECK(taken == 2 && returned == 2);
    return 0;
}

int main() { return plugin_entry(); }
