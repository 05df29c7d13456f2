/* The two loops that visit every frame of every stack, for analysis/call_tree.py.
 *
 * A call tree is an array of `struct frame_record`, and a stack is the index of its innermost
 * frame. Frame 0 is the empty stack. A tree may come from a damaged capture, so every index is
 * checked. */
#include "native.h"

struct tree {
    const struct frame_record *frames;
    size_t count, locations;
};

static bool is_frame(const struct tree *tree, size_t index) {
    return index && index < tree->count && tree->frames[index].location < tree->locations;
}

static uint32_t caller_of(const struct tree *tree, uint32_t index) {
    return tree->frames[index].caller < index ? tree->frames[index].caller : 0;
}

/* Lists a stack's locations from the innermost one outwards, and returns how many there are. */
static unsigned walk(const struct tree *tree, uint32_t stack, uint32_t *locations) {
    unsigned depth = 0;
    for (; depth < MAX_STACK_DEPTH && is_frame(tree, stack); stack = caller_of(tree, stack))
        locations[depth++] = tree->frames[stack].location;
    return depth;
}

/* The bytes of each location, end to end. Location n has those from starts[n] to starts[n + 1]. */
struct spellings {
    const char *bytes;
    const uint64_t *starts;
};

/* Takes (frames, bytes, starts), and returns false with an exception set if they do not agree. */
static bool read_spellings(PyObject *given, struct tree *tree, struct spellings *spellings) {
    Py_ssize_t frames_size, bytes_size, starts_size;
    if (!PyArg_ParseTuple(given, "y#y#y#", &tree->frames, &frames_size, &spellings->bytes,
                          &bytes_size, &spellings->starts, &starts_size))
        return false;
    size_t starts = (size_t)starts_size / sizeof *spellings->starts;
    bool is_valid = starts && spellings->starts[starts - 1] == (uint64_t)bytes_size;
    for (size_t i = 1; is_valid && i < starts; i++)
        is_valid = spellings->starts[i - 1] <= spellings->starts[i];
    if (!is_valid) PyErr_SetString(PyExc_ValueError, "the locations' spellings are malformed");
    tree->count = (size_t)frames_size / sizeof *tree->frames;
    tree->locations = starts - 1;
    return is_valid;
}

static size_t length_of(const struct spellings *spellings, uint32_t location) {
    return spellings->starts[location + 1] - spellings->starts[location];
}

PyObject *spell_stacks(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *given;
    const uint32_t *stacks;
    Py_ssize_t stacks_size, most_bytes;
    int outermost_first;
    struct tree tree;
    struct spellings spellings;
    if (!PyArg_ParseTuple(arguments, "O!y#pn", &PyTuple_Type, &given, &stacks, &stacks_size,
                          &outermost_first, &most_bytes) ||
        !read_spellings(given, &tree, &spellings))
        return NULL;
    PyObject *texts = PyList_New(0);
    for (size_t i = 0; texts && i < (size_t)stacks_size / sizeof *stacks && most_bytes > 0; i++) {
        uint32_t locations[MAX_STACK_DEPTH];
        unsigned depth = walk(&tree, stacks[i], locations);
        size_t size = 0;
        for (unsigned at = 0; at < depth; at++) size += length_of(&spellings, locations[at]);
        most_bytes -= (Py_ssize_t)size;
        PyObject *text = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
        char *next = text ? PyBytes_AS_STRING(text) : NULL;
        for (unsigned at = 0; text && at < depth; at++) {
            uint32_t location = locations[outermost_first ? depth - 1 - at : at];
            next = mempcpy(next, spellings.bytes + spellings.starts[location],
                           length_of(&spellings, location));
        }
        if (!text || PyList_Append(texts, text)) Py_CLEAR(texts);
        Py_XDECREF(text);
    }
    return texts;
}

static uint64_t mixed(uint64_t value) {
    for (int round = 0; round < 2; round++) value = (value ^ value >> 32) * 0xd6e8feb86659fd93;
    return value ^ value >> 32;
}

/* A frame's caller comes before it, so one pass in order extends each caller's hash by one frame.
 */
static void hash_frames(const struct tree *tree, const struct spellings *spellings,
                        bool skips_repeats, uint64_t *hashes, uint64_t *last_words) {
    for (uint32_t index = 1; index < tree->count; index++) {
        if (!is_frame(tree, index)) continue;
        uint32_t caller = caller_of(tree, index), location = tree->frames[index].location;
        uint64_t hash = hashes[caller], last = last_words[caller], word;
        for (size_t at = 0; at + sizeof word <= length_of(spellings, location); at += sizeof word) {
            memcpy(&word, spellings->bytes + spellings->starts[location] + at, sizeof word);
            if (!skips_repeats || word != last) hash = mixed(hash + mixed(word));
            last = word;
        }
        hashes[index] = hash;
        last_words[index] = last;
    }
}

PyObject *hash_stacks(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *given;
    int skips_repeats;
    struct tree tree;
    struct spellings spellings;
    if (!PyArg_ParseTuple(arguments, "O!p", &PyTuple_Type, &given, &skips_repeats) ||
        !read_spellings(given, &tree, &spellings))
        return NULL;
    size_t size = (tree.count ?: 1) * sizeof(uint64_t);
    uint64_t *last_words = calloc(1, size);
    PyObject *hashes =
        last_words ? PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size) : PyErr_NoMemory();
    if (hashes)
        hash_frames(&tree, &spellings, skips_repeats, memset(PyBytes_AS_STRING(hashes), 0, size),
                    last_words);
    free(last_words);
    return hashes;
}
