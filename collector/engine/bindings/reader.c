/* The Python type _native.Reader, which holds one mapped segment and its ledger. _native.pyi
 * documents its methods. */
#include "native.h"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "../ages.h"
#include "../guard.h"
#include "../sample_scan.h"
#include "../site_columns.h"
#include "../site_rows.h"

void reader_lock(struct reader *reader) {
    reader->merge.waiters++;
    pthread_mutex_lock(&reader->merge.lock);
    reader->merge.waiters--;
}

void reader_unlock(struct reader *reader) { pthread_mutex_unlock(&reader->merge.lock); }

static PyObject *value_error(const char *message) {
    PyErr_SetString(PyExc_ValueError, message);
    return NULL;
}

static bool fits(const struct region *region, uint64_t least_record, uint64_t alignment,
                 uint64_t most_records, uint64_t size) {
    return !region->capacity || (region->offset % 64 == 0 && region->record_size >= least_record &&
                                 region->record_size % alignment == 0 &&
                                 region->capacity <= most_records && region->offset <= size &&
                                 region->capacity <= (size - region->offset) / region->record_size);
}

static int read_region(PyObject *fields, struct region *region) {
    return PyArg_ParseTuple(fields, "kkk", &region->offset, &region->record_size,
                            &region->capacity);
}

static bool read_scale(struct histogram_scale *scale, const char *bounds, Py_ssize_t size) {
    if (size != sizeof scale->bounds) return false;
    memcpy(scale->bounds, bounds, sizeof scale->bounds);
    if (scale->bounds[BUCKETS - 1] != UINT64_MAX) return false;
    scale_prepare(scale);
    return true;
}

static bool open_segment(struct merge *merge, PyObject *arguments) {
    struct ledger *ledger = merge->ledger;
    const char *sizes, *lifetimes;
    Py_ssize_t sizes_length, lifetimes_length;
    int file;
    if (!PyArg_ParseTuple(arguments, "ikO&O&O&O&O&y#y#kk", &file, &merge->size, read_region,
                          &merge->lanes, read_region, &merge->events, read_region, &merge->heaps,
                          read_region, &merge->sites, read_region, &merge->samples, &sizes,
                          &sizes_length, &lifetimes, &lifetimes_length, &ledger->most_blocks,
                          &ledger->ms_per_tick))
        return false;
    if (!read_scale(&ledger->sizes, sizes, sizes_length) ||
        !read_scale(&ledger->lifetimes, lifetimes, lifetimes_length))
        return value_error("the histogram bounds are malformed");
    if (merge->size < sizeof(struct segment_header) ||
        !fits(&merge->lanes, sizeof(struct lane_record), 64, MAX_LANES, merge->size) ||
        merge->events.record_size != sizeof(struct event) ||
        !fits(&merge->events, sizeof(struct event), 8, UINT32_MAX, merge->size))
        return value_error("its lanes do not fit in it");
    if (!fits(&merge->heaps, sizeof(struct heap_record), 8, MAX_HEAPS, merge->size) ||
        !fits(&merge->sites, sizeof(struct site_record), 8, MAX_SITES, merge->size) ||
        !fits(&merge->samples, sizeof(struct sample_record), 8, MAX_SAMPLES, merge->size))
        return value_error("its heaps, sites or samples do not fit in it");
    ledger->is_sampled = merge->samples.capacity;
    struct stat status;
    if (fstat(file, &status) == 0 && status.st_uid != geteuid())
        ledger->blocks.share.user = ledger->accesses.pages.share.user =
            ledger->accesses.corrections.share.user = ledger->sites.share.user = status.st_uid;
    void *segment = mmap(NULL, merge->size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (segment == MAP_FAILED) return PyErr_SetFromErrno(PyExc_OSError);
    merge->segment = segment;
    guard_install();
    merge_open(merge);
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
    merge_close(&((struct reader *)self)->merge);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *reader_close(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    struct reader *reader = (struct reader *)self;
    WHILE_LOCKED(reader, merge_close(&reader->merge));
    Py_RETURN_NONE;
}

static PyObject *reader_drain(PyObject *self, PyObject *arguments) {
    struct reader *reader = (struct reader *)self;
    uint64_t budget = UINT64_MAX, applied;
    if (!PyArg_ParseTuple(arguments, "|k", &budget)) return NULL;
    WHILE_LOCKED(reader, applied = merge_drain(&reader->merge, budget));
    return PyLong_FromUnsignedLong(applied);
}

/* A page that was read would count as the daemon's own resident memory from then on. So a large
 * table is copied in steps, and each step's pages are unmapped again. The segment keeps them. */
static bool copy_words(struct merge *merge, uint64_t *words, uint64_t offset, uint64_t size) {
    for (uint64_t done = 0, step; merge->segment && done < size; done += step) {
        step = size - done < LARGE_BYTES ? size - done : LARGE_BYTES;
        if (!merge_copy_words(merge, words + done / 8, offset + done, step / 8)) return false;
        uint64_t page = (offset + done) & -(uint64_t)getpagesize();
        if (size > LARGE_BYTES) madvise(merge->segment + page, step, MADV_DONTNEED);
    }
    return merge->segment;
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
    WHILE_LOCKED(reader, copied = copy_words(merge, words, offset, size));
    if (copied) return bytes;
    Py_DECREF(bytes);
    return value_error("it was truncated while being read");
}

#define FROM_BYTES(array) &(array).items, (Py_ssize_t *)&(array).bytes
#define NOT_TAKEN "the reader is closed, or out of memory"

/* Takes the reference to `sites`. */
static PyObject *as_tuple(const struct snapshot *taken, PyObject *sites) {
    return Py_BuildValue("y#y#Ny#y#y#", AS_BYTES(taken->account), AS_BYTES(taken->heaps), sites,
                         AS_BYTES(taken->notices), AS_BYTES(taken->lanes),
                         AS_BYTES(taken->records));
}

static PyObject *reader_snapshot(PyObject *self, PyObject *arguments) {
    struct reader *reader = (struct reader *)self;
    int is_whole;
    if (!PyArg_ParseTuple(arguments, "p", &is_whole)) return NULL;
    struct snapshot taken;
    bool is_taken;
    WHILE_LOCKED(reader, is_taken = snapshot_take(&taken, &reader->merge, is_whole));
    PyObject *result = is_taken ? as_tuple(&taken, Py_BuildValue("y#", AS_BYTES(taken.sites)))
                                : value_error(NOT_TAKEN);
    snapshot_free(&taken);
    return result;
}

static PyObject *list_of_columns(struct site_columns *columns) {
    PyThreadState *thread = PyEval_SaveThread();
    site_columns_measure(columns);
    PyEval_RestoreThread(thread);
    PyObject *list = PyList_New(SITE_COLUMNS);
    char *buffers[SITE_COLUMNS];
    for (int i = 0; list && i < SITE_COLUMNS; i++) {
        Py_ssize_t size = (Py_ssize_t)columns->rows * columns->widths[i];
        PyObject *column = PyBytes_FromStringAndSize(NULL, size);
        PyList_SET_ITEM(list, i, column);
        if (column)
            buffers[i] = PyBytes_AS_STRING(column);
        else
            Py_CLEAR(list);
    }
    if (!list) return NULL;
    thread = PyEval_SaveThread();
    site_columns_fill(columns, buffers);
    PyEval_RestoreThread(thread);
    return list;
}

/* The packed sites are many small blocks, which malloc keeps for itself unless it is told not to.
 */
static void make_room_for_columns(struct merge *merge) {
    if (merge->segment && sites_drop_packed(&merge->ledger->sites) > LARGE_BYTES) malloc_trim(0);
}

static PyObject *reader_snapshot_in_columns(PyObject *self, PyObject *arguments) {
    struct reader *reader = (struct reader *)self;
    uint64_t end_stamp;
    int end_cpu, is_last;
    if (!PyArg_ParseTuple(arguments, "kip", &end_stamp, &end_cpu, &is_last)) return NULL;
    struct site_columns columns;
    bool is_taken;
    WHILE_LOCKED(reader,
                 is_taken = site_columns_take(&columns, &reader->merge, end_stamp, end_cpu));
    if (is_taken && is_last) WHILE_LOCKED(reader, make_room_for_columns(&reader->merge));
    PyObject *sites = is_taken ? list_of_columns(&columns) : value_error(NOT_TAKEN);
    PyObject *result =
        sites ? as_tuple(&columns.snapshot, Py_BuildValue("nN", (Py_ssize_t)columns.rows, sites))
              : NULL;
    site_columns_free(&columns);
    return result;
}

static PyObject *reader_restore(PyObject *self, PyObject *arguments) {
    struct reader *reader = (struct reader *)self;
    struct snapshot saved;
    if (!PyArg_ParseTuple(arguments, "y#y#y#y#y#y#", FROM_BYTES(saved.account),
                          FROM_BYTES(saved.heaps), FROM_BYTES(saved.sites),
                          FROM_BYTES(saved.notices), FROM_BYTES(saved.lanes),
                          FROM_BYTES(saved.records)))
        return NULL;
    bool restored;
    WHILE_LOCKED(reader, restored = snapshot_restore(&saved, &reader->merge));
    return PyBool_FromLong(restored);
}

static PyObject *reader_blocks(PyObject *self, PyObject *arguments) {
    struct reader *reader = (struct reader *)self;
    unsigned shard;
    if (!PyArg_ParseTuple(arguments, "I", &shard)) return NULL;
    struct array blocks, accesses = {0};
    bool whole;
    WHILE_LOCKED(reader, whole = snapshot_take_blocks(&blocks, &reader->merge, shard) &&
                                 snapshot_take_accesses(&accesses, &reader->merge, shard));
    PyObject *result = whole ? Py_BuildValue("y#y#", AS_BYTES(blocks), AS_BYTES(accesses))
                             : value_error(NOT_TAKEN);
    free(blocks.items);
    free(accesses.items);
    return result;
}

static PyObject *reader_restore_blocks(PyObject *self, PyObject *arguments) {
    struct reader *reader = (struct reader *)self;
    struct array blocks, accesses;
    if (!PyArg_ParseTuple(arguments, "y#y#", FROM_BYTES(blocks), FROM_BYTES(accesses))) return NULL;
    WHILE_LOCKED(reader, snapshot_restore_blocks(blocks, &reader->merge);
                 snapshot_restore_accesses(accesses, &reader->merge));
    Py_RETURN_NONE;
}

/* Frees the array. */
static PyObject *sites_as_bytes(struct array sites, bool whole) {
    PyObject *result = whole ? Py_BuildValue("y#", AS_BYTES(sites))
                             : value_error("it was truncated while being read");
    free(sites.items);
    return result;
}

static PyObject *reader_sampled_sites(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    struct reader *reader = (struct reader *)self;
    struct array sites;
    bool whole;
    WHILE_LOCKED(reader, whole = scan_samples(&reader->merge, true, &sites));
    return sites_as_bytes(sites, whole);
}

static PyObject *reader_site_rows(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    struct reader *reader = (struct reader *)self;
    struct array rows;
    bool whole;
    WHILE_LOCKED(reader, whole = site_rows_take(&reader->merge, &rows));
    return sites_as_bytes(rows, whole);
}

static PyObject *reader_ages(PyObject *self, PyObject *arguments) {
    struct reader *reader = (struct reader *)self;
    Py_buffer slots, ends;
    if (!PyArg_ParseTuple(arguments, "y*y*", &slots, &ends)) return NULL;
    struct ages_query query = {.slots = {slots.buf, (size_t)slots.len},
                               .period_ends = {ends.buf, (size_t)ends.len}};
    bool whole;
    WHILE_LOCKED(reader, whole = ages_take(&reader->merge, &query));
    PyBuffer_Release(&slots);
    PyBuffer_Release(&ends);
    return sites_as_bytes(query.answer, whole);
}

static PyObject *reader_tidy(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    struct reader *reader = (struct reader *)self;
    WHILE_LOCKED(reader, if (reader->merge.segment) sites_tidy(reader->merge.ledger));
    Py_RETURN_NONE;
}

static PyObject *reader_lag(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    uint64_t caught_up_ns = load_relaxed(&((struct reader *)self)->merge.caught_up_ns);
    return PyFloat_FromDouble((double)(monotonic_ns() - caught_up_ns) / 1e9);
}

/* Takes no lock, so that polling it never delays a drain. The text is static. */
static PyObject *reader_damage(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return Py_BuildValue("z", (const char *)((struct reader *)self)->merge.damage);
}

static PyObject *reader_newest_stamp(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    struct reader *reader = (struct reader *)self;
    uint64_t stamp;
    WHILE_LOCKED(reader,
                 stamp = reader->merge.ledger ? reader->merge.ledger->account.newest_stamp : 0);
    return PyLong_FromUnsignedLongLong(stamp);
}

static PyMethodDef methods[] = {
    {"ages", reader_ages, METH_VARARGS, NULL},
    {"blocks", reader_blocks, METH_VARARGS, NULL},
    {"blocks_between", reader_blocks_between, METH_VARARGS, NULL},
    {"close", reader_close, METH_NOARGS, NULL},
    {"damage", reader_damage, METH_NOARGS, NULL},
    {"drain", reader_drain, METH_VARARGS, NULL},
    {"lag", reader_lag, METH_NOARGS, NULL},
    {"look_up_blocks", reader_look_up_blocks, METH_VARARGS, NULL},
    {"newest_stamp", reader_newest_stamp, METH_NOARGS, NULL},
    {"pack_blocks", reader_pack_blocks, METH_VARARGS, NULL},
    {"read_words", reader_read_words, METH_VARARGS, NULL},
    {"restore", reader_restore, METH_VARARGS, NULL},
    {"restore_blocks", reader_restore_blocks, METH_VARARGS, NULL},
    {"sampled_sites", reader_sampled_sites, METH_NOARGS, NULL},
    {"site_rows", reader_site_rows, METH_NOARGS, NULL},
    {"snapshot", reader_snapshot, METH_VARARGS, NULL},
    {"snapshot_in_columns", reader_snapshot_in_columns, METH_VARARGS, NULL},
    {"tidy", reader_tidy, METH_NOARGS, NULL},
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
