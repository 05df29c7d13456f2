/* Threads delete each other's small blocks. */
#include <atomic>

#include "../common.h"

static std::atomic<char *> places[8];

int main() {
    in_threads(4, [](void *) -> void * {
        for (int i = 0; i < 500000; i++) delete[] places[i % 8].exchange(new char[24]);
        return nullptr;
    });
}
