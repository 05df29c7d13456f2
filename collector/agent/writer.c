#include "writer.h"

enum {
    OWNERS_CHECKED_PER_CLAIM = 8,
    MOST_NESTED_WRITERS = 8,
    EVENTS_PER_CLAIM_ATTEMPT = 4096,
    OWNED_FOR_GOOD = -1,
};

_Thread_local struct thread_state this_thread __attribute__((tls_model("initial-exec")));

/* Asks the kernel about a few owners, in rotation. That needs no hook at thread exit, which could
 * call malloc and would run before the thread's last frees. A reused id only delays a takeover. */
static struct writer *take_over(struct session *session, int thread) {
    struct writer *writer = load_acquire(&session->next_to_check), *first = NULL;
    for (int checked = 0; checked < OWNERS_CHECKED_PER_CLAIM; checked++, writer = writer->older) {
        /* Pairs with the exchange in create, as does the load above through the store below. */
        if (!writer) writer = load_acquire(&session->writers);
        if (!writer || writer == first) break;
        first = first ?: writer;
        store_release(&session->next_to_check, writer->older);
        int owner = load_relaxed(&writer->owner);
        bool ended = owner != OWNED_FOR_GOOD && sys(tgkill, session->pid, owner, 0) == -ESRCH;
        if (ended && atomic_compare_exchange_strong(&writer->owner, &owner, thread)) return writer;
    }
    return NULL;
}

static struct writer *create(struct session *session, int thread) {
    struct lane lane = {0};
    if (!lane_create(&lane, &session->segment)) return NULL;
    struct writer *writer = arena_take(&session->arena, sizeof *writer);
    if (!writer) return NULL;
    writer->session = session;
    writer->lane = lane;
    store_relaxed(&writer->owner, thread);
    writer->older = load_relaxed(&session->writers);
    while (!atomic_compare_exchange_weak(&session->writers, &writer->older, writer)) {}
    return writer;
}

static struct writer *claim(struct session *session) {
    /* A child of vfork runs on its parent's thread state, which outlives the child's id. */
    bool borrowed = sys(getpid) != session->pid;
    int thread = borrowed ? OWNED_FOR_GOOD : (int)sys(gettid);
    struct writer *writer = borrowed ? NULL : take_over(session, thread);
    if (!writer) writer = create(session, thread);
    if (!writer) return NULL;
    writer->busy = false;
    writer->nested = NULL;
    walker_reset(&writer->walker);
    return writer;
}

struct writer *writer_enter_slowly(struct session *session) {
    bool first_attempt = this_thread.generation != session->generation;
    if (first_attempt) {
        this_thread.writer = NULL;
        /* Pairs with writer_if_claimed in a signal handler, which must not see a parent's writer.
         */
        atomic_signal_fence(memory_order_seq_cst);
        this_thread.generation = session->generation;
    }
    if (!this_thread.writer && !first_attempt && ++this_thread.serial % EVENTS_PER_CLAIM_ATTEMPT)
        return NULL;
    struct writer **place = &this_thread.writer;
    for (int level = 0; level < MOST_NESTED_WRITERS; level++, place = &(*place)->nested) {
        if (!*place) *place = claim(session);
        if (!*place) break;
        if (!(*place)->busy) return writer_occupy(*place);
    }
    return NULL;
}

bool writer_is_interrupted(const struct session *session) {
    struct writer *writer = writer_if_claimed(session);
    return writer && writer->busy;
}

struct cell_record *writer_add_cell(struct writer *writer, enum cell_kind kind, uint32_t owner) {
    struct cell_record *cell;
    if (!table_append(&writer->session->segment, TABLE_CELLS, 1, (void **)&cell)) return NULL;
    cell->owner = owner;
    cell->kind = kind;
    return cell;
}
