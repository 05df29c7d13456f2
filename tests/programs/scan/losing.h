/* Loses blocks in such a way that a scan must find exactly those. */
#pragma once

#include "../common.h"

/* An old copy of a pointer on the stack or in a register would keep its block reachable. */
static KEEP void forget_pointers(void) {
    volatile char below[16 << 10];
    for (size_t i = 0; i < sizeof below; i++) below[i] = 0;
    __asm__ volatile("xor %%ecx, %%ecx; xor %%edx, %%edx; xor %%esi, %%esi; xor %%edi, %%edi;"
                     "xor %%r8d, %%r8d; xor %%r9d, %%r9d; xor %%r10d, %%r10d; xor %%r11d, %%r11d;"
                     ".irp n, 0, 1, 2, 3, 4, 5, 6, 7; pxor %%xmm\\n, %%xmm\\n; .endr"
                     :
                     :
                     : "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "xmm0", "xmm1", "xmm2",
                       "xmm3", "xmm4", "xmm5", "xmm6", "xmm7");
}

static KEEP __attribute__((unused)) void lose_blocks(int count, size_t size) {
    for (int i = 0; i < count; i++) used(calloc(1, size));
}
