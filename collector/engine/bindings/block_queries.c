/* The methods of _native.Reader through which a scan for lost blocks learns where the blocks are.
 * _native.pyi describes each. They all concern the blocks of malloc only. */
#include "native.h"

#include "../holdings.h"

/* Gives an array's contents to Python and frees it. The result is None unless `is_whole`. */
static PyObject *hand_over(struct array *array, bool is_whole) {
    PyObject *result = is_whole ? PyBytes_FromStringAndSize(array->items, (Py_ssize_t)array->bytes)
                                : Py_NewRef(Py_None);
    free(array->items);
    return result;
}

/* Returns how many blocks were written. Every slot is written, and the next one overwrites it if
 * it was empty: a branch on that would be mispredicted half of the time. */
static size_t pack_blocks(const struct blocks *blocks, uint64_t *packed, size_t room) {
    size_t count = 0;
    for (const struct shard *shard = blocks->shards; shard < blocks->shards + SHARDS; shard++)
        for (const struct block *at = shard->slots; at < shard->slots + shard->capacity; at++) {
            if (count == room) return count;
            uint64_t size = at->size < PACKED_SIZE_MASK ? at->size : PACKED_SIZE_MASK;
            packed[count] = at->address << PACKED_SIZE_BITS | size;
            count += (at->address != 0) & (at->heap == MALLOC_HEAP);
        }
    return count;
}

/* Sorts packed blocks by their address, with a radix sort from the lowest digit up. False without
 * memory. */
static bool sort_packed(uint64_t *packed, size_t count) {
    enum { DIGIT_BITS = 11, DIGIT_VALUES = 1 << DIGIT_BITS };
    uint64_t varying = 0;
    for (size_t i = 0; i < count; i++) varying |= packed[i] ^ packed[0];
    varying &= ~(uint64_t)PACKED_SIZE_MASK;
    uint64_t *spare = malloc((count + 1) * sizeof *spare), *from = packed, *to = spare;
    if (!spare) return false;
    /* Bits that all addresses have in common need no pass. */
    while (varying) {
        unsigned shift = (unsigned)__builtin_ctzll(varying);
        varying &= ~((uint64_t)(DIGIT_VALUES - 1) << shift);
        size_t places[DIGIT_VALUES] = {0}, end = count;
        for (size_t i = 0; i < count; i++) places[(from[i] >> shift) % DIGIT_VALUES]++;
        for (size_t digit = DIGIT_VALUES; digit--;) places[digit] = end -= places[digit];
        for (size_t i = 0; i < count; i++)
            to[places[(from[i] >> shift) % DIGIT_VALUES]++] = from[i];
        uint64_t *sorted = to;
        to = from, from = sorted;
    }
    if (from != packed) memcpy(packed, from, count * sizeof *packed);
    free(spare);
    return true;
}

PyObject *reader_pack_blocks(PyObject *self, PyObject *arguments) {
    struct reader *reader = (struct reader *)self;
    struct merge *merge = &reader->merge;
    Py_buffer into;
    if (!PyArg_ParseTuple(arguments, "w*", &into)) return NULL;
    size_t count, room = (size_t)into.len / sizeof(uint64_t);
    WHILE_LOCKED(reader,
                 count = merge->segment ? pack_blocks(&merge->ledger->blocks, into.buf, room) : 0);
    PyThreadState *thread = PyEval_SaveThread();
    bool is_sorted = sort_packed(into.buf, count);
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&into);
    return is_sorted ? PyLong_FromSize_t(count) : PyErr_NoMemory();
}

static bool look_up(struct ledger *ledger, struct array addresses, struct array *found) {
    size_t count = COUNT(addresses, uint64_t);
    if (!array_reserve(found, count * sizeof(uint64_t[3]))) return false;
    for (size_t i = 0; i < count; i++) {
        const struct block *block = block_at(ledger, MALLOC_HEAP, ITEM(addresses, uint64_t, i));
        uint64_t row[] = {UINT64_MAX, UINT64_MAX, UINT64_MAX};
        if (block) row[0] = block->size, row[1] = block->site, row[2] = block->stamp;
        APPEND(found, &row);
    }
    return true;
}

PyObject *reader_look_up_blocks(PyObject *self, PyObject *arguments) {
    struct reader *reader = (struct reader *)self;
    struct array addresses, found = {0};
    if (!PyArg_ParseTuple(arguments, "y#", &addresses.items, (Py_ssize_t *)&addresses.bytes))
        return NULL;
    bool is_whole;
    WHILE_LOCKED(reader, is_whole = reader->merge.segment &&
                                    look_up(reader->merge.ledger, addresses, &found));
    return hand_over(&found, is_whole);
}

static bool live_between(struct ledger *ledger, uint64_t first, uint64_t last,
                         struct array *found) {
    const struct departures *departures = &ledger->departures;
    /* Without all its events, the ledger may lack some of the blocks. */
    if (ledger->account.has_gap || ledger->account.refused_blocks || ledger->first_skip_stamp)
        return false;
    if (last == INT64_MAX) last = departures->fork_stamp;
    return departures_live_between(departures, &ledger->blocks, first, last, found);
}

PyObject *reader_blocks_between(PyObject *self, PyObject *arguments) {
    struct reader *reader = (struct reader *)self;
    uint64_t first = 0, last = INT64_MAX;
    if (!PyArg_ParseTuple(arguments, "|kk", &first, &last)) return NULL;
    struct array found = {0};
    bool is_whole;
    WHILE_LOCKED(reader, is_whole = reader->merge.segment &&
                                    live_between(reader->merge.ledger, first, last, &found));
    return hand_over(&found, is_whole);
}
