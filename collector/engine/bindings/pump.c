/* _native.Pump: the loop that takes the events of every monitored process.
 *
 * It runs in a thread of its own and never holds the GIL, so nothing that Python does can make a
 * target wait. In each round, every process's reader gets a turn of at most `turn_events` events.
 * Targets do not wake the pump, which would cost them a system call. Instead it naps between
 * rounds, and the naps grow longer while little arrives. */
#include "native.h"

#include <time.h>

/* A reader that gives this many events in a turn is busy, and the pump goes back to its shortest
 * nap. It is a quarter of a lane's smallest ring, which a longer nap could let fill up. */
enum { BUSY_EVENTS = 32 };

/* Looking at a process costs several cache misses even if it has no event. So one that has been
 * silent for a second is looked at only once in SILENT_NAPS of the longest naps. A sampled process
 * never waits for the daemon, and can be left for longer. */
enum { SILENT_AFTER_NS = 1000 * 1000 * 1000, SILENT_NAPS = 3, SILENT_SAMPLED_NAPS = 10 };

/* A reader, when it last gave an event, and when it is next to be looked at. */
struct entry {
    struct reader *reader;
    uint64_t last_event_ns, due_at_ns;
};

struct pump {
    PyObject ob_base;
    uint64_t turn_events, shortest_nap_ns, longest_nap_ns;
    uint64_t shown_at_ns;         /* when progress was last shown to all targets */
    _Atomic uint64_t alive_at_ns; /* the latest sign that the loop runs, for stalled_seconds */
    /* Protects `entries` and `count`. It is never held while events are applied. */
    pthread_mutex_t lock;
    struct entry *entries;
    size_t count;
    _Atomic bool stopping;
};

static PyObject *pump_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(named)) {
    struct pump *pump = (struct pump *)type->tp_alloc(type, 0);
    if (!pump) return NULL;
    pthread_mutex_init(&pump->lock, NULL);
    pump->alive_at_ns = monotonic_ns();
    if (!PyArg_ParseTuple(arguments, "kkk", &pump->turn_events, &pump->shortest_nap_ns,
                          &pump->longest_nap_ns))
        Py_CLEAR(pump);
    return (PyObject *)pump;
}

static void pump_free(PyObject *self) {
    struct pump *pump = (struct pump *)self;
    while (pump->count) Py_DECREF(pump->entries[--pump->count].reader);
    free(pump->entries);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *pump_add(PyObject *self, PyObject *arguments) {
    struct pump *pump = (struct pump *)self;
    PyObject *reader;
    if (!PyArg_ParseTuple(arguments, "O!", &reader_type, &reader)) return NULL;
    pthread_mutex_lock(&pump->lock);
    struct entry *entries = realloc(pump->entries, (pump->count + 1) * sizeof *entries);
    if (entries)
        (pump->entries = entries)[pump->count++] =
            (struct entry){(struct reader *)Py_NewRef(reader), monotonic_ns(), 0};
    pthread_mutex_unlock(&pump->lock);
    return entries ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static PyObject *pump_remove(PyObject *self, PyObject *argument) {
    struct pump *pump = (struct pump *)self;
    struct reader *reader = (struct reader *)argument;
    bool found = false;
    pthread_mutex_lock(&pump->lock);
    for (size_t i = 0; i < pump->count && !found; i++)
        if ((found = pump->entries[i].reader == reader))
            pump->entries[i] = pump->entries[--pump->count];
    pthread_mutex_unlock(&pump->lock);
    if (!found) Py_RETURN_NONE;
    /* The pump may be in the middle of this reader's turn. Taking the lock waits for that to end,
     * before our reference is dropped. */
    PyThreadState *thread = PyEval_SaveThread();
    reader_lock(reader);
    reader_unlock(reader);
    PyEval_RestoreThread(thread);
    Py_DECREF(reader);
    Py_RETURN_NONE;
}

/* Advances `*index` to the next entry that is due by `then_ns`, and returns false if there is none.
 * Sets `*merge` to the entry's merge and locks it, or to NULL if another thread has or wants that
 * lock. */
static bool take_turn(struct pump *pump, size_t *index, uint64_t then_ns, struct merge **merge) {
    pthread_mutex_lock(&pump->lock);
    while (*index < pump->count && pump->entries[*index].due_at_ns > then_ns) ++*index;
    bool exists = *index < pump->count;
    *merge = exists ? &pump->entries[*index].reader->merge : NULL;
    if (exists && ((*merge)->waiters || pthread_mutex_trylock(&(*merge)->lock) != 0)) *merge = NULL;
    pthread_mutex_unlock(&pump->lock);
    return exists;
}

/* Sets when an entry is next due. The list may have changed since its turn began, so that `index`
 * is now another entry. That is harmless: the other one is looked at once too early or too late. */
static void schedule(struct pump *pump, size_t index, uint64_t now, bool had_events,
                     bool is_sampled) {
    pthread_mutex_lock(&pump->lock);
    if (index < pump->count) {
        struct entry *entry = &pump->entries[index];
        if (had_events) entry->last_event_ns = now;
        uint64_t pause = pump->longest_nap_ns * (is_sampled ? SILENT_SAMPLED_NAPS : SILENT_NAPS);
        entry->due_at_ns = now > entry->last_event_ns + SILENT_AFTER_NS ? now + pause : 0;
    }
    pthread_mutex_unlock(&pump->lock);
}

/* Tells every target that the daemon is alive. With many busy targets, a round can take longer than
 * a thread with a full lane would wait without such a sign. */
static void show_progress_to_all(struct pump *pump) {
    uint64_t now = monotonic_ns();
    if (now - pump->shown_at_ns < pump->longest_nap_ns) return;
    pump->alive_at_ns = pump->shown_at_ns = now;
    struct merge *merge;
    for (size_t index = 0; take_turn(pump, &index, UINT64_MAX, &merge); index++) {
        if (!merge) continue;
        merge_show_progress(merge);
        pthread_mutex_unlock(&merge->lock);
    }
}

/* Gives each reader that is due a turn, and returns the most events that any one gave. A reader
 * that was skipped because it was locked counts as busy, so that it is soon tried again. */
static uint64_t run_round(struct pump *pump) {
    uint64_t most = 0, now = monotonic_ns();
    pump->alive_at_ns = now;
    struct merge *merge;
    for (size_t index = 0; take_turn(pump, &index, now, &merge); index++) {
        uint64_t applied = merge ? merge_drain(merge, pump->turn_events) : BUSY_EVENTS;
        bool is_sampled = merge && merge->samples.capacity;
        if (merge) pthread_mutex_unlock(&merge->lock);
        schedule(pump, index, now, applied, is_sampled);
        if (applied > BUSY_EVENTS) show_progress_to_all(pump);
        if (applied > most) most = applied;
    }
    return most;
}

static PyObject *pump_run(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    struct pump *pump = (struct pump *)self;
    PyThreadState *thread = PyEval_SaveThread();
    for (uint64_t nap = pump->shortest_nap_ns; !pump->stopping;) {
        uint64_t most = run_round(pump);
        /* Skip the nap only if there is a real backlog. Reading right behind a thread would keep
         * taking the cache line of its lane's head away from it, and slow it down. */
        if (most >= pump->turn_events / 4) continue;
        nap = most >= BUSY_EVENTS ? pump->shortest_nap_ns : nap + nap / 2;
        if (nap > pump->longest_nap_ns) nap = pump->longest_nap_ns;
        nanosleep(&(struct timespec){.tv_nsec = (long)nap}, NULL);
    }
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

static PyObject *pump_stop(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    ((struct pump *)self)->stopping = true;
    Py_RETURN_NONE;
}

static PyObject *pump_stalled_seconds(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    /* Read this before the clock, or the difference could be negative. */
    uint64_t alive_at_ns = ((struct pump *)self)->alive_at_ns;
    return PyFloat_FromDouble((double)(monotonic_ns() - alive_at_ns) / 1e9);
}

static PyMethodDef methods[] = {
    {"add", pump_add, METH_VARARGS, NULL},
    {"remove", pump_remove, METH_O, NULL},
    {"run", pump_run, METH_NOARGS, NULL},
    {"stalled_seconds", pump_stalled_seconds, METH_NOARGS, NULL},
    {"stop", pump_stop, METH_NOARGS, NULL},
    {0},
};

PyTypeObject pump_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "collector.engine._native.Pump",
    .tp_basicsize = sizeof(struct pump),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = pump_new,
    .tp_dealloc = pump_free,
    .tp_methods = methods,
};
