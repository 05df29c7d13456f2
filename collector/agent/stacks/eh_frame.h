/* A small reader of .eh_frame. It follows three registers (stack pointer, frame pointer and
 * return address), and gives up on whatever it does not know. */
#pragma once

#include "../base.h"

struct address_range {
    uintptr_t start, end;
};

enum { MAX_READABLE_RANGES = 8 };

struct unwind_tables {
    uintptr_t header; /* .eh_frame_hdr, or 0 */
    /* No read leaves these. */
    struct address_range readable[MAX_READABLE_RANGES];
};

enum step_flag {
    STEP_KNOWN = 1,
    STEP_CFA_FROM_FP = 2,  /* otherwise from the stack pointer */
    STEP_CFA_INDIRECT = 4, /* the sum is where the CFA is stored: a realigned stack */
    STEP_FP_SAVED = 8,     /* at CFA + fp_offset; otherwise unchanged */
    STEP_FP_FROM_FP = 16,  /* saved at frame pointer + fp_offset instead */
    STEP_FP_LOST = 32,
};

/* How to get from a frame to its caller's. The CFA is the caller's stack pointer. */
struct unwind_step {
    int32_t cfa_offset;
    int32_t return_offset;
    int32_t fp_offset;
    uint32_t flags;
};

/* Without STEP_KNOWN, the stack ends at `address`. */
struct unwind_step eh_frame_step(const struct unwind_tables *tables, uintptr_t address);
