#include "nesting.h"

enum { FIRST_CAPACITY = 16, GROWTH = 4 };

static const uint32_t deepest[STACK_KINDS] = {
    [STACK_TASKS] = 16384, [STACK_EVENTS] = 1024, [STACK_WAITS] = 64};

INLINE struct open_span *entry_at(const struct span_stack *stack, uint32_t depth) {
    return &stack->entries[(stack->outermost + depth) & (stack->capacity - 1)];
}

/* Makes room on a full stack: by growing it, or at its limit by dropping its outermost span. A
 * program that keeps forgetting an end must still have its later spans timed. */
COLD static bool make_room(struct writer *writer, struct span_stack *stack, uint32_t most) {
    uint32_t capacity = stack->capacity ? stack->capacity * GROWTH : FIRST_CAPACITY;
    struct open_span *entries =
        capacity <= most ? arena_take(&writer->session->arena, capacity * sizeof *entries) : NULL;
    if (entries) {
        for (uint32_t depth = 0; depth < stack->depth; depth++)
            entries[depth] = *entry_at(stack, depth);
        *stack = (struct span_stack){entries, capacity, 0, stack->depth};
    } else if (stack->depth) {
        span_end(writer, entry_at(stack, 0), NOW, ENDING_UNFINISHED);
        stack->outermost++;
        stack->depth--;
    }
    return stack->depth < stack->capacity;
}

void nesting_begin(struct writer *writer, enum stack_kind kind, uint64_t group, uint64_t id,
                   uint32_t span, struct moment start) {
    struct span_stack *stack = &writer->spans->stacks[kind];
    /* An event need not have an end. Those that have none would fill the stack and push out the
     * ones that do, so on a full stack an event takes the place of its own previous start. */
    if (unlikely(kind == STACK_EVENTS && stack->depth == deepest[kind]))
        nesting_end(writer, kind, group, NOW, ENDING_UNFINISHED);
    if (unlikely(stack->depth == stack->capacity) && !make_room(writer, stack, deepest[kind]))
        return table_refuse(&writer->session->segment, TABLE_SPANS);
    struct open_span *open = entry_at(stack, stack->depth++);
    open->group = group;
    open->id = id;
    if (kind == STACK_TASKS) writer->task = span;
    span_begin(writer, open, span, start);
}

bool nesting_end(struct writer *writer, enum stack_kind kind, uint64_t group, struct moment end,
                 enum ending ending) {
    struct span_stack *stack = &writer->spans->stacks[kind];
    uint32_t depth = stack->depth;
    while (depth && unlikely(entry_at(stack, depth - 1)->group != group)) depth--;
    if (unlikely(!depth)) return false;
    if (unlikely(depth < stack->depth) && ending == ENDING_NESTED) ending = ENDING_CROSSED;
    span_end(writer, entry_at(stack, depth - 1), end, ending);
    for (; unlikely(depth < stack->depth); depth++)
        *entry_at(stack, depth - 1) = *entry_at(stack, depth);
    stack->depth--;
    if (kind == STACK_TASKS)
        writer->task = stack->depth ? entry_at(stack, stack->depth - 1)->span : 0;
    return true;
}

struct open_span *nesting_find(struct writer *writer, enum stack_kind kind, uint64_t group,
                               uint64_t id) {
    const struct span_stack *stack = &writer->spans->stacks[kind];
    for (uint32_t depth = stack->depth; depth--;) {
        struct open_span *open = entry_at(stack, depth);
        if (id ? open->id == id : open->group == group) return open;
    }
    return NULL;
}

void nesting_abandon_all(struct writer *writer) {
    writer->task = 0;
    for (int kind = 0; writer->spans && kind < STACK_KINDS; kind++) {
        struct span_stack *stack = &writer->spans->stacks[kind];
        while (stack->depth)
            span_end(writer, entry_at(stack, --stack->depth), NOW, ENDING_UNFINISHED);
    }
}
