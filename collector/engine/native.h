/* What the extension's two Python types share. _native.pyi documents them. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "merge.h"

struct reader {
    PyObject ob_base;
    struct merge merge;
};

extern PyTypeObject reader_type, pump_type;

/* In call_tree.c. */
PyObject *hash_stacks(PyObject *module, PyObject *arguments);
PyObject *spell_stacks(PyObject *module, PyObject *arguments);

/* Call without the GIL. */
void reader_lock(struct reader *reader);
void reader_unlock(struct reader *reader);
