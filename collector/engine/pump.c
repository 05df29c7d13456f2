/* _native.Pump: drains every reader in turn, without the GIL, so that nothing that Python does
 * can make a target wait. */
#include "native.h"

#include <time.h>

/* A quarter of a lane's smallest ring: at this many events a nap, that ring is close to filling. */
enum { BUSY_EVENTS = 32 };

/* A look at a silent process costs several cache misses, so after a while it gets fewer. A sampled
 * one never waits for us, and gets fewer still. */
enum { SILENT_AFTER_NS = 1000 * 1000 * 1000, SILENT_NAPS = 3, SILENT_SAMPLED_NAPS = 10 };

struct entry {
    struct reader *reader;
    uint64_t heard_at_ns, due_at_ns;
};

struct pump {
    PyObject ob_base;
    uint64_t turn_events, shortest_nap_ns, longest_nap_ns;
    uint64_t shown_at_ns;
    _Atomic uint64_t moved_at_ns; /* when a round began, or was last seen to go on */
    /* Guards the list; never held during a drain. */
    pthread_mutex_t lock;
    struct entry *entries;
    size_t count;
    _Atomic bool stopping;
};

static PyObject *pump_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(named)) {
    struct pump *pump = (struct pump *)type->tp_alloc(type, 0);
    if (!pump) return NULL;
    pthread_mutex_init(&pump->lock, NULL);
    pump->moved_at_ns = monotonic_ns();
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
    /* A turn that had begun must end before our reference goes. */
    PyThreadState *thread = PyEval_SaveThread();
    reader_lock(reader);
    reader_unlock(reader);
    PyEval_RestoreThread(thread);
    Py_DECREF(reader);
    Py_RETURN_NONE;
}

/* The first entry from `*index` on that is due by then. False past the end of the list. `merge` is
 * locked, or NULL if Python is using it. */
static bool take_turn(struct pump *pump, size_t *index, uint64_t then_ns, struct merge **merge) {
    pthread_mutex_lock(&pump->lock);
    while (*index < pump->count && pump->entries[*index].due_at_ns > then_ns) ++*index;
    bool exists = *index < pump->count;
    *merge = exists ? &pump->entries[*index].reader->merge : NULL;
    if (exists && ((*merge)->waiters || pthread_mutex_trylock(&(*merge)->lock) != 0)) *merge = NULL;
    pthread_mutex_unlock(&pump->lock);
    return exists;
}

/* If the list has changed meanwhile, another entry merely gets one early or late look. */
static void schedule(struct pump *pump, size_t index, uint64_t now, bool heard, bool is_sampled) {
    pthread_mutex_lock(&pump->lock);
    if (index < pump->count) {
        struct entry *entry = &pump->entries[index];
        if (heard) entry->heard_at_ns = now;
        uint64_t pause = pump->longest_nap_ns * (is_sampled ? SILENT_SAMPLED_NAPS : SILENT_NAPS);
        entry->due_at_ns = now > entry->heard_at_ns + SILENT_AFTER_NS ? now + pause : 0;
    }
    pthread_mutex_unlock(&pump->lock);
}

/* With many busy targets, a round takes longer than one would wait without a sign of life. */
static void show_progress_to_all(struct pump *pump) {
    uint64_t now = monotonic_ns();
    if (now - pump->shown_at_ns < pump->longest_nap_ns) return;
    pump->moved_at_ns = pump->shown_at_ns = now;
    struct merge *merge;
    for (size_t index = 0; take_turn(pump, &index, UINT64_MAX, &merge); index++) {
        if (!merge) continue;
        merge_show_progress(merge);
        pthread_mutex_unlock(&merge->lock);
    }
}

/* Returns the most events that one reader gave. One that is passed over counts as busy, so that it
 * is soon tried again. */
static uint64_t go_round(struct pump *pump) {
    uint64_t most = 0, now = monotonic_ns();
    pump->moved_at_ns = now;
    struct merge *merge;
    for (size_t index = 0; take_turn(pump, &index, now, &merge); index++) {
        uint64_t folded = merge ? merge_drain(merge, pump->turn_events) : BUSY_EVENTS;
        bool is_sampled = merge && merge->samples.capacity;
        if (merge) pthread_mutex_unlock(&merge->lock);
        schedule(pump, index, now, folded, is_sampled);
        if (folded > BUSY_EVENTS) show_progress_to_all(pump);
        if (folded > most) most = folded;
    }
    return most;
}

static PyObject *pump_run(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    struct pump *pump = (struct pump *)self;
    PyThreadState *thread = PyEval_SaveThread();
    for (uint64_t nap = pump->shortest_nap_ns; !pump->stopping;) {
        uint64_t most = go_round(pump);
        /* Chasing a lane's head would keep taking its cache line from the target. */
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
    uint64_t moved_at_ns = ((struct pump *)self)->moved_at_ns; /* before the clock is read */
    return PyFloat_FromDouble((double)(monotonic_ns() - moved_at_ns) / 1e9);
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
