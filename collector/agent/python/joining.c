#include "joining.h"

#include "../stacks/sites.h"
#include "hooking.h"

/* How many frames are kept at each end of a long series of the interpreter's own. */
enum { KEPT_AT_EACH_END = 4 };

/* Marks a location as glue: a frame of the interpreter's own between two Python frames. */
enum { GLUE = MAX_LOCATIONS };

/* One thread's room to work in. */
struct python_scratch {
    struct python_frames frames;
    struct joined_stack joined;
    struct code_scratch code;
};

/* Makes a deep stack fit by leaving out its glue. If that is not enough, the outermost frames go.
 */
static void shorten(struct joined_stack *joined) {
    uint32_t kept = 0;
    for (uint32_t i = 0, depth = joined->depth; i < depth; i++) {
        uint32_t location = joined->locations[kept] = joined->locations[i];
        kept += !(location & GLUE);
    }
    joined->is_too_deep |= kept > MAX_STACK_DEPTH;
    joined->depth = kept > MAX_STACK_DEPTH ? MAX_STACK_DEPTH : kept;
}

/* Whether `address` lies in the part of the stack that a level's function uses. It never
 * does for the outermost level, since level 0 has no stack pointer. */
INLINE bool level_holds(const struct level *level, uintptr_t address) {
    return address < level[-1].sp && address >= level->sp;
}

/* The place in a small cache of the rules that were found to be in the evaluating function's rare
 * paths. */
static _Atomic(const struct rule *) *evaluating_slot(const struct rule *rule) {
    static _Atomic(const struct rule *) rules[256];
    return &rules[rule->identity % LENGTH(rules)];
}

/* From 3.13, nothing in a thread's state shows cheaply that it is current. A careless host may have
 * deleted it, or have left its frames by longjmp. So the native stack must show that the thread is
 * evaluating code. `innermost` is its innermost level in the interpreter. */
static bool is_evaluating(const struct interpreter *interpreter, const struct walker *walker,
                          const struct level *innermost) {
    const struct address_range code = interpreter->evaluation;
    for (const struct level *level = innermost; level > walker->levels; level--)
        if (level->rule->address - code.start < code.end - code.start ||
            load_relaxed(evaluating_slot(level->rule)) == level->rule)
            return true;
    /* No frame is read while the interpreter starts or ends. */
    if (!interpreter->is_initialized()) return true;
    uintptr_t record = python_find_record_carefully(interpreter);
    for (const struct level *level = innermost; record && level > walker->levels; level--) {
        if (level->rule->module != interpreter->module || !level_holds(level, record)) continue;
        store_relaxed(evaluating_slot(level->rule), level->rule);
        return true;
    }
    return walker->is_truncated && record > walker->levels[1].sp;
}

bool python_is_on_stack(const struct interpreter *interpreter, const struct walker *walker) {
    for (const struct level *level = &walker->levels[walker->depth]; level > walker->levels;
         level--)
        if (level->rule->module == interpreter->module)
            return !(level->rule->return_address & EXACT_ADDRESS) &&
                   (interpreter->build->thread.record || is_evaluating(interpreter, walker, level));
    return false;
}

/* The levels from `first` inwards up to `end`, which is not one of them. */
struct level_range {
    const struct level *first, *end;
};

/* The middle of the interpreter's own frames at the stack's inner end. It is usually empty. */
static struct level_range left_out_levels(const struct python_thread *thread,
                                          const struct walker *walker) {
    const struct interpreter *interpreter = thread->interpreter;
    const struct level *innermost = &walker->levels[walker->depth], *outside = innermost;
    const struct module *module = interpreter->module;
    /* A level is inside the evaluating one if its caller's frame starts at or below the record. */
    uintptr_t record = python_innermost_record(thread) ?: UINTPTR_MAX;
    if (interpreter->is_alone_in_module)
        while (outside > walker->levels && outside[-1].sp <= record &&
               outside->rule->module == module)
            outside--;
    if (innermost - outside <= 2 * KEPT_AT_EACH_END)
        return (struct level_range){innermost + 1, innermost + 1};
    return (struct level_range){outside + 1 + KEPT_AT_EACH_END, innermost + 1 - KEPT_AT_EACH_END};
}

uint64_t python_hash_native_frames(const struct python_thread *thread,
                                   const struct walker *walker) {
    struct level_range left_out = left_out_levels(thread, walker);
    uint64_t hash = left_out.first[-1].hash;
    for (const struct level *level = left_out.end; level <= walker->levels + walker->depth; level++)
        hash = hash_word(hash, level->rule->identity);
    return hash;
}

/* The joined stack's locations, while they are being listed from the inner end. */
struct listing {
    uint32_t *next;
    /* Where the latest frames start that are all the interpreter's own or importlib's. */
    uint32_t *machinery;
};

/* Adds the locations of the frames from `frame` on that have its record, and returns the next. */
INLINE const struct python_frame *add_run(const struct python_thread *thread,
                                          struct session *session, struct python_scratch *scratch,
                                          const struct python_frame *frame, struct listing *list) {
    const struct python_frame *end = scratch->frames.innermost_first + scratch->frames.count;
    for (uintptr_t record = frame->record; frame < end && frame->record == record; frame++) {
        bool is_importlibs = frame->place.identity & IDENTITY_OF_IMPORTLIB;
        if (is_importlibs) list->next = list->machinery;
        *list->next++ = code_location(thread->interpreter, session, &frame->place, &scratch->code);
        if (!is_importlibs) list->machinery = list->next;
    }
    return frame;
}

/* A greenlet runs on its thread's stack, below the frames of the greenlet that started it. Those
 * have changed or gone since, so a stack must end with the outermost of the library's own frames.
 */
static bool is_greenlets_start(const struct walker *walker, const struct level *level) {
    const struct module *module = level->rule->module;
    return module && (level == walker->levels + 1 || level[-1].rule->module != module) &&
           file_name_starts_with(module, "_greenlet.");
}

/* Lists the locations of the joined stack, with GLUE added to those that `shorten` may leave out.
 * Returns the end of the list. */
static uint32_t *list_joined(struct writer *writer, const struct python_thread *thread) {
    struct session *session = writer->session;
    struct python_scratch *scratch = writer->python;
    const struct walker *walker = &writer->walker;
    const struct module *module = thread->interpreter->module;
    const struct python_frame *frame = scratch->frames.innermost_first;
    const struct python_frame *end = frame + scratch->frames.count;
    const struct level_range left_out = left_out_levels(thread, walker);
    const bool is_alone = thread->interpreter->is_alone_in_module;
    struct listing list = {scratch->joined.locations, scratch->joined.locations};
    uint32_t glue = 0;
    uintptr_t record = frame < end ? frame->record : 0;
    for (const struct level *level = &walker->levels[walker->depth]; level > walker->levels;
         level = level == left_out.end ? left_out.first - 1 : level - 1) {
        struct rule *rule = level->rule;
        if (rule->module != module) {
            if (rule->is_agent) continue;
            *list.next++ = location_of(session, rule);
            list.machinery = list.next;
            if (frame == end &&
                (scratch->joined.ends_at_greenlet = is_greenlets_start(walker, level)))
                break;
        } else if (!level_holds(level, record)) {
            *list.next++ = location_of(session, rule) | glue;
            if (!is_alone) list.machinery = list.next;
        } else {
            frame = add_run(thread, session, scratch, frame, &list);
            if (frame == end && scratch->frames.has_more) break;
            record = frame < end ? frame->record : 0;
            glue = frame < end && is_alone ? GLUE : 0;
        }
    }
    /* If the native walk was cut short, the Python frames beyond its end still follow. */
    while (frame < end) frame = add_run(thread, session, scratch, frame, &list);
    return list.next;
}

static bool is_in_import(const struct python_frames *frames) {
    for (uint32_t i = 0; i < frames->count; i++)
        if (frames->innermost_first[i].place.identity & IDENTITY_OF_IMPORTLIB) return true;
    return false;
}

struct joined_stack *python_join(struct writer *writer, const struct python_thread *thread) {
    if (!writer->python &&
        !(writer->python = arena_take(&writer->session->arena, sizeof *writer->python)))
        return NULL;
    struct joined_stack *joined = &writer->python->joined;
    python_list_frames(thread, &writer->python->frames);
    joined->has_python = thread->frame;
    if (joined->has_python) pymalloc_hook_unless_tried(thread->interpreter);
    joined->is_in_import = is_in_import(&writer->python->frames);
    joined->ends_at_greenlet = false;
    joined->depth = (uint32_t)(list_joined(writer, thread) - joined->locations);
    joined->is_too_deep = writer->python->frames.has_more;
    if (joined->depth > MAX_STACK_DEPTH) shorten(joined);
    uint32_t missing = 0;
    for (uint32_t i = 0, depth = joined->depth; i < depth; i++)
        missing |= !(joined->locations[i] &= ~GLUE);
    return missing ? NULL : joined;
}

static bool is_python(struct session *session, uint32_t location) {
    const struct location_record *record =
        table_record(&session->segment, TABLE_LOCATIONS, location);
    return record->function;
}

void python_keep_telling_frames(struct session *session, struct joined_stack *joined) {
    uint32_t kept = 1;
    for (uint32_t i = 1; i < joined->depth; i++)
        if (is_python(session, joined->locations[i]))
            joined->locations[kept++] = joined->locations[i];
    if (kept > 1) joined->depth = kept;
}

void python_cut_import(struct writer *writer) {
    struct joined_stack *joined = &writer->python->joined;
    python_keep_telling_frames(writer->session, joined);
    if (writer->python->frames.innermost_first->place.identity & IDENTITY_OF_IMPORTLIB) return;
    if (joined->depth > 1 && !is_python(writer->session, joined->locations[0]))
        joined->locations[0] = joined->locations[1];
    joined->depth = 1;
}
