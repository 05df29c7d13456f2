// Loses objects of C++ classes, for `scan` to name.
#include "losing.h"

namespace shop {
struct Order {
    virtual ~Order() = default;
    char secret[64] = "the contents of the heap";
};
template <class Item> struct Box : Order {
    Item items[4] = {};
};
} // namespace shop

static KEEP void lose_objects() {
    for (int i = 0; i < 3; i++) used(new shop::Order);
    for (int i = 0; i < 2; i++) used(new shop::Box<int>);
}

int main() {
    lose_objects();
    forget_pointers();
    checkpoint("ready");
}
