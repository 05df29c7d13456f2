#include <stdlib.h>

namespace shop {

extern void *volatile kept;

int restock(int shelves);

__attribute__((always_inline)) inline void *reserve(int bytes) {
    return malloc(bytes); // reserve
}

} // namespace shop
