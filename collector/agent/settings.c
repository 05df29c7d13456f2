#include "settings.h"

#include <fcntl.h>
#include <string.h>
#include <sys/auxv.h>

#include "../layout.h"

enum { DEFAULT_MAX_WAIT_MS = 100, NS_PER_MS = 1000000, MOST_DIGITS = 10 };
enum { USUAL_SAMPLE_BYTES = 512 << 10 };

extern void *__libc_stack_end;

struct settings settings;

/* getenv will not do: shells replace it, and a preinit function allocates before libc has set
 * `environ`. The initial stack holds argc, the arguments, NULL and the environment. */
static const char *variable(const char *name) {
    char **initial = __libc_stack_end;
    char **entry = environ ? environ : initial + 1 + (uintptr_t)initial[0] + 1;
    size_t length = strlen(name);
    for (; *entry; entry++)
        if (strncmp(*entry, name, length) == 0 && (*entry)[length] == '=')
            return (*entry)[length + 1] ? *entry + length + 1 : NULL;
    return NULL;
}

static bool read_namespace(void) {
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";
    const char *name = variable("ITT_COLLECTOR_NAMESPACE") ?: "itt-collector";
    size_t length = strspn(name, allowed);
    if (name[length] || length > MAX_NAMESPACE) return false;
    memcpy(settings.namespace, name, length);
    return true;
}

/* A file of variables may have left a carriage return. */
static const char *after_blanks(const char *text) { return text + strspn(text, " \t\r"); }

/* Returns what follows the number, or NULL if there is none. */
static const char *read_number(const char *text, uint64_t *number) {
    text = after_blanks(text);
    size_t digits = strspn(text, "0123456789");
    if (!digits || digits > MOST_DIGITS) return NULL;
    for (*number = 0; digits--; text++) *number = *number * 10 + (uint64_t)(*text - '0');
    return after_blanks(text);
}

static uint64_t read_max_wait_ns(void) {
    const char *text = variable("ITT_COLLECTOR_MAX_WAIT_MS") ?: "";
    if (strcmp(text, "forever") == 0) return WAIT_FOREVER;
    uint64_t milliseconds;
    const char *rest = read_number(text, &milliseconds);
    return (rest && !*rest ? milliseconds : DEFAULT_MAX_WAIT_MS) * NS_PER_MS;
}

/* Whoever mistypes a size wanted sampling, and must not get the cost of exact mode. */
static uint64_t read_sample_bytes(void) {
    static const char units[] = "kKmMgG";
    uint64_t bytes;
    const char *rest = read_number(variable("ITT_COLLECTOR_SAMPLE_BYTES") ?: "0", &bytes);
    if (!rest) return USUAL_SAMPLE_BYTES;
    const char *unit = *rest ? strchr(units, *rest) : NULL;
    if (unit) bytes <<= 10 * (1 + (unit - units) / 2), rest++;
    if (*after_blanks(rest + strspn(rest, "iIbB"))) return USUAL_SAMPLE_BYTES;
    return bytes < MAX_SAMPLE_BYTES ? bytes : MAX_SAMPLE_BYTES;
}

static void read_executable(void) {
    static const char deleted[] = " (deleted)";
    const long suffix = sizeof deleted - 1;
    char *path = settings.executable;
    /* Without an interpreter's base, the loader was run as a command and is /proc/self/exe. */
    long length =
        getauxval(AT_BASE) ? sys(readlinkat, AT_FDCWD, "/proc/self/exe", path, MAX_PATH - 1) : 0;
    if (length <= 0) strncpy(path, (const char *)getauxval(AT_EXECFN) ?: "unknown", MAX_PATH - 1);
    if (length > suffix && strcmp(path + length - suffix, deleted) == 0) path[length - suffix] = 0;
}

bool settings_read(void) {
    /* A set-user-ID program must not act on its caller's variables. */
    if (getauxval(AT_SECURE) || !read_namespace()) return false;
    settings.page_size = getauxval(AT_PAGESZ);
    settings.max_wait_ns = read_max_wait_ns();
    settings.announces = settings.max_wait_ns == WAIT_FOREVER && variable("ITT_COLLECTOR_ANNOUNCE");
    settings.sample_bytes = read_sample_bytes();
    settings.portable = *(variable("ITT_COLLECTOR_PORTABLE") ?: "") == '1';
    settings.starts_paused = *(variable("ITT_COLLECTOR_START_PAUSED") ?: "") == '1';
    /* A timeline needs a daemon that is waited for. */
    settings.traces = settings.max_wait_ns == WAIT_FOREVER && variable("ITT_COLLECTOR_TRACE");
    read_executable();
    const char *slash = strrchr(settings.executable, '/');
    const char *program =
        variable("ITT_COLLECTOR_PROGRAM") ?: (slash ? slash + 1 : settings.executable);
    memcpy(settings.program, program, strnlen(program, MAX_NAME));
    return true;
}
