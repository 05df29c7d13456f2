/* Needs no relocation, so it runs wherever it is mapped. Its entry point is `calls_back`. */
#include <stdint.h>

int before(int value) { return value * 3; }

void calls_back(void (*allocate)(uintptr_t), uintptr_t block) {
    allocate(block);
    __asm__ volatile("");
}

int after(int value) { return value * 5; }
