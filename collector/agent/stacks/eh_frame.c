#include "eh_frame.h"

#include "dwarf_cursor.h"

#if defined(__x86_64__)
enum { REGISTER_FP = 6, REGISTER_SP = 7, REGISTER_RBX = 3, HAS_LINK_REGISTER = false };
#elif defined(__aarch64__)
enum { REGISTER_FP = 29, REGISTER_SP = 31, REGISTER_RBX = -4, HAS_LINK_REGISTER = true };
#else
/* No rule matches these, so stacks are one frame deep. */
enum { REGISTER_FP = -2, REGISTER_SP = -3, REGISTER_RBX = -4, HAS_LINK_REGISTER = false };
#endif

/* DWARF 5, sections 7.24 and 7.7.1. */
enum opcode {
    CFA_NOP = 0x00,
    CFA_ADVANCE_1 = 0x02,
    CFA_ADVANCE_2 = 0x03,
    CFA_ADVANCE_4 = 0x04,
    CFA_OFFSET_EXTENDED = 0x05,
    CFA_RESTORE_EXTENDED = 0x06,
    CFA_UNDEFINED = 0x07,
    CFA_SAME_VALUE = 0x08,
    CFA_REGISTER = 0x09,
    CFA_REMEMBER_STATE = 0x0a,
    CFA_RESTORE_STATE = 0x0b,
    CFA_DEFINE = 0x0c,
    CFA_DEFINE_REGISTER = 0x0d,
    CFA_DEFINE_OFFSET = 0x0e,
    CFA_DEFINE_EXPRESSION = 0x0f,
    CFA_EXPRESSION = 0x10,
    CFA_OFFSET_EXTENDED_SIGNED = 0x11,
    CFA_DEFINE_SIGNED = 0x12,
    CFA_DEFINE_OFFSET_SIGNED = 0x13,
    CFA_VALUE_OFFSET = 0x14,
    CFA_VALUE_OFFSET_SIGNED = 0x15,
    CFA_VALUE_EXPRESSION = 0x16,
    CFA_AARCH64_NEGATE_SIGNING = 0x2d,
    CFA_GNU_ARGS_SIZE = 0x2e,
    CFA_ADVANCE = 0x40,
    CFA_OFFSET = 0x80,
    CFA_RESTORE = 0xc0,
    CFA_OPERAND_MASK = 0x3f,
    OP_DEREF = 0x06,
    OP_LITERAL = 0x30,
    OP_REGISTER_PLUS = 0x70,
};

enum { MOST_REMEMBERED_ROWS = 4 };

/* Where one of the caller's registers is saved. */
struct saved_at {
    enum { UNCHANGED, AT_CFA, AT_FP, NOWHERE, UNDEFINED } place;
    int32_t offset;
};

/* The state of the frame at one address. DWARF pictures these as the rows of a table. */
struct row {
    int32_t cfa_register, cfa_offset;
    bool cfa_indirect;
    struct saved_at fp, rbx, return_address;
};

/* What a common information entry (CIE) gives the functions that refer to it. */
struct common {
    uint64_t code_factor, data_factor, return_register;
    uint8_t pointer_encoding;
    bool has_augmentation;
    struct cursor instructions;
};

/* The interpreter of one function's instructions. */
struct machine {
    const struct common *common;
    uintptr_t address, wanted_address;
    struct row row, initial, remembered[MOST_REMEMBERED_ROWS];
    unsigned depth;
};

static struct cursor cursor_at(const struct unwind_tables *tables, uintptr_t address) {
    for (size_t i = 0; i < MAX_READABLE_RANGES; i++)
        if (address >= tables->readable[i].start && address < tables->readable[i].end)
            return (struct cursor){address, tables->readable[i].end, false};
    return (struct cursor){.failed = true};
}

static struct cursor entry_at(const struct unwind_tables *tables, uintptr_t address) {
    struct cursor cursor = cursor_at(tables, address);
    return read_block(&cursor, read_fixed(&cursor, 4));
}

/* Searches the header's sorted table for the last function that starts at or before `address`. */
static uintptr_t find_description(const struct unwind_tables *tables, uintptr_t address) {
    struct cursor header = cursor_at(tables, tables->header);
    uint64_t version = read_fixed(&header, 1);
    uint8_t section_encoding = (uint8_t)read_fixed(&header, 1);
    uint8_t count_encoding = (uint8_t)read_fixed(&header, 1);
    if (version != 1 || read_fixed(&header, 1) != (POINTER_FROM_HEADER | POINTER_S32)) return 0;
    read_number(&header, section_encoding);
    uint64_t low = 0, high = read_number(&header, count_encoding);
    if (high > (header.end - header.at) / 8) return 0;
    uintptr_t found = 0;
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        struct cursor pair = {header.at + middle * 8, header.end, false};
        if (tables->header + read_number(&pair, POINTER_S32) <= address) {
            found = tables->header + read_number(&pair, POINTER_S32);
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return found;
}

static bool read_common(struct cursor entry, struct common *common) {
    if (read_fixed(&entry, 4) != 0) return false;
    uint64_t version = read_fixed(&entry, 1);
    struct cursor letters = entry;
    while (read_fixed(&entry, 1)) {}
    common->code_factor = read_uleb(&entry);
    common->data_factor = read_sleb(&entry);
    common->return_register = version == 1 ? read_fixed(&entry, 1) : read_uleb(&entry);
    uint64_t letter = read_fixed(&letters, 1);
    if ((version != 1 && version != 3) || (letter && letter != 'z')) return false;
    common->has_augmentation = letter;
    struct cursor data = read_block(&entry, letter ? read_uleb(&entry) : 0);
    while (letter && (letter = read_fixed(&letters, 1))) {
        if (letter == 'R')
            common->pointer_encoding = (uint8_t)read_fixed(&data, 1);
        else if (letter == 'P')
            read_number(&data, (uint8_t)read_fixed(&data, 1));
        else if (letter == 'L')
            read_fixed(&data, 1);
        else if (letter != 'B' && letter != 'G')
            return false; /* this includes 'S', for a signal's frame, which rules.c recognises */
    }
    common->instructions = entry;
    return !entry.failed && !data.failed;
}

static void place(struct machine *machine, uint64_t number, struct saved_at location) {
    if (number == (uint64_t)REGISTER_FP) machine->row.fp = location;
    if (number == (uint64_t)REGISTER_RBX) machine->row.rbx = location;
    if (number == machine->common->return_register) machine->row.return_address = location;
}

static void place_at_cfa(struct machine *machine, uint64_t number, uint64_t factored) {
    int32_t offset = (int32_t)(factored * machine->common->data_factor);
    place(machine, number, (struct saved_at){AT_CFA, offset});
}

static void restore(struct machine *machine, uint64_t number) {
    const struct row *initial = &machine->initial;
    place(machine, number,
          number == (uint64_t)REGISTER_FP    ? initial->fp
          : number == (uint64_t)REGISTER_RBX ? initial->rbx
                                             : initial->return_address);
}

/* Reads one of the two expressions that GCC writes when it realigns the stack:
 * "frame pointer plus offset", with or without a load after it. */
static struct saved_at read_expression(struct cursor *code, bool then_load) {
    struct cursor expression = read_block(code, read_uleb(code));
    bool known = read_fixed(&expression, 1) == (uint64_t)(OP_REGISTER_PLUS + REGISTER_FP);
    int32_t offset = (int32_t)read_sleb(&expression);
    if (then_load && read_fixed(&expression, 1) != OP_DEREF) known = false;
    known = known && !expression.failed && expression.at == expression.end;
    return (struct saved_at){known ? AT_FP : NOWHERE, offset};
}

/* The linker describes all the entries of an x86-64 procedure linkage table (PLT) with one
 * expression. An entry has 16 bytes, and from some offset on it has pushed one more word. Only a
 * signal can find a thread there. Returns false, and reads nothing, for any other expression. */
static bool define_cfa_of_plt(struct machine *machine, struct cursor *code) {
    /* Its length, and then: sp + 8 + ((pc & 15) >= OFFSET) << 3. */
    static const uint8_t before[] = {11, 0x77, 8, 0x80, 0, 0x3f, 0x1a};
    static const uint8_t after[] = {0x2a, 0x33, 0x24, 0x22};
    struct cursor rest = *code;
    const uint8_t *bytes = (const void *)read_block(&rest, sizeof before + 1 + sizeof after).at;
    if (rest.failed || memcmp(bytes, before, sizeof before) != 0 ||
        memcmp(bytes + sizeof before + 1, after, sizeof after) != 0)
        return false;
    *code = rest;
    bool has_pushed = (int)(machine->wanted_address % 16) >= bytes[sizeof before] - OP_LITERAL;
    machine->row.cfa_register = REGISTER_SP;
    machine->row.cfa_offset = has_pushed ? 16 : 8;
    machine->row.cfa_indirect = false;
    return true;
}

static bool define_cfa(struct machine *machine, uint8_t opcode, struct cursor *code) {
    struct row *row = &machine->row;
    if (opcode == CFA_DEFINE || opcode == CFA_DEFINE_SIGNED || opcode == CFA_DEFINE_REGISTER) {
        row->cfa_register = (int32_t)read_uleb(code);
        row->cfa_indirect = false;
    }
    switch (opcode) {
    case CFA_DEFINE_REGISTER: return true;
    case CFA_DEFINE:
    case CFA_DEFINE_OFFSET: row->cfa_offset = (int32_t)read_uleb(code); return true;
    case CFA_DEFINE_SIGNED:
    case CFA_DEFINE_OFFSET_SIGNED:
        row->cfa_offset = (int32_t)(read_sleb(code) * machine->common->data_factor);
        return true;
    case CFA_DEFINE_EXPRESSION: {
        if (define_cfa_of_plt(machine, code)) return true;
        struct saved_at stored = read_expression(code, true);
        row->cfa_register = stored.place == AT_FP ? REGISTER_FP : -1;
        row->cfa_offset = stored.offset;
        row->cfa_indirect = true;
        return true;
    }
    default: return false;
    }
}

static bool place_register(struct machine *machine, uint8_t opcode, struct cursor *code) {
    const struct saved_at nowhere = {NOWHERE, 0};
    uint64_t number = read_uleb(code);
    switch (opcode) {
    case CFA_OFFSET_EXTENDED: place_at_cfa(machine, number, read_uleb(code)); return true;
    case CFA_OFFSET_EXTENDED_SIGNED: place_at_cfa(machine, number, read_sleb(code)); return true;
    case CFA_RESTORE_EXTENDED: restore(machine, number); return true;
    case CFA_SAME_VALUE: place(machine, number, (struct saved_at){UNCHANGED, 0}); return true;
    case CFA_EXPRESSION: place(machine, number, read_expression(code, false)); return true;
    case CFA_UNDEFINED: place(machine, number, (struct saved_at){UNDEFINED, 0}); return true;
    case CFA_REGISTER:
    case CFA_VALUE_OFFSET:
    case CFA_VALUE_OFFSET_SIGNED: read_uleb(code); break;
    case CFA_VALUE_EXPRESSION: read_block(code, read_uleb(code)); break;
    default: return false;
    }
    place(machine, number, nowhere);
    return true;
}

static bool advance(struct machine *machine, uint64_t factored) {
    machine->address += factored * machine->common->code_factor;
    return true;
}

static bool execute(struct machine *machine, uint8_t opcode, struct cursor *code) {
    uint8_t operand = opcode & CFA_OPERAND_MASK;
    switch (opcode < CFA_ADVANCE ? opcode : opcode - operand) {
    case CFA_NOP:
    case CFA_AARCH64_NEGATE_SIGNING: return true;
    case CFA_GNU_ARGS_SIZE: read_uleb(code); return true;
    case CFA_ADVANCE: return advance(machine, operand);
    case CFA_ADVANCE_1: return advance(machine, read_fixed(code, 1));
    case CFA_ADVANCE_2: return advance(machine, read_fixed(code, 2));
    case CFA_ADVANCE_4: return advance(machine, read_fixed(code, 4));
    case CFA_OFFSET: place_at_cfa(machine, operand, read_uleb(code)); return true;
    case CFA_RESTORE: restore(machine, operand); return true;
    case CFA_REMEMBER_STATE:
        if (machine->depth == MOST_REMEMBERED_ROWS) return false;
        machine->remembered[machine->depth++] = machine->row;
        return true;
    case CFA_RESTORE_STATE:
        if (machine->depth == 0) return false;
        machine->row = machine->remembered[--machine->depth];
        return true;
    default: return define_cfa(machine, opcode, code) || place_register(machine, opcode, code);
    }
}

static bool run(struct machine *machine, struct cursor code) {
    while (code.at < code.end && machine->address <= machine->wanted_address)
        if (!execute(machine, (uint8_t)read_fixed(&code, 1), &code)) return false;
    return !code.failed;
}

static struct unwind_step step_of(const struct row *row) {
    static const uint32_t fp_flags[] = {
        [UNCHANGED] = 0,
        [AT_CFA] = STEP_FP_SAVED,
        [AT_FP] = STEP_FP_SAVED | STEP_FP_FROM_FP,
        [NOWHERE] = STEP_FP_LOST,
        [UNDEFINED] = STEP_FP_LOST,
    };
    bool from_fp = row->cfa_register == REGISTER_FP, from_rbx = row->cfa_register == REGISTER_RBX;
    bool in_link = HAS_LINK_REGISTER && row->return_address.place == UNCHANGED;
    if ((row->return_address.place != AT_CFA && !in_link) ||
        (!from_fp && !from_rbx && row->cfa_register != REGISTER_SP))
        return (struct unwind_step){0};
    return (struct unwind_step){
        .cfa_offset = row->cfa_offset,
        .return_offset = row->return_address.offset,
        .fp_offset = row->fp.offset,
        .flags = STEP_KNOWN | (from_fp ? STEP_CFA_FROM_FP : 0) |
                 (from_rbx ? STEP_CFA_FROM_RBX : 0) | (in_link ? STEP_RETURN_IN_LINK : 0) |
                 (row->cfa_indirect ? STEP_CFA_INDIRECT : 0) | fp_flags[row->fp.place],
    };
}

struct frame_description eh_frame_describe(const struct unwind_tables *tables, uintptr_t address) {
    struct cursor entry = entry_at(tables, find_description(tables, address));
    uintptr_t here = entry.at;
    uint64_t back_to_common = read_fixed(&entry, 4);
    struct common common = {0};
    if (!back_to_common || !read_common(entry_at(tables, here - back_to_common), &common))
        return (struct frame_description){0};

    uintptr_t start = read_pointer(&entry, common.pointer_encoding);
    uint64_t length = read_number(&entry, common.pointer_encoding);
    if (address - start >= length) return (struct frame_description){.code_start = start + length};
    if (common.has_augmentation) read_block(&entry, read_uleb(&entry));

    struct frame_description found = {.is_covered = true, .code_start = start};
    struct machine machine = {
        .common = &common, .address = start, .wanted_address = address, .row.cfa_register = -1};
    if (!run(&machine, common.instructions)) return found;
    machine.initial = machine.row;
    if (!run(&machine, entry)) return found;
    found.step = step_of(&machine.row);
    found.is_outermost = machine.row.return_address.place == UNDEFINED;
    found.keeps_rbx = machine.row.rbx.place == UNCHANGED;
    found.rbx_offset = machine.row.rbx.place == AT_CFA ? machine.row.rbx.offset : 0;
    return found;
}
