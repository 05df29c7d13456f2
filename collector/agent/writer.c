#include "writer.h"

#include "heap/heap.h"
#include "heap/poisson.h"
#include "spans/nesting.h"
#include "stacks/known_stacks.h"

enum { MOST_NESTED_WRITERS = 8, EVENTS_PER_CLAIM_ATTEMPT = 4096 };

/* What a writer's `owner` can be, apart from a thread's id. */
enum {
    UNOWNED = 0,
    OWNED_FOR_GOOD = -1, /* by a thread of which the kernel cannot tell us when it ends */
    UNFINISHED = -2,     /* it has no owner, and lacks its lane or its fast state */
};

/* Pairs with the exchange in add_empty_writer. */
static struct writer *newest_writer(struct session *session) {
    return load_acquire(&session->writers);
}

/* Gives `thread` a writer whose owner is `old_owner`. Returns NULL if there is none. */
static struct writer *take(struct session *session, int old_owner, int thread) {
    for (struct writer *writer = newest_writer(session); writer; writer = writer->older) {
        int owner = load_relaxed(&writer->owner);
        if (owner == old_owner && atomic_compare_exchange_strong(&writer->owner, &owner, thread))
            return writer;
    }
    return NULL;
}

/* Frees the writers of threads that have ended, which it finds by asking the kernel. A hook at
 * thread exit would be worse: it could call malloc, and would run before the thread's last
 * frees. If the kernel has reused a thread's id, its writer is only freed later. */
static void sweep(struct session *session) {
    uint32_t living = 0;
    for (struct writer *writer = newest_writer(session); writer; writer = writer->older) {
        int owner = load_relaxed(&writer->owner);
        if (owner == UNOWNED) continue; /* another thread's sweep came first */
        if (owner > 0 && sys(tgkill, session->pid, owner, 0) == -ESRCH)
            atomic_compare_exchange_strong(&writer->owner, &owner, UNOWNED);
        else
            living++;
    }
    /* A sweep costs a system call for each living thread. Allowing a quarter more writers before
     * the next one keeps the average cost of a new thread constant. */
    store_relaxed(&session->writers_at_next_sweep, living + living / 4);
}

static struct writer *add_empty_writer(struct session *session, int thread) {
    struct writer *writer = arena_take(&session->arena, sizeof *writer);
    if (!writer) return NULL;
    writer->session = session;
    writer->modules = (struct module_reporter){.session = session, .lane = &writer->lane};
    store_relaxed(&writer->owner, thread);
    writer->older = load_relaxed(&session->writers);
    while (!atomic_compare_exchange_weak(&session->writers, &writer->older, writer)) {}
    add_relaxed(&session->writer_count, 1);
    return writer;
}

/* A writer needs memory, a lane, a ring and a fast state, and none of these can be given back. So
 * when one is refused, the writer keeps the others, and the next attempt goes on from there. */
static struct writer *create(struct session *session, int thread) {
    struct writer *writer = take(session, UNFINISHED, thread) ?: add_empty_writer(session, thread);
    if (!writer) return NULL;
    struct fast_state *fast =
        lane_create(&writer->lane, &session->segment) ? session_take_fast_state() : NULL;
    if (!fast) {
        store_release(&writer->owner, UNFINISHED); /* pairs with the exchange in take */
        return NULL;
    }
    writer->random = hash_word(hash_word(clock_stamp(), (uint64_t)session->pid), writer->lane.id);
    *fast = (struct fast_state){.until_sample = poisson_gap(&writer->random, settings.sample_bytes),
                                .writer = writer};
    __atomic_store_n(&writer->fast, fast, __ATOMIC_RELEASE); /* pairs with writers_detach */
    return writer;
}

static struct writer *find_or_create(struct session *session) {
    /* A child of vfork shares its parent's thread-local storage, so the parent goes on using
     * this writer after the child's id has gone. It must never be taken over. */
    int thread = sys(getpid) == session->pid ? (int)sys(gettid) : 0;
    if (thread <= 0) return create(session, OWNED_FOR_GOOD);
    struct writer *writer = take(session, UNOWNED, thread);
    if (!writer &&
        load_relaxed(&session->writer_count) < load_relaxed(&session->writers_at_next_sweep))
        writer = create(session, thread);
    if (writer) return writer;
    sweep(session);
    return take(session, UNOWNED, thread) ?: create(session, thread);
}

/* Gives the calling thread a writer, cleared of whatever an earlier thread left in it. */
static struct writer *claim(struct session *session) {
    struct writer *writer = find_or_create(session);
    if (!writer) return NULL;
    writer->busy = false;
    writer->nested = NULL;
    writer->is_ignored = false;
    writer->internal_accesses = 0;
    writer->thread_cell = NULL;
    writer->fast->serial = 0; /* as in no_fast_state, where a call under way took its mark */
    walker_reset(&writer->walker);
    if (writer->known_stacks) known_stacks_clear(writer->known_stacks);
    heap_forget_calls(writer);
    nesting_abandon_all(writer);
    writer->is_in_trace = false;
    return writer;
}

struct writer *writer_enter_slowly(struct session *session) {
    bool first_attempt = this_thread.generation != (uint16_t)session->generation;
    if (first_attempt) {
        this_thread.fast = &no_fast_state;
        /* Pairs with writer_if_claimed in a signal handler, which must not see a parent's writer.
         */
        atomic_signal_fence(memory_order_seq_cst);
        this_thread.generation = (uint16_t)session->generation;
    }
    if (!this_thread.fast->writer) {
        if (!first_attempt && ++this_thread.calls_without_writer % EVENTS_PER_CLAIM_ATTEMPT)
            return NULL;
        struct writer *claimed = claim(session);
        if (!claimed) return NULL;
        this_thread.fast = claimed->fast;
    }
    struct writer *first = this_thread.fast->writer, **place = &first;
    for (int level = 0; level < MOST_NESTED_WRITERS; level++, place = &(*place)->nested) {
        if (!*place) *place = claim(session);
        if (!*place) break;
        if (!(*place)->busy) return writer_occupy(*place);
    }
    return NULL;
}

/* The shim closes a thread's fast path around some calls of the next allocator, and opens it again
 * afterwards, which would undo our closing. A change of `serial` during such a call sends the
 * thread to session_start, where it closes its own fast path. */
static void close_fast_paths(struct fast_state *fast) {
    __atomic_fetch_add(&fast->serial, 1, __ATOMIC_SEQ_CST);
    __atomic_store_n(&fast->cell, NULL, __ATOMIC_SEQ_CST);
    __atomic_store_n(&fast->python_cell, NULL, __ATOMIC_SEQ_CST);
    __atomic_fetch_add(&fast->serial, 1, __ATOMIC_SEQ_CST);
    for (size_t i = 0; i < LENGTH(fast->counters); i++)
        store_relaxed(&fast->counters[i].counter, NULL);
}

void writers_detach(struct session *session) {
    store_load_fence(); /* pairs with session_was_detached_meanwhile */
    for (struct writer *writer = newest_writer(session); writer; writer = writer->older) {
        /* Pairs with the release store in create. */
        struct fast_state *fast = __atomic_load_n(&writer->fast, __ATOMIC_ACQUIRE);
        if (fast) close_fast_paths(fast);
        __atomic_store_n(&writer->task, 0, __ATOMIC_RELAXED);
    }
}

static uint32_t add_cell(struct session *session, enum cell_kind kind, uint32_t owner,
                         struct cell_record **cell) {
    uint32_t id = table_append(&session->segment, TABLE_CELLS, 1, (void **)cell);
    if (!id) return 0;
    (*cell)->owner = owner;
    (*cell)->kind = kind;
    return id;
}

struct cell_record *writer_add_cell(struct writer *writer, enum cell_kind kind, uint32_t owner) {
    struct cell_record *cell;
    return add_cell(writer->session, kind, owner, &cell) ? cell : NULL;
}

uint32_t shared_cell(struct session *session, uint64_t key, enum cell_kind kind, uint32_t owner) {
    struct cell_record *cell;
    uint32_t id = (uint32_t)index_find(&session->described_cells, key);
    if (id || !(id = add_cell(session, kind, owner, &cell))) return id;
    return (uint32_t)index_add(&session->described_cells, &session->arena, key, id);
}
