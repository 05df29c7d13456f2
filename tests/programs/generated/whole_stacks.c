/* Allocates at the end of every kind of awkward stack. Each block's size tells which it was. */
#include <dlfcn.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>

#include "../common.h"

enum { STACK_BYTES = 256 << 10, PAGE = 4096 };

static size_t wanted_size;

KEEP static void allocate(void) { used(malloc(wanted_size)); }

/* A stack between unreadable pages, so that the unwinder crashes if it strays. Returns its base. */
static char *guarded_stack(void) {
    char *memory = mmap(NULL, 3 * STACK_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mprotect(memory + STACK_BYTES, STACK_BYTES, PROT_READ | PROT_WRITE) == 0);
    return memory + STACK_BYTES;
}

static void handle(int number, void (*handler)(int), char *stack) {
    stack_t alternate = {stack, stack ? 0 : SS_DISABLE, STACK_BYTES};
    CHECK(sigaltstack(&alternate, NULL) == 0);
    struct sigaction action = {.sa_handler = handler, .sa_flags = stack ? SA_ONSTACK : 0};
    CHECK(sigaction(number, &action, NULL) == 0);
}

KEEP static void on_signal(int number __attribute__((unused))) {
    allocate();
    used(NULL);
}

KEEP static void signal_self(void) {
    raise(SIGUSR1);
    used(NULL);
}

KEEP static void on_outer_signal(int number __attribute__((unused))) {
    signal_self();
    used(NULL);
}

static sigjmp_buf recovery;

KEEP static void on_fault(int number __attribute__((unused))) {
    allocate();
    siglongjmp(recovery, 1);
}

/* It faults at its first instruction, and calls nothing, so it has no frame. */
KEEP static int faulting_leaf(volatile int *nowhere) { return *nowhere; }

KEEP static void fault(void) {
    if (!sigsetjmp(recovery, 1)) faulting_leaf(NULL);
}

KEEP static void run_fiber(void (*entry)(void), char *stack) {
    ucontext_t here, there;
    getcontext(&there);
    there.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES};
    there.uc_link = &here;
    makecontext(&there, entry, 0);
    swapcontext(&here, &there);
}

KEEP static void *thread_main(void *stack) {
    handle(SIGUSR1, on_signal, stack);
    signal_self();
    return used(NULL);
}

KEEP static void signals(NO_ARGUMENTS) {
    char inside_own_stack[STACK_BYTES];
    char *stacks[] = {NULL, guarded_stack(), inside_own_stack};
    wanted_size = 1001;
    for (size_t i = 0; i < 3; i++) {
        handle(SIGUSR1, on_signal, stacks[i]);
        /* Often enough for the agent to start remembering stacks. */
        for (int turn = 0; turn < 300; turn++) signal_self();
    }
    wanted_size = 1004;
    handle(SIGUSR2, on_outer_signal, stacks[1]);
    raise(SIGUSR2);
    wanted_size = 1005;
    handle(SIGSEGV, on_fault, NULL);
    fault();
    wanted_size = 1006;
    handle(SIGUSR1, on_signal, stacks[1]);
    run_fiber(signal_self, guarded_stack());
    wanted_size = 1007;
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, thread_main, guarded_stack()) == 0);
    pthread_join(thread, NULL);
}

static volatile int ticks;

KEEP static void on_tick(int number __attribute__((unused))) {
    free(used(malloc(1100)));
    ticks++;
}

KEEP static void busy_work(char *text) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    snprintf(text, 64, "%f %s", (double)now.tv_nsec, "text");
    used((void *)strlen(text));
}

/* A timer interrupts prologues, epilogues, the procedure linkage table and the vDSO. */
KEEP static void ticking(char **count) {
    char text[64];
    free(used(malloc(1)));
    handle(SIGALRM, on_tick, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
    for (int wanted = atoi(*count); ticks < wanted;) busy_work(text);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
}

KEEP static void recurse(int depth) {
    depth ? recurse(depth - 1) : allocate();
    used(NULL);
}

KEEP static void near_the_limit(NO_ARGUMENTS) {
    for (int depth = 110; depth < 130; depth++) {
        wanted_size = 2000 + (size_t)depth;
        recurse(depth);
    }
}

KEEP static void fiber_main(void) {
    allocate();
    used(NULL);
}

KEEP static int cloned_main(void *unused __attribute__((unused))) {
    fiber_main();
    return 0;
}

KEEP static void *plain_thread(void *unused) { return fiber_main(), used(unused); }

KEEP static void at_exit(void) {
    wanted_size = 1205;
    fiber_main();
    used(NULL);
}

KEEP static void starts(NO_ARGUMENTS) {
    char inside_own_stack[STACK_BYTES];
    wanted_size = 1201;
    in_threads(1, plain_thread);
    wanted_size = 1202;
    run_fiber(fiber_main, guarded_stack());
    run_fiber(fiber_main, inside_own_stack);
    atexit(at_exit);
}

KEEP static void cloning(NO_ARGUMENTS) {
    wanted_size = 1204;
    int flags = CLONE_VM | CLONE_VFORK | SIGCHLD;
    CHECK(waitpid(clone(cloned_main, guarded_stack() + STACK_BYTES, flags, NULL), NULL, 0) > 0);
}

#define FUNCTION(name, code)                                                                       \
    __asm__(".text\n.type " #name ", %function\n" #name ":\n" code "\n.size " #name ", .-" #name)

/* It keeps a frame pointer, and has no unwind table. */
void framed_assembly(void (*call)(void));
#ifdef __x86_64__
FUNCTION(framed_assembly, "push %rbp; mov %rsp, %rbp; sub $48, %rsp; call *%rdi; leave; ret");
#else
FUNCTION(framed_assembly, "stp x29, x30, [sp, -48]!; mov x29, sp; blr x0\n"
                          "ldp x29, x30, [sp], 48; ret");
#endif

KEEP __attribute__((optimize("no-omit-frame-pointer"))) static void assembly(NO_ARGUMENTS) {
    wanted_size = 1301;
    for (int turn = 0; turn < 300; turn++) framed_assembly(allocate);
}

#ifdef __x86_64__
/* This table keeps the functions on either side of it apart. */
#define TABLE_BETWEEN __asm__(".text\n.cfi_startproc\nret\n.cfi_endproc")

/* It keeps no frame pointer, so the register still points to its caller's frame. */
void frameless_assembly(void (*call)(void));
TABLE_BETWEEN;
FUNCTION(frameless_assembly, "push %rax; call *%rdi; pop %rax; ret");

/* It sets a frame pointer, and then puts another value in the register. */
void wild_assembly(void (*call)(void), void *value);
TABLE_BETWEEN;
FUNCTION(wild_assembly, "push %rbp; mov %rsp, %rbp; mov %rsi, %rbp; call *%rdi; pop %rbp; ret");

KEEP static void with_wild_frame_pointers(void) {
    static char data[64];
    char *unreadable = guarded_stack() - PAGE;
    void *decoys[] = {NULL,       NULL,       &decoys[2], data + 32,
                      &decoys[6], malloc(64), &decoys[6], unreadable,
                      NULL,       fiber_main, NULL,       (char *)signals + 5};
    void *values[] = {NULL, (void *)1, (void *)-8, unreadable, data, (char *)decoys + 1};
    for (size_t i = 0; i < 6; i++) wild_assembly(allocate, values[i]);
    for (size_t i = 0; i < 10; i += 2) wild_assembly(allocate, &decoys[i == 8 ? 10 : i]);
    /* From here upwards, past the end of the stack. */
    for (uintptr_t distance = STACK_BYTES; distance < 2 << 20; distance += PAGE)
        wild_assembly(allocate, (void *)((uintptr_t)decoys + distance));
    used(decoys);
}

KEEP static void *wild_thread(void *unused) { return with_wild_frame_pointers(), unused; }

KEEP __attribute__((optimize("no-omit-frame-pointer"))) static void wild(NO_ARGUMENTS) {
    wanted_size = 1401;
    frameless_assembly(allocate);
    wanted_size = 1402;
    with_wild_frame_pointers();
    in_threads(1, wild_thread);
    run_fiber(with_wild_frame_pointers, guarded_stack());
    wanted_size = 1403;
    wild_assembly(allocate, (void *[]){NULL, fiber_main});
    used(NULL);
}

static void *volatile in_plugin;
static volatile bool is_over;

static void *reload(void *path) {
    while (!is_over) {
        void *plugin = dlopen(path, RTLD_NOW);
        in_plugin = dlsym(plugin, "plugin_entry");
        CHECK(in_plugin && dlclose(plugin) == 0);
    }
    return NULL;
}

/* The frame pointer leads to a word that points into a library that another thread is unloading. */
KEEP static void wild_into_plugin(char **arguments) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, reload, arguments[0]) == 0);
    wanted_size = 1;
    for (int i = 0; i < 200000; i++)
        wild_assembly(allocate, (void *[]){NULL, (char *)in_plugin + 1});
    is_over = true;
    pthread_join(thread, NULL);
}

/* Each switches to the stack that ends at `top`, and starts `entry` as some library of fibers does:
 * with a return address of 0, with one that no call has pushed, or from a stub. */
typedef void starter(void (*entry)(void), char *top);
starter start_with_zero, start_with_label, start_with_trap, start_with_convention, start_with_table;
TABLE_BETWEEN;
FUNCTION(start_with_zero, "mov %rsi, %rsp; push $0; jmp *%rdi");
FUNCTION(start_with_label,
         "mov %rsi, %rsp; lea 1f(%rip), %rax; push %rax; jmp *%rdi; 1: call abort");
FUNCTION(start_with_trap, "mov %rsi, %rsp; call *%rdi; ud2");
FUNCTION(start_with_convention, "mov %rsi, %rsp; xor %ebp, %ebp; call *%rdi; call abort");
FUNCTION(start_with_table, ".cfi_startproc; mov %rsi, %rsp; call *%rdi; ud2; .cfi_endproc");

KEEP static void leaving_fiber(void) {
    allocate();
    siglongjmp(recovery, 1);
}

KEEP static void own_fibers(NO_ARGUMENTS) {
    starter *starters[] = {start_with_zero, start_with_label, start_with_trap,
                           start_with_convention, start_with_table};
    for (volatile size_t i = 0; i < 5; i++) {
        wanted_size = 1501 + i;
        if (!sigsetjmp(recovery, 0)) starters[i](leaving_fiber, guarded_stack() + STACK_BYTES);
    }
}

KEEP static void overflow(void) {
    char room[512];
    if (used(room)) overflow();
    used(room);
}

KEEP static void *overflowing_thread(void *unused) {
    handle(SIGSEGV, on_fault, guarded_stack());
    if (!sigsetjmp(recovery, 1)) overflow();
    return unused;
}

KEEP static void crashes(NO_ARGUMENTS) {
    wanted_size = 1601;
    in_threads(1, overflowing_thread);
    wanted_size = 1602;
    handle(SIGSEGV, on_fault, NULL);
    if (!sigsetjmp(recovery, 1)) ((void (*)(void))used(NULL))();
}
#define X86_SCENARIOS                                                                              \
    SCENARIO(wild), SCENARIO(wild_into_plugin), SCENARIO(own_fibers), SCENARIO(crashes)
#else
#define X86_SCENARIOS
#endif

SCENARIOS(SCENARIO(signals), SCENARIO(ticking), SCENARIO(near_the_limit), SCENARIO(starts),
          SCENARIO(cloning), SCENARIO(assembly), X86_SCENARIOS)
