// Allocates through inlined calls, in two units: this one and stock.cc.
#include "orders.h"

namespace shop {

__attribute__((noinline)) void add_order(int bytes) {
    kept = reserve(bytes); // add_order
    kept = nullptr;
}

} // namespace shop

void *volatile shop::kept;

int main(int count, char **) {
    shop::add_order(4320 + count); // main
    return shop::restock(count) == 0;
}
