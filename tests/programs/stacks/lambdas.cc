/* Two releases of one program. The second has a new lambda before the one that allocates. */
#include <cstdlib>

static void *volatile kept;

int main() {
#if RELEASE == 2
    [] { kept = nullptr; }();
#endif
    [] { kept = malloc(777); }();
}
