#include "native.h"

#include "allowance.h"

#ifdef __x86_64__
#include <x86intrin.h>
#endif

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
    size_t block_bytes, sites;
    if (!PyArg_ParseTuple(arguments, "kk", &block_bytes, &sites)) return NULL;
    block_allowance.limit = block_bytes;
    site_allowance.limit = sites;
    Py_RETURN_NONE;
}

static PyObject *set_spool(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int file;
    if (!PyArg_ParseTuple(arguments, "i", &file)) return NULL;
    spool_file = file;
    return PyLong_FromLong(spool_error);
}

static PyMethodDef functions[] = {
    {"read_tsc", read_tsc, METH_NOARGS, NULL},
    {"set_allowance", set_allowance, METH_VARARGS, NULL},
    {"set_spool", set_spool, METH_VARARGS, NULL},
    {0},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_size = -1,
                                        .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddType(module, &reader_type) || PyModule_AddType(module, &pump_type)))
        Py_CLEAR(module);
    return module;
}
