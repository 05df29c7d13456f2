/* What every file of the agent needs: system calls, hashing, and short names for atomic
 * operations. */
#pragma once

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
/* Declares a variable that another file of the agent defines. Saying that it is hidden lets the
 * compiler address it directly, without a load from the global offset table. */
#define SHARED extern __attribute__((visibility("hidden")))
#define COLD __attribute__((cold, noinline))
#define UNUSED __attribute__((unused))
#define INLINE static inline __attribute__((always_inline))
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define LENGTH(array) (sizeof(array) / sizeof *(array))

#define load_relaxed(place) atomic_load_explicit(place, memory_order_relaxed)
#define load_acquire(place) atomic_load_explicit(place, memory_order_acquire)
#define store_relaxed(place, value) atomic_store_explicit(place, value, memory_order_relaxed)
#define store_release(place, value) atomic_store_explicit(place, value, memory_order_release)
#define add_relaxed(place, value) atomic_fetch_add_explicit(place, value, memory_order_relaxed)

/* Keeps the loads that follow from running ahead of the stores before. Two threads that each store
 * a word, pass this fence and then load the other's word cannot both miss the other's store. */
static inline void store_load_fence(void) {
#ifndef __SANITIZE_THREAD__ /* which supports no fences */
    atomic_thread_fence(memory_order_seq_cst);
#endif
}

/* Keeps the loads that follow from running ahead of those before. It is free on x86. */
static inline void load_load_fence(void) {
#ifndef __SANITIZE_THREAD__
    atomic_thread_fence(memory_order_acquire);
#endif
}

/* `sys` takes the name of a system call and its arguments, and is the only way in which the agent
 * may make one. It returns -errno on failure, and -EPERM if the program's own seccomp filter
 * forbids the call (see seccomp/guard.h). Unlike libc's named wrappers it leaves errno alone, is no
 * cancellation point, and does not run whatever the target has interposed on them. */
#define sys(...) SYS_NAMED(raw_syscall, __VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
/* Whether sys would make this call. */
#define sys_is_allowed(...) SYS_NAMED(syscall_is_allowed, __VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)

#define SYS_NAMED(function, name, a, b, c, d, e, f, ...)                                           \
    function(SYS_##name, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
long raw_syscall(long number, long a, long b, long c, long d, long e, long f);
bool syscall_is_allowed(long number, long a, long b, long c, long d, long e, long f);

/* Headers from before Linux 5.14 lack it. */
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

static inline void *mapping_or_null(long result) { return result < 0 ? NULL : (void *)result; }

/* Tests whether a word of memory can be read, without risking a fault. rt_sigprocmask first
 * copies the signal set, which fails with EFAULT if it is unreadable, and only then rejects our
 * invalid first argument with EINVAL. Either way it changes nothing. */
static inline bool is_readable(const void *word) {
    return sys(rt_sigprocmask, -1, word, NULL, sizeof(uint64_t)) == -EINVAL;
}

static inline uint64_t round_up(uint64_t value, uint64_t step) {
    return (value + step - 1) / step * step;
}

/* Atomically raises a word to `value`, unless it is higher already. The store is a release, and
 * each caller that relies on that names the load that it pairs with. */
static inline void raise_to(_Atomic uint64_t *place, uint64_t value) {
    uint64_t seen = load_relaxed(place);
    while (seen < value && !atomic_compare_exchange_weak(place, &seen, value)) {}
}

/* Mixes a word into a hash. The result depends only on `hash ^ word`, so two small numbers can
 * cancel each other. To hash two of them, write hash_word(hash_word(0, first), second). */
static inline uint64_t hash_word(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL + 1;
    hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93ULL;
    return hash ^ hash >> 29;
}

static inline uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size) {
    const char *at = bytes;
    uint64_t word;
    hash = hash_word(hash, size);
    for (; size >= sizeof word; at += sizeof word, size -= sizeof word) {
        __builtin_memcpy(&word, at, sizeof word);
        hash = hash_word(hash, word);
    }
    word = 0;
    __builtin_memcpy(&word, at, size);
    return hash_word(hash, word);
}

static inline uint64_t hash_text(uint64_t hash, const char *text) {
    return hash_bytes(hash, text, __builtin_strlen(text));
}

/* Writes a number's digits and a NUL, and returns the place of the NUL. */
static inline char *append_number(char *out, uint64_t number, unsigned base, int least_digits) {
    int digits = 0;
    for (uint64_t rest = number; rest || digits < least_digits; rest /= base) digits++;
    for (int i = digits - 1; i >= 0; i--, number /= base)
        out[i] = "0123456789abcdef"[number % base];
    out[digits] = '\0';
    return out + digits;
}
