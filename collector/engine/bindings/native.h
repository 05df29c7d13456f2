/* Declarations for the files that make up the Python module. _native.pyi documents the module. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "../merge.h"

/* From this size on, memory is worth giving back to the kernel as soon as it is free. */
enum { LARGE_BYTES = 1 << 20 };

/* The Python object that reads one process's segment. */
struct reader {
    PyObject ob_base;
    struct merge merge;
};

extern PyTypeObject reader_type, pump_type;

/* The two arguments for a "y#" of Py_BuildValue. */
#define AS_BYTES(array) (array).items ?: "", (Py_ssize_t)(array).bytes

/* In resident.c. */
PyObject *survey_pages(PyObject *module, PyObject *arguments);

/* In call_tree.c. */
PyObject *hash_stacks(PyObject *module, PyObject *arguments);
PyObject *spell_stacks(PyObject *module, PyObject *arguments);

/* Locks a reader against the pump and other threads. This can wait, so release the GIL first. */
void reader_lock(struct reader *reader);
void reader_unlock(struct reader *reader);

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

/* In block_queries.c. A packed block is its address, above this many bits for its size. */
enum { PACKED_SIZE_BITS = 16, PACKED_SIZE_MASK = (1 << PACKED_SIZE_BITS) - 1 };
PyObject *reader_pack_blocks(PyObject *self, PyObject *arguments);
PyObject *reader_look_up_blocks(PyObject *self, PyObject *arguments);
PyObject *reader_blocks_between(PyObject *self, PyObject *arguments);
