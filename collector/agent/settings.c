#include "settings.h"

#include <fcntl.h>
#include <string.h>
#include <sys/auxv.h>

#include "../layout.h"

enum { NS_PER_MS = 1000000, MOST_DIGITS = 13 };

extern void *__libc_stack_end;

struct settings settings;

static const char decimal_digits[] = "0123456789";

/* getenv will not do. Shells replace it with their own, and a program's preinit function can
 * allocate before libc has set `environ`. In that case the environment is found on the initial
 * stack, which holds argc, the arguments, a NULL, and then the environment. */
const char *settings_variable(const char *name) {
    char **initial = __libc_stack_end;
    char **entry = environ ? environ : initial + 1 + (uintptr_t)initial[0] + 1;
    if (attached_environment) entry = attached_environment;
    size_t length = strlen(name);
    for (; *entry; entry++)
        if (strncmp(*entry, name, length) == 0 && (*entry)[length] == '=')
            return (*entry)[length + 1] ? *entry + length + 1 : NULL;
    return NULL;
}

static bool read_namespace(void) {
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";
    const char *name = settings_variable("ITT_COLLECTOR_NAMESPACE") ?: "itt-collector";
    size_t length = strspn(name, allowed);
    if (name[length] || length > MAX_NAMESPACE) return false;
    memcpy(settings.namespace, name, length + 1);
    return true;
}

/* A value from a file with CRLF line ends still has its carriage return. */
static const char *after_blanks(const char *text) { return text + strspn(text, " \t\r\n\v\f"); }

/* Reads a whole number, and returns the text that follows it. Returns NULL if there is none. */
static const char *read_number(const char *text, uint64_t *number) {
    size_t digits = strspn(text, decimal_digits);
    if (!digits || digits > MOST_DIGITS) return NULL;
    for (*number = 0; digits--; text++) *number = *number * 10 + (uint64_t)(*text - '0');
    return text;
}

static uint64_t read_max_wait_ns(void) {
    const char *text = after_blanks(settings_variable("ITT_COLLECTOR_MAX_WAIT_MS") ?: "");
    if (strcmp(text, "forever") == 0) return WAIT_FOREVER;
    uint64_t milliseconds;
    const char *rest = read_number(text, &milliseconds);
    if (rest && !*after_blanks(rest)) return milliseconds * NS_PER_MS;
    if (*text) settings.complaints |= SEGMENT_BAD_MAX_WAIT_MS;
    return (uint64_t)DEFAULT_MAX_WAIT_MS * NS_PER_MS;
}

/* Multiplies `unit` by the decimal fraction 0.DIGITS, and rounds up. This is long multiplication,
 * since floating point could change the target's exception flags. */
static uint64_t fraction_of(uint64_t unit, const char *digits, size_t count) {
    uint64_t carry = 0;
    bool has_remainder = false;
    while (count--) {
        carry += (uint64_t)(digits[count] - '0') * unit;
        has_remainder |= carry % 10 != 0;
        carry /= 10;
    }
    return carry + has_remainder;
}

/* Reads a size such as 4096, 512k, 1.5M or "2 MiB", as `size` in collector/base/values.py does for
 * flags. Returns false if the text is no size. */
static bool read_size(const char *text, uint64_t *bytes) {
    static const char prefixes[] = "kKmMgGtT";
    uint64_t whole, unit = 1;
    if (!(text = read_number(text, &whole))) return false;
    const char *fraction = text + (*text == '.');
    size_t fraction_digits = strspn(fraction, decimal_digits);
    if (*text == '.' && !fraction_digits) return false;
    text = after_blanks(fraction + fraction_digits);
    const char *prefix = *text ? strchr(prefixes, *text) : NULL;
    if (prefix) {
        unit <<= 10 * (1 + (prefix - prefixes) / 2);
        text += text[1] == 'i' || text[1] == 'I' ? 2 : 1;
    }
    if (*text == 'b' || *text == 'B') text++;
    if (__builtin_mul_overflow(whole, unit, bytes) ||
        __builtin_add_overflow(*bytes, fraction_of(unit, fraction, fraction_digits), bytes))
        *bytes = UINT64_MAX;
    return !*after_blanks(text);
}

/* Whoever mistypes the size still wanted sampling, and must not get the cost of exact mode. */
static uint64_t read_sample_bytes(void) {
    uint64_t bytes;
    bool is_size =
        read_size(after_blanks(settings_variable("ITT_COLLECTOR_SAMPLE_BYTES") ?: "0"), &bytes);
    if (is_size && bytes <= MAX_SAMPLE_BYTES) return bytes;
    settings.complaints |= SEGMENT_BAD_SAMPLE_BYTES;
    return is_size ? MAX_SAMPLE_BYTES : USUAL_SAMPLE_BYTES;
}

/* A scan at exit needs every block, and a daemon that the process may wait for. */
static int read_scanner_pid(void) {
    uint64_t pid;
    bool may_scan = settings.max_wait_ns == WAIT_FOREVER && !settings.sample_bytes;
    return may_scan && read_number(settings_variable("ITT_COLLECTOR_SCANNER") ?: "", &pid)
               ? (int)pid
               : 0;
}

static void read_executable(void) {
    static const char deleted[] = " (deleted)";
    const long suffix = sizeof deleted - 1;
    char *path = settings.executable;
    /* AT_BASE is 0 if the program was started as `ld.so PROGRAM`. /proc/self/exe is then the
     * loader, and only AT_EXECFN names the program. */
    long length =
        getauxval(AT_BASE) ? sys(readlinkat, AT_FDCWD, "/proc/self/exe", path, MAX_PATH - 1) : 0;
    if (length <= 0) strncpy(path, (const char *)getauxval(AT_EXECFN) ?: "unknown", MAX_PATH - 1);
    if (length > suffix && strcmp(path + length - suffix, deleted) == 0) path[length - suffix] = 0;
}

/* The daemon names the program from its arguments, which a server may later overwrite with a title.
 * They come from the kernel: if the agent is loaded late, argv's pointers may no longer be valid.
 */
static void read_command_line(void) {
    long file = sys(openat, AT_FDCWD, "/proc/thread-self/cmdline", O_RDONLY | O_CLOEXEC);
    if (file < 0) return;
    long length = sys(read, file, settings.command_line, MAX_COMMAND_LINE);
    sys(close, file);
    if (length >= 0) settings.command_line[length] = '\0';
    for (long at = 0; at < length; at++)
        if (!settings.command_line[at]) settings.command_line[at] = ARGUMENT_END;
}

bool settings_read(void) {
    settings.page_size = getauxval(AT_PAGESZ);
    /* A set-user-ID program must not act on its caller's variables. */
    if ((getauxval(AT_SECURE) && !attached_environment) || !read_namespace()) return false;
    settings.max_wait_ns = read_max_wait_ns();
    settings.announces =
        settings.max_wait_ns == WAIT_FOREVER && settings_variable("ITT_COLLECTOR_ANNOUNCE");
    settings.sample_bytes = read_sample_bytes();
    settings.portable = *(settings_variable("ITT_COLLECTOR_PORTABLE") ?: "") == '1';
    settings.starts_paused = *(settings_variable("ITT_COLLECTOR_START_PAUSED") ?: "") == '1';
    settings.follows_python = *(settings_variable("ITT_COLLECTOR_NO_PYTHON") ?: "") != '1';
    /* A timeline must lose no event, so it is only made when the daemon is always waited for. */
    settings.traces =
        settings.max_wait_ns == WAIT_FOREVER && settings_variable("ITT_COLLECTOR_TRACE");
    settings.scanner_pid = read_scanner_pid();
    read_executable();
    const char *slash = strrchr(settings.executable, '/');
    const char *program =
        settings_variable("ITT_COLLECTOR_PROGRAM") ?: (slash ? slash + 1 : settings.executable);
    memcpy(settings.program, program, strnlen(program, MAX_NAME));
    if (!settings_variable("ITT_COLLECTOR_PROGRAM")) read_command_line();
    return true;
}
