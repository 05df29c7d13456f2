#include "interpreter.h"

#include <string.h>

#include "../modules/dynamic.h"
#include "code.h"
#include "free_lists.h"
#include "hooking.h"

enum { PASSED_OVER_BITS = 6 };

_Atomic(const struct interpreter *) known_interpreter;

static struct arena arena = {.limit = 1 << 20};
/* Some of the modules that were found to be no interpreter of a known build, by a hash of each. */
static _Atomic(const struct module *) passed_over[1 << PASSED_OVER_BITS];

static bool read_symbols(const struct module *module, struct dynamic_module *symbols) {
    const ElfW(Ehdr) *file = (const void *)module->start;
    return module->source == SOURCE_LOADER && module_holds(module, module->start, sizeof *file) &&
           memcmp(file->e_ident, ELFMAG, SELFMAG) == 0 &&
           module_holds(module, module->start + file->e_phoff,
                        file->e_phnum * sizeof(ElfW(Phdr))) &&
           dynamic_read_module(symbols, module->bias, (const void *)(module->start + file->e_phoff),
                               file->e_phnum);
}

static void *function_of(const struct dynamic_module *symbols, const char *name) {
    const ElfW(Sym) *symbol = dynamic_find_function(symbols, name);
    return symbol ? (void *)(symbols->bias + symbol->st_value) : NULL;
}

/* The types with a free list come first, in the order of `enum reused_type`. */
enum { CODE_TYPE = REUSED_TYPES, RUNTIME, VERSION, VARIABLES };
static const char *const variable_names[VARIABLES] = {"PyTuple_Type", "PyList_Type", "PyDict_Type",
                                                      "PyFloat_Type", "PyLong_Type", "PyCode_Type",
                                                      "_PyRuntime",   "Py_Version"};

static void note_binding(const struct dynamic_module *symbols UNUSED, const struct binding *binding,
                         void *context) {
    char **variables = context;
    for (size_t i = 0; binding->is_table_entry && i < VARIABLES; i++)
        if (variables[i] && strcmp(binding->name, variable_names[i]) == 0)
            variables[i] = (char *)*binding->slot;
}

/* An executable that uses a library's variable may get a copy of it, which the library then uses
 * too. So the library's own binding comes before its symbol. A missing variable is NULL. */
static void find_variables(const struct dynamic_module *symbols, char *variables[VARIABLES]) {
    for (size_t i = 0; i < VARIABLES; i++) {
        const ElfW(Sym) *symbol = dynamic_find_variable(symbols, variable_names[i]);
        variables[i] = symbol ? (char *)(symbols->bias + symbol->st_value) : NULL;
    }
    dynamic_each_binding(symbols, note_binding, variables);
}

/* The minor version of a final release or a release candidate of Python 3, or else 0. `number` is
 * Py_Version, which 3.10 lacks. */
static unsigned minor_version(const struct dynamic_module *symbols, const char *number) {
    enum { RELEASE_CANDIDATE = 0xc };
    if (!number) {
        const char *(*version_text)(void) = function_of(symbols, "Py_GetVersion");
        return version_text && strncmp(version_text(), "3.10.", strlen("3.10.")) == 0 ? 10 : 0;
    }
    unsigned long version = FIELD(unsigned long, number, 0);
    return version >> 24 == 3 && (version >> 4 & 0xf) >= RELEASE_CANDIDATE ? version >> 16 & 0xff
                                                                           : 0;
}

/* Fills in `found`. Returns false if the build is unknown. */
static bool recognise(const struct dynamic_module *symbols, struct interpreter *found) {
    char *variables[VARIABLES];
    find_variables(symbols, variables);
    const struct python_build *build = python_build_of(minor_version(symbols, variables[VERSION]));
    bool is_debug_build = function_of(symbols, "_Py_NegativeRefcount");
    if (!build || is_debug_build) return false;
    found->build = build;
    found->code_type = variables[CODE_TYPE];
    found->runtime = variables[RUNTIME];
    for (size_t i = 0; i < REUSED_TYPES; i++)
        if (!(found->reused_types[i] = variables[i])) return false;
    const ElfW(Sym) *evaluation = dynamic_find_function(symbols, "_PyEval_EvalFrameDefault");
    if (evaluation) {
        uintptr_t start = symbols->bias + evaluation->st_value;
        found->evaluation = (struct address_range){start, start + evaluation->st_size};
    }
    return python_build_matches(build, found->code_type, found->runtime) &&
           (found->is_initialized = function_of(symbols, "Py_IsInitialized")) &&
           (found->this_threads_state = function_of(symbols, "PyGILState_GetThisThreadState")) &&
           (found->get_allocator = function_of(symbols, "PyMem_GetAllocator")) &&
           (found->set_allocator = function_of(symbols, "PyMem_SetAllocator")) &&
           (found->get_arena_allocator = function_of(symbols, "PyObject_GetArenaAllocator")) &&
           (found->set_arena_allocator = function_of(symbols, "PyObject_SetArenaAllocator"));
}

bool file_name_starts_with(const struct module *module, const char *start) {
    const char *slash = strrchr(module->path, '/');
    return strncmp(slash ? slash + 1 : module->path, start, strlen(start)) == 0;
}

static bool is_interpreter(const struct module *module, struct dynamic_module *symbols) {
    return read_symbols(module, symbols) &&
           (function_of(symbols, "Py_GetVersion") || function_of(symbols, "PyPy_GetVersion"));
}

/* Makes the module the known interpreter in place of `earlier`, or returns false. Several threads
 * may get here at once. Each describes the interpreter, and the first one wins. */
static bool adopt(const struct module *module, const struct dynamic_module *symbols,
                  const struct interpreter *earlier) {
    struct interpreter draft = {.module = module,
                                .is_alone_in_module = file_name_starts_with(module, "python") ||
                                                      file_name_starts_with(module, "libpython")};
    /* Only one interpreter is followed at a time. */
    if ((earlier && load_relaxed(&earlier->module->loaded)) || !recognise(symbols, &draft)) {
        session_add_flags(SEGMENT_PYTHON_UNKNOWN_BUILD);
        return false;
    }
    struct interpreter *found = arena_take(&arena, sizeof *found);
    if (!found || !code_prepare()) return false;
    *found = draft;
    /* That word would lie in the earlier interpreter, which has been unloaded. */
    if (earlier) store_relaxed(&pymalloc_hooked_word, NULL);
    session_add_flags(SEGMENT_PYTHON_FRAMES);
    atomic_compare_exchange_strong(&known_interpreter, &earlier, found);
    return true;
}

void python_examine(const struct module *module) {
    _Atomic(const struct module *) *place =
        &passed_over[hash_word(0, (uintptr_t)module) >> (64 - PASSED_OVER_BITS)];
    const struct interpreter *known = python_interpreter();
    if (!settings.follows_python || load_relaxed(place) == module ||
        (known && known->module == module))
        return;
    int saved = errno;
    struct dynamic_module symbols;
    if (!is_interpreter(module, &symbols) || !adopt(module, &symbols, known))
        store_relaxed(place, module);
    errno = saved;
}

void python_attach(void) {
    /* An extension may have brought a second copy of libpython, which never runs: the loader binds
     * all calls to the first. The list of modules starts with the newest. */
    const struct module *first = NULL;
    struct dynamic_module symbols;
    for (const struct module *module = modules_newest(); module; module = module->older)
        if (load_relaxed(&module->loaded) && is_interpreter(module, &symbols)) first = module;
    if (first) python_examine(first);
    const struct interpreter *interpreter = python_interpreter();
    if (interpreter && load_relaxed(&interpreter->module->loaded)) pymalloc_hook(interpreter, true);
}

void python_detach(void) {
    for (size_t i = 0; i < LENGTH(passed_over); i++) store_relaxed(&passed_over[i], NULL);
    const struct interpreter *interpreter = atomic_exchange(&known_interpreter, NULL);
    if (!interpreter || !load_relaxed(&interpreter->module->loaded)) return;
    pymalloc_unhook(interpreter);
    code_stop_watching(interpreter);
    free_lists_stop_limiting(interpreter);
}
