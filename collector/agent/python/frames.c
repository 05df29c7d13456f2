#include "frames.h"

#include "free_lists.h"
#include "hooking.h"

/* Whether an address can belong to one of the callers on the calling thread's stack. */
INLINE bool is_in_a_caller(const void *address, const struct thread_stack *stack, uintptr_t sp) {
    enum { LARGEST_FIBER_STACK = 8 << 20 };
    bool is_own_stack = sp >= stack->low && sp < stack->top;
    return (uintptr_t)address - sp < (is_own_stack ? stack->top - sp : LARGEST_FIBER_STACK);
}

/* At its exit, Python frees the states of daemon threads, which may still be running native code.
 * It stops calling itself initialised before that, and it never frees their frames. So what was
 * read from the state is good if Python is still initialised afterwards. */
INLINE void find_innermost(struct python_thread *thread, const struct python_build *build,
                           const struct thread_stack *stack, uintptr_t sp) {
    const struct interpreter *interpreter = thread->interpreter;
    thread->frame = thread->record = NULL;
    const char *state = interpreter->is_initialized() ? interpreter->this_threads_state() : NULL;
    if (!state) return;
    const char *frame = FIELD(const char *, state, build->thread.frame);
    const char *record = FIELD(const char *, state, build->thread.record);
    /* Pairs with the locks that Python takes between the two steps. */
    load_load_fence();
    if (!interpreter->is_initialized()) return;
    /* While a thread runs no Python code, its record is one that lies inside its state. */
    if (build->thread.record && !is_in_a_caller(record, stack, sp)) return;
    thread->frame = build->thread.frame ? frame : FIELD(const char *, record, build->record.frame);
    thread->record = record;
}

/* From 3.14, the lowest bits of the pointer are flags. */
INLINE const char *code_of(const struct python_build *build, const char *frame) {
    return (const char *)(FIELD(uintptr_t, frame, build->frame.code) & ~(uintptr_t)3);
}

INLINE const char *caller_of(const struct python_build *build, const char *frame) {
    return FIELD(const char *, frame, build->frame.previous);
}

INLINE bool is_entry_frame(const struct python_build *build, const char *frame) {
    return FIELD(uint8_t, frame, build->frame.owner) >= OWNED_BY_NATIVE_CALL;
}

INLINE uint64_t hash_frames(const struct interpreter *interpreter, const struct python_build *build,
                            const char *frame) {
    const enum frame_linkage linkage = build->linkage;
    struct code_caches *caches = code_caches;
    uint64_t hash = 0;
    for (int left = MAX_STACK_DEPTH; frame; frame = caller_of(build, frame)) {
        if (linkage == ENTRY_FRAMES && is_entry_frame(build, frame)) {
            hash++;
            continue;
        }
        if (!left--) return ~hash;
        const char *code = code_of(build, frame);
        uint64_t place = linkage == RECORD_PER_FRAME
                             ? FIELD(uint32_t, frame, build->frame.instruction)
                             : FIELD(uintptr_t, frame, build->frame.instruction) - (uintptr_t)code;
        /* An instruction's offset is even, which leaves one bit for this. */
        if (linkage == RECORD_PER_RUN) place += FIELD(uint8_t, frame, build->frame.is_first_of_run);
        hash = (hash << 23 | hash >> 41) * 0xd6e8feb86659fd93ULL + place +
               code_identity(interpreter, caches, code);
    }
    return hash;
}

void python_read_thread(struct python_thread *thread, const struct thread_stack *stack,
                        uintptr_t sp) {
    const struct interpreter *interpreter = thread->interpreter;
    code_keep_watching(interpreter);
    free_lists_keep_limiting(interpreter);
    pymalloc_keep_hooked(interpreter);
    switch (interpreter->build->minor) {
#define CASE(minor)                                                                                \
    case minor:                                                                                    \
        find_innermost(thread, PYTHON_BUILD(minor), stack, sp);                                    \
        thread->hash = hash_frames(interpreter, PYTHON_BUILD(minor), thread->frame);               \
        return;
        EACH_PYTHON_MINOR(CASE)
#undef CASE
    }
}

/* Reads where a frame is. False if Python's own tracebacks would leave it out, because it is still
 * being set up. What it allocates then belongs to the line that calls it. */
INLINE bool read_place(const struct interpreter *interpreter, const struct python_build *build,
                       const char *frame, struct code_place *place) {
    const char *code = place->code = code_of(build, frame);
    if (!(place->identity = code_identity(interpreter, code_caches, code))) return false;
    if (build->linkage == RECORD_PER_FRAME) {
        place->instruction = FIELD(int32_t, frame, build->frame.instruction);
        return true;
    }
    const char *instruction = FIELD(const char *, frame, build->frame.instruction);
    place->instruction = (int32_t)((instruction - code - build->code.size) >> 1);
    return place->instruction >= FIELD(int32_t, code, build->code.first_traceable) ||
           FIELD(uint8_t, frame, build->frame.owner) == OWNED_BY_GENERATOR;
}

/* The entry frame of the run that `frame` is in, or NULL. */
INLINE const char *entry_of_run(const struct python_build *build, const char *frame) {
    while (frame && !is_entry_frame(build, frame)) frame = caller_of(build, frame);
    return frame;
}

static bool can_read(const char *object, size_t last_field) {
    return (uintptr_t)object % sizeof(uintptr_t) == 0 && is_readable(object) &&
           is_readable(object + last_field);
}

uintptr_t python_find_record_carefully(const struct interpreter *interpreter) {
    enum { MOST_FRAMES = 1 << 14 };
    const struct python_build *build = interpreter->build;
    const char *state = interpreter->this_threads_state(), *innermost_entry = NULL;
    if (!state || !can_read(state, build->thread.frame)) return 0;
    const char *frame = FIELD(const char *, state, build->thread.frame);
    for (int left = MOST_FRAMES; frame; frame = caller_of(build, frame)) {
        if (!left-- || !can_read(frame, build->frame.owner)) return 0;
        if (is_entry_frame(build, frame)) {
            /* An entry frame runs a few instructions that lie in the interpreter's own data. */
            uintptr_t instruction = FIELD(uintptr_t, frame, build->frame.instruction);
            if (!module_holds(interpreter->module, instruction, 1)) return 0;
            innermost_entry = innermost_entry ?: frame;
        } else if (!can_read(code_of(build, frame), OBJECT_TYPE) ||
                   FIELD(char *, code_of(build, frame), OBJECT_TYPE) != interpreter->code_type) {
            return 0;
        }
    }
    return (uintptr_t)innermost_entry;
}

uintptr_t python_innermost_record(const struct python_thread *thread) {
    const struct python_build *build = thread->interpreter->build;
    return (uintptr_t)(build->thread.record ? thread->record : entry_of_run(build, thread->frame));
}

INLINE void list_frames(const struct python_thread *thread, struct python_frames *frames,
                        const struct python_build *build) {
    const bool has_entries = build->linkage == ENTRY_FRAMES;
    const char *frame = thread->frame, *record = has_entries ? NULL : thread->record;
    struct python_frame *listed = frames->innermost_first;
    for (int left = MAX_STACK_DEPTH; frame; frame = caller_of(build, frame)) {
        if (has_entries && is_entry_frame(build, frame)) {
            record = NULL;
            continue;
        }
        if (!left--) break;
        if (has_entries && !record) record = entry_of_run(build, frame);
        listed->record = (uintptr_t)record;
        listed += read_place(thread->interpreter, build, frame, &listed->place);
        bool ends_run = build->linkage == RECORD_PER_FRAME ||
                        (!has_entries && FIELD(bool, frame, build->frame.is_first_of_run));
        if (ends_run && record) record = FIELD(const char *, record, build->record.previous);
    }
    frames->count = (uint32_t)(listed - frames->innermost_first);
    frames->has_more = frame;
}

void python_list_frames(const struct python_thread *thread, struct python_frames *frames) {
    switch (thread->interpreter->build->minor) {
#define CASE(minor)                                                                                \
    case minor: return list_frames(thread, frames, PYTHON_BUILD(minor));
        EACH_PYTHON_MINOR(CASE)
#undef CASE
    }
}
