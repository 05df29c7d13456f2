#include "machine_code.h"

#include <string.h>

#if defined(__x86_64__)

#define STARTS_WITH(bytes, text) (memcmp(bytes, text, sizeof text - 1) == 0)

/* The length of an indirect call, without its prefixes, from the two bytes after its opcode. 0 if
 * they belong to another instruction. */
static int indirect_call_length(uint8_t mod_rm, uint8_t index) {
    enum { CALL = 2, IN_REGISTER = 3, HAS_INDEX = 4, NO_BASE = 5 };
    int mode = mod_rm >> 6, base = mod_rm & 7;
    if ((mod_rm >> 3 & 7) != CALL) return 0;
    if (mode == IN_REGISTER) return 2;
    bool has_index = base == HAS_INDEX;
    if (has_index) base = index & 7;
    return 2 + has_index + (mode == 1 ? 1 : mode == 2 || base == NO_BASE ? 4 : 0);
}

bool code_follows_call(const struct code_around *code) {
    enum { DIRECT = 0xe8, DIRECT_LENGTH = 5, INDIRECT = 0xff, LONGEST_INDIRECT = 7 };
    const uint8_t *end = code->before + BYTES_AROUND;
    if (end[-DIRECT_LENGTH] == DIRECT) return true;
    for (int length = 2; length <= LONGEST_INDIRECT; length++)
        if (end[-length] == INDIRECT &&
            indirect_call_length(end[1 - length], length > 2 ? end[2 - length] : 0) == length)
            return true;
    return false;
}

bool code_returns_from_signal(const struct code_around *code) {
    /* mov $15 to rax or eax; syscall */
    return STARTS_WITH(code->after, "\x48\xc7\xc0\x0f\0\0\0\x0f\x05") ||
           STARTS_WITH(code->after, "\xb8\x0f\0\0\0\x0f\x05");
}

bool code_traps(const struct code_around *code) {
    /* ud2, hlt, int3 */
    return STARTS_WITH(code->after, "\x0f\x0b") || code->after[0] == 0xf4 || code->after[0] == 0xcc;
}

bool code_clears_frame_pointer(const struct code_around *code) {
    /* xor %ebp, %ebp */
    return memmem(code->before, BYTES_AROUND, "\x31\xed", 2);
}

bool code_sets_frame_pointer(uintptr_t start, uintptr_t end) {
    /* mov %rsp, %rbp has two encodings. It is usually close to the end, so the search starts there.
     */
    for (uintptr_t at = end - 3; at >= start; at--)
        if (STARTS_WITH((void *)at, "\x48\x89\xe5") || STARTS_WITH((void *)at, "\x48\x8b\xec"))
            return true;
    return false;
}

#elif defined(__aarch64__)

static uint32_t instruction_at(const void *place) {
    uint32_t instruction;
    memcpy(&instruction, place, sizeof instruction);
    return instruction;
}

bool code_follows_call(const struct code_around *code) {
    uint32_t last = instruction_at(code->before + BYTES_AROUND - 4);
    /* bl; blr, with or without pointer authentication */
    return (last & 0xfc000000) == 0x94000000 || (last & 0xfefff000) == 0xd63f0000;
}

bool code_returns_from_signal(const struct code_around *code) {
    /* mov x8, #139; svc #0 */
    return instruction_at(code->after) == 0xd2801168 &&
           instruction_at(code->after + 4) == 0xd4000001;
}

bool code_traps(const struct code_around *code) {
    return (instruction_at(code->after) & 0xffe0001f) == 0xd4200000; /* brk */
}

bool code_clears_frame_pointer(const struct code_around *code) {
    for (int at = 0; at < BYTES_AROUND; at += 4) {
        uint32_t instruction = instruction_at(code->before + at);
        if (instruction == 0xd280001d || instruction == 0xaa1f03fd) return true; /* mov x29, 0 */
    }
    return false;
}

bool code_sets_frame_pointer(uintptr_t start, uintptr_t end) {
    for (uintptr_t at = end / 4 * 4 - 4; at >= start; at -= 4)
        if ((instruction_at((void *)at) & 0xffc003ff) == 0x910003fd) /* add x29, sp, #any */
            return true;
    return false;
}

#else

bool code_follows_call(const struct code_around *code UNUSED) { return true; }
bool code_returns_from_signal(const struct code_around *code UNUSED) { return false; }
bool code_traps(const struct code_around *code UNUSED) { return false; }
bool code_clears_frame_pointer(const struct code_around *code UNUSED) { return false; }
bool code_sets_frame_pointer(uintptr_t start UNUSED, uintptr_t end UNUSED) { return false; }

#endif
