/* Reads a module's .eh_frame section, to learn how to get from a frame to its caller's.
 *
 * For each function, the section has a small program in DWARF's call frame instructions. Running it
 * up to an address says where the caller's registers are saved at that point. Places are given
 * relative to the canonical frame address (CFA), which is the caller's stack pointer.
 *
 * This reader follows only the registers that lead to the caller's frame. It gives no
 * step for whatever it does not understand. */
#pragma once

#include "../base.h"

struct address_range {
    uintptr_t start, end;
};

enum { MAX_READABLE_RANGES = 8 };

struct unwind_tables {
    uintptr_t header; /* .eh_frame_hdr, or 0 */
    /* The module's readable segments. Damaged tables cannot lead a read outside them. */
    struct address_range readable[MAX_READABLE_RANGES];
};

enum step_flag {
    STEP_KNOWN = 1,
    STEP_CFA_FROM_FP = 2,  /* otherwise from the stack pointer */
    STEP_CFA_INDIRECT = 4, /* the sum is where the CFA is stored: a realigned stack */
    STEP_FP_SAVED = 8,     /* at CFA + fp_offset; otherwise unchanged */
    STEP_FP_FROM_FP = 16,  /* saved at frame pointer + fp_offset instead */
    STEP_FP_LOST = 32,     /* the caller's frame pointer cannot be recovered */
    /* The return address is still in aarch64's link register, as in a function that calls none. */
    STEP_RETURN_IN_LINK = 64,
    /* The CFA is counted from x86-64's rbx, as in the loader's code that binds a function. */
    STEP_CFA_FROM_RBX = 128,
};

/* How to get from a frame to its caller's: the CFA is a register plus `cfa_offset`, and the return
 * address is stored at the CFA plus `return_offset`. */
struct unwind_step {
    int32_t cfa_offset;
    int32_t return_offset;
    int32_t fp_offset;
    uint32_t flags;
};

/* What the tables say about the code at one address. */
struct frame_description {
    struct unwind_step step; /* without STEP_KNOWN there is none */
    bool is_covered;         /* whether the address is in a function that the tables list */
    bool is_outermost;       /* whether they say that its frame has no caller */
    /* Where that function starts. For an address that is not covered, where the nearest listed
     * function before it ends, or 0. */
    uintptr_t code_start;
    /* Whether the caller's rbx is still in that register. If not, where it is saved from the CFA,
     * or else 0. */
    bool keeps_rbx;
    int32_t rbx_offset;
};

struct frame_description eh_frame_describe(const struct unwind_tables *tables, uintptr_t address);
