/* Every form of new and delete. Builds as a program, or as a plugin for a C program. */
#include <cstdint>
#include <memory>
#include <new>
#include <string>
#include <vector>

#include "../common.h"

template <size_t SIZE> struct Plain {
    char bytes[SIZE];
};

template <size_t SIZE> struct alignas(128) Aligned {
    char bytes[SIZE];
};

template <typename Type> static inline __attribute__((always_inline)) Type *kept(Type *object) {
    CHECK((uintptr_t)used(object) % alignof(Type) == 0);
    return (Type *)used(object);
}

static int handler_calls;

extern "C" KEEP void every_operator() {
    kept(new Plain<201>);
    kept(new Plain<101>[2]);
    kept(new (std::nothrow) Plain<203>);
    kept(new (std::nothrow) Plain<102>[2]);
    kept(new Aligned<256>);
    kept(new Aligned<128>[3]);
    kept(new (std::nothrow) Aligned<512>);
    kept(new (std::nothrow) Aligned<128>[5]);

    delete kept(new Plain<11>);
    delete[] kept(new Plain<11>[3]);
    delete kept(new Aligned<128>);
    delete[] kept(new Aligned<128>[7]);
    operator delete(used(operator new(12)));
    operator delete(used(operator new(13, std::nothrow)), std::nothrow);
}

static void run_out_of_memory() {
    volatile size_t too_much = SIZE_MAX / 4;
    CHECK(!used(operator new(too_much, std::nothrow)));
    std::set_new_handler([] {
        handler_calls++;
        std::set_new_handler(nullptr);
    });
    try {
        used(operator new(too_much));
        CHECK(false);
    } catch (const std::bad_alloc &) {
        CHECK(handler_calls == 1);
    }
}

namespace shop {
template <typename Item> struct Basket {
    inline __attribute__((always_inline)) void reserve(size_t count) { items.reserve(count); }
    KEEP void fill(size_t count) {
        reserve(count);
        used(items.data());
    }
    std::vector<Item> items;
};
} // namespace shop

KEEP void share_text() { used(std::make_shared<std::string>("text").get()); }

extern "C" void *plugin_entry(size_t) {
    share_text();
    run_out_of_memory();
    every_operator();
    (new shop::Basket<int>)->fill(1111);
    return nullptr;
}

int main() { return plugin_entry(0) != nullptr; }
