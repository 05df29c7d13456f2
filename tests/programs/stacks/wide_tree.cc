/* wide_tree keep|free COUNT DEPTH: allocates once at each of COUNT stacks, below DEPTH more frames.
 *
 * The block of stack number n has 16 + n bytes. With `free`, each block is freed at once. After the
 * checkpoint "grown", `late_leak` loses 10 blocks of 1000 bytes, and the checkpoint "leaked"
 * follows. The names are as long as those of a real C++ service. */
#include "../common.h"

static void *volatile sink;
static bool keeps;

namespace company::storage::query_engine {
struct ExpressionRewriter {
    __attribute__((noipa)) static void allocate_even(size_t size) {
        sink = malloc(size);
        if (!keeps) free(sink);
    }

    __attribute__((noipa)) static void allocate_odd(size_t size) {
        sink = malloc(size);
        if (!keeps) free(sink);
    }

    /* Each bit of `path` chooses one of the two functions, so each number has its own stack. */
    template <int side> __attribute__((noipa)) static void visit_operand(long number, long path) {
        if (path > 1)
            (path & 1 ? visit_operand<1> : visit_operand<0>)(number, path >> 1);
        else
            (number & 1 ? allocate_odd : allocate_even)(16 + (size_t)number);
        sink = nullptr;
    }

    __attribute__((noipa)) static void enter(long number, long depth) {
        if (depth)
            enter(number, depth - 1);
        else
            visit_operand<0>(number, number + 1);
        sink = nullptr;
    }
};
} // namespace company::storage::query_engine

extern "C" __attribute__((noipa)) void late_leak() {
    sink = malloc(1000);
    sink = nullptr;
}

int main(int count, char **arguments) {
    CHECK(count == 4);
    keeps = !strcmp(arguments[1], "keep");
    for (long number = 0; number < atol(arguments[2]); number++)
        company::storage::query_engine::ExpressionRewriter::enter(number, atol(arguments[3]));
    checkpoint("grown");
#pragma GCC unroll 0
    for (int i = 0; i < 10; i++) late_leak();
    checkpoint("leaked");
}
