/* Works out how to step out of the frame at one address, from the best evidence that there is:
 *
 * 1. The code that returns from a signal handler has a frame in which the kernel saved the
 *    interrupted registers.
 * 2. Compiled code has unwind tables (eh_frame.h).
 * 3. Assembly and generated code have none, but mostly keep a frame pointer. It points to a record
 *    of two words: the caller's frame pointer, and the return address.
 *
 * It also tells whether the frame can be the first of a thread or a fiber. Tables say so for a
 * thread. A library of fibers seldom has tables, but it gives itself away: it writes a return
 * address that no call has pushed, or it starts the fiber from a stub that cannot return. */
#pragma once

#include "../modules/modules.h"

/* These go beside `enum step_flag`, in a step's `flags`. */
enum frame_flag {
    FRAME_BY_POINTER = 1 << 8, /* the step is a guess, that the code keeps a frame pointer */
    FRAME_OF_SIGNAL = 1 << 9,
    FRAME_FOLLOWS_NO_CALL = 1 << 10, /* so the address may be a word that only looks like one */
    /* A walk that can go no further than this frame is whole. With the second flag, that is so only
     * on a stack that is not the thread's own. */
    FRAME_MAY_BE_START = 1 << 11,
    FRAME_MAY_START_FIBER = 1 << 12,
    FRAME_IS_GENERATED = 1 << 13, /* it is not the code of a file that the loader has mapped */
};

/* Marks an address that is an instruction's own, such as the one that a signal interrupted. A
 * return address instead stands for the call before it. No address in a process has this bit. */
#define EXACT_ADDRESS ((uintptr_t)1 << 63)

/* One byte back is inside the call. The return address itself is already in the next function if
 * the call is its function's last instruction. */
INLINE uintptr_t instruction_of(uintptr_t return_address) {
    return return_address & EXACT_ADDRESS ? return_address - EXACT_ADDRESS : return_address - 1;
}

#if defined(__x86_64__) || defined(__aarch64__)
#define STEP_BY_FRAME_POINTER(more_flags)                                                          \
    {.flags = STEP_KNOWN | STEP_CFA_FROM_FP | STEP_FP_SAVED | FRAME_BY_POINTER | (more_flags)}
#else
#define STEP_BY_FRAME_POINTER(more_flags) {.flags = (more_flags)}
#endif

/* A step, and the address by which its frame is named. */
struct frame_plan {
    struct unwind_step step;
    uintptr_t address;
};

/* For the code of a module that the loader has mapped. */
struct frame_plan plan_in_module(const struct module *module, uintptr_t return_address);

/* For any other address. The plan's `address` is 0 if no memory can be read there. */
struct frame_plan plan_in_generated_code(uintptr_t return_address);
