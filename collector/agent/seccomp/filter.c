#include "filter.h"

#include <linux/audit.h>
#include <linux/seccomp.h>
#include <string.h>

#if defined(__x86_64__)
#define OUR_ARCHITECTURE AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define OUR_ARCHITECTURE AUDIT_ARCH_AARCH64
#else
#define OUR_ARCHITECTURE 0 /* which a filter that tests the architecture will turn away */
#endif

struct machine {
    struct seccomp_data input;
    uint32_t accumulator, index, memory[BPF_MEMWORDS];
};

static bool load(struct machine *machine, struct sock_filter step, uint32_t *target) {
    switch (BPF_MODE(step.code)) {
    case BPF_IMM: *target = step.k; return true;
    case BPF_LEN: *target = sizeof machine->input; return true;
    case BPF_MEM: *target = machine->memory[step.k % BPF_MEMWORDS]; return true;
    case BPF_ABS:
        /* The address of the calling instruction lies in libc, and is not known here. */
        if (step.k > sizeof machine->input - sizeof *target ||
            step.k - offsetof(struct seccomp_data, instruction_pointer) < sizeof(uint64_t))
            return false;
        memcpy(target, (const char *)&machine->input + step.k, sizeof *target);
        return true;
    default: return false;
    }
}

static bool calculate(uint32_t *accumulator, unsigned operation, uint32_t operand) {
    switch (operation) {
    case BPF_ADD: *accumulator += operand; return true;
    case BPF_SUB: *accumulator -= operand; return true;
    case BPF_MUL: *accumulator *= operand; return true;
    case BPF_DIV: *accumulator /= operand ?: 1; return operand != 0;
    case BPF_AND: *accumulator &= operand; return true;
    case BPF_OR: *accumulator |= operand; return true;
    case BPF_XOR: *accumulator ^= operand; return true;
    case BPF_LSH: *accumulator <<= operand % 32; return operand < 32;
    case BPF_RSH: *accumulator >>= operand % 32; return operand < 32;
    case BPF_NEG: *accumulator = -*accumulator; return true;
    default: return false;
    }
}

/* Returns how many instructions the jump skips. */
static size_t jump(struct sock_filter step, uint32_t accumulator, uint32_t operand) {
    switch (BPF_OP(step.code)) {
    case BPF_JEQ: return accumulator == operand ? step.jt : step.jf;
    case BPF_JGT: return accumulator > operand ? step.jt : step.jf;
    case BPF_JGE: return accumulator >= operand ? step.jt : step.jf;
    case BPF_JSET: return accumulator & operand ? step.jt : step.jf;
    default: return step.k;
    }
}

/* A trap, a tracer or a supervisor may answer a call that it does not expect by ending the
 * process. */
static enum filter_verdict verdict_of(uint32_t result) {
    switch (result & ~SECCOMP_RET_DATA) {
    case SECCOMP_RET_ALLOW:
    case SECCOMP_RET_LOG: return FILTER_ALLOWS;
    case SECCOMP_RET_ERRNO: return FILTER_REFUSES;
    default: return FILTER_MAY_KILL;
    }
}

enum filter_verdict filter_verdict(const struct sock_filter *code, size_t length,
                                   const struct system_call *call) {
    struct machine machine = {.input = {.nr = (int)call->number, .arch = OUR_ARCHITECTURE}};
    memcpy(machine.input.args, call->arguments, sizeof call->arguments);
    bool is_understood = true;
    /* Jumps only go forwards, so this ends. */
    for (size_t at = 0; at < length && is_understood; at++) {
        struct sock_filter step = code[at];
        uint32_t operand = BPF_SRC(step.code) == BPF_X ? machine.index : step.k;
        switch (BPF_CLASS(step.code)) {
        case BPF_LD: is_understood = load(&machine, step, &machine.accumulator); break;
        case BPF_LDX: is_understood = load(&machine, step, &machine.index); break;
        case BPF_ST: machine.memory[step.k % BPF_MEMWORDS] = machine.accumulator; break;
        case BPF_STX: machine.memory[step.k % BPF_MEMWORDS] = machine.index; break;
        case BPF_ALU:
            is_understood = calculate(&machine.accumulator, BPF_OP(step.code), operand);
            break;
        case BPF_JMP: at += jump(step, machine.accumulator, operand); break;
        case BPF_RET:
            return verdict_of(BPF_RVAL(step.code) == BPF_A ? machine.accumulator : step.k);
        case BPF_MISC:
            if (BPF_MISCOP(step.code) == BPF_TAX)
                machine.index = machine.accumulator;
            else
                machine.accumulator = machine.index;
        }
    }
    return FILTER_MAY_KILL;
}
