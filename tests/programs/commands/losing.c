/* Programs that lose some blocks and keep others, for the scan at exit.
 *
 * Each scenario loses a number of bytes that the test knows, and keeps blocks in the way that its
 * name says. A kept block that is taken for lost, or a lost one that is missed, changes the sum. */
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "../common.h"

struct node {
    struct node *next;
};

static void *volatile kept[64];
static __thread void *volatile kept_by_thread;
static atomic_int ready;

KEEP static void lose(size_t size) { used(malloc(size)); }
KEEP static void *make(size_t size) { return used(malloc(size)); }

KEEP static struct node *make_parent(struct node *child) {
    struct node *parent = make(16);
    parent->next = child;
    return used(parent);
}

KEEP static void lose_list(void) {
    struct node *head = NULL;
    for (int i = 0; i < 100; i++) {
        struct node *node = calloc(1, 200);
        node->next = head;
        head = used(node);
    }
}

KEEP static void lose_cycle(void) {
    struct node *pair[2];
    for (int i = 0; i < 2; i++) pair[i] = calloc(1, 300);
    pair[0]->next = pair[1], pair[1]->next = pair[0];
    used(pair[0]), used(pair[1]);
}

static void wait_until_ready(int count) {
    while (ready < count) usleep(100);
}

static void start_thread(void *(*work)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, work, argument) == 0);
}

static void wait_for_children(void) {
    for (int status; wait(&status) > 0;) CHECK(status == 0);
}

static void shapes(NO_ARGUMENTS) {
    for (int i = 0; i < 100; i++) lose_list();
    for (int i = 0; i < 500; i++) lose_cycle();
}

static void parent_and_child(NO_ARGUMENTS) { make_parent(used(malloc(100))); }

/* Kept and lost blocks of each size lie side by side, and none is initialised. An allocator's links
 * between neighbours, and its records of its newest and its large blocks, all point to lost ones.
 */
static void neighbours(NO_ARGUMENTS) {
    static const size_t sizes[] = {0, 8, 24, 1000, 5000, 70000, 300000, 5000000};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        free(make(sizes[i]));
        kept[i] = make(sizes[i]);
        lose(sizes[i]);
    }
}

static void hiding_places(NO_ARGUMENTS) {
    void **page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *page = make(11);
    mprotect(page, 4096, PROT_NONE);
    kept_by_thread = make(12);
    kept[0] = (char *)make(130) + 129;
    kept[1] = (void *)((size_t)make(14) | (size_t)0xab << 56);
    pthread_key_t key;
    pthread_key_create(&key, NULL), pthread_setspecific(key, make(15));
    setvbuf(stdout, make(160), _IOFBF, 160);
    putenv(strcpy(make(17), "PATH=/nowhere"));
    lose(1);
}

/* The allocator unmaps a large block, and the program's own mapping may then get its place. */
static void reused_addresses(NO_ARGUMENTS) {
    for (int i = 0; i < 8; i++) {
        free(make(80 << 20));
        void **own =
            mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        *own = make(10);
    }
    lose(2);
}

/* The variables of a function that has returned are no roots, although exit's frames lie there. */
static void returned_frame(NO_ARGUMENTS) {
    void *volatile copies[64], *block = make(3);
    for (int i = 0; i < 64; i++) copies[i] = block;
    used((void *)copies);
}

static void live_frame(NO_ARGUMENTS) {
    void *block = make(40);
    if (fork() == 0) {
        void *volatile own = make(41);
        lose(4);
        exit(!own);
    }
    wait_for_children();
    void (*volatile leave)(int) = exit; /* so the block stays in a register that calls preserve */
    leave(0);
    used(block);
}

static void drop_in_destructor(void) { kept[0] = NULL; }
__attribute__((destructor)) static void free_in_destructor(void) { free(kept[63]); }

static void destructors(NO_ARGUMENTS) {
    kept[0] = make(5), kept[63] = make(50);
    atexit(drop_in_destructor);
}

static void immediate_exit(NO_ARGUMENTS) {
    kept[0] = make(60);
    if (vfork() == 0) _exit(0);
    lose(6);
    _exit(0);
}

static void quick(NO_ARGUMENTS) {
    kept[0] = make(61);
    lose(14);
    quick_exit(0);
}

/* The program's own piece of the heap's mapping lies between two of the allocator's. */
static void own_break(NO_ARGUMENTS) {
    kept[0] = make(62);
    void **own = sbrk(1 << 16);
    own[4096] = make(63);
    for (int i = 1; i < 20; i++) kept[i] = make(100000);
    lose(16);
}

static void *hold_and_block(void *unused) {
    void *block = make(70);
    kept_by_thread = make(71);
    lose(1);
    int waiter = epoll_create1(0);
    ready++;
    CHECK(epoll_wait(waiter, &(struct epoll_event){0}, 1, -1) >= 0); /* a stop must not end it */
    return used(block), unused;
}

static void *hold_and_spin(void *unused) {
    void *block = make(72);
    for (ready++;; sched_yield()) used(block);
    return unused;
}

/* The only pointer to a child is in a block that realloc keeps moving. */
static void *keep_moving(void *unused) {
    struct node *parent = make_parent(make(73));
    ready++;
    for (size_t round = 0;; round++) {
        parent = realloc(parent, round % 2 ? 16 : 200000 + round % 64 * 4096);
        free(make(round % 500));
    }
    return unused;
}

static void running_threads(NO_ARGUMENTS) {
    start_thread(hold_and_block, NULL), start_thread(hold_and_spin, NULL);
    start_thread(keep_moving, NULL), start_thread(keep_moving, NULL);
    wait_until_ready(4);
    lose(6);
}

static void *lose_and_exit(void *unused) {
    lose(8);
    exit(0);
    return unused;
}

static void exit_in_thread(NO_ARGUMENTS) {
    void *block = make(80);
    start_thread(lose_and_exit, NULL);
    for (;; pause()) used(block);
}

static void *outlive_main(void *main_thread) {
    pthread_join((pthread_t)main_thread, NULL);
    lose(9);
    return NULL;
}

static void main_thread_ends_first(NO_ARGUMENTS) {
    start_thread(outlive_main, (void *)pthread_self());
    pthread_exit(NULL);
}

static void *hold_until_the_end(void *unused) {
    void *volatile block = make(5);
    return block ? unused : NULL;
}

/* glibc caches the stacks of joined threads, with their old frames still on them. */
static void joined_threads(NO_ARGUMENTS) { in_threads(2, hold_until_the_end); }

/* The child's block is held only by an inherited block, which the parent has freed by then. */
static void inherited(NO_ARGUMENTS) {
    struct node *table = make(100000), *dropped = make(2000);
    int go[2];
    CHECK(pipe(go) == 0);
    if (fork() == 0) {
        close(go[1]);
        CHECK(read(go[0], go, 1) == 0);
        table[10000].next = make_parent(NULL);
        dropped[100].next = make(10);
        free(dropped);
        if (fork() == 0) {
            table[10000].next->next = make(110);
            lose(1);
            exit(0);
        }
        wait_for_children();
        exit(0);
    }
    free(table), free(dropped);
    close(go[1]);
    wait_for_children();
}

static void orphan(NO_ARGUMENTS) {
    struct node *parent_block = kept[0] = make(120);
    pid_t parent = getpid();
    if (fork()) return;
    while (getppid() == parent) usleep(1000);
    usleep(300000); /* by now the daemon has retired the parent */
    parent_block->next = make(121);
    lose(12);
}

/* This kind of fork runs no handlers, so the agent does not learn of it. */
static void unannounced_fork(NO_ARGUMENTS) {
    struct node *parent_block = kept[0] = make(130);
    if (_Fork()) return wait_for_children();
    parent_block->next = make(131);
    lose(13);
}

static void *end_at_once(void *unused) { return unused; }

KEEP static void forget_to_join(void) {
    pthread_attr_t small;
    pthread_t thread;
    pthread_attr_init(&small), pthread_attr_setstacksize(&small, 1 << 20);
    CHECK(pthread_create(&thread, &small, end_at_once, NULL) == 0);
    clockid_t clock;
    while (pthread_getcpuclockid(thread, &clock) == 0) usleep(1000); /* fails once it has ended */
}

static void unjoined_threads(NO_ARGUMENTS) {
    for (int i = 0; i < 3; i++) forget_to_join();
    pthread_t detached;
    CHECK(pthread_create(&detached, NULL, end_at_once, NULL) == 0 && !pthread_detach(detached));
    in_threads(2, end_at_once);
}

/* A mistake that programs make. It runs the exit handlers early, the agent's among them. */
static void exit_in_vfork_child(NO_ARGUMENTS) {
    kept[0] = make(160);
    if (vfork() == 0) exit(0);
    for (int i = 0; i < 100; i++) lose(100);
}

/* The agent sets its handlers just before it begins to wait. */
static void wait_until_held(void) {
    for (bool is_held = false; !is_held; usleep(100)) {
        struct sigaction action;
        sigaction(SIGUSR2, NULL, &action);
        is_held = action.sa_handler != SIG_DFL;
    }
}

static void *crash_when_held(void *nowhere) {
    ready++;
    wait_until_held();
    return *(void *volatile *)nowhere;
}

static void late_crash(NO_ARGUMENTS) {
    start_thread(crash_when_held, NULL);
    wait_until_ready(1);
    lose(14);
}

static void *signal_when_held(void *unused) {
    sigset_t all;
    sigfillset(&all), pthread_sigmask(SIG_BLOCK, &all, NULL);
    ready++;
    wait_until_held();
    kill(getpid(), SIGALRM);
    for (;;) pause();
    return unused;
}

static void late_signal(NO_ARGUMENTS) {
    start_thread(signal_when_held, NULL);
    wait_until_ready(1);
    lose(15);
}

static void change_user(NO_ARGUMENTS) {
    free(make(1));
    if (fork()) return wait_for_children();
    CHECK(setuid(65534) == 0);
    lose(15);
}

static void undumpable(NO_ARGUMENTS) {
    prctl(PR_SET_DUMPABLE, 0);
    kept[0] = make(140);
}

static void keep_and_wait(NO_ARGUMENTS) {
    kept[0] = make(150);
    checkpoint("kept");
}

SCENARIOS(SCENARIO(shapes), SCENARIO(own_break), SCENARIO(quick), SCENARIO(parent_and_child),
          SCENARIO(neighbours), SCENARIO(hiding_places), SCENARIO(reused_addresses),
          SCENARIO(returned_frame), SCENARIO(live_frame), SCENARIO(destructors),
          SCENARIO(immediate_exit), SCENARIO(running_threads), SCENARIO(exit_in_thread),
          SCENARIO(main_thread_ends_first), SCENARIO(joined_threads), SCENARIO(inherited),
          SCENARIO(orphan), SCENARIO(unannounced_fork), SCENARIO(unjoined_threads),
          SCENARIO(change_user), SCENARIO(undumpable), SCENARIO(keep_and_wait),
          SCENARIO(exit_in_vfork_child), SCENARIO(late_crash), SCENARIO(late_signal))
