/* _native.Reader: one mapped segment with its ledger. */
#include "native.h"

#include <sys/mman.h>

#include "guard.h"

void reader_lock(struct reader *reader) {
    reader->merge.waiters++;
    pthread_mutex_lock(&reader->merge.lock);
    reader->merge.waiters--;
}

void reader_unlock(struct reader *reader) { pthread_mutex_unlock(&reader->merge.lock); }

/* The lock is never held while the GIL is awaited, so Python's other threads cannot stall a drain.
 */
#define WHILE_LOCKED(reader, statement)                                                            \
    do {                                                                                           \
        PyThreadState *thread = PyEval_SaveThread();                                               \
        reader_lock(reader);                                                                       \
        statement;                                                                                 \
        reader_unlock(reader);                                                                     \
        PyEval_RestoreThread(thread);                                                              \
    } while (0)

static PyObject *value_error(const char *message) {
    PyErr_SetString(PyExc_ValueError, message);
    return NULL;
}

static bool fits(const struct region *region, uint64_t least_record, uint64_t size) {
    return region->offset % 64 == 0 && region->record_size >= least_record &&
           region->record_size % least_record == 0 && region->offset <= size &&
           region->capacity <= (size - region->offset) / region->record_size;
}

static bool read_scale(struct histogram_scale *scale, const char *bounds, Py_ssize_t size) {
    if (size != sizeof scale->bounds) return false;
    memcpy(scale->bounds, bounds, sizeof scale->bounds);
    if (scale->bounds[BUCKETS - 1] != UINT64_MAX) return false;
    scale_prepare(scale);
    return true;
}

static bool open_segment(struct merge *merge, PyObject *arguments) {
    struct region *lanes = &merge->lanes, *events = &merge->events;
    struct ledger *ledger = merge->ledger;
    const char *sizes, *lifetimes;
    Py_ssize_t sizes_length, lifetimes_length;
    int file;
    if (!PyArg_ParseTuple(arguments, "ik(kkk)(kkk)y#y#k", &file, &merge->size, &lanes->offset,
                          &lanes->record_size, &lanes->capacity, &events->offset,
                          &events->record_size, &events->capacity, &sizes, &sizes_length,
                          &lifetimes, &lifetimes_length, &ledger->most_blocks))
        return false;
    if (!read_scale(&ledger->sizes, sizes, sizes_length) ||
        !read_scale(&ledger->lifetimes, lifetimes, lifetimes_length))
        return value_error("the histogram bounds are malformed");
    if (merge->size < sizeof(struct segment_header) || lanes->capacity > MAX_LANES ||
        lanes->record_size < sizeof(struct lane_record) || !fits(lanes, 64, merge->size) ||
        events->record_size != sizeof(struct event) ||
        !fits(events, sizeof(struct event), merge->size))
        return value_error("its lanes do not fit in it");
    void *segment = mmap(NULL, merge->size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (segment == MAP_FAILED) return PyErr_SetFromErrno(PyExc_OSError);
    merge->segment = segment;
    guard_install();
    merge_attach(merge);
    return true;
}

static PyObject *reader_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(named)) {
    struct reader *reader = (struct reader *)type->tp_alloc(type, 0);
    if (!reader) return NULL;
    pthread_mutex_init(&reader->merge.lock, NULL);
    if (!(reader->merge.ledger = ledger_create()))
        PyErr_NoMemory();
    else if (open_segment(&reader->merge, arguments))
        return (PyObject *)reader;
    ledger_destroy(reader->merge.ledger);
    Py_DECREF(reader);
    return NULL;
}

static void reader_free(PyObject *self) {
    merge_detach(&((struct reader *)self)->merge);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *reader_close(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    struct reader *reader = (struct reader *)self;
    WHILE_LOCKED(reader, merge_detach(&reader->merge));
    Py_RETURN_NONE;
}

static PyObject *reader_drain(PyObject *self, PyObject *arguments) {
    struct reader *reader = (struct reader *)self;
    uint64_t budget = UINT64_MAX, folded;
    if (!PyArg_ParseTuple(arguments, "|k", &budget)) return NULL;
    WHILE_LOCKED(reader, folded = merge_drain(&reader->merge, budget));
    return PyLong_FromUnsignedLong(folded);
}

static PyObject *reader_read_words(PyObject *self, PyObject *arguments) {
    struct reader *reader = (struct reader *)self;
    struct merge *merge = &reader->merge;
    uint64_t offset, size;
    if (!PyArg_ParseTuple(arguments, "kk", &offset, &size)) return NULL;
    if ((offset | size) % 8 || offset > merge->size || size > merge->size - offset)
        return value_error("a table does not fit in it");
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    if (!bytes) return NULL;
    uint64_t *words = (uint64_t *)PyBytes_AS_STRING(bytes);
    bool copied;
    WHILE_LOCKED(reader,
                 copied = merge->segment && merge_copy_words(merge, words, offset, size / 8));
    if (copied) return bytes;
    Py_DECREF(bytes);
    return value_error("it was truncated while being read");
}

enum site_detail { NO_SITES, LIVE_SITES, ALL_SITES };

struct snapshot {
    struct heap heaps[MAX_HEAPS];
    struct event notices[RECENT_NOTICES];
    struct site *sites;
    size_t heap_count, notice_count, site_count;
    uint64_t events, lost_events, refused_blocks;
    bool has_gap, resumed;
    const char *damage;
};

static bool copy_sites(struct snapshot *snapshot, struct ledger *ledger, enum site_detail detail) {
    size_t room = 0;
    uint32_t slot = 0;
    for (struct site *site; detail != NO_SITES && (site = ledger_next_site(ledger, &slot));) {
        if (detail == LIVE_SITES && !site->figures.live_bytes) continue;
        if (snapshot->site_count == room) {
            room = 2 * room + SITES_PER_PAGE;
            struct site *sites = realloc(snapshot->sites, room * sizeof *sites);
            if (!sites) return false;
            snapshot->sites = sites;
        }
        snapshot->sites[snapshot->site_count++] = *site;
    }
    return true;
}

static bool take(struct snapshot *snapshot, struct merge *merge, enum site_detail detail) {
    if (!merge->segment) return false;
    struct ledger *ledger = merge->ledger;
    for (size_t id = 0; id < MAX_HEAPS; id++)
        if (ledger->heaps[id]) snapshot->heaps[snapshot->heap_count++] = *ledger->heaps[id];
    uint64_t first =
        ledger->notice_count > RECENT_NOTICES ? ledger->notice_count - RECENT_NOTICES : 0;
    for (uint64_t number = first; number < ledger->notice_count; number++)
        snapshot->notices[snapshot->notice_count++] = ledger->notices[number % RECENT_NOTICES];
    snapshot->events = ledger->events;
    snapshot->lost_events = merge->lost_events;
    snapshot->refused_blocks = ledger->refused_blocks;
    snapshot->has_gap = ledger->has_gap;
    snapshot->resumed = merge->resumed;
    snapshot->damage = merge->damage;
    return copy_sites(snapshot, ledger, detail);
}

#define AS_BYTES(array, count)                                                                     \
    (array) ? (const char *)(array) : "", (Py_ssize_t)((count) * sizeof *(array))

static PyObject *reader_snapshot(PyObject *self, PyObject *arguments) {
    struct reader *reader = (struct reader *)self;
    int detail;
    if (!PyArg_ParseTuple(arguments, "i", &detail)) return NULL;
    struct snapshot *snapshot = calloc(1, sizeof *snapshot);
    if (!snapshot) return PyErr_NoMemory();
    bool taken;
    WHILE_LOCKED(reader, taken = take(snapshot, &reader->merge, detail));
    const struct heap *heaps = snapshot->heaps;
    const struct event *notices = snapshot->notices;
    PyObject *result =
        taken ? Py_BuildValue("y#y#y#kkkOOz", AS_BYTES(heaps, snapshot->heap_count),
                              AS_BYTES(snapshot->sites, snapshot->site_count),
                              AS_BYTES(notices, snapshot->notice_count), snapshot->events,
                              snapshot->lost_events, snapshot->refused_blocks,
                              snapshot->has_gap ? Py_True : Py_False,
                              snapshot->resumed ? Py_True : Py_False, snapshot->damage)
              : value_error("the reader is closed, or out of memory");
    free(snapshot->sites);
    free(snapshot);
    return result;
}

/* Takes no lock, so that polling it never delays a drain. The text is static. */
static PyObject *reader_damage(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return Py_BuildValue("z", (const char *)((struct reader *)self)->merge.damage);
}

static PyMethodDef methods[] = {
    {"close", reader_close, METH_NOARGS, NULL},
    {"damage", reader_damage, METH_NOARGS, NULL},
    {"drain", reader_drain, METH_VARARGS, NULL},
    {"read_words", reader_read_words, METH_VARARGS, NULL},
    {"snapshot", reader_snapshot, METH_VARARGS, NULL},
    {0},
};

PyTypeObject reader_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "collector.engine._native.Reader",
    .tp_basicsize = sizeof(struct reader),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = reader_new,
    .tp_dealloc = reader_free,
    .tp_methods = methods,
};
