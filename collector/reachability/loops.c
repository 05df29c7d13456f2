/* Makes graph.h and chunks.h callable from Python. _loops.pyi describes each call. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "chunks.h"
#include "graph.h"

#define LENGTH(buffer, type) ((size_t)(buffer).len / sizeof(type))

typedef struct {
    PyObject ob_base;
    Py_buffer starts, sizes;
    struct graph graph;
} GraphObject;

static PyObject *refuse(const char *message) {
    PyErr_SetString(PyExc_ValueError, message);
    return NULL;
}

static bool are_in_order(const struct block_index *index) {
    for (uint32_t block = 0; block < index->count; block++)
        if (block_end(index, block) <= index->starts[block] ||
            (block && index->starts[block] < block_end(index, block - 1)))
            return false;
    return true;
}

static PyObject *set_up(GraphObject *self) {
    size_t count = LENGTH(self->starts, uint64_t);
    if (self->sizes.len != self->starts.len) return refuse("each block needs a start and a size");
    if (count >= NO_BLOCK) return PyErr_NoMemory();
    self->graph.index =
        (struct block_index){.starts = self->starts.buf, .sizes = self->sizes.buf, .count = count};
    if (!are_in_order(&self->graph.index)) return refuse("blocks overlap, or are not sorted");
    return graph_init(&self->graph) ? Py_NewRef(self) : PyErr_NoMemory();
}

static PyObject *new_graph(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(names)) {
    GraphObject *self = (GraphObject *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    PyObject *result = NULL;
    int finds_unaligned;
    if (PyArg_ParseTuple(arguments, "y*y*p", &self->starts, &self->sizes, &finds_unaligned)) {
        self->graph.finds_unaligned = finds_unaligned;
        result = set_up(self);
    }
    Py_DECREF(self);
    return result;
}

static void delete_graph(PyObject *object) {
    GraphObject *self = (GraphObject *)object;
    graph_free(&self->graph);
    PyBuffer_Release(&self->starts);
    PyBuffer_Release(&self->sizes);
    Py_TYPE(object)->tp_free(object);
}

static struct graph *graph_of(PyObject *self) { return &((GraphObject *)self)->graph; }

static PyObject *add_memory(PyObject *self, PyObject *arguments) {
    unsigned long address;
    Py_buffer words;
    int is_root_memory;
    if (!PyArg_ParseTuple(arguments, "ky*p", &address, &words, &is_root_memory)) return NULL;
    bool done = graph_add_memory(graph_of(self), address, words.buf, LENGTH(words, uint64_t),
                                 is_root_memory);
    PyBuffer_Release(&words);
    return done ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static PyObject *add_roots(PyObject *self, PyObject *arguments) {
    Py_buffer words;
    if (!PyArg_ParseTuple(arguments, "y*", &words)) return NULL;
    graph_add_roots(graph_of(self), words.buf, LENGTH(words, uint64_t));
    PyBuffer_Release(&words);
    Py_RETURN_NONE;
}

static PyObject *classify(PyObject *self, PyObject *arguments) {
    Py_buffer extra, kinds, leaders;
    if (!PyArg_ParseTuple(arguments, "y*w*w*", &extra, &kinds, &leaders)) return NULL;
    const struct graph *graph = graph_of(self);
    bool fits = LENGTH(kinds, uint8_t) == graph->index.count &&
                LENGTH(leaders, uint32_t) == graph->index.count;
    PyThreadState *state = PyEval_SaveThread();
    bool done =
        fits && graph_classify(graph, extra.buf, LENGTH(extra, uint32_t), kinds.buf, leaders.buf);
    PyEval_RestoreThread(state);
    PyBuffer_Release(&extra);
    PyBuffer_Release(&kinds);
    PyBuffer_Release(&leaders);
    if (!fits) return refuse("each block needs a kind and a leader");
    return done ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static PyMethodDef graph_methods[] = {
    {"add_memory", add_memory, METH_VARARGS, NULL},
    {"add_roots", add_roots, METH_VARARGS, NULL},
    {"classify", classify, METH_VARARGS, NULL},
    {0},
};

static PyTypeObject graph_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "collector.reachability._loops.Graph",
    .tp_basicsize = sizeof(GraphObject),
    .tp_new = new_graph,
    .tp_dealloc = delete_graph,
    .tp_methods = graph_methods,
};

static PyObject *call_walk_chunks(PyObject *Py_UNUSED(module), PyObject *arguments) {
    struct chunk_walk walk = {0};
    Py_buffer words;
    if (!PyArg_ParseTuple(arguments, "y*k(kkk)", &words, &walk.end, &walk.next, &walk.previous,
                          &walk.previous_word))
        return NULL;
    const size_t row_bytes = CHUNK_ROW_WORDS * sizeof *walk.rows;
    walk.rows = malloc(((size_t)words.len / SMALLEST_CHUNK + 1) * row_bytes);
    enum walk_outcome outcome =
        walk.rows ? walk_chunks(&walk, words.buf, LENGTH(words, uint64_t)) : WALK_FAILED;
    PyBuffer_Release(&words);
    if (!walk.rows) return PyErr_NoMemory();
    PyObject *result = Py_BuildValue("i(kkk)y#", outcome, walk.next, walk.previous,
                                     walk.previous_word, walk.rows, walk.row_count * row_bytes);
    free(walk.rows);
    return result;
}

static PyObject *call_mark_free_list(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer starts, sizes, first_words, is_cached;
    unsigned long link, link_offset;
    if (!PyArg_ParseTuple(arguments, "y*y*y*w*kk", &starts, &sizes, &first_words, &is_cached, &link,
                          &link_offset))
        return NULL;
    struct used_chunks chunks = {starts.buf, sizes.buf, first_words.buf, is_cached.buf,
                                 LENGTH(starts, uint64_t)};
    bool fits = sizes.len == starts.len && first_words.len == starts.len &&
                LENGTH(is_cached, uint8_t) == chunks.count;
    size_t marked = fits ? mark_free_list(&chunks, link, link_offset) : 0;
    PyBuffer_Release(&starts);
    PyBuffer_Release(&sizes);
    PyBuffer_Release(&first_words);
    PyBuffer_Release(&is_cached);
    return fits ? PyLong_FromSize_t(marked) : refuse("the columns differ in length");
}

static PyMethodDef functions[] = {
    {"walk_chunks", call_walk_chunks, METH_VARARGS, NULL},
    {"mark_free_list", call_mark_free_list, METH_VARARGS, NULL},
    {0},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_loops", .m_size = -1,
                                        .m_methods = functions};

#define ADD_CONSTANT(name) PyModule_AddIntConstant(module, #name, name)

PyMODINIT_FUNC PyInit__loops(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddType(module, &graph_type) || ADD_CONSTANT(REACHABLE) ||
                   ADD_CONSTANT(DIRECTLY_LOST) || ADD_CONSTANT(INDIRECTLY_LOST) ||
                   ADD_CONSTANT(SUPPRESSED) || ADD_CONSTANT(WALK_NEEDS_MORE) ||
                   ADD_CONSTANT(WALK_REACHED_END) || ADD_CONSTANT(WALK_REACHED_FENCE) ||
                   ADD_CONSTANT(CHUNK_ROW_WORDS) || ADD_CONSTANT(SMALLEST_CHUNK)))
        Py_CLEAR(module);
    return module;
}
