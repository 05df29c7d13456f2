/* A just-in-time compiler that names its code in a perf map. */
#include <fcntl.h>

#include "tiny_jit.h"

static char path[64];

static int open_map(int flags) {
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    int map = open(path, O_WRONLY | O_CREAT | O_APPEND | flags, 0644);
    CHECK(map >= 0);
    return map;
}

static void name(int map, char *code, const char *text) {
    char line[2048];
    int length = snprintf(line, sizeof line, "%lx %x %s\n", (unsigned long)code, CODE_BYTES, text);
    CHECK(write(map, line, (size_t)length) == length);
}

/* Three functions take turns at one address, with no pause between them. */
KEEP static void reusing(NO_ARGUMENTS) {
    const char *names[] = {"first", "second", "third", "second"};
    char *code = compile(code_space(1));
    int map = open_map(O_TRUNC);
    /* Often enough for the agent to start remembering stacks. */
    for (int turn = 0; turn < 300; turn++) free(used(malloc(1)));
    for (size_t i = 0; i < 4; i++) {
        name(map, code, names[i]);
        for (volatile int turn = 0; turn < 3; turn++) run(code, 1001 + i % 3 + i / 3);
    }
    name(map, code, "never run");
    checkpoint("done");
}

/* Replaces code that has rested, while other code allocates as fast as it can. */
KEEP static void reusing_when_busy(NO_ARGUMENTS) {
    char *busy = compile(code_space(2)), *rested = compile(busy + CODE_BYTES), text[16];
    int map = open_map(O_TRUNC);
    name(map, busy, "busy");
    for (size_t size = 1001; size <= 1010; size++) {
        usleep(9000);
        for (int turn = 0; turn < 1000; turn++) run(busy, 8);
        snprintf(text, sizeof text, "%zu", size);
        name(map, rested, text);
        run(rested, size);
    }
}

/* Prints the address of its code, which the test then describes in a map of its own making. It
 * allocates after the first checkpoint, and again after each later one. */
KEEP static void described_by_test(NO_ARGUMENTS) {
    char *space = code_space(3), address[32];
    snprintf(address, sizeof address, "%lx", (unsigned long)space);
    checkpoint(address);
    for (size_t i = 0; i < 3; i++) {
        run(compile(space + i * CODE_BYTES), 1001 + i);
        checkpoint("allocated");
    }
}

KEEP static void in_a_variable(NO_ARGUMENTS) {
    static _Alignas(4096) char space[4096];
    CHECK(mprotect(space, sizeof space, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
    name(open_map(O_TRUNC), compile(space), "in a variable");
    run(space, 1001);
}

KEEP static void descend(int depth) {
    depth ? descend(depth - 1) : free(used(malloc(8)));
    used(NULL);
}

KEEP static void allocate_far_below(void) { descend(100); }

/* Makes new code without end, and then allocates from a function of its own. With a second
 * argument, each piece of code also has a deep stack below it. */
KEEP static void endless(char **arguments) {
    size_t pieces = strtoul(arguments[0], NULL, 10);
    char *space = code_space(pieces), text[32];
    int map = open_map(O_TRUNC);
    for (size_t i = 0; i < pieces; i++) {
        snprintf(text, sizeof text, "piece %zu", i);
        name(map, compile(space + i * CODE_BYTES), text);
        if (arguments[1]) ((generated_code *)(space + i * CODE_BYTES))(allocate_far_below);
        run(space + i * CODE_BYTES, 8);
    }
    used(malloc(1001));
}

SCENARIOS(SCENARIO(reusing), SCENARIO(reusing_when_busy), SCENARIO(described_by_test),
          SCENARIO(in_a_variable), SCENARIO(endless))
