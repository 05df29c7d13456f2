/* oneTBB has a static part of an old build inside it. */
#include <tbb/parallel_for.h>

#include <atomic>

int main() {
    std::atomic<int> sum{0};
    tbb::parallel_for(0, 1000, [&](int i) { sum += i; });
    return sum != 499500;
}
