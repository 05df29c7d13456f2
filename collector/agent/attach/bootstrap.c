/* The first code that `attach` and `detach` run in a target, on a thread that they have borrowed.
 *
 * The command copies this code into the process and calls `bootstrap` on a separate stack, with all
 * signals blocked. No loader is involved, so the code has no variables and links to nothing. It
 * does each request from start to finish by itself, so it does not matter if the command dies. */
#include <dlfcn.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>

#include "request.h"

/* On a busy machine the command can be this late. */
enum { WAIT_FOR_COMMAND_NS = 200 * 1000 * 1000 };
/* With this signal, glibc has every thread follow a call such as setuid. */
enum { SIGNAL_TO_CHANGE_IDS = 33 };

static long call_kernel(long number, long a, long b, long c, long fourth) {
    register long d __asm__("r10") = fourth;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(d)
                     : "rcx", "r11", "memory");
    return number;
}

/* Copies as much of a text as fits before `end`, and returns the place of its NUL. */
static char *append(char *out, const char *end, const char *text) {
    while (text && *text && out + 1 < end) *out++ = *text++;
    *out = '\0';
    return out;
}

static void set_message(struct attach_request *request, const char *text) {
    append(request->message, request->message + sizeof request->message, text);
}

static bool open_library(struct attach_request *request) {
    if (request->dlopen(request->path, RTLD_NOW | RTLD_LOCAL)) return true;
    set_message(request, request->dlerror());
    request->dlerror(); /* the second call frees the message */
    return false;
}

/* The loader remembers a library by the name that it was opened with. The name has a needless "./",
 * so that it never matches one that the program makes for a descriptor of its own. */
static void name_descriptor(struct attach_request *request, long file) {
    char *out =
        append(request->path, request->path + sizeof request->path, "/proc/thread-self/fd/./");
    long unit = 1;
    while (unit * 10 <= file) unit *= 10;
    for (; unit; unit /= 10) *out++ = (char)('0' + file / unit % 10);
    *out = '\0';
}

/* A process in a container has no copy of the library, so it gets one in a file in memory. */
static bool open_image(struct attach_request *request) {
    long file = call_kernel(SYS_memfd_create, (long)"attached_agent.so", MFD_CLOEXEC, 0, 0);
    long size = (long)request->image_bytes;
    bool is_open = file >= 0 && call_kernel(SYS_write, file, (long)request->image, size, 0) == size;
    if (is_open) {
        name_descriptor(request, file);
        is_open = open_library(request);
    } else {
        set_message(request, "it could not make a file in memory; it may be out of descriptors");
    }
    if (file >= 0) call_kernel(SYS_close, file, 0, 0, 0);
    return is_open;
}

static enum attach_result act(struct attach_request *request) {
    if (request->action != ACTION_LOAD) return request->serve(request);
    bool is_loaded =
        (*request->path && open_library(request)) || (request->image && open_image(request));
    return is_loaded ? RESULT_DONE : RESULT_NOT_LOADED;
}

/* Waiting for the loader could deadlock: a library's constructor may be waiting for a mutex that
 * the borrowed thread holds. So its locks are only tried. Holding the first one also keeps every
 * module in place while it is patched, and dlopen can take it again because it is recursive. */
static enum attach_result act_unless_loader_is_busy(struct attach_request *request) {
    if (!request->try_lock) return act(request);
    if (request->try_lock(request->load_lock) != 0) return RESULT_LOADER_BUSY;
    enum attach_result result = RESULT_LOADER_BUSY;
    if (request->try_lock(request->list_lock) == 0) {
        request->unlock(request->list_lock);
        result = act(request);
    }
    request->unlock(request->load_lock);
    return result;
}

void bootstrap(struct attach_request *request) {
    int *error = request->errno_location(), saved_error = *error;
    /* Any call of the loader would discard the message that the program may be about to print. */
    void *unknown = NULL;
    void **pending =
        request->dlerror_offset ? (void **)((char *)error + request->dlerror_offset) : &unknown;
    void *saved_pending = *pending;
    *pending = NULL;
    /* A thread in setuid holds a lock that dlopen needs, until we too have handled its signal. The
     * signal is blocked again before the command can cut its handler short. */
    uint64_t signals = 1ull << (SIGNAL_TO_CHANGE_IDS - 1);
    call_kernel(SYS_rt_sigprocmask, SIG_UNBLOCK, (long)&signals, 0, sizeof signals);
    request->result = act_unless_loader_is_busy(request);
    call_kernel(SYS_rt_sigprocmask, SIG_BLOCK, (long)&signals, 0, sizeof signals);
    *pending = saved_pending;
    *error = saved_error;

    __asm__ volatile("" ::: "memory"); /* the command reads the result once it sees the progress */
    request->progress = PROGRESS_WAITING;
    /* An interrupted nanosleep would overwrite the kernel's note of how long the thread's own sleep
     * has left to run. ppoll keeps no such note. */
    call_kernel(SYS_ppoll, 0, 0, (long)&(struct timespec){.tv_nsec = WAIT_FOR_COMMAND_NS}, 0);
    request->progress = PROGRESS_LEFT;
}
