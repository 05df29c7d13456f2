/* oneDNN's generated kernels call nothing, so a timer's handler allocates on top of one. */
#include <dlfcn.h>
#include <signal.h>
#include <sys/time.h>
#include <ucontext.h>

#include <dnnl.hpp>

#include "../common.h"

static volatile sig_atomic_t blocks;

KEEP static void on_tick(int, siginfo_t *, void *context) {
    auto *interrupted = (void *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    dl_find_object library;
    if (_dl_find_object(interrupted, &library) != 0 && used(malloc(1001))) blocks = blocks + 1;
}

int main() {
    using dnnl::memory;
    dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    dnnl::stream stream(engine);
    memory from({{16, 64, 32, 32}, memory::data_type::f32, memory::format_tag::nchw}, engine);
    memory to({{16, 64, 32, 32}, memory::data_type::f32, memory::format_tag::nhwc}, engine);
    dnnl::reorder reorder(from, to);

    struct sigaction action = {};
    action.sa_sigaction = on_tick;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGALRM, &action, nullptr);
    itimerval often = {{0, 500}, {0, 500}};
    setitimer(ITIMER_REAL, &often, nullptr);
    while (blocks < 20) reorder.execute(stream, from, to);
}
