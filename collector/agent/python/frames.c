#include "frames.h"

#include "../stacks/sites.h"

/* One Python frame. */
struct python_frame {
    struct code_place place;
    uintptr_t record; /* an address in the native frame that evaluates it, or 0 */
};

/* One thread's room to work in. */
struct python_scratch {
    struct python_frame frames[MAX_STACK_DEPTH];
    struct joined_stack joined;
    bool is_glue[2 * MAX_STACK_DEPTH]; /* for each joined frame: it is the interpreter's own */
    struct code_scratch code;
};

bool python_is_on_stack(const struct interpreter *interpreter, const struct walker *walker) {
    for (uint32_t i = walker->depth; i; i--)
        if (walker->levels[i].rule->module == interpreter->module) return true;
    return false;
}

static void keep_loads_in_order(void) {
#ifndef __SANITIZE_THREAD__ /* which supports no fences */
    atomic_thread_fence(memory_order_acquire);
#endif
}

/* Whether an address can belong to one of the callers on the calling thread's stack. */
static bool is_in_a_caller(const void *address, const struct walker *walker, uintptr_t sp) {
    enum { LARGEST_FIBER_STACK = 8 << 20 };
    bool is_own_stack = sp >= walker->stack.low && sp < walker->stack.top;
    return (uintptr_t)address - sp < (is_own_stack ? walker->stack.top - sp : LARGEST_FIBER_STACK);
}

/* At its exit, Python frees the states of daemon threads, which may still be running native code.
 * It stops calling itself initialised before that, and it never frees their frames. So what was
 * read from the state is good if Python is still initialised afterwards. */
static void find_innermost(struct python_thread *thread, const struct walker *walker,
                           uintptr_t sp) {
    const struct interpreter *interpreter = thread->interpreter;
    const struct python_build *build = &interpreter->build;
    thread->frame = thread->record = NULL;
    const char *state = interpreter->is_initialized() ? interpreter->this_threads_state() : NULL;
    if (!state) return;
    const char *frame = FIELD(const char *, state, build->thread.frame);
    const char *record = FIELD(const char *, state, build->thread.record);
    /* Pairs with the locks that Python takes between the two steps. */
    keep_loads_in_order();
    if (!interpreter->is_initialized()) return;
    /* While a thread runs no Python code, its record is one that lies inside its state. */
    if (build->thread.record && !is_in_a_caller(record, walker, sp)) return;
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

/* `linkage` is a constant, so that each version gets a loop of its own. */
INLINE uint64_t hash_frames(const struct interpreter *interpreter, const char *frame,
                            enum frame_linkage linkage) {
    const struct python_build build = interpreter->build;
    uint64_t hash = 0;
    for (int left = MAX_STACK_DEPTH; frame; frame = caller_of(&build, frame)) {
        if (linkage == ENTRY_FRAMES && is_entry_frame(&build, frame)) {
            hash++;
            continue;
        }
        if (!left--) return ~hash;
        const char *code = code_of(&build, frame);
        uint64_t place = linkage == RECORD_PER_FRAME
                             ? FIELD(uint32_t, frame, build.frame.instruction)
                             : FIELD(uintptr_t, frame, build.frame.instruction) - (uintptr_t)code;
        /* An instruction's offset is even, which leaves one bit for this. */
        if (linkage == RECORD_PER_RUN) place += FIELD(uint8_t, frame, build.frame.is_first_of_run);
        hash = (hash << 23 | hash >> 41) * 0xd6e8feb86659fd93ULL + place +
               code_identity(interpreter, code);
    }
    return hash;
}

uint64_t python_hash_frames(struct python_thread *thread, const struct walker *walker,
                            uintptr_t sp) {
    const struct interpreter *interpreter = thread->interpreter;
    find_innermost(thread, walker, sp);
    code_keep_watching(interpreter);
    switch (interpreter->build.linkage) {
    case RECORD_PER_FRAME: return hash_frames(interpreter, thread->frame, RECORD_PER_FRAME);
    case RECORD_PER_RUN: return hash_frames(interpreter, thread->frame, RECORD_PER_RUN);
    default: return hash_frames(interpreter, thread->frame, ENTRY_FRAMES);
    }
}

/* Reads where a frame is. False if Python's own tracebacks would leave it out, because it is still
 * being set up. What it allocates then belongs to the line that calls it. */
static bool read_place(const struct interpreter *interpreter, const char *frame,
                       struct code_place *place) {
    const struct python_build *build = &interpreter->build;
    const char *code = place->code = code_of(build, frame);
    if (!(place->identity = code_identity(interpreter, code))) return false;
    if (build->linkage == RECORD_PER_FRAME) {
        place->instruction = FIELD(int32_t, frame, build->frame.instruction);
        return true;
    }
    const char *instruction = FIELD(const char *, frame, build->frame.instruction);
    place->instruction = (int32_t)((instruction - code - build->code.size) / INSTRUCTION_BYTES);
    return place->instruction >= FIELD(int32_t, code, build->code.first_traceable) ||
           FIELD(uint8_t, frame, build->frame.owner) == OWNED_BY_GENERATOR;
}

/* The entry frame of the run that `frame` is in, or NULL. */
static const char *entry_of_run(const struct python_build *build, const char *frame) {
    while (frame && !is_entry_frame(build, frame)) frame = caller_of(build, frame);
    return frame;
}

/* Lists the frames that hash_frames covers, innermost first, and returns how many there are. */
static uint32_t list_frames(const struct python_thread *thread, struct python_scratch *scratch) {
    const struct python_build *build = &thread->interpreter->build;
    const bool has_entries = build->linkage == ENTRY_FRAMES;
    const char *frame = thread->frame, *record = has_entries ? NULL : thread->record;
    uint32_t count = 0;
    for (int left = MAX_STACK_DEPTH; frame; frame = caller_of(build, frame)) {
        if (has_entries && is_entry_frame(build, frame)) {
            record = NULL;
            continue;
        }
        if (!left--) break;
        if (has_entries && !record) record = entry_of_run(build, frame);
        scratch->frames[count].record = (uintptr_t)record;
        count += read_place(thread->interpreter, frame, &scratch->frames[count].place);
        bool ends_run = build->linkage == RECORD_PER_FRAME ||
                        (!has_entries && FIELD(bool, frame, build->frame.is_first_of_run));
        if (ends_run && record) record = FIELD(const char *, record, build->record.previous);
    }
    scratch->joined.is_too_deep = frame;
    return count;
}

/* Makes a deep stack fit by leaving out the interpreter's own frames between the Python ones, which
 * say the least. If that is not enough, the outermost frames go. */
static void shorten(struct python_scratch *scratch, uint32_t first_python, uint32_t last_python) {
    struct joined_stack *joined = &scratch->joined;
    uint32_t kept = first_python;
    for (uint32_t i = first_python; i < joined->depth; i++)
        if (!scratch->is_glue[i] || i > last_python)
            joined->locations[kept++] = joined->locations[i];
    joined->is_too_deep |= kept > MAX_STACK_DEPTH;
    joined->depth = kept > MAX_STACK_DEPTH ? MAX_STACK_DEPTH : kept;
}

/* Whether `address` lies in the part of the stack that a level's function uses. */
static bool level_holds(const struct walker *walker, const struct level *level, uintptr_t address) {
    return level > walker->levels + 1 && address >= level->sp && address < level[-1].sp;
}

struct joined_stack *python_join(struct writer *writer, const struct python_thread *thread) {
    const struct interpreter *interpreter = thread->interpreter;
    struct session *session = writer->session;
    if (!writer->python) writer->python = arena_take(&session->arena, sizeof *writer->python);
    struct python_scratch *scratch = writer->python;
    if (!scratch) return NULL;
    struct joined_stack *joined = &scratch->joined;
    const struct walker *walker = &writer->walker;
    const struct python_frame *frame = scratch->frames, *end = frame + list_frames(thread, scratch);
    const struct level *level = &walker->levels[walker->depth];
    uint32_t depth = 0, first_python = 0, last_python = 0;
    /* If the native walk was cut short, the Python frames beyond its end still follow. */
    while (frame < end || (level > walker->levels && !joined->is_too_deep)) {
        bool has_level = level > walker->levels;
        bool is_glue = has_level && level->rule->module == interpreter->module;
        if (frame < end && (!has_level || (is_glue && level_holds(walker, level, frame->record)))) {
            if (frame == scratch->frames) first_python = depth;
            scratch->is_glue[last_python = depth] = false;
            joined->locations[depth] =
                code_location(interpreter, session, &frame->place, &scratch->code);
            frame++;
            if (has_level && (frame == end || frame->record != frame[-1].record)) level--;
        } else {
            struct rule *rule = (level--)->rule;
            if (rule->is_agent) continue;
            scratch->is_glue[depth] = is_glue;
            joined->locations[depth] = location_of(session, rule);
        }
        if (!joined->locations[depth++]) return NULL;
    }
    joined->depth = depth;
    if (depth > MAX_STACK_DEPTH) shorten(scratch, first_python, last_python);
    return joined;
}
