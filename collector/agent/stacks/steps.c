#include "steps.h"

#include <link.h>
#include <string.h>

#include "../settings.h"
#include "machine_code.h"
#include "window.h"

/* How far before an address its function may have set the frame pointer. */
enum { LONGEST_FUNCTION = 64 << 10 };

/* The part of a readable range that lies within BYTES_AROUND of the address. */
static struct address_range around(uintptr_t address, struct address_range readable) {
    uintptr_t start = address - BYTES_AROUND, end = address + BYTES_AROUND;
    return (struct address_range){start > readable.start ? start : readable.start,
                                  end < readable.end ? end : readable.end};
}

static void *place_in(struct code_around *code, uintptr_t address, struct address_range part) {
    return (uint8_t *)code + BYTES_AROUND - (address - part.start);
}

/* The module's readable segment that holds the address, or an empty range. */
static struct address_range segment_at(const struct module *module, uintptr_t address) {
    const struct address_range *readable = module->unwind.readable;
    for (size_t i = 0; i < MAX_READABLE_RANGES; i++)
        if (address >= readable[i].start && address < readable[i].end) return readable[i];
    return (struct address_range){0};
}

static struct frame_plan plan_of_signal(uintptr_t address, uint32_t more_flags) {
    uint32_t flags = STEP_KNOWN | STEP_CFA_INDIRECT | STEP_FP_SAVED | FRAME_OF_SIGNAL;
    return (struct frame_plan){{.flags = flags | more_flags}, address};
}

/* Code that keeps no frame pointer leaves some outer function's in the register, and following that
 * would skip frames without a sign. So the code since the last table must set one somewhere. */
static struct unwind_step step_without_table(const struct frame_description *found,
                                             struct address_range segment, uintptr_t address) {
    uintptr_t start =
        address - segment.start > LONGEST_FUNCTION ? address - LONGEST_FUNCTION : segment.start;
    if (found->code_start > start) start = found->code_start;
    return code_sets_frame_pointer(start, address) ? (struct unwind_step)STEP_BY_FRAME_POINTER(0)
                                                   : (struct unwind_step){0};
}

/* Whether a return address leads to a function's first instruction, as makecontext's does. */
static bool starts_function(const struct module *module, uintptr_t address) {
    struct frame_description next = eh_frame_describe(&module->unwind, address);
    return next.is_covered && next.code_start == address;
}

struct frame_plan plan_in_module(const struct module *module, uintptr_t return_address) {
    uintptr_t address = return_address & ~EXACT_ADDRESS, inside = instruction_of(return_address);
    struct frame_description found = eh_frame_describe(&module->unwind, inside);
    struct frame_plan plan = {found.step, inside};
    if (found.is_outermost) return (struct frame_plan){{.flags = FRAME_MAY_BE_START}, inside};
    struct address_range segment = segment_at(module, inside);
    if (!segment.end) return plan; /* the code can be run, but not read */
    struct code_around code = {0};
    struct address_range part = around(address, segment);
    memcpy(place_in(&code, address, part), (const void *)part.start, part.end - part.start);
    if (code_returns_from_signal(&code)) return plan_of_signal(address, 0);

    if (!(found.step.flags & STEP_KNOWN)) plan.step = step_without_table(&found, segment, inside);
    /* The loader's entry point, which runs the constructors, is its only code without a table. */
    if (!found.is_covered && module->bias == _r_debug.r_ldbase)
        plan.step.flags = FRAME_MAY_BE_START;
    if (return_address & EXACT_ADDRESS) return plan;

    const uint32_t planted = FRAME_FOLLOWS_NO_CALL | FRAME_MAY_BE_START;
    bool follows_call = code_follows_call(&code);
    if (!follows_call && starts_function(module, address))
        return (struct frame_plan){{.flags = planted}, address};
    if (!follows_call) plan.step.flags |= planted;
    /* A compiler also puts a trap after a call that never returns, but its function has a frame. */
    bool has_frame = found.step.cfa_offset > (int32_t)sizeof address;
    if (!has_frame && code_traps(&code)) plan.step.flags |= FRAME_MAY_BE_START;
    if (!has_frame && code_clears_frame_pointer(&code)) plan.step.flags |= FRAME_MAY_START_FIBER;
    return plan;
}

struct frame_plan plan_in_generated_code(uintptr_t return_address) {
    uintptr_t address = return_address & ~EXACT_ADDRESS, inside = instruction_of(return_address);
    struct code_around code = {0};
    if (address < settings.page_size) return (struct frame_plan){0};
    if (!read_untrusted(&code, address - BYTES_AROUND, sizeof code)) {
        /* The code may be at the very start or end of its mapping. */
        uintptr_t page = address / settings.page_size * settings.page_size;
        struct address_range part =
            around(address, (struct address_range){page, page + settings.page_size});
        if (!read_untrusted(place_in(&code, address, part), part.start, part.end - part.start))
            return (struct frame_plan){0};
    }
    if (code_returns_from_signal(&code)) return plan_of_signal(address, FRAME_IS_GENERATED);
    /* An interpreter that is itself generated, such as the JVM's, pushes return addresses without a
     * call. So that is no reason to stop here. */
    bool is_likely = return_address & EXACT_ADDRESS || code_follows_call(&code);
    uint32_t flags = FRAME_IS_GENERATED | (is_likely ? 0 : FRAME_FOLLOWS_NO_CALL);
    return (struct frame_plan){STEP_BY_FRAME_POINTER(flags), inside};
}
