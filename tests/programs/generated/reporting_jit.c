/* A just-in-time compiler that names its code through Intel's JIT API. */
#include <jitprofiling.h>
#include <sys/wait.h>

#include "tiny_jit.h"

#define NOTIFY(event, type, ...)                                                                   \
    CHECK(iJIT_NotifyEvent(iJVM_EVENT_TYPE_METHOD_##event, &(type){__VA_ARGS__}) == 1)
#define AT(code) .method_load_address = (code), .method_size = CODE_BYTES
#define LINES(...)                                                                                 \
    .line_number_table = (LineNumberInfo[]){__VA_ARGS__},                                          \
    .line_number_size = sizeof((LineNumberInfo[]){__VA_ARGS__}) / sizeof(LineNumberInfo)

static void load(unsigned id, char *name, char *code) {
    NOTIFY(LOAD_FINISHED, iJIT_Method_Load, id, name, AT(compile(code)));
}

static void unload(unsigned id) { NOTIFY(UNLOAD_START, iJIT_Method_Load, .method_id = id); }

KEEP static void every_event(NO_ARGUMENTS) {
    CHECK(iJIT_IsProfilingActive() == iJIT_SAMPLING_ON);
    for (int turn = 0; turn < 300; turn++) free(used(malloc(1)));
    char *code = compile(code_space(8));
    char name[] = "plain";
    NOTIFY(LOAD_FINISHED, iJIT_Method_Load, 1, name, AT(code), .class_file_name = "Class",
           .source_file_name = "one.lang", LINES({4, 10}, {RETURN_OFFSET, 11}, {8, 12}));
    strcpy(name, "gone");
    run(code, 1001);
    NOTIFY(UPDATE, iJIT_Method_Load, 1, AT(code), LINES({8, 20}));
    NOTIFY(UPDATE_V2, iJIT_Method_Update, code, 8, iJIT_CT_CODE, "");
    run(code, 1002);
    NOTIFY(LOAD_FINISHED, iJIT_Method_Load, 1, "plain", AT(compile(code + 16)), LINES({8, 30}));
    run(code + 16, 1003);
    NOTIFY(LOAD_FINISHED_V2, iJIT_Method_Load_V2, 2, "second", AT(code),
           .source_file_name = "two.lang", .module_name = "engine");
    run(code, 1004);
    NOTIFY(LOAD_FINISHED_V3, iJIT_Method_Load_V3, 3, "outer", AT(code),
           .source_file_name = "three.lang", LINES({8, 40}));
    NOTIFY(INLINE_LOAD_FINISHED, iJIT_Method_Inline_Load, 5, 4, "inner", code + 4, 2,
           .source_file_name = "five.lang", LINES({2, 60}));
    NOTIFY(INLINE_LOAD_FINISHED, iJIT_Method_Inline_Load, 4, 3, "middle", code + 1, 6,
           .source_file_name = "four.lang", LINES({6, 50}));
    NOTIFY(INLINE_LOAD_FINISHED, iJIT_Method_Inline_Load, 6, 3, "elsewhere", code + 7, 1,
           .source_file_name = "six.lang");
    run(code, 1005);
    unload(3);
    run(code, 1006);

    CHECK(
        !iJIT_NotifyEvent(iJVM_EVENT_TYPE_METHOD_LOAD_FINISHED, &(iJIT_Method_Load){7, AT(code)}));
    CHECK(!iJIT_NotifyEvent(iJVM_EVENT_TYPE_METHOD_LOAD_FINISHED,
                            &(iJIT_Method_Load){.method_id = 8, "nowhere"}));
    CHECK(!iJIT_NotifyEvent(iJVM_EVENT_TYPE_METHOD_UNLOAD_START, NULL));
    CHECK(!iJIT_NotifyEvent(99, code));
    CHECK(iJIT_NotifyEvent(iJVM_EVENT_TYPE_SHUTDOWN, NULL) == 1);
}

KEEP static void waiting(NO_ARGUMENTS) {
    char *code = code_space(1);
    load(1, "reported early", code);
    checkpoint("reported");
    run(code, 8 << 20);
    checkpoint("allocated");
}

KEEP static void forking(NO_ARGUMENTS) {
    char *code = code_space(1);
    load(1, "inherited", code);
    run(code, 1001);
    if (fork())
        wait(NULL);
    else
        run(code, 1002);
}

static size_t rounds;

/* Compiles at ever new addresses. Even threads unload their code, and odd ones never do. */
KEEP static void *compile_without_end(void *number) {
    char *space = code_space(rounds), *kept = code_space(1), name[200];
    unsigned id = 1 + (unsigned)(long)number * (1 << 28);
    load(id, "kept", kept);
    for (size_t i = 0; i < rounds; i++) {
        snprintf(name, sizeof name, "%0150zu", i);
        load(++id, name, space + i * CODE_BYTES);
        if (i % 1000 == 0) run(kept, 8);
        if ((long)number % 2 == 0) unload(id);
    }
    load(++id, "last", space);
    run(space, 16);
    return NULL;
}

KEEP static void endless(char **count) {
    rounds = strtoul(*count, NULL, 10);
    CHECK(iJIT_IsProfilingActive());
    checkpoint("started");
    in_threads(2, compile_without_end);
    checkpoint("done");
}

SCENARIOS(SCENARIO(every_event), SCENARIO(waiting), SCENARIO(forking), SCENARIO(endless))
