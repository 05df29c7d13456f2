/* Defines the Python module collector.engine._native, and its small functions. Its two types are in
 * reader.c and pump.c, and _native.pyi documents all of them. */
#include "native.h"

#include <malloc.h>

#include "../allowance.h"
#include "../site_store.h"

#ifdef __x86_64__
#include <x86intrin.h>
#endif

/* Reads the processor's time stamp counter, with which agents stamp their events. The fence keeps
 * the read from running ahead of earlier loads. */
static PyObject *read_tsc(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
#ifdef __x86_64__
    _mm_lfence();
    return PyLong_FromUnsignedLongLong(__rdtsc());
#else
    PyErr_SetString(PyExc_ValueError, "its clock does not exist on this machine");
    return NULL;
#endif
}

static PyObject *set_allowance(PyObject *Py_UNUSED(module), PyObject *arguments) {
    size_t block_bytes, site_bytes;
    if (!PyArg_ParseTuple(arguments, "kk", &block_bytes, &site_bytes)) return NULL;
    /* Otherwise malloc raises this threshold by itself, and keeps each thread's largest copies. */
    mallopt(M_MMAP_THRESHOLD, LARGE_BYTES);
    block_allowance.limit = block_bytes;
    site_allowance.limit = site_bytes;
    Py_RETURN_NONE;
}

static PyObject *set_spool(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int file;
    if (!PyArg_ParseTuple(arguments, "i", &file)) return NULL;
    spool_file = file;
    return PyLong_FromLong(spool_error);
}

static PyObject *pack_site(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *words;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "y#", &words, &size)) return NULL;
    struct site site;
    if (size != sizeof site) return PyErr_Format(PyExc_ValueError, "a site is cut short");
    uint8_t packed[LONGEST_PACKED];
    size = pack_words(packed, memcpy(&site, words, sizeof site), SITE_WORDS);
    return PyBytes_FromStringAndSize((char *)packed, size);
}

static PyObject *keep_departures(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    departures_are_kept = true;
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"keep_departures", keep_departures, METH_NOARGS, NULL},
    {"hash_stacks", hash_stacks, METH_VARARGS, NULL},
    {"pack_site", pack_site, METH_VARARGS, NULL},
    {"spell_stacks", spell_stacks, METH_VARARGS, NULL},
    {"read_tsc", read_tsc, METH_NOARGS, NULL},
    {"set_allowance", set_allowance, METH_VARARGS, NULL},
    {"set_spool", set_spool, METH_VARARGS, NULL},
    {"survey_pages", survey_pages, METH_VARARGS, NULL},
    {0},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_size = -1,
                                        .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddType(module, &reader_type) || PyModule_AddType(module, &pump_type) ||
                   PyModule_AddIntMacro(module, PACKED_SIZE_BITS)))
        Py_CLEAR(module);
    return module;
}
