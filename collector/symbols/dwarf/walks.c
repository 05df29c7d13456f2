/* The loops over every byte of a unit's entries and of its line table. _walks.pyi describes each
 * call. The input is untrusted: reading past its end gives zeros, and makes the call fail. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>

enum { TAG_INLINED_SUBROUTINE = 0x1d, TAG_SUBPROGRAM = 0x2e };
enum { AT_HIGH_PC = 0x12, AT_RANGES = 0x55, FORM_IMPLICIT_CONST = 0x21 };
/* How a form's value is stored, if not in a fixed number of bytes. */
enum { LEB = 0xf0, LEB_AND_4, STRING, BLOCK, BLOCK1, BLOCK2, BLOCK4, INDIRECT, UNKNOWN };
enum { EXTENDED, COPY, ADVANCE_PC, ADVANCE_LINE, SET_FILE, CONST_ADD_PC = 8, FIXED_ADVANCE_PC };
enum { END_SEQUENCE = 1, SET_ADDRESS };
enum { MOST_CODES = 1 << 20, MOST_DEPTH = 1024, MOST_FIELDS = 256 };

struct cursor {
    const uint8_t *data;
    uint64_t at, end;
    bool is_damaged;
};

static void skip(struct cursor *cursor, uint64_t size) {
    cursor->is_damaged |= size > cursor->end - cursor->at;
    cursor->at = cursor->is_damaged ? cursor->end : cursor->at + size;
}

static uint8_t read_byte(struct cursor *cursor) {
    skip(cursor, 1);
    return cursor->is_damaged ? 0 : cursor->data[cursor->at - 1];
}

static uint64_t read_number(struct cursor *cursor, unsigned size) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 8 * size; shift += 8)
        value |= (uint64_t)read_byte(cursor) << shift;
    return value;
}

static uint64_t read_leb(struct cursor *cursor, bool is_signed) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 70; shift += 7) {
        uint8_t byte = read_byte(cursor);
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return is_signed && byte & 0x40 && shift < 57 ? value - (0x80ull << shift) : value;
    }
    cursor->is_damaged = true;
    return 0;
}

static struct cursor cursor_in(const Py_buffer *buffer, uint64_t start, uint64_t end) {
    struct cursor cursor = {buffer->buf, 0, Py_MIN(end, (uint64_t)buffer->len), false};
    skip(&cursor, start);
    return cursor;
}

/* Rows of unknown number, which become a bytes object. */
struct rows {
    char *data;
    size_t size, room;
    bool lacks_memory;
};

static void add_row(struct rows *rows, uint64_t first, uint32_t second, uint32_t third) {
    struct {
        uint64_t first;
        uint32_t second, third;
    } row = {first, second, third};
    if (rows->size == rows->room) {
        size_t room = rows->room ? 2 * rows->room : 256 * sizeof row;
        char *data = realloc(rows->data, room);
        rows->lacks_memory |= !data;
        if (!data) return;
        rows->data = data, rows->room = room;
    }
    memcpy(rows->data + rows->size, &row, sizeof row);
    rows->size += sizeof row;
}

static PyObject *finished(struct rows *rows, bool is_damaged) {
    PyObject *result = is_damaged || rows->lacks_memory
                           ? PyErr_Format(PyExc_ValueError, "the DWARF is damaged or too large")
                           : PyBytes_FromStringAndSize(rows->data, rows->size);
    free(rows->data);
    return result;
}

/* Reads one attribute and form of an abbreviation. Returns false after the last. */
static bool read_field(struct cursor *layout, uint64_t *attribute, uint64_t *form) {
    *attribute = read_leb(layout, false);
    *form = read_leb(layout, false);
    if (*form == FORM_IMPLICIT_CONST) read_leb(layout, true);
    return *attribute || *form;
}

static PyObject *abbreviation_offsets(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer section;
    unsigned long long start;
    if (!PyArg_ParseTuple(arguments, "y*K", &section, &start)) return NULL;
    struct cursor cursor = cursor_in(&section, start, UINT64_MAX);
    uint64_t *offsets = NULL, count = 0, code, attribute, form;
    while (cursor.at < cursor.end && (code = read_leb(&cursor, false)) && code < MOST_CODES) {
        if (code >= count) {
            uint64_t *more = realloc(offsets, 2 * code * sizeof *offsets);
            if (!more) break;
            memset(more + count, 0, (2 * code - count) * sizeof *offsets);
            offsets = more, count = 2 * code;
        }
        offsets[code] = cursor.at;
        read_leb(&cursor, false), read_byte(&cursor);
        /* A field may take no byte of an entry, so without a limit a small file could take hours.
         */
        for (int fields = 0; read_field(&cursor, &attribute, &form); fields++)
            cursor.is_damaged |= fields == MOST_FIELDS;
    }
    PyBuffer_Release(&section);
    return finished(&(struct rows){.data = (char *)offsets, .size = count * sizeof *offsets},
                    cursor.is_damaged);
}

static void skip_value(struct cursor *cursor, uint64_t form, const Py_buffer *storage) {
    for (;;) {
        int kind = form < (uint64_t)storage->len ? ((const uint8_t *)storage->buf)[form] : UNKNOWN;
        if (kind < LEB)
            skip(cursor, kind);
        else if (kind == LEB || kind == LEB_AND_4)
            read_leb(cursor, false), skip(cursor, kind == LEB ? 0 : 4);
        else if (kind == STRING)
            while (read_byte(cursor)) continue;
        else if (kind == BLOCK)
            skip(cursor, read_leb(cursor, false));
        else if (kind <= BLOCK4)
            skip(cursor, read_number(cursor, 1 << (kind - BLOCK1)));
        else if (kind == INDIRECT && (form = read_leb(cursor, false)))
            continue;
        else
            cursor->is_damaged = true;
        return;
    }
}

static PyObject *entries_with_code(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer info, layouts, offsets, storage;
    unsigned long long start, end;
    if (!PyArg_ParseTuple(arguments, "y*KKy*y*y*", &info, &start, &end, &layouts, &offsets,
                          &storage))
        return NULL;
    struct cursor cursor = cursor_in(&info, start, end);
    struct rows rows = {0};
    uint32_t enclosing[MOST_DEPTH] = {0}; /* for each depth, how many listed entries are open */
    int depth = 0;
    do {
        uint64_t entry = cursor.at, code = read_leb(&cursor, false), offset = 0, attribute, form;
        if (!code) { /* the end of a list of children */
            depth--;
            continue;
        }
        if (code < offsets.len / sizeof offset)
            memcpy(&offset, (uint64_t *)offsets.buf + code, sizeof offset);
        struct cursor layout = cursor_in(&layouts, offset ?: UINT64_MAX, UINT64_MAX);
        uint64_t tag = read_leb(&layout, false);
        bool has_children = read_byte(&layout), has_code = false;
        while (read_field(&layout, &attribute, &form)) {
            has_code |= attribute == AT_HIGH_PC || attribute == AT_RANGES;
            skip_value(&cursor, form, &storage);
        }
        has_code &= tag == TAG_SUBPROGRAM || tag == TAG_INLINED_SUBROUTINE;
        if (has_code) add_row(&rows, entry, enclosing[depth], tag == TAG_INLINED_SUBROUTINE);
        cursor.is_damaged |= layout.is_damaged || depth + has_children == MOST_DEPTH;
        if (has_children && !cursor.is_damaged)
            depth++, enclosing[depth] = enclosing[depth - 1] + has_code;
    } while (depth > 0 && cursor.at < cursor.end && !cursor.is_damaged);
    PyBuffer_Release(&info);
    PyBuffer_Release(&layouts);
    PyBuffer_Release(&offsets);
    PyBuffer_Release(&storage);
    return finished(&rows, cursor.is_damaged);
}

static PyObject *run_line_program(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer program, operand_counts;
    int line_base;
    unsigned char step, line_range;
    if (!PyArg_ParseTuple(arguments, "y*y*bib", &program, &operand_counts, &step, &line_base,
                          &line_range))
        return NULL;
    struct cursor cursor = cursor_in(&program, 0, UINT64_MAX);
    cursor.is_damaged = !line_range;
    struct rows rows = {0}, sequences = {0};
    uint64_t address = 0, first_special = operand_counts.len + 1;
    uint32_t file = 1, line = 1, row_count = 0, first_row = 0;
    while (cursor.at < cursor.end && !cursor.is_damaged) {
        uint8_t opcode = read_byte(&cursor);
        if (opcode >= first_special) {
            address += (opcode - first_special) / line_range * step;
            line += line_base + (opcode - first_special) % line_range;
            add_row(&rows, address, file, line), row_count++;
        } else if (opcode == COPY) {
            add_row(&rows, address, file, line), row_count++;
        } else if (opcode == ADVANCE_PC) {
            address += read_leb(&cursor, false) * step;
        } else if (opcode == ADVANCE_LINE) {
            line += read_leb(&cursor, true);
        } else if (opcode == SET_FILE) {
            file = read_leb(&cursor, false);
        } else if (opcode == CONST_ADD_PC) {
            address += (255 - first_special) / line_range * step;
        } else if (opcode == FIXED_ADVANCE_PC) {
            address += read_number(&cursor, 2);
        } else if (opcode != EXTENDED) {
            for (int n = ((const uint8_t *)operand_counts.buf)[opcode - 1]; n > 0; n--)
                read_leb(&cursor, false);
        } else {
            uint64_t size = read_leb(&cursor, false);
            struct cursor operands = cursor;
            skip(&cursor, size);
            opcode = size ? read_byte(&operands) : 0;
            if (opcode == SET_ADDRESS) address = read_number(&operands, Py_MIN(size - 1, 8));
            if (opcode == END_SEQUENCE) {
                if (row_count > first_row) add_row(&sequences, address, first_row, row_count);
                address = 0, file = line = 1, first_row = row_count;
            }
        }
    }
    PyBuffer_Release(&program);
    PyBuffer_Release(&operand_counts);
    bool is_damaged = cursor.is_damaged || rows.lacks_memory || sequences.lacks_memory;
    return Py_BuildValue("NN", finished(&rows, is_damaged), finished(&sequences, is_damaged));
}

static PyMethodDef functions[] = {
    {"abbreviation_offsets", abbreviation_offsets, METH_VARARGS, NULL},
    {"entries_with_code", entries_with_code, METH_VARARGS, NULL},
    {"run_line_program", run_line_program, METH_VARARGS, NULL},
    {0},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_walks", .m_size = -1,
                                        .m_methods = functions};

#define ADD_CONSTANT(name) PyModule_AddIntConstant(module, #name, name)

PyMODINIT_FUNC PyInit__walks(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && (ADD_CONSTANT(LEB) || ADD_CONSTANT(LEB_AND_4) || ADD_CONSTANT(STRING) ||
                   ADD_CONSTANT(BLOCK) || ADD_CONSTANT(BLOCK1) || ADD_CONSTANT(BLOCK2) ||
                   ADD_CONSTANT(BLOCK4) || ADD_CONSTANT(INDIRECT) || ADD_CONSTANT(UNKNOWN)))
        Py_CLEAR(module);
    return module;
}
