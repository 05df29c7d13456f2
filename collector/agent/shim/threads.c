/* The hooks that make each thread's stack a block in the domain `mmap`.
 *
 * glibc maps and unmaps a stack by itself, so its life is inferred. It begins when the thread
 * starts. It ends once the thread has ended and someone has claimed it, by joining or detaching it.
 * A thread's handle is the address of its control block, which lies at the top of its stack. */
#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <pthread.h>
#include <string.h>

#include "../address_space.h"
#include "../clock.h"
#include "../mappings/blocks.h"
#include "shim.h"

enum { MOST_LAUNCHES = 4096 };

/* What a thread that has not started yet is to run. `routine` is NULL in a free one. */
struct launch {
    _Atomic(void *(*)(void *)) routine;
    void *argument;
    size_t stack_size;
    struct range_use use;
    uint64_t stamp;      /* from before the thread had a handle */
    uint32_t generation; /* of the session in which `use.site` is valid */
};

/* An argument may be the only pointer to a block, so a scan must search this memory. It is
 * therefore not listed as the agent's. */
static _Atomic(struct launch *) launches;

/* To link against these would tie the agent to the glibc that it was built with. */
#define THREAD_HELPERS(X)                                                                          \
    X(pthread_key_create)                                                                          \
    X(pthread_key_delete)                                                                          \
    X(pthread_setspecific)                                                                         \
    X(pthread_getattr_default_np) X(pthread_attr_getstack) X(pthread_attr_getstacksize)
#define DECLARE_HELPER(name) __typeof__(&name) name;
static struct {
    THREAD_HELPERS(DECLARE_HELPER)
} helpers;
static _Atomic bool has_looked_up;

/* Before glibc 2.34 these functions are in a library of their own, which a plugin may bring in
 * where the search for the next definition does not look. */
static void *find_in_pthreads(const char *name) {
    void *found = dlsym(RTLD_NEXT, name), *library;
    if (!found && (library = dlopen("libpthread.so.0", RTLD_LAZY | RTLD_NOLOAD)))
        found = dlsym(library, name);
    return found;
}

/* dlsym takes the loader's lock, which a thread must not need in order to join another. So all is
 * looked up at once, while there is only one thread. */
void shim_start_threads(void) {
    static const enum hook_id ids[] = {THREAD_HOOKS(HOOK_ID)};
    /* Pairs with the release store below. */
    if (load_acquire(&has_looked_up)) return;
    int saved = errno;
    for (size_t i = 0; i < LENGTH(ids); i++)
        if (!next_definitions[ids[i]])
            next_definitions[ids[i]] = find_in_pthreads(hooks[ids[i]].name);
    bool has_all = true;
#define FIND_HELPER(name) has_all &= (helpers.name = find_in_pthreads(#name)) != NULL;
    THREAD_HELPERS(FIND_HELPER)
    store_release(&has_looked_up, has_all);
    errno = saved;
}

/* dlsym also clears the message that dlerror would give, so it is best done before the program
 * runs. With an older glibc it would fail in a program without threads, and that allocates. */
__attribute__((constructor)) static void look_up_early(void) {
    if (strverscmp(gnu_get_libc_version(), "2.34") >= 0) shim_start_threads();
}

static void note_end(void *unused);

/* Returns the key whose destructor tells when a thread ends, also by pthread_exit or a
 * cancellation. It is 0 if there is none: that key is left to code that forgets to create its own,
 * and uses it. */
static pthread_key_t key_of_end(void) {
    static _Atomic pthread_key_t shared_key;
    pthread_key_t key = atomic_load(&shared_key), earlier = 0;
    if (key || helpers.pthread_key_create(&key, note_end) != 0) return key;
    if (!key) {
        helpers.pthread_key_create(&key, note_end);
        helpers.pthread_key_delete(0);
    }
    if (!key || atomic_compare_exchange_strong(&shared_key, &earlier, key)) return key;
    helpers.pthread_key_delete(key);
    return earlier;
}

static struct launch *take_launch(void *(*routine)(void *), void *argument) {
    /* Pairs with the exchange below. */
    struct launch *all = load_acquire(&launches);
    if (!all) {
        struct launch *fresh = map_unlisted(MOST_LAUNCHES * sizeof *fresh);
        if (!fresh || atomic_compare_exchange_strong(&launches, &all, fresh))
            all = fresh;
        else
            unmap_private(fresh, MOST_LAUNCHES * sizeof *fresh);
    }
    for (size_t i = 0; all && i < MOST_LAUNCHES; i++) {
        void *(*none)(void *) = NULL;
        if (load_relaxed(&all[i].routine) ||
            !atomic_compare_exchange_strong(&all[i].routine, &none, routine))
            continue;
        all[i].argument = argument;
        return &all[i];
    }
    return NULL;
}

static void release_launch(struct launch *launch) {
    launch->argument = NULL;
    store_release(&launch->routine, NULL); /* pairs with the exchange in take_launch */
}

/* Submits a change of the top `size` bytes of a thread's stack. */
static void submit(struct session *session, enum change_kind kind, pthread_t thread, size_t size,
                   struct range_use use, uint64_t stamp) {
    int saved = errno;
    struct range_change *change = change_take(session);
    if (change) {
        change->kind = kind;
        change->end = round_up(thread + 1, settings.page_size);
        change->start = change->end - round_up(size, settings.page_size);
        change->use = use;
        change->stamp = stamp;
        change_submit(session, change);
    }
    errno = saved;
}

static void add_flag(pthread_t thread, uint16_t flag) {
    struct session *session = load_relaxed(&launches) ? session_enter(false) : NULL;
    if (!session) return;
    struct range_use use = {.kind = RANGE_HANDLE, .flags = flag};
    submit(session, CHANGE_THREAD_FLAGS, thread, 1, use, clock_stamp());
    session_leave();
}

static void note_end(void *unused UNUSED) { add_flag(pthread_self(), RANGE_ENDED); }

/* The new thread reports its stack itself. Its creator cannot safely read the handle, because the
 * thread may already have freed the memory in which pthread_create has stored it. */
__attribute__((noinline)) static void note_start(struct launch *launch) {
    /* Without the hook, glibc would keep the argument reachable for as long as the thread runs. As
     * the key's value it still is. A key whose value is NULL has no destructor. */
    bool will_see_end =
        helpers.pthread_setspecific(key_of_end(), launch->argument ?: &launches) == 0;
    struct session *session = will_see_end ? session_enter(false) : NULL;
    if (session && session->generation == launch->generation)
        submit(session, CHANGE_THREAD_START, pthread_self(), launch->stack_size, launch->use,
               launch->stamp);
    if (session) session_leave();
    release_launch(launch);
}

/* The compiler ends this with a jump to the routine, so the thread's stack is as it would be
 * without us. mappings/blocks.c relies on that: it takes a frame of ours for a sign of the
 * allocator. */
static void *run_thread(void *given) {
    struct launch *launch = given;
    void *(*routine)(void *) = load_relaxed(&launch->routine), *argument = launch->argument;
    note_start(launch);
    return routine(argument);
}

/* What a thread's attributes say. `size` is 0 if the program supplies the stack. */
struct stack_request {
    size_t size;
    int detach_state;
};

static struct stack_request read_attributes(const pthread_attr_t *attributes) {
    struct stack_request request = {0};
    pthread_attr_t defaults;
    if (!attributes && helpers.pthread_getattr_default_np(&defaults) == 0) {
        request = read_attributes(&defaults);
        pthread_attr_destroy(&defaults);
    }
    void *start;
    size_t size;
    /* glibc stores the stack's end, which is NULL unless the program has set one. */
    if (attributes && helpers.pthread_attr_getstack(attributes, &start, &size) == 0 &&
        (uintptr_t)start + size == 0) {
        helpers.pthread_attr_getstacksize(attributes, &request.size);
        pthread_attr_getdetachstate(attributes, &request.detach_state);
    }
    return request;
}

/* Returns NULL if the thread is to start as it would without the agent. */
static struct launch *prepare_launch(const pthread_attr_t *attributes, void *(*routine)(void *),
                                     void *argument, const struct caller *caller) {
    if (!shim_records() || !load_relaxed(&has_looked_up) || !key_of_end()) return NULL;
    struct stack_request request = read_attributes(attributes);
    struct session *session = request.size ? session_enter(true) : NULL;
    if (!session) return NULL;
    struct range_use use = block_use(session, RANGE_STACK, caller);
    use.flags = request.detach_state == PTHREAD_CREATE_DETACHED ? RANGE_CLAIMED : 0;
    struct launch *launch = use.kind == RANGE_STACK ? take_launch(routine, argument) : NULL;
    if (launch) {
        launch->stack_size = request.size;
        launch->use = use;
        launch->stamp = clock_stamp();
        launch->generation = session->generation;
    }
    session_leave();
    return launch;
}

HOOK(int, pthread_create,
     (pthread_t * thread, const pthread_attr_t *attributes, void *(*routine)(void *),
      void *argument)) {
    shim_start_threads();
    /* A program on an older glibc may have found this hook while it tested for threads. */
    if (!NEXT(pthread_create)) return ENOSYS;
    int saved = errno;
    struct launch *launch =
        prepare_launch(attributes, routine, argument, &CALLER_OF("pthread_create"));
    errno = saved;
    if (!launch) return NEXT(pthread_create)(thread, attributes, routine, argument);
    int error = NEXT(pthread_create)(thread, attributes, run_thread, launch);
    if (error) release_launch(launch);
    return error;
}

/* This comes before the call, which may hand the stack to a new thread. So a thread counts as
 * claimed even if the attempt to join it times out: its owner has not forgotten it. */
static void claim(pthread_t thread) {
    shim_start_threads();
    add_flag(thread, RANGE_CLAIMED);
}

HOOK(int, pthread_detach, (pthread_t thread)) {
    claim(thread);
    return NEXT(pthread_detach)(thread);
}

HOOK(int, pthread_join, (pthread_t thread, void **result)) {
    claim(thread);
    return NEXT(pthread_join)(thread, result);
}

HOOK(int, pthread_tryjoin_np, (pthread_t thread, void **result)) {
    claim(thread);
    return NEXT(pthread_tryjoin_np)(thread, result);
}

HOOK(int, pthread_timedjoin_np, (pthread_t thread, void **result, const struct timespec *until)) {
    claim(thread);
    return NEXT(pthread_timedjoin_np)(thread, result, until);
}

/* Headers from before glibc 2.31 lack it. */
int pthread_clockjoin_np(pthread_t thread, void **result, clockid_t clock,
                         const struct timespec *until);

HOOK(int, pthread_clockjoin_np,
     (pthread_t thread, void **result, clockid_t clock, const struct timespec *until)) {
    if (!NEXT(pthread_clockjoin_np)) shim_start_threads();
    if (!NEXT(pthread_clockjoin_np)) return ENOSYS;
    claim(thread);
    return NEXT(pthread_clockjoin_np)(thread, result, clock, until);
}
