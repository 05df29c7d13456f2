#include "sites.h"

#include "../generated/generated.h"
#include "../python/joining.h"

/* A thread gets its known stacks only after this many walks, since they take 116 KiB. */
enum { WALKS_OF_A_BUSY_THREAD = 256 };

/* Records are never freed, so a program with ever new stacks fills the tables in the end. A leak
 * that starts after that must still get a name. So as the tables fill up, new stacks are cut to
 * fewer and fewer of their innermost frames: there are far fewer short stacks than long ones. Each
 * depth may be added only while more than one part in `free_parts` of the tables is free. */
static const struct {
    uint32_t depth, free_parts;
} stack_depths[] = {{MAX_STACK_DEPTH, 8}, {8, 16}, {4, 32}, {2, 64}, {1, 1024}};

static uint32_t native_location(struct session *session, const struct rule *rule) {
    python_examine(rule->module);
    uint32_t module = module_record_id(session, rule->module);
    struct location_record *record;
    uint32_t id = table_append(&session->segment, TABLE_LOCATIONS, 1, (void **)&record);
    if (id) *record = (struct location_record){.address = rule->address, .module = module};
    return id;
}

uint32_t location_add(struct session *session, struct rule *rule) {
    uint32_t id = (rule_is_generated(rule) ? generated_location : native_location)(session, rule);
    if (id) record_remember(&rule->location, session, &id);
    return id;
}

/* Lists the locations of the walked frames from `first` inwards, without the agent's own. */
static bool list_locations(struct session *session, const struct level *first,
                           const struct level *innermost, struct call_path *path) {
    path->length = 0;
    for (const struct level *level = first; level <= innermost; level++)
        if (!level->rule->is_agent &&
            !(path->locations[path->length++] = location_of(session, level->rule)))
            return false;
    return true;
}

/* Finds the frame that stands for the innermost `depth` frames of the stack just walked. */
static bool find_frame(struct writer *writer, uint32_t depth, bool may_add, uint32_t *frame) {
    struct session *session = writer->session;
    struct call_path *path = &writer->path;
    struct level *innermost = &writer->walker.levels[writer->walker.depth];
    /* The levels that this stack shares with earlier ones may already know their frames. */
    bool is_whole = depth == writer->walker.depth;
    struct level *outer = is_whole ? innermost : innermost - depth;
    while (is_whole && outer > writer->walker.levels && !outer->frame) outer--;
    *frame = is_whole ? outer->frame : 0;

    if (!list_locations(session, outer + 1, innermost, path)) return false;
    uint32_t found = call_tree_find(&session->call_tree, *frame, path, 0);
    if (found < path->length && !(may_add && call_tree_add(&session->call_tree, &session->segment,
                                                           &session->arena, *frame, path, found)))
        return false;
    const uint32_t *next = path->frames;
    for (struct level *level = outer + 1; level <= innermost; level++) {
        if (!level->rule->is_agent) *frame = *next++;
        if (is_whole) level->frame = *frame;
    }
    return true;
}

/* The same for a stack with Python's frames. It leaves its path in `joined`, and the next such
 * stack need not look up the outer frames that it shares with this one. */
static bool find_joined_frame(struct writer *writer, struct joined_stack *joined, uint32_t depth,
                              bool may_add, uint32_t *frame) {
    struct session *session = writer->session;
    struct call_path *path = &joined->path;
    uint32_t shared = 0, previous_length = path->length;
    while (shared < depth && shared < previous_length &&
           path->locations[shared] == joined->locations[depth - 1 - shared])
        shared++;
    for (uint32_t i = shared; i < depth; i++) path->locations[i] = joined->locations[depth - 1 - i];
    path->length = depth;
    uint32_t found = call_tree_find(&session->call_tree, 0, path, shared);
    if (found < depth && !(may_add && call_tree_add(&session->call_tree, &session->segment,
                                                    &session->arena, 0, path, found))) {
        path->length = found;
        return false;
    }
    *frame = depth ? path->frames[depth - 1] : 0;
    return true;
}

/* The name of the function that the program called to allocate, or 0. */
static uint32_t function_called(struct writer *writer, const struct caller *caller) {
    enum { FRAMES_OF_OPERATOR_NEW = 4 };
    const struct walker *walker = &writer->walker;
    const char *name = caller->function;
    for (uint32_t i = 0; name && i < FRAMES_OF_OPERATOR_NEW && i < walker->depth; i++)
        if (is_in_array_new(walker->levels[walker->depth - i].rule->return_address)) name = "_Znam";
    return name ? session_name(writer->session, name) : 0;
}

static uint32_t add_site_record(struct writer *writer, uint32_t heap, const struct caller *caller,
                                uint32_t frame, uint16_t flags) {
    uint32_t function = function_called(writer, caller);
    struct site_record *record;
    uint32_t id = table_append(&writer->session->segment, TABLE_SITES, 1, (void **)&record);
    if (id)
        *record = (struct site_record){.frame = frame,
                                       .task = writer->task,
                                       .heap = (uint16_t)heap,
                                       .flags = flags,
                                       .function = function};
    return id;
}

/* The stack for which a site is wanted. It is the one just walked. */
struct wanted_stack {
    struct joined_stack *joined; /* NULL unless it has Python's frames */
    uint32_t depth;
    bool is_truncated, is_too_deep;
};

/* The site of the stack's innermost `depth` frames, or 0. */
static uint32_t site_of_depth(struct writer *writer, uint32_t heap, const struct caller *caller,
                              const struct wanted_stack *stack, uint32_t depth, bool may_add) {
    struct session *session = writer->session;
    uint32_t frame = 0, id;
    if (!(stack->joined ? find_joined_frame(writer, stack->joined, depth, may_add, &frame)
                        : find_frame(writer, depth, may_add, &frame)))
        return 0;
    bool is_cut = depth && (stack->is_truncated || depth < stack->depth);
    /* Nearly every stack has just one site, which is of this kind. So the tree has room for it. */
    if (!writer->task && !is_cut) {
        _Atomic uint32_t *place = &call_tree_node(&session->call_tree, frame)->site;
        /* Pairs with the exchange below, in another thread: the site's record is filled in. */
        uint32_t first = load_acquire(place);
        if (!first) {
            if (!may_add || !(id = add_site_record(writer, heap, caller, frame, 0))) return 0;
            if (atomic_compare_exchange_strong(place, &first, id * MAX_HEAPS + heap)) return id;
        }
        if (first % MAX_HEAPS == heap) return first / MAX_HEAPS;
    }
    uint64_t key = hash_word(hash_word(0, (uint64_t)frame << 1 | is_cut), site_scope(writer, heap));
    if ((id = (uint32_t)index_find(&session->sites, key)) || !may_add) return id;
    if (!(id = add_site_record(writer, heap, caller, frame, is_cut ? SITE_TRUNCATED : 0))) return 0;
    if (stack->is_too_deep && depth == stack->depth)
        add_relaxed(&session->segment.header->cut_stacks, 1);
    return (uint32_t)index_add(&session->sites, &session->arena, key, id);
}

static bool has_room(struct session *session, enum table_id id, uint32_t free_parts) {
    struct table *table = &session->segment.tables[id];
    return load_relaxed(&table->count) < table->capacity - table->capacity / free_parts;
}

/* The site with the longest part of the stack just walked that exists or may be added. */
static uint32_t site_from_call_tree(struct writer *writer, uint32_t heap,
                                    const struct caller *caller, struct joined_stack *joined) {
    struct session *session = writer->session;
    const struct walker *walker = &writer->walker;
    bool is_truncated = walker->is_truncated && !(joined && joined->ends_at_greenlet);
    /* Nested imports often outrun the walk. That is no loss to warn of, since Python's frames go
     * on. */
    bool is_too_deep = joined && joined->has_python
                           ? joined->is_too_deep
                           : is_truncated && walker->depth == MAX_STACK_DEPTH;
    struct wanted_stack stack = {joined, joined ? joined->depth : walker->depth,
                                 is_truncated || is_too_deep, is_too_deep};
    /* Importing a library such as PyTorch makes millions of stacks, each used once. They may fill
     * only half of the tables, so that the program's own work finds room afterwards. */
    if (joined && joined->is_in_import &&
        !(has_room(session, TABLE_SITES, 2) && has_room(session, TABLE_FRAMES, 2))) {
        python_cut_import(writer);
        stack = (struct wanted_stack){joined, joined->depth, .is_truncated = true};
    }
    for (size_t i = 0; i < LENGTH(stack_depths); i++) {
        uint32_t depth = stack_depths[i].depth, free_parts = stack_depths[i].free_parts;
        bool has_sites = has_room(session, TABLE_SITES, free_parts);
        bool may_add = has_sites && has_room(session, TABLE_FRAMES, free_parts);
        if (depth > stack.depth) depth = stack.depth;
        uint32_t id = site_of_depth(writer, heap, caller, &stack, depth, may_add);
        if (id) return id;
        if (may_add) break; /* then it is memory that has run out */
        if (i == 0) table_refuse(&session->segment, has_sites ? TABLE_FRAMES : TABLE_SITES);
        if (i == 0 && joined && joined->depth > stack_depths[1].depth) {
            python_keep_telling_frames(session, joined);
            stack = (struct wanted_stack){joined, joined->depth, .is_truncated = true};
        }
    }
    /* The last records are for sites with no stack, so that memory by task stays right. */
    return writer->task ? site_of_depth(writer, heap, caller, &stack, 0, true) : 0;
}

/* `is_walked` says whether the walker has the native stack, whose hash is `native_hash`. */
INLINE uint32_t site_of_python_stack(struct writer *writer, uint32_t heap,
                                     const struct caller *caller,
                                     const struct python_thread *thread, uint64_t native_hash,
                                     bool is_walked) {
    struct session *session = writer->session;
    uint64_t key = hash_word(address_key(native_hash + site_scope(writer, heap)), thread->hash);
    uint32_t site = site_cache_find(&session->site_cache, key);
    if (likely(site)) return site;
    if (!is_walked) unwind(&writer->walker, &writer->modules, &caller->registers);
    struct joined_stack *joined = python_join(writer, thread);
    if (joined && (site = site_from_call_tree(writer, heap, caller, joined)))
        site_cache_add(&session->site_cache, &session->arena, key, site);
    return site;
}

uint32_t site_of_known_python_stack(struct writer *writer, uint32_t heap,
                                    const struct caller *caller) {
    const struct known_stack *known = writer->known_stacks->latest;
    struct python_thread thread = {.interpreter = python_interpreter()};
    if (unlikely(!thread.interpreter)) return site_by_walking(writer, heap, caller, known->key);
    python_read_thread(&thread, &writer->walker.stack, caller->registers.sp);
    return site_of_python_stack(writer, heap, caller, &thread, known_native_hash(known), false);
}

/* For a stack that was just walked. `known` is its new entry in the known stacks, or NULL. */
__attribute__((noinline)) static uint32_t
site_of_walked_python_stack(struct writer *writer, uint32_t heap, const struct caller *caller,
                            const struct interpreter *interpreter, struct known_stack *known) {
    struct python_thread thread = {.interpreter = interpreter};
    python_read_thread(&thread, &writer->walker.stack, caller->registers.sp);
    uint64_t native_hash = python_hash_native_frames(&thread, &writer->walker);
    if (known) known_stacks_mark_python(writer->known_stacks, known, native_hash);
    return site_of_python_stack(writer, heap, caller, &thread, native_hash, true);
}

INLINE bool has_python(const struct interpreter *interpreter, const struct walker *walker) {
    return unlikely(interpreter) && python_is_on_stack(interpreter, walker);
}

uint32_t site_by_walking(struct writer *writer, uint32_t heap, const struct caller *caller,
                         uint64_t known_key) {
    struct session *session = writer->session;
    struct level *stack = unwind(&writer->walker, &writer->modules, &caller->registers);
    uint64_t key = hash_word(stack->hash, site_scope(writer, heap));
    /* The cache's line is seldom at hand, so it is fetched while the stack is being copied. */
    __builtin_prefetch(site_cache_bucket(&session->site_cache, key));
    struct known_stack *known = NULL;
    if (writer->known_stacks)
        known = known_stacks_add(writer->known_stacks, known_key, &writer->walker);
    else if (!settings.sample_bytes && ++writer->walks == WALKS_OF_A_BUSY_THREAD)
        writer->known_stacks = known_stacks_create(&session->arena);

    const struct interpreter *interpreter = python_interpreter();
    if (!has_python(interpreter, &writer->walker)) {
        uint32_t site = site_cache_find(&session->site_cache, key);
        if (!site && (site = site_from_call_tree(writer, heap, caller, NULL)))
            site_cache_add(&session->site_cache, &session->arena, key, site);
        if (known) known->site = site;
        /* An interpreter is found while the first stack that has it is added to the call tree. */
        if (!has_python(interpreter = python_interpreter(), &writer->walker)) return site;
    }
    return site_of_walked_python_stack(writer, heap, caller, interpreter, known);
}
