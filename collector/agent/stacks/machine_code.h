/* Recognises the few instructions that tell the unwinder what unwind tables do not: whether a word
 * is really a return address, where a signal handler returns, and where a stack begins. */
#pragma once

#include "../base.h"

enum { BYTES_AROUND = 16 };

/* A copy of the code on both sides of a return address. What could not be read is zeros. */
struct code_around {
    uint8_t before[BYTES_AROUND], after[BYTES_AROUND];
};

/* Whether the last instruction before the address may be a call. */
bool code_follows_call(const struct code_around *code);

/* Whether it makes the system call by which a signal handler returns. */
bool code_returns_from_signal(const struct code_around *code);

/* Whether it is an instruction that traps, which shows that the call is not meant to return. */
bool code_traps(const struct code_around *code);

/* Whether the frame pointer was just set to 0, which by convention marks the outermost frame. */
bool code_clears_frame_pointer(const struct code_around *code);

/* Whether any instruction in this readable range points the frame pointer at a new frame. */
bool code_sets_frame_pointer(uintptr_t start, uintptr_t end);
