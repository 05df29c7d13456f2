/* _native.Pump: drains every reader in turn, without the GIL, so that nothing that Python does
 * can make a target wait. */
#include "native.h"

#include <time.h>

/* A quarter of a lane's smallest ring: at this many events a nap, that ring is close to filling. */
enum { BUSY_EVENTS = 32 };

struct pump {
    PyObject ob_base;
    uint64_t turn_events, shortest_nap_ns, longest_nap_ns;
    uint64_t shown_at_ns;
    /* Guards the list; never held during a drain. */
    pthread_mutex_t lock;
    struct reader **readers;
    size_t count;
    _Atomic bool stopping;
};

static PyObject *pump_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(named)) {
    struct pump *pump = (struct pump *)type->tp_alloc(type, 0);
    if (!pump) return NULL;
    pthread_mutex_init(&pump->lock, NULL);
    if (!PyArg_ParseTuple(arguments, "kkk", &pump->turn_events, &pump->shortest_nap_ns,
                          &pump->longest_nap_ns))
        Py_CLEAR(pump);
    return (PyObject *)pump;
}

static void pump_free(PyObject *self) {
    struct pump *pump = (struct pump *)self;
    while (pump->count) Py_DECREF(pump->readers[--pump->count]);
    free(pump->readers);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *pump_add(PyObject *self, PyObject *arguments) {
    struct pump *pump = (struct pump *)self;
    PyObject *reader;
    if (!PyArg_ParseTuple(arguments, "O!", &reader_type, &reader)) return NULL;
    pthread_mutex_lock(&pump->lock);
    struct reader **readers = realloc(pump->readers, (pump->count + 1) * sizeof *readers);
    if (readers) (pump->readers = readers)[pump->count++] = (struct reader *)Py_NewRef(reader);
    pthread_mutex_unlock(&pump->lock);
    return readers ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static PyObject *pump_remove(PyObject *self, PyObject *argument) {
    struct pump *pump = (struct pump *)self;
    struct reader *reader = (struct reader *)argument;
    bool found = false;
    pthread_mutex_lock(&pump->lock);
    for (size_t i = 0; i < pump->count && !found; i++)
        if ((found = pump->readers[i] == reader)) pump->readers[i] = pump->readers[--pump->count];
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

/* False past the end of the list. `merge` is locked, or NULL if Python is using it. */
static bool take_turn(struct pump *pump, size_t index, struct merge **merge) {
    pthread_mutex_lock(&pump->lock);
    bool exists = index < pump->count;
    *merge = exists ? &pump->readers[index]->merge : NULL;
    if (exists && ((*merge)->waiters || pthread_mutex_trylock(&(*merge)->lock) != 0)) *merge = NULL;
    pthread_mutex_unlock(&pump->lock);
    return exists;
}

/* With many busy targets, a round takes longer than one would wait without a sign of life. */
static void show_progress_to_all(struct pump *pump) {
    uint64_t now = monotonic_ns();
    if (now - pump->shown_at_ns < pump->longest_nap_ns) return;
    pump->shown_at_ns = now;
    struct merge *merge;
    for (size_t index = 0; take_turn(pump, index, &merge); index++) {
        if (!merge) continue;
        merge_show_progress(merge);
        pthread_mutex_unlock(&merge->lock);
    }
}

/* Returns the most events that one reader gave. One that is passed over counts as busy, so that it
 * is soon tried again. */
static uint64_t go_round(struct pump *pump) {
    uint64_t most = 0;
    struct merge *merge;
    for (size_t index = 0; take_turn(pump, index, &merge); index++) {
        uint64_t folded = merge ? merge_drain(merge, pump->turn_events) : BUSY_EVENTS;
        if (merge) pthread_mutex_unlock(&merge->lock);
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

static PyMethodDef methods[] = {
    {"add", pump_add, METH_VARARGS, NULL},
    {"remove", pump_remove, METH_O, NULL},
    {"run", pump_run, METH_NOARGS, NULL},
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
