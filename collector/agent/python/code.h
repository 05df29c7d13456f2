/* Turns a place in a code object into a location: a function, a file and a line.
 *
 * An address does not identify a code object, because a program that compiles code as it runs gets
 * the same addresses again and again. So each code object is given an identity, a hash of its
 * names and its table of lines. A cache leads from the address to that identity, and the agent
 * wraps the destructor of code objects to empty their entries. */
#pragma once

#include "interpreter.h"
#include "lines.h"

enum { CODE_CACHE_BITS = 13, CODE_CACHE_WAYS = 2, PLACE_CACHE_BITS = 13 };

/* A key and a value that threads may overwrite without a lock. The key is stored XORed with the
 * value, so the halves of two different pairs match no key. */
struct checked_pair {
    _Atomic uint64_t check, value;
};

INLINE bool pair_find(const struct checked_pair *pair, uint64_t key, uint64_t *value) {
    /* Pairs with the store in pair_store: a record that the value refers to is filled in. */
    *value = load_acquire(&pair->value);
    return (load_relaxed(&pair->check) ^ *value) == key;
}

struct code_caches {
    /* From a code object's address to its identity. */
    struct checked_pair codes[1 << CODE_CACHE_BITS][CODE_CACHE_WAYS];
    /* From a session, a code object's identity and an instruction, to a location. */
    struct checked_pair places[1 << PLACE_CACHE_BITS];
};

/* Set before an interpreter is made known, and never changed. */
SHARED struct code_caches *code_caches;

/* Maps the caches. False if there is no memory. */
bool code_prepare(void);

/* The wrapper of the destructor. */
void code_destroy(char *code);
void code_start_watching(const struct interpreter *interpreter);
void code_stop_watching(const struct interpreter *interpreter);

/* Call this before code_identity. An interpreter that was unloaded and loaded again has its own
 * destructor back. */
INLINE void code_keep_watching(const struct interpreter *interpreter) {
    /* Pairs with the exchange in code_start_watching: the cache has been emptied. */
    if (unlikely(load_acquire(destructor_of(interpreter->code_type)) != code_destroy))
        code_start_watching(interpreter);
}

INLINE struct checked_pair *code_slots(struct code_caches *caches, const void *code) {
    return caches->codes[(uintptr_t)code / 32 % (1 << CODE_CACHE_BITS)];
}

/* A bit that is set in every identity, and one that is set for the code that runs imports. */
#define IDENTITY_IS_VALID (1ULL << 63)
#define IDENTITY_OF_IMPORTLIB (1ULL << 62)

uint64_t code_identity_slowly(const struct interpreter *interpreter, const char *code);

/* The identity of a code object that the calling thread is running. 0 if it is no code object.
 * `caches` is code_caches, which a loop should read only once. */
INLINE uint64_t code_identity(const struct interpreter *interpreter, struct code_caches *caches,
                              const char *code) {
    uint64_t identity;
    return likely(pair_find(code_slots(caches, code), (uintptr_t)code, &identity))
               ? identity
               : code_identity_slowly(interpreter, code);
}

/* A place in a code object. */
struct code_place {
    const char *code;
    uint64_t identity;
    int32_t instruction; /* an index; negative before the first */
};

/* Room to work in, which would not fit on a small stack. */
struct code_scratch {
    char text[MAX_PATH + 8];
    struct line_cursor lines;
};

uint32_t code_location_slowly(const struct interpreter *interpreter, struct session *session,
                              const struct code_place *place, struct code_scratch *scratch);

INLINE uint64_t place_key(const struct session *session, const struct code_place *place) {
    return place->identity + ((uint64_t)session->generation << 32 | (uint32_t)place->instruction);
}

INLINE struct checked_pair *place_slot(uint64_t key) {
    return &code_caches->places[key % (1 << PLACE_CACHE_BITS)];
}

/* The id of the segment's record for the place's line, which is added if it is new. 0 if the table
 * is full. */
INLINE uint32_t code_location(const struct interpreter *interpreter, struct session *session,
                              const struct code_place *place, struct code_scratch *scratch) {
    uint64_t key = place_key(session, place), id;
    return likely(pair_find(place_slot(key), key, &id))
               ? (uint32_t)id
               : code_location_slowly(interpreter, session, place, scratch);
}
