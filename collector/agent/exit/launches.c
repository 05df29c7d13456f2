/* Tells `check` of each program that is started without the agent, as by `env -i`.
 *
 * Such a program leaves no other trace, so its leaks would pass. Its environment is left as it is,
 * because a test may depend on that. Its path is appended to a file that `check` has made; see
 * commands/check/launches.py. These hooks may run in a child of vfork, so they change no variable.
 */
#include <fcntl.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "../segment/shm_folder.h"
#include "../shim/hooks.h"

static const char *value_in(char *const *environment, const char *prefix) {
    size_t length = strlen(prefix);
    for (; environment && *environment; environment++)
        if (strncmp(*environment, prefix, length) == 0) return *environment + length;
    return "";
}

static bool keeps_agent(char *const *environment) {
    const char *preloads = value_in(environment, "LD_PRELOAD=");
    const char *agent = strstr(preloads, "/agent.so"), *allocator = strstr(preloads, "malloc");
    /* An allocator that is listed before the agent takes the calls of malloc instead. */
    return agent && !(allocator && allocator + strcspn(allocator, ": ") < agent) &&
           strcmp(value_in(environment, "ITT_COLLECTOR_NAMESPACE="), settings.namespace) == 0;
}

/* A record is the working directory and then the path, each followed by a NUL. */
COLD static void record_launch(const char *path) {
    struct stat status;
    /* A shell searches PATH by trying to run the program from each folder. */
    if (strchr(path, '/') && sys(newfstatat, AT_FDCWD, path, &status, 0) == -ENOENT) return;
    char record[2 * MAX_PATH] = "", list[SHM_PATH_SIZE];
    sys(getcwd, record, MAX_PATH);
    char *end = mempcpy(record + strlen(record) + 1, path, strnlen(path, MAX_PATH - 1));
    shm_path(list, "launches", "");
    long file = sys(openat, AT_FDCWD, list, O_WRONLY | O_APPEND | O_CLOEXEC | O_NOFOLLOW);
    if (file < 0) return;
    sys(write, file, record, end + 1 - record);
    sys(close, file);
}

static void before_launch(enum hook_id id, const char *path, char *const *environment) {
    if (!next_definitions[id]) hook_find_next(id);
    if (settings.announces && path && !keeps_agent(environment)) record_launch(path);
}

#define LAUNCH(name, path, environment, ...)                                                       \
    (before_launch(HOOK_##name, path, environment), NEXT(name)(__VA_ARGS__))

HOOK(int, execve, (const char *path, char *const words[], char *const variables[])) {
    return LAUNCH(execve, path, variables, path, words, variables);
}

HOOK(int, execvpe, (const char *path, char *const words[], char *const variables[])) {
    return LAUNCH(execvpe, path, variables, path, words, variables);
}

HOOK(int, execv, (const char *path, char *const words[])) {
    return LAUNCH(execv, path, environ, path, words);
}

HOOK(int, execvp, (const char *path, char *const words[])) {
    return LAUNCH(execvp, path, environ, path, words);
}

/* The forms of exec with a list of arguments pass them on as an array. */
static int launch_listed(enum hook_id id, const char *path, const char *first, va_list rest) {
    va_list again;
    va_copy(again, rest);
    size_t count = 1;
    for (const char *word = first; word; word = va_arg(again, const char *)) count++;
    va_end(again);
    char *words[count];
    for (size_t i = 0; i < count; i++) words[i] = i ? va_arg(rest, char *) : (char *)first;
    if (id == HOOK_execle) return hook_execve(path, words, va_arg(rest, char **));
    return id == HOOK_execlp ? hook_execvp(path, words) : hook_execv(path, words);
}

#define DEFINE_LISTED(name)                                                                        \
    HOOK(int, name, (const char *path, const char *first, ...)) {                                  \
        va_list rest;                                                                              \
        va_start(rest, first);                                                                     \
        int result = launch_listed(HOOK_##name, path, first, rest);                                \
        va_end(rest);                                                                              \
        return result;                                                                             \
    }
DEFINE_LISTED(execl)
DEFINE_LISTED(execle)
DEFINE_LISTED(execlp)

#define DEFINE_SPAWN(name)                                                                         \
    HOOK(int, name,                                                                                \
         (pid_t * pid, const char *path, const posix_spawn_file_actions_t *actions,                \
          const posix_spawnattr_t *options, char *const words[], char *const variables[])) {       \
        return LAUNCH(name, path, variables, pid, path, actions, options, words, variables);       \
    }
DEFINE_SPAWN(posix_spawn)
DEFINE_SPAWN(posix_spawnp)

HOOK(int, system, (const char *command)) { return LAUNCH(system, "/bin/sh", environ, command); }

HOOK(FILE *, popen, (const char *command, const char *mode)) {
    return LAUNCH(popen, "/bin/sh", environ, command, mode);
}
