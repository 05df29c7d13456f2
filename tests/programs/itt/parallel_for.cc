/* Runs a parallel loop in oneTBB, which contains an old version of Intel's static part. It reports
 * the loop as a task on each thread. */
#include <tbb/parallel_for.h>
#include <tbb/spin_mutex.h>
#include <unistd.h>

int main() {
    tbb::spin_mutex lock;
    int sum = 0;
    auto add = [&](int i) {
        usleep(1000);
        tbb::spin_mutex::scoped_lock held(lock);
        sum += i;
    };
    tbb::parallel_for(0, 100, add, tbb::simple_partitioner());
    return sum != 4950;
}
